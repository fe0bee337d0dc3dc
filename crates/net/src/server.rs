//! Accepting connections, counting them, and ending them all.

use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_queue::{CloseReason, Inbox};
use ferrymq_supervisor::keep_running;
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use slab::Slab;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::driver::Driver;
use crate::handshake::MaybeTls;
use crate::hang_up::OverTcp;
use crate::{
    Connection, HandshakeSettings, Peer, Session, Socket, WebSession, WebSocketRules, http,
};

/// Accepting fails at once, again and again, while there is no file descriptor to be had.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// Clients never get the last so many descriptors, which the store and the commands need.
const RESERVED_DESCRIPTORS: u64 = 32;
/// How many clients past a service's limit are served at a time, only to be told of the limit.
const MAX_OVER_LIMIT: usize = 128;

/// The listeners of one service, and their connections.
pub struct Server {
    acceptors: JoinSet<()>,
    registry: Arc<Registry>,
    /// Yields `None` once the registry is dropped, which is when the last connection has ended.
    all_ended: mpsc::Receiver<()>,
}

struct Registry {
    connections: Mutex<Connections>,
    max_connections: usize,
    _in_use: mpsc::Sender<()>,
}

#[derive(Default)]
struct Connections {
    inboxes: Slab<Arc<Inbox>>,
    /// How many of them came past the limit.
    over_limit: usize,
}

/// Holds a connection's place in the registry, even through a panic.
struct Registration {
    registry: Arc<Registry>,
    key: usize,
    is_over_limit: bool,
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
        let mut connections = self.connections.lock();
        let is_over_limit =
            connections.inboxes.len() - connections.over_limit >= self.max_connections;
        if getrlimit(Resource::Nofile)
            .current
            .is_some_and(|limit| in_use + RESERVED_DESCRIPTORS >= limit)
        {
            Err("file descriptors")
        } else if is_over_limit && connections.over_limit == MAX_OVER_LIMIT {
            Err("max_connections")
        } else {
            connections.over_limit += usize::from(is_over_limit);
            let key = connections.inboxes.insert(inbox.clone());
            Ok(Registration { registry: self.clone(), key, is_over_limit })
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut connections = self.registry.connections.lock();
        connections.inboxes.remove(self.key);
        connections.over_limit -= usize::from(self.is_over_limit);
    }
}

struct Accepted {
    peer: Peer,
    login_deadline: Instant,
    registration: Registration,
}

/// Gives each accepted connection a task of its own, which is no larger than its stream needs.
trait Spawner: Send + Sync + 'static {
    fn spawn(&self, stream: impl OverTcp, accepted: Accepted);
}

struct SessionSpawner<F> {
    new_session: F,
    websocket: Option<Arc<WebSocketRules>>,
}

impl<S: Session, F: Fn(Peer) -> S + Send + Sync + 'static> Spawner for SessionSpawner<F> {
    fn spawn(
        &self,
        stream: impl OverTcp,
        Accepted { peer, login_deadline, registration }: Accepted,
    ) {
        let Self { new_session, websocket } = self;
        let inbox = peer.inbox.clone();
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

struct StreamSpawner<F>(F);

impl<T, F> Spawner for StreamSpawner<F>
where
    T: Future<Output = ()> + Send + 'static,
    F: Fn(Box<dyn Socket>, Peer) -> T + Send + Sync + 'static,
{
    fn spawn(&self, stream: impl OverTcp, Accepted { peer, registration, .. }: Accepted) {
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
        let registry = Registry { connections: Mutex::default(), max_connections, _in_use: in_use };
        Self { acceptors: JoinSet::new(), registry: Arc::new(registry), all_ended }
    }

    /// Runs a session from `new_session` for each client of `listener`.
    pub fn serve<S: Session>(
        &mut self,
        listener: TcpListener,
        handshake: HandshakeSettings,
        new_session: impl Fn(Peer) -> S + Send + Sync + 'static,
    ) {
        self.listen(listener, handshake, SessionSpawner { new_session, websocket: None });
    }

    /// Does the same over WebSocket. `new_session` is also given the path that the client asked for.
    pub fn serve_websockets(
        &mut self,
        listener: TcpListener,
        handshake: HandshakeSettings,
        rules: WebSocketRules,
        new_session: impl Fn(Peer, &str) -> Box<dyn Session> + Send + Sync + 'static,
    ) {
        let new_session = Arc::new(new_session);
        let on_upgrade = move |peer| {
            let new_session = new_session.clone();
            WebSession::new(peer, move |peer, path| new_session(peer, path))
        };
        self.listen(
            listener,
            handshake,
            SessionSpawner { new_session: on_upgrade, websocket: Some(Arc::new(rules)) },
        );
    }

    /// Serves HTTP, which does its own I/O. What `serve` returns must end when the peer's inbox
    /// is closed.
    pub fn serve_streams<T: Future<Output = ()> + Send + 'static>(
        &mut self,
        listener: TcpListener,
        handshake: HandshakeSettings,
        serve: impl Fn(Box<dyn Socket>, Peer) -> T + Send + Sync + 'static,
    ) {
        self.listen(listener, handshake, StreamSpawner(serve));
    }

    /// Stops listening, tells every client why, and waits until all connections have ended.
    pub async fn shut_down(mut self) {
        self.acceptors.shutdown().await;
        for (_, inbox) in &self.registry.connections.lock().inboxes {
            inbox.close(CloseReason::Shutdown);
        }
        drop(self.registry);
        self.all_ended.recv().await;
    }

    fn listen(
        &mut self,
        listener: TcpListener,
        handshake: HandshakeSettings,
        spawner: impl Spawner,
    ) {
        let registry = self.registry.clone();
        let handshake = Arc::new(handshake);
        let spawner = Arc::new(spawner);
        self.acceptors.spawn(async move {
let accept_clients = || async {
            let mut was_full = false;
            loop {
                let (socket, address) = accept(|| listener.accept()).await;
                let Ok(local) = socket.local_addr() else { continue };
                let mut peer = Peer::direct(address, local);
                let registration = registry.register(&socket, &peer.inbox);
                let limit = match &registration {
                    Ok(it) => it.is_over_limit.then_some("max_connections"),
                    Err(limit) => Some(*limit),
                };
                if !std::mem::replace(&mut was_full, limit.is_some()) && limit.is_some() {
                    tracing::warn!(listener = %peer.local, limit, "refusing clients at the connection limit");
                }
                let Ok(registration) = registration else { continue };
                let login_deadline = Instant::now() + handshake.login_time;
                peer.login_deadline = Some(login_deadline.into_std());
                peer.exceeded_limit = limit.map(|_| registry.max_connections as u32);
                let accepted = Accepted { peer, login_deadline, registration };
                if handshake.is_plain() {
                    spawner.spawn(socket, accepted);
                } else {
                    tokio::spawn(shake_hands(socket, accepted, handshake.clone(), spawner.clone()));
                }
            }
};
keep_running("listener", accept_clients).await;
        });
    }
}

/// This runs in a task of its own, so that the connection's task keeps no room for a handshake.
async fn shake_hands(
    socket: TcpStream,
    mut accepted: Accepted,
    handshake: Arc<HandshakeSettings>,
    spawner: Arc<impl Spawner>,
) {
    match handshake.run(socket, &mut accepted.peer, accepted.login_deadline).await {
        Some(MaybeTls::Plain(socket)) => spawner.spawn(socket, accepted),
        Some(MaybeTls::Tls(stream)) => spawner.spawn(stream, accepted),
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
