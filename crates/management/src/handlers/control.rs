//! What only the command line asks for, over the control socket.

use std::time::Duration;

use ferrymq_api::{
    Deposit, MovedMessage, MovedRetained, PasswordCheck, PluginChange, PluginState, SettingChange,
};
use ferrymq_message::{Address, Draft};
use ferrymq_openmq::Stop;

use super::message::Encoding;
use crate::answer::{Answer, Error, document, done};
use crate::call::ApiCall;
use crate::wait;

/// A [`MovedMessage`], out of its base64.
struct Decoded {
    exchange: String,
    routing_key: String,
    properties: Vec<u8>,
    body: Vec<u8>,
    age: Duration,
}

impl Decoded {
    fn new(message: MovedMessage) -> Result<Self, Error> {
        Ok(Self {
            exchange: message.exchange,
            routing_key: message.routing_key,
            properties: Encoding::Base64.decode(message.properties)?,
            body: Encoding::Base64.decode(message.payload)?,
            age: Duration::from_millis(message.age_ms),
        })
    }

    fn draft(&self) -> Draft<'_> {
        let Self { exchange, routing_key, properties, body, .. } = self;
        let address = Address::Exchange { name: exchange.as_bytes(), key: routing_key.as_bytes() };
        Draft { address, properties, has_text_headers: false, jms: &[], body }
    }
}

pub(crate) async fn stop(call: &ApiCall) -> Answer {
    call.state.node.stop(Stop::ShutDown);
    done()
}

pub(crate) async fn restart(call: &ApiCall) -> Answer {
    call.state.node.stop(Stop::Restart);
    done()
}

pub(crate) async fn plugins(call: &ApiCall) -> Answer<Vec<PluginState>> {
    let plugins = call.state.node.plugins().into_iter();
    document(plugins.map(|(name, enabled)| PluginState { name, enabled }).collect())
}

pub(crate) async fn set_plugins(call: &ApiCall) -> Answer {
    let PluginChange { names, enabled } = call.json().await?;
    call.state.node.clone().set_plugins(names, enabled).await.map_err(Error::bad_request)?;
    done()
}

pub(crate) async fn change_setting(call: &ApiCall) -> Answer {
    let SettingChange { key, value } = call.json().await?;
    // A new limit is measured against at once, which reads files.
    call.on_blocking_pool(move |call| {
        call.state.node.change_setting(&key, &value).map_err(Error::bad_request)?;
        done()
    })
    .await
}

pub(crate) async fn authenticate(call: &ApiCall) -> Answer {
    let PasswordCheck { username, password } = call.json().await?;
    // A password's hash may be slow by design.
    call.on_blocking_pool(move |call| match call.broker().catalog.user(&username) {
        Some(user) if user.password.verify(password.as_bytes()) => done(),
        _ => Err(Error::bad_request("the user name or password is wrong")),
    })
    .await
}

pub(crate) async fn enqueue_migrated(call: &ApiCall) -> Answer {
    let Deposit { messages } = call.json().await?;
    let decode = |_: &ApiCall| messages.into_iter().map(Decoded::new).collect();
    let messages: Vec<Decoded> = call.on_blocking_pool(decode).await?;
    let drafts: Vec<_> = messages.iter().map(|it| (it.draft(), it.age)).collect();
    let mut gateway = call.publishing_gateway()?;
    let queue = call.part("name");
    gateway.topology(|topology| topology.hold_expiry(queue)).await?;
    gateway.enqueue_migrated(queue, &drafts)?;
    wait::finish(&mut gateway).await?;
    done()
}

pub(crate) async fn adopt_retained(call: &ApiCall) -> Answer {
    let messages: Vec<MovedRetained> = call.json().await?;
    let mut gateway = call.publishing_gateway()?;
    for MovedRetained { topic, packet, copied_between } in messages {
        let may_change = match (gateway.retained_topics(Some(&topic)).await?.pop(), copied_between)
        {
            (Some(here), Some([start, end])) => (start..=end).contains(&here.published.0),
            (here, earlier) => here.is_none() && earlier.is_none(),
        };
        match packet {
            _ if !may_change => {}
            Some(packet) => {
                ferrymq_mqtt::adopt_retained(&mut gateway, &Encoding::Base64.decode(packet)?)?
            }
            None => _ = gateway.forget_retained(&topic).await?,
        }
    }
    wait::finish(&mut gateway).await?;
    done()
}
