//! A buffered TCP connection to loopback: blocking for the handshake, non-blocking under load.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore};
use socket2::SockRef;

/// The longest wait for any single step of a handshake.
const STEP_TIMEOUT: Duration = Duration::from_secs(30);
/// The input buffer starts small, for idle connections, and grows while reads fill it.
const SMALLEST_READ: usize = 256;
const LARGEST_READ: usize = 256 << 10;
const LARGEST_FRAME: usize = 64 << 20;

/// Where the broker listens, and when to stop waiting for it.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub offset: u16,
    pub deadline: Instant,
    /// To connect with TLS, trusting the authority in this file.
    pub authority: Option<&'a Path>,
}

impl Target<'_> {
    /// Takes a service's standard ports, without TLS and with it.
    pub fn connect(self, [plain, secure]: [u16; 2]) -> Result<Link> {
        let standard_port = if self.authority.is_some() { secure } else { plain };
        let port = standard_port
            .checked_add(self.offset)
            .with_context(|| format!("the offset moves port {standard_port} past 65535"))?;
        let mut link = Link::connect(port, self.deadline)?;
        link.tls = self.authority.map(tls_client).transpose()?;
        Ok(link)
    }
}

fn tls_client(authority: &Path) -> Result<Box<ClientConnection>> {
    let mut roots = RootCertStore::empty();
    let certificate = CertificateDer::from_pem_file(authority);
    roots.add(certificate.with_context(|| format!("reading {}", authority.display()))?)?;
    let config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(Box::new(ClientConnection::new(Arc::new(config), Ipv4Addr::LOCALHOST.into())?))
}

trait Stream: Read + Write {}

impl<T: Read + Write> Stream for T {}

/// Does `work` on the socket, through TLS if there is that.
fn through<T>(
    tls: &mut Option<Box<ClientConnection>>,
    socket: &mut TcpStream,
    work: impl FnOnce(&mut dyn Stream) -> T,
) -> T {
    match tls {
        Some(tls) => work(&mut rustls::Stream::new(&mut **tls, socket)),
        None => work(socket),
    }
}

pub struct Link {
    stream: TcpStream,
    tls: Option<Box<ClientConnection>>,
    deadline: Instant,
    /// `input[start..end]` has been read but not parsed.
    input: Vec<u8>,
    start: usize,
    end: usize,
    /// `output[written..]` has been queued but not written.
    output: Vec<u8>,
    written: usize,
}

impl Link {
    pub fn connect(port: u16, deadline: Instant) -> Result<Self> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        let stream = TcpStream::connect_timeout(&address, step_timeout(deadline)?)
            .with_context(|| format!("connecting to {address}"))?;
        stream.set_nodelay(true)?;
        stream.set_write_timeout(Some(STEP_TIMEOUT))?;
        Ok(Self {
            stream,
            tls: None,
            deadline,
            input: vec![0; SMALLEST_READ],
            start: 0,
            end: 0,
            output: Vec::new(),
            written: 0,
        })
    }

    /// Blocking: writes all of `bytes`.
    pub fn send(&mut self, bytes: &[u8]) -> Result<()> {
        through(&mut self.tls, &mut self.stream, |it| it.write_all(bytes).and_then(|()| it.flush()))
            .context("writing to the broker")
    }

    /// Blocking: reads until `parse` returns a value and the number of bytes it took.
    pub fn receive<T>(
        &mut self,
        mut parse: impl FnMut(&[u8]) -> Result<Option<(T, usize)>>,
    ) -> Result<T> {
        loop {
            if let Some((value, used)) = parse(&self.input[self.start..self.end])? {
                self.start += used;
                return Ok(value);
            }
            self.stream.set_read_timeout(Some(step_timeout(self.deadline)?))?;
            ensure!(self.fill()? != Fill::Nothing, "timed out waiting for the broker");
        }
    }

    /// Whether the broker has kept a silent connection open. Ends the blocking phase.
    pub fn is_open(&self) -> bool {
        let peek = self.stream.set_nonblocking(true).and_then(|()| self.stream.peek(&mut [0]));
        peek.map_or_else(|error| error.kind() == ErrorKind::WouldBlock, |count| count > 0)
    }

    /// Ends the connection as a router that has lost its state does, with a reset.
    pub fn reset(self) -> Result<()> {
        Ok(SockRef::from(&self.stream).set_linger(Some(Duration::ZERO))?)
    }

    /// Ends the blocking phase.
    pub fn register(&self, registry: &Registry, token: Token) -> Result<()> {
        self.stream.set_nonblocking(true)?;
        let interest = Interest::READABLE | Interest::WRITABLE;
        Ok(registry.register(&mut SourceFd(&self.stream.as_raw_fd()), token, interest)?)
    }

    /// Passes all that has arrived to `decode`, which may queue replies and returns the number of
    /// bytes it took.
    pub fn pump(
        &mut self,
        mut decode: impl FnMut(&[u8], &mut Vec<u8>) -> Result<usize>,
    ) -> Result<()> {
        loop {
            let fill = self.fill()?;
            self.start += decode(&self.input[self.start..self.end], &mut self.output)?;
            self.flush()?;
            if fill != Fill::MoreMayWait {
                return Ok(());
            }
            ensure!(Instant::now() < self.deadline, "timed out");
        }
    }

    /// The queue that `flush` writes.
    pub fn output(&mut self) -> &mut Vec<u8> {
        &mut self.output
    }

    pub fn is_flushed(&self) -> bool {
        self.output.is_empty()
    }

    /// Writes as much of the queue as the socket takes.
    pub fn flush(&mut self) -> Result<()> {
        let sent = through(&mut self.tls, &mut self.stream, |stream| {
            while self.written < self.output.len() {
                self.written += stream.write(&self.output[self.written..])?;
            }
            stream.flush()
        });
        match sent {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
            sent => sent.context("writing to the broker")?,
        }
        self.output.clear();
        self.written = 0;
        Ok(())
    }

    fn fill(&mut self) -> Result<Fill> {
        self.make_room()?;
        loop {
            match through(&mut self.tls, &mut self.stream, |it| {
                it.read(&mut self.input[self.end..])
            }) {
                Ok(0) => bail!("the broker closed the connection"),
                Ok(count) => {
                    self.end += count;
                    // TLS yields a few records at a time, whatever has arrived.
                    let full = self.end == self.input.len() || self.tls.is_some();
                    return Ok(if full { Fill::MoreMayWait } else { Fill::Everything });
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(Fill::Nothing),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error).context("reading from the broker"),
            }
        }
    }

    fn make_room(&mut self) -> Result<()> {
        let capacity = self.input.len();
        let was_full = self.end == capacity;
        if self.start > 0 {
            self.input.copy_within(self.start..self.end, 0);
            self.end -= self.start;
            self.start = 0;
        }
        if self.end == capacity || (was_full && capacity < LARGEST_READ) {
            ensure!(capacity < LARGEST_FRAME, "the broker sent a frame without end");
            self.input.resize(2 * capacity, 0);
        }
        Ok(())
    }
}

/// What one read brought.
#[derive(PartialEq)]
enum Fill {
    Nothing,
    Everything,
    MoreMayWait,
}

fn step_timeout(deadline: Instant) -> Result<Duration> {
    let left = deadline.saturating_duration_since(Instant::now());
    ensure!(!left.is_zero(), "timed out");
    Ok(left.min(STEP_TIMEOUT))
}
