//! A bridge's side in this broker: its session, and the messages about its state.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferrymq_access::Principal;
use ferrymq_broker::{
    Attachment, Gateway, LockedSession, SendRetained, SessionRequest, SubscriptionOptions,
    TopicFilter,
};
use ferrymq_message::{Address, Draft, MqttPublish, Properties, Qos, Refusal};
use ferrymq_mqtt::client::{Client, ConnectOptions, Granted, Version};

use super::state::BridgeState;
use crate::failure::{Failure, THIS_BROKER};
use crate::link::Link;
use crate::memory::Remembered;

/// What the bridge's own requests are counted under.
const PROTOCOL: &str = "mqtt50";

pub(super) fn gateway(link: &Link, user: Principal) -> Result<Gateway, Failure> {
    Ok(Gateway::for_request(link.broker(), user, &link.key.vhost, PROTOCOL, Arc::default())?)
}

/// Gives the session these subscriptions and no others. It does so with no connection, which would be
/// sent messages that have nowhere to go yet.
pub(super) async fn subscribe(
    link: &Link,
    client_id: &str,
    filters: &BTreeMap<&str, Qos>,
    retained: SendRetained,
) -> Result<(), Failure> {
    let request = SessionRequest {
        client_id,
        clean_start: false,
        expiry: u32::MAX,
        will: None,
        receive_maximum: 1,
        drop_when_stalled_above: 0,
    };
    let opened =
        Attachment::open(&link.broker().sessions, gateway(link, link.maker.clone())?, &request)
            .await?;
    let may_change_groups = true;
    let lease = opened.attachment.write_lease(may_change_groups).await?;
    let change = |session: &mut LockedSession| {
        for (filter, qos) in
            filters.iter().filter_map(|(it, qos)| Some((TopicFilter::parse(it)?, qos)))
        {
            // Only the queue for QoS 1 keeps all that comes while the far side is slow or down.
            let qos = Qos::AtLeastOnce.max(*qos);
            let options = SubscriptionOptions {
                qos,
                no_local: !filter.is_shared(),
                retain_as_published: true,
                ..SubscriptionOptions::default()
            };
            session.subscribe(Some(&lease), filter, options, retained)?;
        }
        for stale in session.filters().iter().filter(|it| !filters.contains_key(&***it)) {
            if let Some(filter) = TopicFilter::parse(stale) {
                session.unsubscribe(&lease, filter)?;
            }
        }
        Ok::<_, Refusal>(())
    };
    let changed = opened.attachment.with_lock(change);
    Ok(changed
        .ok_or_else(|| Failure::new(format_args!("another client has the id '{client_id}'")))??)
}

/// No more messages come to the session. Those that wait in it stay.
pub(super) async fn retire(link: &Link, client_id: &str) -> Result<(), Failure> {
    subscribe(link, client_id, &BTreeMap::new(), SendRetained::Never).await
}

/// For a bridge that is no longer in `mosquitto.conf`. If it comes back, it sends what was waiting.
pub(crate) async fn retire_without_bridge(link: &Link) -> Result<(), Failure> {
    let Some(state) = BridgeState::load(link) else { return Ok(()) };
    retire(link, &state.local_client_id).await?;
    BridgeState::forget(link).await.map_err(Failure::from)
}

pub(super) async fn end(link: &Link, client_id: &str) -> Result<(), Failure> {
    link.broker().sessions.delete(&mut gateway(link, link.maker.clone())?, client_id).await?;
    Ok(())
}

/// The session sends up to `window` messages that are not acknowledged.
pub(super) async fn connect(
    link: &Link,
    client_id: &str,
    window: u16,
) -> Result<(Client, Granted), Failure> {
    let settings = ferrymq_mqtt::Settings {
        vhost: link.key.vhost.to_string(),
        prefetch: 0,
        receive_maximum: u16::MAX,
        disconnects_on_refusal: false,
        ignores_alarms: true,
        ..ferrymq_mqtt::Settings::default()
    };
    let broker = link.broker().clone();
    let new_session = |peer| ferrymq_mqtt::new_session(broker, Arc::new(settings), peer);
    let socket = link.shared.server.connect_in_process(link.maker.clone(), new_session);
    let options = ConnectOptions {
        version: Version::V5,
        is_bridge: true,
        client_id,
        user: None,
        password: None,
        clean_start: false,
        session_expiry: u32::MAX,
        keep_alive: 0,
        receive_maximum: window,
        // A message may be from before the limit was lowered.
        max_payload_size: u32::MAX as usize / 2,
        will: None,
    };
    Client::connect(socket, &options).await.map_err(|error| Failure::of(THIS_BROKER, error))
}

/// Publishes the bridge's state as the client `client_id`, who may write its own topic of `$SYS`.
pub(super) async fn notify(
    link: &Link,
    client_id: &str,
    topic: &str,
    state: &[u8],
) -> Result<(), Failure> {
    let properties =
        Properties { delivery_mode: Some(Properties::PERSISTENT), ..Properties::default() };
    let publish = MqttPublish { topic, qos: Qos::AtLeastOnce, retain: true, properties: &[] };
    let mut gateway = gateway(link, link.maker.clone())?.with_client_id(client_id);
    let draft = Draft {
        address: Address::Mqtt(publish),
        properties: &properties.to_vec(),
        has_text_headers: true,
        jms: &[],
        body: state,
    };
    gateway.prefetch_to_publish(&draft).await;
    gateway.publish(&draft)?;
    gateway.flush();
    Ok(())
}
