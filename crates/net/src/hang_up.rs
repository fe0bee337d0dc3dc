//! Finding out that a client has gone while its socket is not being read.

use std::io;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{ioctl_fionread, retry_on_intr};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::DuplexStream;
use tokio::net::TcpStream;
use tokio::time::{Instant, Interval, interval_at};
use tokio_rustls::server::TlsStream;

use crate::Socket;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// With this much unread, the socket may be too full for the client's last bytes and its close.
const MAYBE_FULL: u64 = 16 << 10;
/// Each heartbeat starts a client's read timeout anew, so they come no more often than the probes.
const HEARTBEAT_INTERVAL: Duration = QUICK_KEEPALIVE.interval;
/// A machine that answers no probe is given up after twenty seconds.
const QUICK_KEEPALIVE: Keepalive =
    Keepalive { idle: Duration::from_secs(5), interval: Duration::from_secs(5), count: 3 };

/// Only Linux tells of a peer's end of input while data before it is unread.
#[cfg(target_os = "linux")]
const END_OF_INPUT: PollFlags = PollFlags::RDHUP;
#[cfg(not(target_os = "linux"))]
const END_OF_INPUT: PollFlags = PollFlags::empty();

/// A stream that the driver can serve.
pub(crate) trait Transport: Socket {
    /// The TCP socket below the stream, which can be asked directly.
    fn tcp(&self) -> Option<&TcpStream>;
}

impl Transport for TcpStream {
    fn tcp(&self) -> Option<&TcpStream> {
        Some(self)
    }
}

impl Transport for Box<TlsStream<TcpStream>> {
    fn tcp(&self) -> Option<&TcpStream> {
        Some(self.get_ref().0)
    }
}

impl Transport for DuplexStream {
    fn tcp(&self) -> Option<&TcpStream> {
        None
    }
}

/// The timing of TCP's keepalive.
struct Keepalive {
    idle: Duration,
    interval: Duration,
    count: u32,
}

/// What a look at the socket has found.
pub(crate) enum Probe {
    /// The client can send nothing more, and `unread` of its bytes are unread.
    HungUp { unread: u64 },
    /// A close would be stuck behind what the client has yet to send, and its kernel would go on
    /// answering keepalive probes for minutes. Only data makes that kernel reset the connection.
    NeedsHeartbeat,
}

pub(crate) struct HangUpWatch {
    checks: Interval,
    next_heartbeat: Instant,
    /// The socket's own setting, which comes back afterwards.
    keepalive: Option<Keepalive>,
}

impl HangUpWatch {
    /// Makes the kernel probe the client, since a machine that has vanished says nothing.
    /// Heartbeats that go unanswered suspend those probes, so `silence_limit` bounds the wait for
    /// them.
    pub(crate) fn start(socket: &TcpStream, silence_limit: Option<Duration>) -> io::Result<Self> {
        let socket = SockRef::from(socket);
        let timing = Keepalive {
            idle: socket.tcp_keepalive_time()?,
            interval: socket.tcp_keepalive_interval()?,
            count: socket.tcp_keepalive_retries()?,
        };
        let keepalive = socket.keepalive()?.then_some(timing);
        set_keepalive(&socket, Some(QUICK_KEEPALIVE))?;
        #[cfg(target_os = "linux")]
        socket.set_tcp_user_timeout(silence_limit)?;
        let now = Instant::now();
        let checks = interval_at(now + CHECK_INTERVAL, CHECK_INTERVAL);
        Ok(Self { checks, next_heartbeat: now + HEARTBEAT_INTERVAL, keepalive })
    }

    pub(crate) fn poll(&mut self, socket: &TcpStream, cx: &mut Context) -> Poll<io::Result<Probe>> {
        loop {
            let tick = ready!(self.checks.poll_tick(cx));
            // A reset or a timeout is reported without being asked for.
            let mut polled = [PollFd::new(socket, END_OF_INPUT)];
            let has_hung_up = retry_on_intr(|| poll(&mut polled, Some(&Timespec::default())))? > 0;
            let unread = ioctl_fionread(socket)?;
            if has_hung_up {
                return Poll::Ready(Ok(Probe::HungUp { unread }));
            } else if unread >= MAYBE_FULL && tick >= self.next_heartbeat {
                self.next_heartbeat = tick + HEARTBEAT_INTERVAL;
                return Poll::Ready(Ok(Probe::NeedsHeartbeat));
            }
        }
    }

    /// A device that sleeps between its messages must not go on being probed.
    pub(crate) fn stop(self, socket: &TcpStream) -> io::Result<()> {
        let socket = SockRef::from(socket);
        #[cfg(target_os = "linux")]
        socket.set_tcp_user_timeout(None)?;
        set_keepalive(&socket, self.keepalive)
    }
}

fn set_keepalive(socket: &SockRef, timing: Option<Keepalive>) -> io::Result<()> {
    let Some(Keepalive { idle, interval, count }) = timing else {
        return socket.set_keepalive(false);
    };
    socket.set_tcp_keepalive(
        &TcpKeepalive::new().with_time(idle).with_interval(interval).with_retries(count),
    )
}
