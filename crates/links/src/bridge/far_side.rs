//! Connecting to a bridge's far side, in the best version of MQTT that both have.

use ferrymq_mqtt::client::{
    Client, ConnectOptions, Event, Granted, PROBE, UNSUPPORTED_VERSION, Version, Will,
};
use ferrymq_net::{ClientError, Endpoint, answered};
use tokio::time::timeout;

use super::spec::BridgeSpec;
use super::state::BridgeState;
use crate::failure::Failure;
use crate::link::Link;

pub(super) struct FarSide {
    pub client: Client,
    pub granted: Granted,
    pub address: String,
    /// Whether it has yet to be asked if it is a FerryMQ.
    pub needs_probe: bool,
}

pub(super) struct Dialler<'a> {
    link: &'a Link,
    spec: &'a BridgeSpec,
    will: Option<Will<'a>>,
}

impl<'a> Dialler<'a> {
    pub(super) fn new(link: &'a Link, spec: &'a BridgeSpec, will: Option<Will<'a>>) -> Self {
        Self { link, spec, will }
    }

    /// Notes in `state` what kind of broker is there, and if that has lost the session.
    pub(super) async fn connect(
        &self,
        endpoint: &Endpoint,
        state: &mut BridgeState,
    ) -> Result<FarSide, Failure> {
        let BridgeSpec { version, tries_private, .. } = *self.spec;
        let address = endpoint.to_string();
        if !state.own_kind.contains(&address) {
            let mut far = self.open_or_fall_back(endpoint, state, version, tries_private).await?;
            // A session that was there sends its messages at once, so the relay has to ask it.
            if !far.needs_probe || far.granted.session_present || !far.probe().await? {
                return Ok(far);
            }
            far.close().await;
            state.own_kind.insert(address.clone());
        }
        let far = self.open_or_fall_back(endpoint, state, Version::V5, true).await?;
        if far.granted.broker_id.is_none() {
            state.own_kind.remove(&address);
        }
        Ok(far)
    }

    /// Ends the session there.
    pub(super) async fn clear(&self, endpoint: &Endpoint, client_id: &str) -> Result<(), Failure> {
        let options = self.options(client_id, self.spec.version, false);
        let options = ConnectOptions { clean_start: true, session_expiry: 0, ..options };
        open(endpoint, &options).await?.close().await;
        Ok(())
    }

    /// A broker that refuses MQTT 5 is tried with 3.1.1, and one that refuses a bridge as a client.
    async fn open_or_fall_back(
        &self,
        endpoint: &Endpoint,
        state: &mut BridgeState,
        mut version: Version,
        mut is_bridge: bool,
    ) -> Result<FarSide, Failure> {
        loop {
            let is_v5 = version == Version::V5;
            let options = self.options(&state.client_id, version, is_bridge || is_v5);
            match open(endpoint, &options).await {
                Err(failure) if failure.code == Some(UNSUPPORTED_VERSION) && is_v5 => {
                    (version, is_bridge) = (Version::V3_1_1, self.spec.tries_private);
                }
                Err(failure) if failure.code == Some(UNSUPPORTED_VERSION) && is_bridge => {
                    is_bridge = false;
                }
                Ok(far) if !far.granted.session_present => {
                    state.address = None;
                    return Ok(far);
                }
                opened => return opened,
            }
        }
    }

    fn options<'b>(
        &'b self,
        client_id: &'b str,
        version: Version,
        is_bridge: bool,
    ) -> ConnectOptions<'b> {
        let spec = self.spec;
        ConnectOptions {
            version,
            is_bridge,
            client_id,
            user: spec.user.as_deref(),
            password: spec.password.as_deref(),
            clean_start: spec.clean_session,
            session_expiry: spec.session_expiry(),
            keep_alive: spec.keep_alive,
            receive_maximum: spec.receive_maximum,
            max_payload_size: self.link.broker().settings.max_message_size as usize,
            will: self.will,
        }
    }
}

async fn open(endpoint: &Endpoint, options: &ConnectOptions<'_>) -> Result<FarSide, Failure> {
    let address = endpoint.to_string();
    let socket = endpoint.dial("bridge_cafile").await;
    let socket = socket
        .map_err(|cause| Failure::new(format_args!("cannot connect to {address}: {cause}")))?;
    let connected = timeout(endpoint.timeout, Client::connect(socket, options)).await;
    let connected = connected.unwrap_or(Err(ClientError::Silent(endpoint.timeout)));
    let (client, granted) = connected.map_err(|error| Failure::of(&address, error))?;
    let needs_probe = options.is_bridge && options.version < Version::V5;
    Ok(FarSide { client, granted, address, needs_probe })
}

impl FarSide {
    /// Returns whether it is a FerryMQ.
    async fn probe(&mut self) -> Result<bool, Failure> {
        self.needs_probe = false;
        let client = &mut self.client;
        client.unsubscribe(u16::MAX, PROBE);
        let answer = answered(async {
            loop {
                match client.next_event()? {
                    Some(Event::Publish(it)) if it.topic == PROBE => return Ok(true),
                    Some(Event::UnsubAck) => return Ok(false),
                    Some(_) => {}
                    None => client.stream.exchange(true).await?,
                }
            }
        });
        answer.await.map_err(|error| Failure::of(&self.address, error))
    }

    pub(super) async fn close(mut self) {
        self.client.close().await;
    }
}
