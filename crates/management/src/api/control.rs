//! What only the command line asks for, over the control socket.

use std::time::Duration;

use ferrymq_broker::{Address, Draft};
use serde::Deserialize;
use serde_json::json;

use super::message::Encoding;
use crate::answer::{Answer, Error, document, done};
use crate::call::Call;

#[derive(Deserialize)]
struct PluginChange {
    names: Vec<String>,
    enabled: bool,
}

#[derive(Deserialize)]
struct Password {
    username: String,
    password: String,
}

#[derive(Deserialize)]
struct Deposit {
    messages: Vec<Moved>,
}

#[derive(Deserialize)]
struct Moved {
    exchange: String,
    routing_key: String,
    /// In base64, as AMQP encodes them.
    properties: String,
    /// In base64.
    payload: String,
    /// How much of its time to live it has used at the other broker.
    age_ms: u64,
}

pub(crate) fn stop(call: &Call) -> Answer {
    call.management.node.stop();
    done()
}

pub(crate) fn plugins(call: &Call) -> Answer {
    let plugins = call.management.node.plugins().into_iter();
    document(plugins.map(|(name, enabled)| json!({"name": name, "enabled": enabled})).collect())
}

pub(crate) fn set_plugins(call: &Call) -> Answer {
    let PluginChange { names, enabled } = call.json()?;
    call.management.node.set_plugins(&names, enabled).map_err(Error::bad_request)?;
    done()
}

pub(crate) fn authenticate(call: &Call) -> Answer {
    let Password { username, password } = call.json()?;
    let user =
        call.broker().user(&username).filter(|user| user.password.verify(password.as_bytes()));
    user.ok_or_else(|| Error::bad_request("the user name or password is wrong"))?;
    done()
}

pub(crate) fn deposit(call: &Call) -> Answer {
    let decode = |it: Moved| {
        let [properties, body] =
            [it.properties, it.payload].map(|text| Encoding::Base64.decode(text));
        Ok((it.exchange, it.routing_key, properties?, body?, Duration::from_millis(it.age_ms)))
    };
    let messages: Vec<_> =
        call.json::<Deposit>()?.messages.into_iter().map(decode).collect::<Result<_, Error>>()?;
    let drafts = messages.iter().map(|(exchange, key, properties, body, age)| {
        let address = Address::Exchange { name: exchange.as_bytes(), key: key.as_bytes() };
        (Draft { address, properties, is_untyped: false, jms: &[], body }, *age)
    });
    let (mut link, queue) = (call.publishing_link()?, call.part("name"));
    link.topology(|topology| topology.hold_expiry(queue))?;
    link.deposit(queue, &drafts.collect::<Vec<_>>())?;
    done()
}
