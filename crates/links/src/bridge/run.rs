//! One connection of a bridge, from its subscriptions to the message that it is down.

use std::future::pending;
use std::time::Duration;

use ferrymq_broker::SendRetained;
use ferrymq_mqtt::client::{Version, Will};
use ferrymq_net::{ClientError, Endpoint, answered};
use tokio::time::{sleep, timeout};

use super::far_session::FarSession;
use super::far_side::{Dialler, FarSide};
use super::relay::{Ending, Relay};
use super::session;
use super::spec::BridgeSpec;
use super::state::BridgeState;
use super::topics::Direction;
use crate::failure::Failure;
use crate::link::Link;
use crate::memory::Remembered;
use crate::subscriptions::Subscription;

const UP: &[u8] = b"1";
const DOWN: &[u8] = b"0";
/// MQTT 3 cannot say how many messages a broker takes at once, and Mosquitto drops those past 20.
const USUAL_WINDOW: u16 = 20;
const MAX_WINDOW: u16 = 1000;
const FIRST_ADDRESS_INTERVAL: Duration = Duration::from_secs(5);
const CLOSING_TIME: Duration = Duration::from_secs(1);

pub(crate) struct Bridge<'a> {
    link: &'a Link,
    spec: &'a BridgeSpec,
    state: BridgeState,
    endpoints: Vec<Endpoint>,
    notification_topic: String,
    /// A connection to the first address, which has been made while another was in use.
    first_again: Option<FarSide>,
}

impl<'a> Bridge<'a> {
    /// From here on, what is to go out waits in the session. A bridge of `mosquitto.conf` comes with
    /// the `host_name`, and has the ids that Mosquitto would give it.
    pub(crate) async fn prepare(
        link: &'a Link,
        spec: &'a BridgeSpec,
        host_name: Option<&str>,
    ) -> Result<Self, Failure> {
        let (broker, name) = (link.broker(), &link.key.name);
        let stored = BridgeState::load(link);
        let earlier_local_id = stored.as_ref().map(|it| it.local_client_id.clone());
        let mut state = stored.unwrap_or_else(|| {
            let own_name = host_name.map_or_else(|| broker.catalog.announced_name(), str::to_owned);
            let client_id = spec.client_id.clone().unwrap_or_else(|| format!("{own_name}.{name}"));
            let local_client_id = match host_name {
                Some(_) => format!("local.{client_id}"),
                None => format!("bridge.{name}"),
            };
            BridgeState { client_id, local_client_id, ..BridgeState::default() }
        });
        state.client_id = spec.client_id.clone().unwrap_or(state.client_id);
        state.local_client_id = spec.local_client_id.clone().unwrap_or(state.local_client_id);
        if let Some(earlier) = earlier_local_id.filter(|it| *it != state.local_client_id) {
            session::retire(link, &earlier).await?;
        }
        state.save(link).await?;
        let usual_topic = || format!("$SYS/broker/connection/{}/state", state.client_id);
        let notification_topic = spec.notification_topic.clone().unwrap_or_else(usual_topic);
        let mut this = Self {
            link,
            spec,
            state,
            endpoints: spec.endpoints(),
            notification_topic,
            first_again: None,
        };
        if spec.keeps_backlog() {
            this.subscribe_here(SendRetained::IfNew).await?;
        } else {
            session::end(link, &this.state.local_client_id).await?;
        }
        Ok(this)
    }

    /// Succeeds once the link has been asked to stop.
    pub(crate) async fn run(mut self) -> Result<(), Failure> {
        while !self.link.stop.initialized() {
            let (index, far) = match self.first_again.take() {
                Some(far) => (0, far),
                None => self.connect().await?,
            };
            let outcome = self.relay(index, far).await;
            if !self.spec.keeps_backlog() {
                session::end(self.link, &self.state.local_client_id).await?;
            }
            // Two addresses of one broker make the new connection end the old.
            if self.first_again.is_none() {
                outcome?;
            }
        }
        Ok(())
    }

    /// The state is down until the first connection, also after a crash.
    pub(crate) async fn notify_down(&mut self) {
        self.notify_here(DOWN).await;
    }

    /// Tries each address in turn. The error is that of the last.
    async fn connect(&mut self) -> Result<(usize, FarSide), Failure> {
        let (spec, count) = (self.spec, self.endpoints.len());
        let is_last_used = |it: &Endpoint| self.state.address == Some(it.to_string());
        let last = self.endpoints.iter().position(is_last_used).filter(|_| spec.is_round_robin);
        let dialler = dialler(self.link, spec, &self.notification_topic);
        let mut outcome = Err(Failure::new("there is no address"));
        for index in (0..count).map(|it| (it + last.map_or(0, |last| last + 1)) % count) {
            outcome = dialler
                .connect(&self.endpoints[index], &mut self.state)
                .await
                .map(|it| (index, it));
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    /// Succeeds if the bridge is to stop, or to connect again at once.
    async fn relay(&mut self, index: usize, far: FarSide) -> Result<(), Failure> {
        let (link, address) = (self.link, far.address.clone());
        let mut relay = self.attach(far).await?;
        let opened = answered(async { Ok::<_, ClientError>(relay.open().await) }).await;
        let ending = match opened.map_err(|error| Failure::of(&address, error))?? {
            Some(ending) => Ok(ending),
            None => {
                // The far side has now forgotten the filters of lines that have gone.
                let filters = self.spec.topics.filters(Direction::In).into_iter();
                let granted = filters.filter(|(filter, _)| !relay.is_refused(filter));
                self.state.filters =
                    granted.map(|(it, qos)| (it.to_owned(), Some(qos as u8))).collect();
                self.state.save(link).await?;
                link.report(|it| it.destination = Some(address.clone()));
                link.note_running();
                self.notify_here(UP).await;
                let ending = relay.run(self.reason_to_leave(index)).await;
                self.notify_here(DOWN).await;
                link.count(0, 0);
                ending
            }
        };
        match ending {
            Ok(Ending::OwnKind) => _ = self.state.own_kind.insert(address),
            Ok(Ending::Stopped) if self.spec.notifies_far_side() => {
                relay.notify(&self.notification_topic, DOWN)
            }
            Ok(Ending::Stopped) => {}
            Err(failure) => {
                _ = timeout(CLOSING_TIME, relay.close_here()).await;
                return Err(failure);
            }
        }
        _ = timeout(CLOSING_TIME, relay.close()).await;
        Ok(())
    }

    /// Connects to the session here, and makes the requests that the one there needs.
    async fn attach(&mut self, far: FarSide) -> Result<Relay<'a>, Failure> {
        let (link, spec) = (self.link, self.spec);
        if let Some(bridge) = spec.parameter.clone() {
            let (address, client_id) = (far.address.clone(), self.state.client_id.clone());
            Subscription::Session(FarSession { bridge, address, client_id }).remember(link).await?;
        }
        let is_new_session = self.state.address.as_ref() != Some(&far.address);
        // Before the first connection, subscribing has queued the retained messages.
        if (is_new_session && self.state.has_connected) || !spec.keeps_backlog() {
            self.subscribe_here(SendRetained::Always).await?;
        }
        let mut filters = spec.topics.filters(Direction::In);
        if !far.granted.session_present {
            self.state.filters.clear();
        }
        let only_outgoing = spec.topics.only_outgoing().filter(|_| far.granted.session_present);
        let mut stale: Vec<_> = self.state.filters.keys().cloned().collect();
        stale.extend(only_outgoing.map(str::to_owned));
        stale.retain(|it| spec.unsubscribes && !filters.contains_key(&**it));
        self.state.address = Some(far.address.clone());
        self.state.has_connected = true;
        // In MQTT 3, subscribing again would bring retained messages that are older than those here.
        if !is_new_session && far.client.version() < Version::V5 {
            filters
                .retain(|filter, qos| self.state.filters.get(*filter) != Some(&Some(*qos as u8)));
        }
        self.state.filters.extend(filters.keys().map(|it| ((*it).to_owned(), None)));
        self.state.save(link).await?;

        let window = match far.client.version() {
            Version::V5 => far.granted.receive_maximum.clamp(1, MAX_WINDOW),
            _ => USUAL_WINDOW,
        };
        let local = session::connect(link, &self.state.local_client_id, window).await?;
        let mut relay = Relay::new(link, spec, local, far);
        stale.iter().for_each(|filter| relay.unsubscribe(filter));
        filters.into_iter().for_each(|(filter, qos)| relay.subscribe(filter, qos));
        if self.spec.notifies_far_side() {
            relay.notify(&self.notification_topic, UP);
        }
        Ok(relay)
    }

    /// Returns when the link is to stop, or its first address answers again.
    async fn reason_to_leave(&mut self, index: usize) {
        let link = self.link;
        let first_is_back = async {
            if index == 0 || self.spec.is_round_robin {
                return pending().await;
            }
            loop {
                sleep(FIRST_ADDRESS_INTERVAL).await;
                let dialler = dialler(link, self.spec, &self.notification_topic);
                match dialler.connect(&self.endpoints[0], &mut self.state).await {
                    Ok(far) => return self.first_again = Some(far),
                    Err(failure) => link.note_error(&failure),
                }
            }
        };
        tokio::select! {
            _ = link.stop.wait() => {}
            () = first_is_back => {}
        }
    }

    async fn subscribe_here(&mut self, retained: SendRetained) -> Result<(), Failure> {
        let filters = self.spec.topics.filters(Direction::Out);
        session::subscribe(self.link, &self.state.local_client_id, &filters, retained).await
    }

    async fn notify_here(&mut self, state: &[u8]) {
        let (link, topic) = (self.link, &self.notification_topic);
        if self.spec.notifies
            && let Err(failure) = session::notify(link, &self.state.client_id, topic, state).await
        {
            link.note_error(&format_args!("its state is not published, since {failure}"));
        }
    }
}

fn dialler<'a>(link: &'a Link, spec: &'a BridgeSpec, notification_topic: &'a str) -> Dialler<'a> {
    let will = Will { topic: notification_topic, payload: DOWN, retain: spec.sends_retain };
    Dialler::new(link, spec, spec.notifies_far_side().then_some(will))
}

/// Ends the session here of a bridge that has been deleted.
pub(crate) async fn clean_up(link: &Link) -> Result<(), Failure> {
    let Some(state) = BridgeState::load(link) else { return Ok(()) };
    session::end(link, &state.local_client_id).await?;
    Ok(BridgeState::forget(link).await?)
}
