//! The client's end of a connection that stays within the process.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use ferrymq_queue::{CloseReason, Inbox};
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream, ReadBuf, duplex};

/// Each direction holds as much as one turn of the driver writes.
const PIPE_BYTES: usize = 256 << 10;

pub(crate) struct InProcessStream {
    pipe: DuplexStream,
    server_inbox: Arc<Inbox>,
}

impl InProcessStream {
    /// Also returns the server's end.
    pub(crate) fn new(server_inbox: Arc<Inbox>) -> (Self, DuplexStream) {
        let (pipe, server_end) = duplex(PIPE_BYTES);
        (Self { pipe, server_inbox }, server_end)
    }
}

/// A session that an alarm holds back does not read, and would not find that its client has gone.
impl Drop for InProcessStream {
    fn drop(&mut self) {
        self.server_inbox.close(CloseReason::Forced("its link has ended".into()));
    }
}

impl AsyncRead for InProcessStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.pipe).poll_read(cx, buffer)
    }
}

impl AsyncWrite for InProcessStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.pipe).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.pipe).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.pipe).poll_shutdown(cx)
    }
}
