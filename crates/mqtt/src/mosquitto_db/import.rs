//! Giving a broker what a database holds. Doing so again, after a crash, comes to the same.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use ferrymq_access::{Principal, Proof};
use ferrymq_broker::{Attachment, Broker, Gateway, LockedSession, SessionRequest, WriteLease};
use ferrymq_catalog::SessionQueue;
use ferrymq_message::codec::{Cursor, Put};
use ferrymq_message::{Draft, Qos, Refusal, RefusalKind, Timestamp, topic};

use super::chunks::{Client, Delivery, Stage, StoredMessage};
use super::database::{Database, Session};
use crate::codec::Version;
use crate::codec::packet::IncomingPublish;
use crate::codec::properties::{self as property, Properties, Value, put_property};
use crate::mapping::{Scratch, to_draft};

/// After this much the import waits for the disk, which bounds its memory.
const BYTES_PER_SYNC: usize = 16 << 20;
/// What a session, a subscription or a message counts as, besides any body.
const ITEM_BYTES: usize = 512;

/// What the settings say of the sessions.
pub trait ImportSettings: Sync {
    fn vhost(&self) -> &str;

    /// The limit in seconds, or `u32::MAX` for none.
    fn max_session_expiry(&self) -> u32;

    /// The realm of the clients that have come to `port`, if that is known.
    fn realm_of_port(&self, port: u16) -> Option<Arc<str>>;

    /// Whether a session with this id, which has come to no port, is the near end of a bridge.
    fn is_bridge(&self, client_id: &str) -> bool;
}

#[derive(Debug, Default)]
pub struct ImportReport {
    pub retained: usize,
    pub sessions: usize,
    pub subscriptions: usize,
    pub queued: usize,
    /// The sessions and messages whose time has passed.
    pub expired: usize,
}

struct Import<'a> {
    broker: &'a Arc<Broker>,
    settings: &'a dyn ImportSettings,
    database: &'a Database<'a>,
    gateway: Gateway,
    report: ImportReport,
    unsynced_bytes: usize,
}

/// Call this before any client can connect. A session replaces one that has its client id.
pub async fn import(
    broker: &Arc<Broker>,
    database: &Database<'_>,
    settings: &dyn ImportSettings,
) -> Result<ImportReport, Refusal> {
    let gateway = gateway(broker, Principal::operator(), settings.vhost())?;
    let report = ImportReport::default();
    let mut import = Import { broker, settings, database, gateway, report, unsynced_bytes: 0 };
    import.retained().await?;
    let (mut imported, mut with_unreleased) = (Vec::new(), Vec::new());
    for (client_id, session) in &database.sessions {
        let named = |refusal: Refusal| {
            refusal.kind.because(format_args!("the session of {client_id:?}: {}", refusal.detail))
        };
        let Some(attachment) = import.session(client_id, session).await.map_err(named)? else {
            continue;
        };
        imported.push((*client_id, session));
        if session.at(Stage::Unreleased).next().is_some() {
            with_unreleased.push((attachment, session));
        }
    }
    import.queued(&imported).await?;
    import.gateway.flush();
    // Mosquitto routes these only at their PUBREL. Here that is done now that all sessions are there.
    for (attachment, session) in with_unreleased {
        for delivery in session.at(Stage::Unreleased) {
            attachment.with_lock(|locked| import.publish_unreleased(locked, delivery));
        }
    }
    Ok(import.report)
}

impl Import<'_> {
    async fn retained(&mut self) -> Result<(), Refusal> {
        for id in &self.database.retained {
            let message = &self.database.messages[id];
            let adopt = |gateway: &mut Gateway, draft: &Draft| gateway.adopt_retained(draft);
            let is_adopted = self.with_draft(message, message.publish.qos, true, adopt)?;
            self.report.retained += usize::from(is_adopted);
            self.sync_if_due().await;
        }
        Ok(())
    }

    /// Makes a session with all but its queued messages. Gives `None` if it has expired.
    async fn session(
        &mut self,
        client_id: &str,
        session: &Session<'_>,
    ) -> Result<Option<Attachment>, Refusal> {
        let has_no_port = session.client.login.is_none_or(|(port, _)| port == 0);
        let is_bridge = has_no_port && self.settings.is_bridge(client_id);
        let expiry = if is_bridge { u32::MAX } else { self.expiry_of(session.client) };
        if expiry == 0 {
            self.report.expired += 1;
            return Ok(None);
        }
        // A bridge makes its own subscriptions, if the settings still have it.
        let subscriptions = if is_bridge { &[][..] } else { &session.subscriptions };
        let request = SessionRequest {
            client_id,
            clean_start: true,
            expiry,
            will: None,
            receive_maximum: 1,
            drop_when_stalled_above: 0,
        };
        let gateway = gateway(self.broker, self.principal_of(session), self.settings.vhost())?;
        let opened = Attachment::open(&self.broker.sessions, gateway, &request).await?;
        let may_change_groups = true;
        let lease = opened.attachment.write_lease(may_change_groups).await?;
        let fill = |locked: &mut LockedSession| {
            for (filter, options) in subscriptions {
                locked.adopt_subscription(&lease, *filter, *options)?;
            }
            session.deliveries.iter().try_for_each(|it| self.delivery(locked, &lease, it))
        };
        opened.attachment.with_lock(fill).transpose()?;
        drop(lease);
        self.report.sessions += 1;
        self.report.subscriptions += subscriptions.len();
        self.unsynced_bytes += ITEM_BYTES * (1 + subscriptions.len());
        self.sync_if_due().await;
        Ok(Some(opened.attachment))
    }

    /// For how many more seconds a session lasts.
    fn expiry_of(&self, Client { interval, expires, .. }: Client) -> u32 {
        let max = self.settings.max_session_expiry();
        let expires = expires.filter(|_| interval.is_some() || max != u32::MAX);
        let left = expires.map(|it| seconds_until(it, self.broker.now()));
        left.into_iter().chain(interval).fold(max, u32::min)
    }

    fn delivery(
        &mut self,
        locked: &mut LockedSession,
        lease: &WriteLease,
        &Delivery { message, packet_id, qos, retain, stage }: &Delivery,
    ) -> Result<(), Refusal> {
        let message = &self.database.messages[&message];
        let is_in_flight = match stage {
            Stage::Queued => locked.adopt_queue(lease, queue_for(qos)).map(|()| false),
            Stage::Received => locked.adopt_in_flight(packet_id, None).map(|()| true),
            Stage::Sent if !is_figure(message) => {
                self.with_draft(message, qos, retain, |_, draft| {
                    locked.adopt_in_flight(packet_id, Some(draft))
                })
            }
            Stage::Sent | Stage::Unreleased => Ok(false),
        };
        self.report.queued += usize::from(is_in_flight?);
        Ok(())
    }

    /// Merges the sessions' queues, so that each keeps its order, and a message that is next in
    /// several of them is stored once.
    async fn queued(&mut self, sessions: &[(&str, &Session<'_>)]) -> Result<(), Refusal> {
        let mut queues: Vec<_> = sessions.iter().map(|(_, it)| it.at(Stage::Queued)).collect();
        let mut by_next = BTreeMap::<_, Vec<usize>>::new();
        let mut advanced = Vec::from_iter(0..sessions.len());
        loop {
            for index in advanced {
                if let Some(next) = queues[index].next() {
                    by_next.entry((next.message, next.qos, next.retain)).or_default().push(index);
                }
            }
            let Some(((id, qos, retain), takers)) = by_next.pop_first() else { return Ok(()) };
            let message = &self.database.messages[&id];
            let names: Vec<_> =
                takers.iter().map(|it| queue_for(qos).name(sessions[*it].0)).collect();
            let names: Vec<_> = names.iter().map(String::as_str).collect();
            let adopt = |gateway: &mut Gateway, draft: &Draft| gateway.adopt_queued(&names, draft);
            if !is_figure(message) && self.with_draft(message, qos, retain, adopt)? {
                self.report.queued += takers.len();
            }
            self.sync_if_due().await;
            advanced = takers;
        }
    }

    /// A message that its client may no longer publish is dropped, as any other of its would be.
    fn publish_unreleased(&mut self, locked: &mut LockedSession, delivery: &Delivery) {
        let message = &self.database.messages[&delivery.message];
        let publish = |_: &mut Gateway, draft: &Draft| {
            locked.publish_once(delivery.packet_id, draft).map(drop)
        };
        if let Err(refusal) =
            self.with_draft(message, delivery.qos, message.publish.retain, publish)
        {
            tracing::warn!(cause = ?refusal.detail, "left out a message of mosquitto.db");
        }
    }

    /// Calls `adopt` and returns true, unless the message has expired.
    fn with_draft(
        &mut self,
        message: &StoredMessage,
        qos: Qos,
        retain: bool,
        adopt: impl FnOnce(&mut Gateway, &Draft) -> Result<(), Refusal>,
    ) -> Result<bool, Refusal> {
        let now = self.broker.now();
        let lifetime = message.expires.map(|it| seconds_until(it, now));
        if lifetime == Some(0) {
            self.report.expired += 1;
            return Ok(false);
        }
        let mut publish = IncomingPublish { qos, retain, ..message.publish };
        if message.has_lost_properties {
            tracing::warn!(topic = ?publish.topic, "imported a message without its properties, which MQTT forbids");
        }
        let with_expiry = lifetime.map(|seconds| encode_with_expiry(publish.properties, seconds));
        if let Some(encoded) = &with_expiry {
            let allowed = [&property::FORWARDED[..], &[property::MESSAGE_EXPIRY]].concat();
            let decoded = Properties::decode(&mut Cursor::new(encoded), Version::V5, &allowed);
            publish.properties =
                decoded.map_err(|it| RefusalKind::SyntaxError.because(it.detail))?;
        }
        self.unsynced_bytes += ITEM_BYTES + publish.payload.len();
        let named = |refusal: Refusal| {
            refusal
                .kind
                .because(format_args!("a message of {:?}: {}", publish.topic, refusal.detail))
        };
        let mut scratch = Scratch::default();
        let draft = to_draft(&publish, now, &mut scratch);
        adopt(&mut self.gateway, &draft).map_err(named).map(|()| true)
    }

    /// A client whose listener is not known has everything queued. Its rules then hold once it
    /// has logged in.
    fn principal_of(&self, session: &Session) -> Principal {
        let known = session.client.login.and_then(|(port, user)| {
            let proof = Proof::Stored { is_anonymous: user.is_none() };
            Some(Principal::in_realm(self.settings.realm_of_port(port)?, user, proof))
        });
        known.unwrap_or_else(Principal::operator)
    }

    async fn sync_if_due(&mut self) {
        if self.unsynced_bytes > BYTES_PER_SYNC {
            self.unsynced_bytes = 0;
            self.gateway.flush();
            self.broker.sync().await;
        }
    }
}

fn gateway(broker: &Broker, principal: Principal, vhost: &str) -> Result<Gateway, Refusal> {
    Gateway::for_request(broker, principal, vhost, "import", Arc::default())
        .map_err(|error| RefusalKind::AccessRefused.because(error))
}

fn queue_for(qos: Qos) -> SessionQueue {
    if qos == Qos::AtMostOnce { SessionQueue::Qos0 } else { SessionQueue::Qos1 }
}

/// Mosquitto's figures would be false here.
fn is_figure(message: &StoredMessage) -> bool {
    topic::is_system(message.publish.topic)
}

/// This is zero for a time that has passed, and never means "for ever".
fn seconds_until(time: i64, now: Timestamp) -> u32 {
    let left = time.cast_unsigned().saturating_sub(now.as_secs());
    left.min((u32::MAX - 1).into()) as u32
}

fn encode_with_expiry(properties: Properties, seconds: u32) -> Vec<u8> {
    let mut block = Vec::new();
    for (id, value) in properties.iter().chain([(property::MESSAGE_EXPIRY, Value::Number(seconds))])
    {
        put_property(&mut block, id, value);
    }
    let mut encoded = Vec::new();
    encoded.put_varbytes(&block);
    encoded
}

impl fmt::Display for ImportReport {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { retained, sessions, subscriptions, queued, expired } = self;
        write!(
            f,
            "retained messages: {retained}, sessions: {sessions}, subscriptions: {subscriptions}, \
             queued messages: {queued}, expired and left out: {expired}"
        )
    }
}
