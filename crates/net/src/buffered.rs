//! A socket, and the bytes that it has not taken yet.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::timeout;

use crate::output::LongBodies;
use crate::unsent::Unsent;

/// How long a connection that is closing gets to take its last bytes.
pub(crate) const LINGER: Duration = Duration::from_secs(3);
/// How much input is discarded meanwhile. Closing on unread input resets the connection, and the
/// client might never see why it was closed.
const LINGER_BYTES: usize = 1 << 20;

/// A socket, with or without TLS.
pub trait Socket: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Socket for T {}

pub(crate) struct BufferedSocket<T> {
    socket: T,
    /// A socket that has taken everything has none.
    pending: Option<Box<PendingWrites>>,
}

/// Even with nothing unsent, TLS may hold bytes that its socket has not taken.
#[derive(Default)]
struct PendingWrites {
    unsent: Unsent,
    /// How much has been added since the socket stalled.
    unread_replies: usize,
    /// A write has failed, so nothing more is sent.
    is_broken: bool,
}

impl<T: Socket> BufferedSocket<T> {
    pub(crate) fn new(socket: T) -> Self {
        Self { socket, pending: None }
    }

    /// Sends what is left, tells the client that nothing more will come, and waits for it to go.
    pub(crate) async fn linger(&mut self) {
        let mut bytes_left = LINGER_BYTES;
        let linger = poll_fn(|cx| -> Poll<io::Result<()>> {
            self.send_unsent(cx);
            let is_flushed = !self.is_stalled();
            if is_flushed {
                ready!(Pin::new(&mut self.socket).poll_shutdown(cx))?;
            }
            let mut discarded = [0; 16 << 10];
            while bytes_left > 0 {
                let room = bytes_left.min(discarded.len());
                let len = ready!(self.read(cx, &mut discarded[..room]))?;
                bytes_left = if len == 0 { 0 } else { bytes_left - len };
            }
            if is_flushed { Poll::Ready(Ok(())) } else { Poll::Pending }
        });
        _ = timeout(LINGER, linger).await;
    }

    pub(crate) fn inner(&self) -> &T {
        &self.socket
    }

    pub(crate) fn is_stalled(&self) -> bool {
        self.pending.as_ref().is_some_and(|pending| !pending.is_broken)
    }

    /// Whether a write has failed. What the client sent before it went is still to be read: its
    /// last messages, or its goodbye.
    pub(crate) fn is_broken(&self) -> bool {
        self.pending.as_ref().is_some_and(|pending| pending.is_broken)
    }

    /// How much has been added since the socket stalled.
    pub(crate) fn unread_replies(&self) -> usize {
        self.pending.as_ref().map_or(0, |pending| pending.unread_replies)
    }

    pub(crate) fn read(&mut self, cx: &mut Context, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        let mut buffer = ReadBuf::new(buffer);
        Pin::new(&mut self.socket).poll_read(cx, &mut buffer).map(|outcome| match outcome {
            // Many clients hang up without closing TLS. Every protocol here frames its own
            // messages, so none can be cut short unnoticed.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(0),
            outcome => outcome.map(|()| buffer.filled().len()),
        })
    }

    pub(crate) fn send(&mut self, cx: &mut Context, mut bytes: &[u8], bodies: LongBodies) {
        if let Some(pending) = &mut self.pending {
            if !pending.is_broken {
                pending.unread_replies += bytes.len() + bodies.bytes;
                pending.push(bytes, bodies);
            }
            return;
        }
        // Nearly every write is of one piece that the socket takes whole, and needs no backlog.
        if bodies.placed.is_empty() {
            match self.write_and_flush(cx, &mut bytes) {
                Poll::Ready(Ok(())) => return,
                Poll::Ready(Err(_)) => return self.note_broken(),
                Poll::Pending => {}
            }
        }
        self.pending.insert(Box::default()).push(bytes, bodies);
        self.send_unsent(cx);
    }

    /// Returns whether the socket took anything. If it stays stalled, the task is woken when it
    /// takes more.
    #[inline]
    pub(crate) fn send_unsent(&mut self, cx: &mut Context) -> bool {
        let Some(pending) = self.pending.as_mut().filter(|it| !it.is_broken) else { return false };
        let mut has_sent = false;
        match pending.drain(Pin::new(&mut self.socket), cx, &mut has_sent) {
            Poll::Pending => return has_sent,
            Poll::Ready(Ok(())) => self.pending = None,
            Poll::Ready(Err(_)) => self.note_broken(),
        }
        true
    }

    /// Takes what has been written off `bytes`.
    fn write_and_flush(&mut self, cx: &mut Context, bytes: &mut &[u8]) -> Poll<io::Result<()>> {
        while !bytes.is_empty() {
            let len = ready!(Pin::new(&mut self.socket).poll_write(cx, bytes))?;
            *bytes = &bytes[at_least_one(len)?..];
        }
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    #[cold]
    fn note_broken(&mut self) {
        self.pending =
            Some(Box::new(PendingWrites { is_broken: true, ..PendingWrites::default() }));
    }
}

impl PendingWrites {
    fn push(&mut self, bytes: &[u8], bodies: LongBodies) {
        let mut start = 0;
        for (offset, body) in bodies.placed {
            self.unsent.push_bytes(&bytes[start..offset]);
            self.unsent.push_body(body);
            start = offset;
        }
        self.unsent.push_bytes(&bytes[start..]);
    }

    fn drain(
        &mut self,
        mut socket: Pin<&mut impl Socket>,
        cx: &mut Context,
        has_sent: &mut bool,
    ) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            let len = ready!(socket.as_mut().poll_write_vectored(cx, &self.unsent.slices()))?;
            self.unsent.advance(at_least_one(len)?);
            *has_sent = true;
        }
        socket.poll_flush(cx)
    }
}

fn at_least_one(written: usize) -> io::Result<usize> {
    if written == 0 { Err(io::ErrorKind::WriteZero.into()) } else { Ok(written) }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use ferrymq_message::{Message, MessageParts};
    use tokio::io::{AsyncReadExt, AsyncWriteExt, BufWriter, duplex};

    use super::*;
    use crate::output::Framing;
    use crate::{Body, Output};

    #[tokio::test]
    async fn a_client_that_goes_on_writing_is_heard_for_one_mebibyte() {
        let (near, mut far) = duplex(2 * LINGER_BYTES);
        far.write_all(&vec![0; LINGER_BYTES + 7]).await.unwrap();
        let mut buffered = BufferedSocket::new(near);
        buffered.linger().await;
        assert_eq!(buffered.socket.read(&mut [0; 100]).await.unwrap(), 7);
    }

    /// Writes up to 1000 bytes as two digits each.
    fn hex(bytes: &[u8], out: &mut Vec<u8>) -> usize {
        let piece = &bytes[..bytes.len().min(1000)];
        out.extend(piece.iter().flat_map(|byte| format!("{byte:02x}").into_bytes()));
        piece.len()
    }

    /// The frames have short and long bodies, of text and not, plain and encoded.
    fn write_frames(out: &mut Output) {
        for (len, modulus) in [(3, 100), (5000, 100), (5000, 251), (70_000, 100)] {
            let body: Vec<_> = (0..len).map(|at| (at % modulus) as u8).collect();
            let message = Message::new(&MessageParts { body: &body, ..MessageParts::default() });
            for body in [Body::of(&message), Body::of(&message).encoded(hex)] {
                out.frame_with_body(|out| out.extend(b"head"), body, b"tail");
                out.frame_with_body(|_| {}, body, b"");
            }
        }
    }

    #[tokio::test]
    async fn shared_bodies_arrive_as_copied_ones_do_wherever_the_socket_stalls() {
        for framing in [Framing::Stream, Framing::Binary, Framing::Text] {
            let mut expected = Vec::new();
            let mut out = Output::new(&mut expected);
            out.framing = framing;
            write_frames(&mut out);
            let expected = expected.repeat(2);

            for room in [997, 5004, 1 << 20] {
                let (near, mut far) = duplex(room);
                let mut buffered = BufferedSocket::new(near);
                let cx = &mut Context::from_waker(Waker::noop());
                for _ in 0..2 {
                    let mut bytes = Vec::new();
                    let mut out = Output::new(&mut bytes);
                    out.framing = framing;
                    out.bodies = Some(LongBodies::default());
                    write_frames(&mut out);
                    let bodies = out.bodies.unwrap();
                    assert!(bytes.len() < 300, "a long body has been copied");
                    buffered.send(cx, &bytes, bodies);
                }
                let sending = async {
                    poll_fn(|cx| {
                        buffered.send_unsent(cx);
                        if buffered.is_stalled() { Poll::Pending } else { Poll::Ready(()) }
                    })
                    .await;
                    drop(buffered);
                };
                let mut received = Vec::new();
                tokio::join!(sending, far.read_to_end(&mut received)).1.unwrap();
                assert!(received == expected, "{framing:?} with room for {room}");
            }
        }
    }

    #[tokio::test]
    async fn bytes_that_a_stream_holds_back_are_flushed_as_the_client_reads() {
        let (near, mut far) = duplex(4);
        let mut buffered = BufferedSocket::new(BufWriter::new(near));
        let cx = &mut Context::from_waker(Waker::noop());
        let mut received = [0; 4];
        buffered.send(cx, b"12345678", LongBodies::default());
        assert!(buffered.is_stalled());
        assert!(!buffered.send_unsent(cx));
        far.read_exact(&mut received).await.unwrap();
        assert!(buffered.send_unsent(cx));
        assert!(!buffered.is_stalled());
        far.read_exact(&mut received).await.unwrap();
        assert_eq!(&received, b"5678");
    }
}
