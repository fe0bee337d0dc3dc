//! The whole broker in one thread: real sessions and store, on a simulated disk and no sockets.

use std::pin::pin;
use std::sync::Arc;
use std::task::Waker;

use ferrymq_access::Principal;
use ferrymq_broker::{Broker, BrokerSetup, Gateway, Settings};
use ferrymq_message::codec::Put;
use ferrymq_net::{Connection, Output, Peer, Session, Upgrade, WebSocketSession};
use ferrymq_openmq::{Offer, Service, Ums, jms_session, websocket_session};
use ferrymq_queue::Inbox;
use ferrymq_store::disk::SimulatedDisk;
use ferrymq_store::{Opened, Store, Workers};
use ferrymq_task::{SystemClock, poll_once};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

pub(crate) const LOOPBACK: &str = "127.0.0.1:1";

pub(crate) struct Machine {
    pub broker: Arc<Broker>,
    pub workers: Workers,
    disk: SimulatedDisk,
    open_mq: Arc<Service>,
}

impl Machine {
    pub(crate) fn new(settings: Settings) -> Self {
        Self::boot(SimulatedDisk::default(), settings, 1)
    }

    fn boot(disk: SimulatedDisk, settings: Settings, secret: u8) -> Self {
        let small = ferrymq_store::Settings { segment_bytes: 64 << 10 };
        let Opened { store, replay, workers } = Store::open(Arc::new(disk.clone()), small).unwrap();
        let clock = Arc::new(SystemClock);
        let setup = BrokerSetup { settings, log: store, clock, secret: [secret; 32] };
        let (broker, _) = Broker::open(setup, replay).unwrap();
        let mut machine = Self::assemble(broker, disk, workers);
        machine.sync();
        machine
    }

    pub(crate) fn assemble(broker: Arc<Broker>, disk: SimulatedDisk, workers: Workers) -> Self {
        Self { open_mq: Service::new(broker.clone(), Default::default()), broker, disk, workers }
    }

    /// Until this is called, nothing reaches the disk.
    pub(crate) fn sync(&mut self) {
        self.workers.run_until_idle().unwrap();
    }

    pub(crate) fn after_power_cut(&self, seed: u64) -> Self {
        Self::boot(self.disk.after_power_cut(seed), Settings::default(), 2)
    }

    pub(crate) fn gateway(&self) -> Gateway {
        Gateway::for_request(&self.broker, Principal::operator(), "/", "test", Arc::default())
            .unwrap()
    }

    /// Connects from `address`, sends `hello`, and returns the client with the answer.
    pub(crate) fn connect(
        &mut self,
        protocol: Protocol,
        address: &str,
        hello: &[u8],
    ) -> (Client, Vec<u8>) {
        let mut client = self.accept(protocol, address);
        let mut answer = client(hello);
        self.sync();
        answer.extend(client(b""));
        (client, answer)
    }

    pub(crate) fn accept(&self, protocol: Protocol, address: &str) -> Client {
        let mut socket = self.open_socket(protocol, address);
        Box::new(move |input| socket(input).unwrap_or_default())
    }

    pub(crate) fn open_socket(&self, protocol: Protocol, address: &str) -> Socket {
        let broker = self.broker.clone();
        let open_mq = self.open_mq.clone();
        let peer = Peer::direct(address.parse().unwrap(), LOOPBACK.parse().unwrap());
        let inbox = peer.inbox.clone();
        match protocol {
            Protocol::Amqp => drive(ferrymq_amqp::new_session(broker, Arc::default(), peer), inbox),
            Protocol::Stomp => {
                drive(ferrymq_stomp::new_session(broker, Arc::default(), peer), inbox)
            }
            Protocol::Mqtt => drive(ferrymq_mqtt::new_session(broker, Arc::default(), peer), inbox),
            Protocol::Jms => drive(jms_session(open_mq, Offer::MESSAGING, peer), inbox),
            Protocol::OpenMqStomp => {
                let mut session = WebSocketSession::new(peer, |peer, path| {
                    websocket_session(open_mq, peer, path)
                });
                session.upgraded(Upgrade {
                    path: "/wsjms/mqstomp".into(),
                    request: Arc::default(),
                    login: None,
                });
                drive(session, inbox)
            }
            Protocol::Ums => ums_client(Ums::new(open_mq, Default::default()), peer),
        }
    }
}

/// On one machine the core's calls are ready at their first poll, unless they read from the disk.
pub(crate) fn at_once<T>(call: impl Future<Output = T>) -> T {
    poll_once(&mut pin!(call), Waker::noop()).expect("the call has nothing to wait for")
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Protocol {
    Amqp,
    Stomp,
    Mqtt,
    Jms,
    OpenMqStomp,
    Ums,
}

/// Gives the connection a turn with some input, and returns its output.
pub(crate) type Client = Box<dyn FnMut(&[u8]) -> Vec<u8>>;

/// As a [`Client`], but it returns `None` once the broker has closed the connection.
pub(crate) type Socket = Box<dyn FnMut(&[u8]) -> Option<Vec<u8>>>;

/// As under the real driver, the session gets a turn only for input or for what its inbox announces.
fn drive(session: impl Session, inbox: Arc<Inbox>) -> Socket {
    let mut open = Some(Connection::new(session, None));
    let mut has_more = false;
    Box::new(move |input| {
        let connection = open.as_mut()?;
        let mut output = Vec::new();
        let mut out = Output::new(&mut output);
        match inbox.poll(Waker::noop(), connection.session().interest().deliveries) {
            Ok(false) if input.is_empty() && !has_more => {}
            Ok(_) => _ = connection.turn(&mut input.to_vec(), 0, &mut out),
            Err(close_reason) => connection.close(close_reason, &mut out),
        }
        let has_deferred_input = connection.session().interest().input && !connection.wants_input();
        has_more = has_deferred_input || !out.has_room();
        open.take_if(|_| out.is_finished());
        Some(output)
    })
}

/// UMS is no session but a future, so it gets a pipe and a runtime that runs only during a turn.
fn ums_client(ums: Arc<Ums>, peer: Peer) -> Socket {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let (mut near, far) = tokio::io::duplex(1 << 20);
    runtime.spawn(ums.serve(Box::new(far), peer));
    Box::new(move |input| {
        runtime.block_on(async {
            near.write_all(input).await.unwrap();
            // Each of these lets every task run until it has to wait.
            for _ in 0..2 {
                tokio::task::yield_now().await;
            }
            let mut output = Vec::new();
            tokio::select! {
                biased;
                _ = near.read_to_end(&mut output) => {}
                () = async {} => {}
            }
            Some(output)
        })
    })
}

pub(crate) fn amqp_frame(kind: u8, channel: u8, payload: &[u8]) -> Vec<u8> {
    let mut frame = vec![kind, 0, channel];
    frame.put_bytes32(payload);
    frame.push(0xce);
    frame
}

pub(crate) fn amqp_method(channel: u8, [class, method]: [u8; 2], fields: &[u8]) -> Vec<u8> {
    amqp_frame(1, channel, &[&[0, class, 0, method], fields].concat())
}

/// Logs in as guest and opens channel 1.
pub(crate) fn amqp_hello() -> Vec<u8> {
    [
        b"AMQP\0\0\x09\x01".to_vec(),
        amqp_method(0, [10, 11], b"\0\0\0\0\x05PLAIN\0\0\0\x0c\0guest\0guest\0"),
        amqp_method(0, [10, 31], &[0; 8]),
        amqp_method(0, [10, 40], b"\x01/\0\0"),
        amqp_method(1, [20, 10], b"\0"),
    ]
    .concat()
}

pub(crate) const STOMP_HELLO: &[u8] = b"CONNECT\n\n\0";
/// MQTT 5, anonymous, for a session that lasts a minute.
pub(crate) const MQTT_HELLO: &[u8] = b"\x10\x13\0\x04MQTT\x05\0\0\0\x05\x11\0\0\0\x3c\0\x01c";

pub(crate) fn ums_post(query: &str, body: &[u8]) -> Vec<u8> {
    let head =
        format!("POST /ums/simple?{query} HTTP/1.1\r\nContent-Length: {}\r\n\r\n", body.len());
    [head.as_bytes(), body].concat()
}
