//! Giving a broker what a database holds. Doing so again, after a crash, comes to the same.

use std::fmt;
use std::sync::Arc;

use ferrymq_access::{Principal, Proof};
use ferrymq_broker::{Attachment, Broker, Gateway, LockedSession, SessionRequest, WriteLease};
use ferrymq_message::codec::{Cursor, Put};
use ferrymq_message::{Draft, Refusal, RefusalKind, Timestamp, topic};

use super::chunks::{Delivery, Stage, StoredMessage};
use super::database::{Database, Session};
use crate::codec::Version;
use crate::codec::packet::IncomingPublish;
use crate::codec::properties::{self as property, Properties, Value, put_property};
use crate::mapping::{Scratch, to_draft};

/// After this much the import waits for the disk, which bounds its memory.
const BYTES_PER_SYNC: usize = 16 << 20;
/// What a session, a subscription or a message counts as, besides any body.
const ITEM_BYTES: usize = 512;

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
    vhost: &'a str,
    database: &'a Database<'a>,
    realm_of_port: &'a (dyn Fn(u16) -> Option<Arc<str>> + Sync),
    report: ImportReport,
    unsynced_bytes: usize,
}

/// Call this before any client can connect. A session replaces one that has its client id.
pub async fn import(
    broker: &Arc<Broker>,
    vhost: &str,
    database: &Database<'_>,
    realm_of_port: &(dyn Fn(u16) -> Option<Arc<str>> + Sync),
) -> Result<ImportReport, Refusal> {
    let report = ImportReport::default();
    let mut import = Import { broker, vhost, database, realm_of_port, report, unsynced_bytes: 0 };
    import.retained().await?;
    let mut with_unreleased = Vec::new();
    for (client_id, session) in &database.sessions {
        let named = |refusal: Refusal| {
            refusal.kind.because(format_args!("the session of {client_id:?}: {}", refusal.detail))
        };
        let attachment = import.session(client_id, session).await.map_err(named)?;
        if session.deliveries.iter().any(|it| it.stage == Stage::Unreleased) {
            with_unreleased.extend(attachment.map(|it| (it, session)));
        }
    }
    // Mosquitto routes these only at their PUBREL. Here that is done now that all sessions are there.
    for (attachment, session) in with_unreleased {
        for delivery in session.deliveries.iter().filter(|it| it.stage == Stage::Unreleased) {
            attachment.with_lock(|locked| import.publish_unreleased(locked, delivery));
        }
    }
    Ok(import.report)
}

impl Import<'_> {
    async fn retained(&mut self) -> Result<(), Refusal> {
        let mut gateway = self.gateway(Principal::operator())?;
        for id in &self.database.retained {
            let message = &self.database.messages[id];
            let publish = IncomingPublish { retain: true, ..message.publish };
            let adopt = |draft: &Draft| gateway.adopt_retained(draft);
            self.report.retained += usize::from(self.with_draft(message, publish, adopt)?);
            if self.unsynced_bytes > BYTES_PER_SYNC {
                gateway.flush();
                self.sync().await;
            }
        }
        gateway.flush();
        Ok(())
    }

    /// Gives `None` for a session that has expired.
    async fn session(
        &mut self,
        client_id: &str,
        session: &Session<'_>,
    ) -> Result<Option<Attachment>, Refusal> {
        let expiry =
            session.client.expires.map_or(u32::MAX, |it| seconds_until(it, self.broker.now()));
        if expiry == 0 {
            self.report.expired += 1;
            return Ok(None);
        }
        let request = SessionRequest {
            client_id,
            clean_start: true,
            expiry,
            will: None,
            receive_maximum: 1,
            drop_when_stalled_above: 0,
        };
        let gateway = self.gateway(self.principal_of(session))?;
        let attachment =
            Attachment::open(&self.broker.sessions, gateway, &request).await?.attachment;
        let lease = attachment.write_lease().await?;
        let subscribe = |locked: &mut LockedSession| {
            let mut all = session.subscriptions.iter();
            all.try_for_each(|(filter, options)| {
                locked.adopt_subscription(&lease, *filter, *options)
            })
        };
        attachment.with_lock(subscribe).transpose()?;
        drop(lease);
        self.report.sessions += 1;
        self.report.subscriptions += session.subscriptions.len();
        self.unsynced_bytes += ITEM_BYTES * (1 + session.subscriptions.len());

        let mut rest =
            session.deliveries.iter().filter(|it| it.stage != Stage::Unreleased).peekable();
        while rest.peek().is_some() {
            self.sync().await;
            let lease = attachment.write_lease().await?;
            let adopt_some = |locked: &mut LockedSession| {
                while let Some(delivery) = rest.next_if(|_| self.unsynced_bytes <= BYTES_PER_SYNC) {
                    self.delivery(locked, &lease, delivery)?;
                }
                Ok(())
            };
            let taken_over =
                || RefusalKind::Unavailable.because("its client has connected meanwhile");
            attachment.with_lock(adopt_some).unwrap_or_else(|| Err(taken_over()))?;
        }
        self.sync().await;
        Ok(Some(attachment))
    }

    fn delivery(
        &mut self,
        locked: &mut LockedSession,
        lease: &WriteLease,
        delivery: &Delivery,
    ) -> Result<(), Refusal> {
        let Delivery { packet_id, qos, retain, stage, .. } = *delivery;
        let message = &self.database.messages[&delivery.message];
        let publish = IncomingPublish { qos, retain, ..message.publish };
        let is_adopted = match stage {
            Stage::Received => locked.adopt_in_flight(packet_id, None).map(|()| true),
            // Mosquitto's own figures would be false here.
            _ if topic::is_system(publish.topic) => Ok(false),
            Stage::Sent => {
                self.with_draft(message, publish, |it| locked.adopt_in_flight(packet_id, Some(it)))
            }
            _ => self.with_draft(message, publish, |it| locked.adopt_queued(lease, it)),
        };
        self.report.queued += usize::from(is_adopted?);
        Ok(())
    }

    /// A message that its client may no longer publish is dropped, as any other of its would be.
    fn publish_unreleased(&mut self, locked: &mut LockedSession, delivery: &Delivery) {
        let message = &self.database.messages[&delivery.message];
        let publish = |draft: &Draft| locked.publish_once(delivery.packet_id, draft).map(drop);
        if let Err(refusal) = self.with_draft(message, message.publish, publish) {
            tracing::warn!(cause = ?refusal.detail, "left out a message of mosquitto.db");
        }
    }

    /// Calls `adopt` and returns true, unless the message has expired.
    fn with_draft(
        &mut self,
        message: &StoredMessage,
        publish: IncomingPublish,
        adopt: impl FnOnce(&Draft) -> Result<(), Refusal>,
    ) -> Result<bool, Refusal> {
        let now = self.broker.now();
        let lifetime = message.expires.map(|it| seconds_until(it, now));
        if lifetime == Some(0) {
            self.report.expired += 1;
            return Ok(false);
        }
        let with_expiry = lifetime.map(|seconds| encode_with_expiry(publish.properties, seconds));
        let mut publish = publish;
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
        adopt(&to_draft(&publish, now, &mut Scratch::default())).map_err(named).map(|()| true)
    }

    /// A client whose listener is not known has everything queued. Its rules then hold once it
    /// has logged in.
    fn principal_of(&self, session: &Session) -> Principal {
        let known = session.client.login.and_then(|(port, user)| {
            let proof = Proof::Stored { is_anonymous: user.is_none() };
            Some(Principal::in_realm((self.realm_of_port)(port)?, user, proof))
        });
        known.unwrap_or_else(Principal::operator)
    }

    fn gateway(&self, principal: Principal) -> Result<Gateway, Refusal> {
        Gateway::for_request(self.broker, principal, self.vhost, "import", Arc::default())
            .map_err(|error| RefusalKind::AccessRefused.because(error))
    }

    async fn sync(&mut self) {
        if self.unsynced_bytes > BYTES_PER_SYNC {
            self.unsynced_bytes = 0;
            self.broker.sync().await;
        }
    }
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
