//! A socket, and the bytes that it has not taken yet.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::timeout;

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
    unsent: VecDeque<u8>,
    /// TLS has taken bytes that its socket has not. Only flushing moves them on.
    is_unflushed: bool,
    /// How much has been added to `unsent` since the socket stalled.
    pub unread_replies: usize,
    /// A write has failed. What the client sent before it went is still to be read: its last
    /// messages, or its goodbye.
    pub is_broken: bool,
}

impl<T: Socket> BufferedSocket<T> {
    pub(crate) fn new(socket: T) -> Self {
        Self {
            socket,
            unsent: VecDeque::new(),
            is_unflushed: false,
            unread_replies: 0,
            is_broken: false,
        }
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
        !self.unsent.is_empty() || self.is_unflushed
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

    pub(crate) fn send(&mut self, cx: &mut Context, mut bytes: &[u8]) {
        if self.is_stalled() {
            self.unread_replies += bytes.len();
        } else {
            bytes = &bytes[write(&mut self.socket, &mut self.is_broken, cx, bytes)..];
            self.flush(cx);
        }
        self.unsent.extend(bytes);
    }

    /// Does what [`send`](Self::send) would for each piece, with one system call for all.
    pub(crate) fn send_pieces(&mut self, cx: &mut Context, mut pieces: &mut [IoSlice]) {
        if self.is_stalled() {
            for piece in pieces {
                self.send(cx, piece);
            }
            return;
        }
        match Pin::new(&mut self.socket).poll_write_vectored(cx, pieces) {
            Poll::Pending => {}
            Poll::Ready(Ok(len @ 1..)) => IoSlice::advance_slices(&mut pieces, len),
            Poll::Ready(_) => {
                self.is_broken = true;
                pieces = &mut [];
            }
        }
        self.flush(cx);
        self.unsent.reserve(pieces.iter().map(|piece| piece.len()).sum());
        for piece in pieces {
            self.unsent.extend(&**piece);
        }
    }

    /// Returns whether the socket took anything.
    pub(crate) fn send_unsent(&mut self, cx: &mut Context) -> bool {
        if !self.is_stalled() {
            return false;
        }
        let before = self.unsent.len();
        while !self.unsent.is_empty()
            && let sent @ 1.. =
                write(&mut self.socket, &mut self.is_broken, cx, self.unsent.as_slices().0)
        {
            self.unsent.drain(..sent);
        }
        if self.unsent.is_empty() {
            self.unsent = VecDeque::new();
            self.unread_replies = 0;
            self.flush(cx);
        }
        self.unsent.len() < before || !self.is_stalled()
    }

    fn flush(&mut self, cx: &mut Context) {
        let flushed = Pin::new(&mut self.socket).poll_flush(cx);
        self.is_unflushed = flushed.is_pending();
        self.is_broken |= matches!(flushed, Poll::Ready(Err(_)));
    }
}

/// Returns how many of `bytes` are done with. If none, the task is woken when the socket takes more.
fn write(socket: &mut impl Socket, is_broken: &mut bool, cx: &mut Context, bytes: &[u8]) -> usize {
    match Pin::new(socket).poll_write(cx, bytes) {
        Poll::Pending => 0,
        Poll::Ready(Ok(len @ 1..)) => len,
        Poll::Ready(_) => {
            *is_broken = true;
            bytes.len()
        }
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use tokio::io::{AsyncReadExt, AsyncWriteExt, BufWriter, duplex};

    use super::*;

    #[tokio::test]
    async fn a_client_that_goes_on_writing_is_heard_for_one_mebibyte() {
        let (near, mut far) = duplex(2 * LINGER_BYTES);
        far.write_all(&vec![0; LINGER_BYTES + 7]).await.unwrap();
        let mut buffered = BufferedSocket::new(near);
        buffered.linger().await;
        assert_eq!(buffered.socket.read(&mut [0; 100]).await.unwrap(), 7);
    }

    #[tokio::test]
    async fn pieces_arrive_in_order_wherever_the_socket_stalls() {
        for room in 1..12 {
            let (near, mut far) = duplex(room);
            let mut buffered = BufferedSocket::new(near);
            let cx = &mut Context::from_waker(Waker::noop());
            for pieces in [["12", "345", ""], ["6", "78", "9"]] {
                buffered.send_pieces(cx, &mut pieces.map(|it| IoSlice::new(it.as_bytes())));
            }
            for expected in b'1'..=b'9' {
                assert_eq!(far.read_u8().await.unwrap(), expected);
                buffered.send_unsent(cx);
            }
            assert!(!buffered.is_stalled());
        }
    }

    #[tokio::test]
    async fn bytes_that_a_stream_holds_back_are_flushed_as_the_client_reads() {
        let (near, mut far) = duplex(4);
        let mut buffered = BufferedSocket::new(BufWriter::new(near));
        let cx = &mut Context::from_waker(Waker::noop());
        let mut received = [0; 4];
        buffered.send(cx, b"12345678");
        assert!(buffered.is_stalled());
        assert!(!buffered.send_unsent(cx));
        far.read_exact(&mut received).await.unwrap();
        assert!(buffered.send_unsent(cx));
        assert!(!buffered.is_stalled());
        far.read_exact(&mut received).await.unwrap();
        assert_eq!(&received, b"5678");
    }
}
