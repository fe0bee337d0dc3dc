//! Accepting connections, counting them, and ending them all.

use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_broker::{Closure, Inbox};
use ferrymq_supervisor::keep_running;
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use slab::Slab;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::admission::Admitted;
use crate::driver::Driver;
use crate::liveness::OverTcp;
use crate::{Admission, Connection, Peer, Session, Stream, WebSession, WebSocketRules, http};

/// Accepting fails at once, again and again, while there is no file descriptor to be had.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// Clients never get the last so many descriptors, which the store and the commands need.
const RESERVED_DESCRIPTORS: u64 = 32;
/// How many clients past a service's limit are served at a time, only to be told of the limit.
const MAX_SURPLUS: usize = 128;

/// The listeners of one service, and their connections.
pub struct Server {
    acceptors: JoinSet<()>,
    registry: Arc<Registry>,
    /// Yields `None` once the registry is dropped, which is when the last connection has ended.
    all_ended: mpsc::Receiver<()>,
}

struct Registry {
    present: Mutex<Present>,
    max_connections: usize,
    _in_use: mpsc::Sender<()>,
}

#[derive(Default)]
struct Present {
    inboxes: Slab<Arc<Inbox>>,
    /// How many of them came past the limit.
    surplus: usize,
}

/// Holds a connection's place in the registry, even through a panic.
struct Registration {
    registry: Arc<Registry>,
    place: usize,
    is_surplus: bool,
}

impl Registry {
    /// The error names the limit.
    fn register(
        self: &Arc<Self>,
        socket: &TcpStream,
        inbox: &Arc<Inbox>,
    ) -> Result<Registration, &'static str> {
        // A new descriptor is the lowest that is free, so all below it are in use.
        let in_use = u64::from(socket.as_raw_fd().cast_unsigned());
        let mut present = self.present.lock();
        let is_surplus = present.inboxes.len() - present.surplus >= self.max_connections;
        if getrlimit(Resource::Nofile)
            .current
            .is_some_and(|limit| in_use + RESERVED_DESCRIPTORS >= limit)
        {
            Err("file descriptors")
        } else if is_surplus && present.surplus == MAX_SURPLUS {
            Err("max_connections")
        } else {
            present.surplus += usize::from(is_surplus);
            let place = present.inboxes.insert(inbox.clone());
            Ok(Registration { registry: self.clone(), place, is_surplus })
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut present = self.registry.present.lock();
        present.inboxes.remove(self.place);
        present.surplus -= usize::from(self.is_surplus);
    }
}

struct Arrival {
    peer: Peer,
    login_deadline: Instant,
    registration: Registration,
}

/// Gives each admitted connection a task of its own, which is no larger than its stream needs.
trait Host: Send + Sync + 'static {
    fn spawn(&self, stream: impl OverTcp, arrival: Arrival);
}

struct Sessions<F>(F, Option<Arc<WebSocketRules>>);

impl<S: Session, F: Fn(Peer) -> S + Send + Sync + 'static> Host for Sessions<F> {
    fn spawn(&self, stream: impl OverTcp, Arrival { peer, login_deadline, registration }: Arrival) {
        let (Self(new_session, websocket), inbox) = (self, peer.inbox.clone());
        let connection = Connection::new(new_session(peer), websocket.clone());
        let mut driver = Driver::new(stream, connection, inbox, login_deadline);
        tokio::spawn(async move {
            if driver.serve().await.is_ok() {
                driver.linger().await;
            }
            drop(registration);
        });
    }
}

struct Streams<F>(F);

impl<T, F> Host for Streams<F>
where
    T: Future<Output = ()> + Send + 'static,
    F: Fn(Box<dyn Stream>, Peer) -> T + Send + Sync + 'static,
{
    fn spawn(&self, stream: impl OverTcp, Arrival { peer, registration, .. }: Arrival) {
        let serving = match peer.check_limit() {
            Ok(()) => Ok(self.0(Box::new(stream), peer)),
            Err(cause) => Err(Box::pin(http::turn_away(stream, peer, cause))),
        };
        tokio::spawn(async move {
            match serving {
                Ok(serving) => serving.await,
                Err(refusing) => refusing.await,
            }
            drop(registration);
        });
    }
}

impl Server {
    /// A client that comes while `max_connections` are open is refused where it would have
    /// been let in, since only there does every protocol have words for it.
    pub fn new(max_connections: usize) -> Self {
        let (in_use, all_ended) = mpsc::channel(1);
        let registry = Registry { present: Mutex::default(), max_connections, _in_use: in_use };
        Self { acceptors: JoinSet::new(), registry: Arc::new(registry), all_ended }
    }

    /// Runs a session from `new_session` for each client of `listener`.
    pub fn serve<S: Session>(
        &mut self,
        listener: TcpListener,
        admission: Admission,
        new_session: impl Fn(Peer) -> S + Send + Sync + 'static,
    ) {
        self.listen(listener, admission, Sessions(new_session, None));
    }

    /// The same over WebSocket. `new_session` is also given the path that the client asked for.
    pub fn serve_websockets(
        &mut self,
        listener: TcpListener,
        admission: Admission,
        rules: WebSocketRules,
        new_session: impl Fn(Peer, &str) -> Box<dyn Session> + Send + Sync + 'static,
    ) {
        let new_session = Arc::new(new_session);
        let on_upgrade = move |peer| {
            let new_session = new_session.clone();
            WebSession::new(peer, move |peer, path| new_session(peer, path))
        };
        self.listen(listener, admission, Sessions(on_upgrade, Some(Arc::new(rules))));
    }

    /// For HTTP, which does its own I/O. What `serve` returns must end when the peer's inbox
    /// is closed.
    pub fn serve_streams<T: Future<Output = ()> + Send + 'static>(
        &mut self,
        listener: TcpListener,
        admission: Admission,
        serve: impl Fn(Box<dyn Stream>, Peer) -> T + Send + Sync + 'static,
    ) {
        self.listen(listener, admission, Streams(serve));
    }

    /// Stops listening, tells every client why, and waits until all connections have ended.
    pub async fn shut_down(mut self) {
        self.acceptors.shutdown().await;
        for (_, inbox) in &self.registry.present.lock().inboxes {
            inbox.close(Closure::Shutdown);
        }
        drop(self.registry);
        self.all_ended.recv().await;
    }

    fn listen(&mut self, listener: TcpListener, admission: Admission, host: impl Host) {
        let (registry, admission, host) =
            (self.registry.clone(), Arc::new(admission), Arc::new(host));
        self.acceptors.spawn(async move {
let accept_clients = || async {
            let mut was_full = false;
            loop {
                let (socket, address) = accept(|| listener.accept()).await;
                let Ok(local) = socket.local_addr() else { continue };
                let mut peer = Peer::direct(address, local);
                let registration = registry.register(&socket, &peer.inbox);
                let limit = match &registration {
                    Ok(it) => it.is_surplus.then_some("max_connections"),
                    Err(limit) => Some(*limit),
                };
                if !std::mem::replace(&mut was_full, limit.is_some()) && limit.is_some() {
                    tracing::warn!(listener = %peer.local, limit, "refusing clients at the connection limit");
                }
                let Ok(registration) = registration else { continue };
                let login_deadline = Instant::now() + admission.login_time;
                peer.login_deadline = Some(login_deadline.into_std());
                peer.exceeded_limit = limit.map(|_| registry.max_connections as u32);
                let arrival = Arrival { peer, login_deadline, registration };
                if admission.is_immediate() {
                    host.spawn(socket, arrival);
                } else {
                    tokio::spawn(admit(socket, arrival, admission.clone(), host.clone()));
                }
            }
};
keep_running("listener", accept_clients).await;
        });
    }
}

/// A task apart, so that the connection's own does not keep room for a handshake.
async fn admit(
    socket: TcpStream,
    mut arrival: Arrival,
    admission: Arc<Admission>,
    host: Arc<impl Host>,
) {
    match admission.admit(socket, &mut arrival.peer, arrival.login_deadline).await {
        Some(Admitted::Plain(socket)) => host.spawn(socket, arrival),
        Some(Admitted::Tls(stream)) => host.spawn(stream, arrival),
        None => {}
    }
}

/// Tries `attempt` until a client has come.
pub async fn accept<T, F: Future<Output = io::Result<T>>>(attempt: impl Fn() -> F) -> T {
    let mut has_warned = false;
    loop {
        match attempt().await {
            Ok(accepted) => return accepted,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!("cannot accept connections for now: {error}");
                }
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}
