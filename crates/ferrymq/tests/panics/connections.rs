//! A panic in one connection, with the real server, driver and sessions on real sockets.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ferrymq_access::Principal;
use ferrymq_broker::{Broker, BrokerSetup, Gateway, Settings};
use ferrymq_message::Refusal;
use ferrymq_net::{HandshakeSettings, Heartbeat, Interest, Output, Server, Session, SocketOptions};
use ferrymq_queue::{CloseReason, QueueSpec};
use ferrymq_store::{
    Appended, EntryRead, LocalLog, Log, OnCommit, Position, Read, Records, Replay,
};
use ferrymq_task::SystemClock;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::amqp_publish;
use crate::support::{amqp_hello, amqp_method, at_once};

/// No AMQP frame starts with it.
const TRIGGER: &[u8] = b"!";
const DELIVER: &[u8] = b"\0\x3c\0\x3c";

#[derive(Debug, Clone, Copy, PartialEq)]
enum Place {
    Session,
    UnderTheCataloguesLock,
    UnderTheQueuesLock,
    /// And again at each later call, and when it is dropped.
    Everywhere,
}

/// Commits at once. A queue appends under its lock.
#[derive(Default)]
struct FragileLog(AtomicBool);

impl Log for FragileLog {
    fn append(&self, _: &Records) -> Appended {
        assert!(!self.0.swap(false, Ordering::Relaxed), "planted in the log");
        Appended { position: Position(0), congested: false }
    }

    fn committed(&self) -> Position {
        Position(0)
    }

    fn on_commit(&self, _: Position, done: OnCommit) {
        done(Ok(()));
    }

    fn read(&self, _: Read) {}
}

impl LocalLog for FragileLog {
    fn read_entries(&self, _: EntryRead) {}
}

struct Fragile {
    session: Box<dyn Session>,
    broker: Arc<Broker>,
    log: Arc<FragileLog>,
    place: Place,
    is_broken: bool,
}

impl Session for Fragile {
    fn receive(&mut self, input: &[u8], out: &mut Output) -> usize {
        if input != TRIGGER {
            return self.session.receive(input, out);
        }
        self.is_broken = self.place == Place::Everywhere;
        out.frame(|out| out.extend(b"half a frame"));
        match self.place {
            Place::Session | Place::Everywhere => panic!("planted"),
            Place::UnderTheCataloguesLock => {
                at_once(gateway(&self.broker).topology::<usize, Refusal>(|_| panic!("planted")))
                    .unwrap()
            }
            Place::UnderTheQueuesLock => {
                self.log.0.store(true, Ordering::Relaxed);
                self.session.receive(&amqp_publish(), out);
                self.session.advance(out);
                input.len()
            }
        }
    }

    fn advance(&mut self, out: &mut Output) {
        self.session.advance(out);
    }

    fn interest(&self) -> Interest {
        assert!(!self.is_broken, "planted again");
        self.session.interest()
    }

    fn heartbeat(&self) -> Option<Heartbeat> {
        self.session.heartbeat()
    }

    fn close(&mut self, reason: CloseReason, out: &mut Output) {
        self.session.close(reason, out);
    }
}

impl Drop for Fragile {
    fn drop(&mut self) {
        assert!(!self.is_broken, "planted in a destructor");
    }
}

fn gateway(broker: &Arc<Broker>) -> Gateway {
    Gateway::for_request(broker, Principal::operator(), "/", "test", Arc::default()).unwrap()
}

fn serve(place: Place) -> (Server, SocketAddr, Arc<Broker>) {
    let log = Arc::<FragileLog>::default();
    let setup = BrokerSetup {
        settings: Settings::default(),
        log: log.clone(),
        clock: Arc::new(SystemClock),
        secret: [1; 32],
    };
    let (broker, _) = Broker::open(setup, Replay::default()).unwrap();
    let spec = QueueSpec { durable: true, ..QueueSpec::default() };
    at_once(gateway(&broker).topology(|it| it.declare_queue("q", spec))).unwrap();
    let listener =
        ferrymq_net::bind(Some(Ipv4Addr::LOCALHOST.into()), 0, &SocketOptions::default()).unwrap();
    let (mut server, address, shared) = (
        Server::new(2, broker.client_history.clone()),
        listener.local_addr().unwrap(),
        broker.clone(),
    );
    let handshake =
        HandshakeSettings { proxies: None, tls: None, login_time: Duration::from_secs(60) };
    server.serve(listener, handshake, move |peer| Fragile {
        session: Box::new(ferrymq_amqp::new_session(shared.clone(), Arc::default(), peer)),
        broker: shared.clone(),
        log: log.clone(),
        place,
        is_broken: false,
    });
    (server, address, broker)
}

fn holds(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|it| it == part)
}

/// Writes `request`, and reads until `answer` has come.
async fn ask(client: &mut TcpStream, request: &[u8], answer: &[u8]) {
    client.write_all(request).await.unwrap();
    let mut heard = Vec::new();
    while !holds(&heard, answer) {
        assert_ne!(client.read_buf(&mut heard).await.unwrap(), 0, "{}", heard.escape_ascii());
    }
}

async fn survives(place: Place) {
    let (server, address, broker) = serve(place);
    let consume = amqp_method(1, [60, 20], b"\0\0\x01q\x01c\0\0\0\0\0");
    let exclusive = amqp_method(1, [50, 10], b"\0\0\x04mine\x04\0\0\0\0");
    let mut victim = TcpStream::connect(address).await.unwrap();
    let opening = [amqp_hello(), exclusive, amqp_publish(), consume.clone()].concat();
    ask(&mut victim, &opening, DELIVER).await;
    let mut other = TcpStream::connect(address).await.unwrap();
    ask(&mut other, &amqp_hello(), b"\0\x14\0\x0b").await;
    assert!(broker.catalog.has_queue("/", "mine"));

    victim.write_all(TRIGGER).await.unwrap();
    let mut last_words = Vec::new();
    victim.read_to_end(&mut last_words).await.unwrap();
    assert_eq!(holds(&last_words, b"INTERNAL_ERROR"), place != Place::Everywhere);
    assert!(!holds(&last_words, b"half a frame"));
    drop(victim);

    assert!(!broker.catalog.has_queue("/", "mine"));
    let [first, redelivered] = [b"\x01c\0\0\0\0\0\0\0\x01", &b"\x01"[..]];
    ask(&mut other, &consume, &[DELIVER, first, redelivered].concat()).await;
    let last = [&amqp_publish()[..amqp_publish().len() - 2], b"~\xce"].concat();
    ask(&mut other, &last, b"~\xce").await;
    drop(other);
    // This ends only if the victim has given up its place.
    server.shut_down().await;
}

#[tokio::test]
async fn a_panic_ends_its_connection_alone() {
    use Place::*;
    for place in [Session, UnderTheCataloguesLock, UnderTheQueuesLock, Everywhere] {
        let outcome = tokio::time::timeout(Duration::from_secs(60), survives(place)).await;
        outcome.unwrap_or_else(|_| panic!("something hangs after a panic in {place:?}"));
    }
}
