//! What another broker sends to a link. The first step of an input chooses the link, and each later one
//! goes to one of its connections, on loopback.

#![no_main]

use std::pin::pin;
use std::sync::Arc;

use ferrymq_access::Principal;
use ferrymq_broker::{Broker, Gateway};
use ferrymq_fuzz::{Machine, steps};
use ferrymq_links::{Component, Links, NewParameter, Parameters, Settings};
use ferrymq_message::{Address, Draft, MqttPublish, Qos, TableBuf, Value};
use ferrymq_queue::{ApplyTo, Policy, PolicyKind};
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::yield_now;

/// The bits of a step's first byte: it goes to the newest connection and not the oldest, and a message
/// is published here before it.
const TO_NEWEST: u8 = 1;
const PUBLISHES: u8 = 2;
/// A step gets so many turns of every task, which takes a message to the broker and back.
const TURNS: usize = 12;

fn parameter(kind: u8, address: &str) -> (Component, serde_json::Value) {
    let uri = format!("amqp://{address}");
    let bridge = |version| json!({"address": address, "topic": "# both 2 a/ b/", "bridge_protocol_version": version});
    match kind % 5 {
        0 => (
            Component::Shovel,
            json!({"src-uri": uri, "src-queue": "q", "dest-uri": "amqp://", "dest-queue": "q",
                "dest-add-forward-headers": true, "src-prefetch-count": 2}),
        ),
        1 => (
            Component::Shovel,
            json!({"src-uri": "amqp://", "src-exchange": "amq.topic", "src-exchange-key": "#",
                "dest-uri": uri, "dest-exchange": "x"}),
        ),
        2 => (Component::Upstream, json!({"uri": uri, "max-hops": 3})),
        3 => (Component::Bridge, bridge("mqttv311")),
        _ => (Component::Bridge, bridge("mqttv50")),
    }
}

async fn talk(broker: &Arc<Broker>, kind: u8, steps: &[(u8, Vec<u8>)]) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let user = &Principal::operator();
    let mut gateway =
        Gateway::for_request(broker, user.clone(), "/", "fuzz", Arc::default()).unwrap();
    let federates = TableBuf::from_iter([("federation-upstream-set", Value::text("all"))]);
    let policy = Policy::new(
        PolicyKind::Ordinary,
        "p",
        "^amq.topic$",
        ApplyTo::All,
        0,
        federates.as_table(),
    );
    gateway.topology(|it| it.set_policy(policy.clone()?)).await.unwrap();
    let (component, value) = parameter(kind, &listener.local_addr().unwrap().to_string());
    let new = NewParameter { component, name: "l", value: &value, is_paused: false };
    Parameters { broker, user, vhost: "/" }.set(new).await.unwrap();
    let links = Links::start(broker, Settings::default()).await;
    let mut connections: Vec<TcpStream> = Vec::new();
    for (control, bytes) in steps {
        if control & PUBLISHES != 0 {
            let publish = MqttPublish {
                topic: "a/t",
                qos: Qos::from_level(control >> 6).unwrap_or_default(),
                retain: false,
                properties: &[],
            };
            let draft = Draft {
                address: Address::Mqtt(publish),
                properties: &[0, 0],
                has_text_headers: true,
                jms: &[],
                body: b"m",
            };
            gateway.publish(&draft).unwrap();
            gateway.flush();
        }
        for _ in 0..TURNS {
            tokio::select! {
                biased;
                accepted = listener.accept() => connections.push(accepted.unwrap().0),
                () = yield_now(), if !connections.is_empty() => {}
            }
        }
        let connection =
            if control & TO_NEWEST == 0 { connections.first() } else { connections.last() };
        // A step that is not answered would otherwise hold up the next.
        _ = connection.unwrap().set_nodelay(true);
        _ = connection.unwrap().try_write(bytes);
    }
    // A port that is closed this way is free at once.
    connections.iter().for_each(|it| _ = it.set_zero_linger());
    drop((connections, listener));
    links.shut_down().await;
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let steps = steps(input);
    let Some(((kind, _), steps)) = steps.split_first() else { return };
    let mut machine = Machine::without_disk();
    let broker = machine.broker.clone();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let mut talking = pin!(talk(&broker, *kind, steps));
        loop {
            tokio::select! {
                biased;
                () = &mut talking => break,
                () = yield_now() => machine.work().unwrap(),
            }
        }
    });
    drop(runtime);
    machine.work().unwrap();
});
