//! Selectors: parsed, and then evaluated on headers of every type.

use std::cell::RefCell;
use std::pin::pin;
use std::sync::Arc;
use std::task::Waker;

use ferrymq_task::poll_once;

use ferrymq_access::Principal;
use ferrymq_broker::Gateway;
use ferrymq_message::{Address, Draft, Properties, SELECTOR, TableBuf, Value};
use ferrymq_queue::{PeekScope, QueueSpec};

use crate::Machine;

thread_local! {
    static GATEWAY: RefCell<Gateway> = RefCell::new(gateway_to_messages());
}

fn gateway_to_messages() -> Gateway {
    let broker = Machine::without_disk().broker;
    let mut gateway =
        Gateway::for_request(&broker, Principal::operator(), "/", "fuzzer", Arc::default())
            .unwrap();
    at_once(gateway.topology(|it| it.declare_queue("q", QueueSpec::default()))).unwrap();
    let headers = TableBuf::from_iter([
        ("n", Value::Integer(7)),
        ("m", Value::Integer(i64::MIN)),
        ("f", Value::Float(2.5)),
        ("x", Value::Float(f64::NAN)),
        ("b", Value::Bool(true)),
        ("s", Value::text("it's 100%\né")),
        ("d", Value::text("12")),
        ("r", Value::Text(b"\xff")),
    ]);
    let mut properties = Vec::new();
    let (headers, timestamp) = (Some(headers.as_table()), Some(u64::MAX));
    Properties { headers, timestamp, ..Properties::default() }.encode(&mut properties);
    for has_text_headers in [false, true] {
        let address = Address::Exchange { name: b"", key: b"q" };
        let draft =
            Draft { address, properties: &properties, has_text_headers, jms: &[], body: &[] };
        gateway.publish(&draft).unwrap();
    }
    gateway.flush();
    gateway
}

fn at_once<T>(call: impl Future<Output = T>) -> T {
    poll_once(&mut pin!(call), Waker::noop()).expect("with no disk, nothing waits")
}

pub fn select(input: &[u8]) {
    let arguments = TableBuf::from_iter([(SELECTOR, Value::Text(input))]);
    let everything =
        GATEWAY.with_borrow_mut(|gateway| gateway.peek("q", PeekScope::Ready)).unwrap();
    if let Ok(matching) = everything.selecting(arguments.as_table()) {
        at_once(matching.read());
    }
}
