//! Accepting connections, and giving each a task.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ferrymq_access::Principal;
use ferrymq_broker::MAX_WAIT;
use ferrymq_http_client::Stream;
use ferrymq_login::ClientHistory;
use ferrymq_supervisor::keep_running;
use ferrymq_task::{Clock, SystemClock, Uptime};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::driver::Driver;
use crate::handshake::MaybeTls;
use crate::hang_up::Transport;
use crate::in_process::InProcessStream;
use crate::registry::{Registration, Registry};
use crate::{
    Connection, HandshakeSettings, Peer, Session, Socket, WebSocketRules, WebSocketSession, http,
};

/// Accepting fails at once, again and again, while there is no file descriptor to be had.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// A listener has a task for each of the runtime's threads, up to this many. A client that comes
/// alone wakes them all.
const MAX_ACCEPTING_TASKS: usize = 4;

/// The listeners of one service, and their connections.
pub struct Server {
    /// Those that accept clients, and one for the connections' deadlines.
    tasks: JoinSet<()>,
    history: Arc<ClientHistory>,
    registry: Arc<Registry>,
}

struct Accepted {
    peer: Peer,
    login_deadline: Uptime,
    registration: Registration,
}

/// Gives each accepted connection a task of its own, which is no larger than its stream needs.
trait Spawner: Send + Sync + 'static {
    fn spawn(&self, stream: impl Transport, accepted: Accepted);
}

struct SessionSpawner<F> {
    new_session: F,
    websocket: Option<Arc<WebSocketRules>>,
}

impl<S: Session, F: Fn(Peer) -> S + Send + Sync + 'static> Spawner for SessionSpawner<F> {
    fn spawn(
        &self,
        stream: impl Transport,
        Accepted { peer, login_deadline, registration }: Accepted,
    ) {
        let Self { new_session, websocket } = self;
        let inbox = peer.inbox.clone();
        let connection = Connection::new(new_session(peer), websocket.clone());
        Driver::spawn(stream, connection, inbox, login_deadline, registration);
    }
}

struct StreamSpawner<F>(F);

impl<T, F> Spawner for StreamSpawner<F>
where
    T: Future<Output = ()> + Send + 'static,
    F: Fn(Box<dyn Socket>, Peer) -> T + Send + Sync + 'static,
{
    fn spawn(&self, stream: impl Transport, Accepted { peer, registration, .. }: Accepted) {
        let serving = match peer.check_limit() {
            Ok(()) => Ok(self.0(Box::new(stream), peer)),
            Err(cause) => Err(Box::pin(http::refuse_over_limit(stream, peer, cause))),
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
    pub fn new(max_connections: usize, history: Arc<ClientHistory>) -> Self {
        let registry = Arc::new(Registry::new(max_connections));
        let mut tasks = JoinSet::new();
        let shared = registry.clone();
        tasks.spawn(async move { keep_running("deadlines", || shared.wake_at_deadlines()).await });
        Self { tasks, history, registry }
    }

    /// Whether a further client would be refused.
    pub fn is_full(&self) -> bool {
        self.registry.is_full()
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
            WebSocketSession::new(peer, move |peer, path| new_session(peer, path))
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

    /// Runs a session for a client within the broker, which is `principal` whatever login it gives.
    /// Returns the client's end.
    pub fn connect_in_process<S: Session>(
        &self,
        principal: Principal,
        new_session: impl FnOnce(Peer) -> S,
    ) -> Box<dyn Stream> {
        let nowhere = SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0));
        let peer = Peer { principal: Some(Arc::new(principal)), ..Peer::direct(nowhere, nowhere) };
        let inbox = peer.inbox.clone();
        let (client_end, server_end) = InProcessStream::new(inbox.clone());
        let registration = self.registry.register_in_process(&inbox);
        let login_deadline = SystemClock.uptime() + MAX_WAIT;
        let connection = Connection::new(new_session(peer), None);
        Driver::spawn(server_end, connection, inbox, login_deadline, registration);
        Box::new(client_end)
    }

    /// Tells every client that the broker stops, and waits until all connections have ended.
    pub async fn close_connections(&self) {
        self.registry.close_all().await;
    }

    /// Stops listening, and [closes the connections](Self::close_connections).
    pub async fn shut_down(mut self) {
        self.tasks.shutdown().await;
        self.close_connections().await;
    }

    fn listen(
        &mut self,
        listener: TcpListener,
        handshake: HandshakeSettings,
        spawner: impl Spawner,
    ) {
        let registry = self.registry.clone();
        let was_full = AtomicBool::new(false);
        let address = listener.local_addr().ok().filter(|it| !it.ip().is_unspecified());
        let history = self.history.clone();
        let acceptor = Arc::new(Acceptor {
            listener,
            address,
            registry,
            handshake,
            history,
            spawner,
            was_full,
        });
        for _ in 0..Handle::current().metrics().num_workers().min(MAX_ACCEPTING_TASKS) {
            let acceptor = acceptor.clone();
            self.tasks.spawn(async move {
                keep_running("listener", || acceptor.accept_clients()).await;
            });
        }
    }
}

/// What the tasks of one listener share.
struct Acceptor<S> {
    listener: TcpListener,
    /// The listener's address, unless it has all of the machine's.
    address: Option<SocketAddr>,
    registry: Arc<Registry>,
    handshake: HandshakeSettings,
    history: Arc<ClientHistory>,
    spawner: S,
    /// Whether the last client met a limit of connections.
    was_full: AtomicBool,
}

impl<S: Spawner> Acceptor<S> {
    async fn accept_clients(self: &Arc<Self>) {
        loop {
            let (socket, address) = accept(|| self.listener.accept()).await;
            let Ok(local) = self.address.map_or_else(|| socket.local_addr(), Ok) else { continue };
            let mut peer = Peer::direct(address, local);
            let registration = self.registry.register(&socket, &peer.inbox);
            let limit = match &registration {
                Ok(it) => it.is_over_limit.then_some("max_connections"),
                Err(limit) => Some(*limit),
            };
            if !self.was_full.swap(limit.is_some(), Ordering::Relaxed) && limit.is_some() {
                tracing::warn!(listener = %peer.local, limit, "refusing clients at the connection limit");
            }
            let Ok(registration) = registration else { continue };
            let deadline = Instant::now() + self.handshake.login_time;
            peer.login_deadline = Some(deadline.into_std());
            peer.exceeded_limit = limit.map(|_| self.registry.max_connections as u32);
            let login_deadline = SystemClock.uptime() + self.handshake.login_time;
            let accepted = Accepted { peer, login_deadline, registration };
            if self.handshake.is_plain() {
                self.spawner.spawn(socket, accepted);
            } else {
                tokio::spawn(self.clone().shake_hands(socket, accepted, deadline));
            }
        }
    }

    /// This runs in a task of its own, so that the connection's task keeps no room for a handshake.
    async fn shake_hands(
        self: Arc<Self>,
        socket: TcpStream,
        mut accepted: Accepted,
        deadline: Instant,
    ) {
        match self.handshake.run(socket, &mut accepted.peer, deadline, &self.history).await {
            Some(MaybeTls::Plain(socket)) => self.spawner.spawn(socket, accepted),
            Some(MaybeTls::Tls(stream)) => self.spawner.spawn(stream, accepted),
            None => {}
        }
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
