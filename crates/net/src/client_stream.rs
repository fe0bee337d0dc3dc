//! The client's end of a connection: its two buffers, and its heartbeats.
//!
//! A protocol's client takes frames from `input` and appends to `output`, with no waiting. Only
//! [`ClientStream::poll_exchange`] touches the socket, so one task can serve two connections.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::mem;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

pub use ferrymq_http_client::Stream;
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at, timeout};

/// A read has room for more after one that filled it, between these two sizes.
const MIN_READ_BYTES: usize = 4 << 10;
const MAX_READ_BYTES: usize = 256 << 10;
/// With this much unsent, the stream [has no room](ClientStream::has_room).
const MAX_UNSENT_BYTES: usize = 512 << 10;
/// A buffer shrinks back to this after a large message.
const KEPT_BYTES: usize = 2 * MAX_UNSENT_BYTES;
/// The heartbeats are looked after twice in each interval, and a server may miss two intervals.
const TICKS_PER_INTERVAL: u32 = 2;
const SILENT_TICKS: u32 = 2 * TICKS_PER_INTERVAL;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

/// Its text goes on from a subject that names the server.
#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    /// The server has refused something, with this code of its protocol.
    #[error("says {text}")]
    Refused { code: u16, text: String },
    #[error("hung up")]
    HungUp,
    #[error("has not answered for {} s", .0.as_secs())]
    Silent(Duration),
    #[error("is cut off: {0}")]
    Broken(io::Error),
    /// The server has sent what its protocol or a limit does not allow.
    #[error("sent {0}")]
    Unacceptable(String),
    #[error("has a message of {size} bytes, where max_message_size allows {max}")]
    TooLarge { size: u64, max: u64 },
}

pub struct KeepAlive {
    pub interval: Duration,
    /// This is sent unless something goes both ways.
    pub frame: &'static [u8],
}

pub struct ClientStream {
    socket: Box<dyn Stream>,
    pub input: ClientInput,
    /// Whole frames, of which the socket has taken the first `sent` bytes.
    pub output: Vec<u8>,
    sent: usize,
    /// A write has failed. What the server sent before that may say why.
    write_error: Option<io::Error>,
    heartbeats: Option<Heartbeats>,
}

pub struct ClientInput {
    bytes: Vec<u8>,
    used: usize,
    read_size: usize,
}

struct Heartbeats {
    keep_alive: KeepAlive,
    ticks: Interval,
    has_sent: bool,
    has_received: bool,
    silent_ticks: u32,
}

impl ClientInput {
    /// Gives `read` the unused bytes. What it takes off them counts as used.
    #[inline]
    pub fn take<'a, T>(&'a mut self, read: impl FnOnce(&mut &'a [u8]) -> T) -> T {
        let mut rest = &self.bytes[self.used..];
        let result = read(&mut rest);
        self.used = self.bytes.len() - rest.len();
        result
    }

    pub fn is_empty(&self) -> bool {
        self.used == self.bytes.len()
    }

    fn poll_fill(&mut self, socket: &mut dyn Stream, cx: &mut Context) -> Poll<io::Result<usize>> {
        self.bytes.drain(..mem::take(&mut self.used));
        if self.bytes.is_empty() {
            self.bytes.shrink_to(KEPT_BYTES);
        }
        self.bytes.reserve(self.read_size);
        let mut limited = socket.take(self.read_size as u64);
        let read = pin!(limited.read_buf(&mut self.bytes)).poll(cx);
        if matches!(read, Poll::Ready(Ok(len)) if len == self.read_size) {
            self.read_size = MAX_READ_BYTES.min(2 * self.read_size);
        }
        read
    }
}

impl ClientStream {
    pub fn new(socket: Box<dyn Stream>) -> Self {
        let input = ClientInput { bytes: Vec::new(), used: 0, read_size: MIN_READ_BYTES };
        Self { socket, input, output: Vec::new(), sent: 0, write_error: None, heartbeats: None }
    }

    /// An interval of zero is no heartbeats.
    pub fn keep_alive(&mut self, keep_alive: KeepAlive) {
        let period = keep_alive.interval / TICKS_PER_INTERVAL;
        self.heartbeats = (!period.is_zero()).then(|| {
            let mut ticks = interval_at(Instant::now() + period, period);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            Heartbeats { keep_alive, ticks, has_sent: false, has_received: false, silent_ticks: 0 }
        });
    }

    /// Whether more should be added to the output. Whoever adds to it in answer to some input
    /// stops reading that while there is no room, which bounds the memory.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.output.len() - self.sent < MAX_UNSENT_BYTES
    }

    /// Sends what it can. It is ready once it has sent all, or if it `reads` and has new input.
    /// Read only after taking every whole frame from the input.
    pub fn poll_exchange(
        &mut self,
        cx: &mut Context,
        reads: bool,
    ) -> Poll<Result<(), ClientError>> {
        self.poll_heartbeats(cx, reads)?;
        let has_sent_all = !self.output.is_empty() && self.poll_send(cx).is_ready();
        if !reads && let Some(error) = self.write_error.take() {
            return Poll::Ready(Err(ClientError::Broken(error)));
        }
        if reads && let Poll::Ready(read) = self.input.poll_fill(&mut *self.socket, cx) {
            return Poll::Ready(self.note_read(read));
        }
        if has_sent_all { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    /// See [`poll_exchange`](Self::poll_exchange).
    pub async fn exchange(&mut self, reads: bool) -> Result<(), ClientError> {
        poll_fn(|cx| self.poll_exchange(cx, reads)).await
    }

    /// Waits until the socket has taken all the output.
    pub async fn flush(&mut self) -> Result<(), ClientError> {
        while !self.output.is_empty() {
            self.exchange(false).await?;
        }
        Ok(())
    }

    /// Keeps the connection open without reading from it, until it fails.
    pub async fn idle(&mut self) -> ClientError {
        loop {
            if let Err(error) = self.exchange(false).await {
                return error;
            }
        }
    }

    fn note_read(&mut self, read: io::Result<usize>) -> Result<(), ClientError> {
        match read {
            Ok(0) => Err(ClientError::HungUp),
            Ok(_) => {
                if let Some(heartbeats) = &mut self.heartbeats {
                    heartbeats.has_received = true;
                }
                Ok(())
            }
            // Many servers hang up without closing TLS.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Err(ClientError::HungUp),
            Err(error) => Err(ClientError::Broken(error)),
        }
    }

    /// After a failure the output counts as sent.
    fn poll_send(&mut self, cx: &mut Context) -> Poll<()> {
        let before = self.sent;
        let written = self.poll_write_all(cx);
        if let Some(heartbeats) = self.heartbeats.as_mut().filter(|_| self.sent > before) {
            heartbeats.has_sent = true;
            // On a slow line a ping waits behind the backlog, and only progress shows life.
            if written.is_pending() {
                heartbeats.silent_ticks = 0;
            }
        }
        let Poll::Ready(written) = written else {
            if self.sent > self.output.len() / 2 && self.sent < self.output.len() {
                self.output.drain(..mem::take(&mut self.sent));
            }
            return Poll::Pending;
        };
        self.write_error = self.write_error.take().or(written.err());
        self.output.clear();
        self.output.shrink_to(KEPT_BYTES);
        self.sent = 0;
        Poll::Ready(())
    }

    fn poll_write_all(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        while self.sent < self.output.len() {
            match Pin::new(&mut self.socket).poll_write(cx, &self.output[self.sent..])? {
                Poll::Ready(0) => return Poll::Ready(Err(ErrorKind::WriteZero.into())),
                Poll::Ready(len) => self.sent += len,
                Poll::Pending => return Poll::Pending,
            }
        }
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    /// A server is not held to its heartbeats while nothing is read from it.
    fn poll_heartbeats(&mut self, cx: &mut Context, reads: bool) -> Result<(), ClientError> {
        let Some(heartbeats) = &mut self.heartbeats else { return Ok(()) };
        while heartbeats.ticks.poll_tick(cx).is_ready() {
            let has_sent = mem::take(&mut heartbeats.has_sent);
            let has_received = mem::take(&mut heartbeats.has_received);
            let is_silent = reads && !has_received;
            heartbeats.silent_ticks = if is_silent { heartbeats.silent_ticks + 1 } else { 0 };
            if heartbeats.silent_ticks >= SILENT_TICKS {
                return Err(ClientError::Silent(heartbeats.ticks.period() * SILENT_TICKS));
            }
            if (is_silent || !has_sent) && self.output.len() - self.sent < MAX_UNSENT_BYTES {
                self.output.extend_from_slice(heartbeats.keep_alive.frame);
            }
        }
        Ok(())
    }
}

/// Limits the wait for a server's answer, since a server may send heartbeats and nothing else.
pub async fn answered<T>(
    answer: impl Future<Output = Result<T, ClientError>>,
) -> Result<T, ClientError> {
    timeout(ANSWER_TIMEOUT, answer).await.unwrap_or(Err(ClientError::Silent(ANSWER_TIMEOUT)))
}
