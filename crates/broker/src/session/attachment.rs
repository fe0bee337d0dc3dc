//! A connection's hold on its session: starting, resuming or taking it over.

use std::sync::Arc;

use ferrymq_access::Right;
use ferrymq_catalog::{Definition, Definitions, ExchangeKind, ExchangeSpec};
use ferrymq_message::{Draft, Refusal, Timestamp};
use ferrymq_queue::CloseReason;

use crate::core::Core;
use crate::edit::Edit;
use crate::gateway::Gateway;
use crate::replication::WriteLease;
use crate::session::import::{import_session, stored_queues};
use crate::session::key::SessionKey;
use crate::session::lease::{await_lease_for, await_loaded, lease_for, shard_if_large};
use crate::session::locked::LockedSession;
use crate::session::registry::Sessions;
use crate::session::state::{Session, SessionConnection, SessionInner, SessionState};
use crate::session::subscribe::check_restoring;
use crate::session::will::Will;

/// What a client's CONNECT asks for.
pub struct SessionRequest<'a> {
    pub client_id: &'a str,
    pub clean_start: bool,
    /// For how many seconds the session outlives this connection. `u32::MAX` is for ever.
    pub expiry: u32,
    /// The will, and for how many seconds it waits.
    pub will: Option<(Draft<'a>, u32)>,
    /// How many deliveries may be unacknowledged at once. It is at least one.
    pub receive_maximum: u16,
    /// [This limit](ferrymq_queue::ConsumerSpec::drop_when_stalled_above) applies at QoS 0.
    pub drop_when_stalled_above: u32,
}

/// Dropping this ends the connection's part in the session, and lets its will take its course.
pub struct Attachment {
    sessions: Arc<Sessions>,
    session: Arc<Session>,
    /// The [serial](SessionConnection::serial) of the connection.
    serial: u64,
}

pub struct OpenedSession {
    pub attachment: Attachment,
    /// Whether the session was there before.
    pub session_present: bool,
}

/// A request that has passed its checks.
struct CheckedRequest {
    key: SessionKey,
    clean_start: bool,
    expiry: u32,
    will: Option<Box<Will>>,
    connection: Box<SessionConnection>,
}

/// Where the state of a connection's session has come from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    New,
    Resumed,
    /// The state was made from queues that came from RabbitMQ.
    Imported,
}

impl Attachment {
    /// Takes the session from whoever has it.
    pub async fn open(
        sessions: &Arc<Sessions>,
        mut gateway: Gateway,
        request: &SessionRequest<'_>,
    ) -> Result<OpenedSession, Refusal> {
        let known_id = gateway.requester.client_id.take().filter(|it| **it == *request.client_id);
        let client_id = known_id.unwrap_or_else(|| request.client_id.into());
        gateway.requester.client_id = Some(client_id.clone());
        gateway.requester.is_session = true;
        let key = SessionKey { vhost: gateway.requester.vhost.clone(), client_id };
        sessions.core.load_session(&key.vhost, &key.client_id).await?;
        gateway.with_permissions(|it| authorize_takeover(it, &key)).await?;
        ensure_mqtt_exchange(&sessions.core, &key.vhost).await;
        shard_if_large(&sessions.core, &key.vhost).await;
        let mut will = None;
        if let Some((draft, delay)) = &request.will {
            // As in Mosquitto, a realm's rules are asked only when the will is due.
            let message = match gateway.principal().realm_login() {
                Some(_) => gateway.unchecked_message(draft)?,
                None => gateway.with_permissions(|it| it.checked_will(draft)).await?,
            };
            will = Some(Box::new(Will {
                author: gateway.requester.as_writer(),
                message,
                delay: *delay,
                due: None,
            }));
        }
        let checked = CheckedRequest {
            key,
            clean_start: request.clean_start,
            expiry: request.expiry,
            will,
            connection: Box::new(SessionConnection::new(
                gateway,
                request.receive_maximum,
                request.drop_when_stalled_above,
            )),
        };
        // A client that hangs up now must not leave the session half taken over.
        let core = &sessions.core;
        let opened =
            core.timers.to_completion(Self::take_session(sessions.clone(), checked)).await?;
        // If its first queue were committed without it, that would be taken for an endless session.
        if core.is_in_cluster() && !opened.session_present && request.expiry > 0 {
            let key = &opened.attachment.session.key;
            core.replication.read_session_entries(key, Vec::new()).await;
        }
        Ok(opened)
    }

    /// Locks the session, runs `work` and flushes the gateway, unless the session has been taken
    /// over.
    pub fn with_lock<T>(&self, work: impl FnOnce(&mut LockedSession) -> T) -> Option<T> {
        let SessionInner { state, connection } = &mut *self.session.lock();
        let connection = connection.as_mut().filter(|it| it.serial() == self.serial)?;
        let result = work(&mut LockedSession { key: &self.session.key, state, connection });
        connection.gateway.flush();
        Some(result)
    }

    /// As [`Gateway::fetch_missing`], with the session unlocked.
    pub async fn fetch_missing(&self) {
        if let Some(fetching) = self.with_lock(|it| it.gateway().start_fetching()).flatten() {
            fetching.await;
        }
    }

    /// Waits until no work of the connection is left in the background.
    pub async fn finish_earlier_work(&self) {
        if let Some(unfinished) =
            self.with_lock(|session| session.gateway().tickets.unfinished()).flatten()
        {
            unfinished.await;
        }
    }

    /// What changing subscriptions needs, with or without shared ones. Use it the next time that the session is locked, and drop it.
    pub async fn write_lease(&self, changes_groups: bool) -> Result<WriteLease, Refusal> {
        self.finish_earlier_work().await;
        lease_for(&self.sessions.core, &self.session.key, changes_groups).await
    }

    async fn take_session(
        sessions: Arc<Sessions>,
        checked: CheckedRequest,
    ) -> Result<OpenedSession, Refusal> {
        let CheckedRequest { key, clean_start, expiry, will, mut connection } = checked;
        let core = sessions.core.clone();
        let guard = sessions.acquire(key.clone()).await?;
        let session = sessions.find_or_add(&guard);
        // The last holder's edits are here once this returns.
        await_loaded(&core, &key).await;
        sessions.disconnect(&session, Some(CloseReason::TakenOver)).await;
        {
            let state = &mut session.lock().state;
            if clean_start || state.expires_at.is_none() {
                state.expires_at = Some(Timestamp::default());
            }
        }
        let has_ended = sessions.publish_will_and_expire(&session).await;
        let mut imported =
            if has_ended { import_session(&core, &key, clean_start).await } else { None };
        let origin = match &imported {
            Some(_) => Origin::Imported,
            None if has_ended => Origin::New,
            None => Origin::Resumed,
        };
        if origin != Origin::New {
            let check = |gateway: &mut Gateway| match &mut imported {
                Some(state) => check_restoring(gateway, &key, state),
                None => check_restoring(gateway, &key, &session.lock().state),
            };
            connection.gateway.prefetch(check).await;
        }
        let needs_lease = match origin {
            Origin::New => false,
            Origin::Imported => true,
            Origin::Resumed => {
                let state = &mut session.lock().state;
                !LockedSession { key: &key, state, connection: &mut connection }
                    .has_all_subscriptions_bound()
            }
        };
        let has_groups = session.lock().state.has_groups();
        let lease =
            if needs_lease { Some(await_lease_for(&core, &key, has_groups).await) } else { None };

        let mut inner = session.lock();
        let state = &mut inner.state;
        connection.gateway.tickets.depend_on(state.logged.max(sessions.last_deletion()));
        if has_ended {
            *state = imported.unwrap_or_else(|| SessionState {
                is_stored: expiry > 0,
                ..SessionState::default()
            });
        }
        state.expires_at = None;
        state.timer = None;
        let mut locked = LockedSession { key: &key, state, connection: &mut connection };
        let restored = match origin {
            Origin::New => Ok(()),
            Origin::Resumed | Origin::Imported => locked.restore_subscriptions(lease.as_ref()),
        };
        if restored.is_ok() {
            locked.set_expiry(expiry);
            if let Some(lease) = lease.as_ref().filter(|_| origin == Origin::Imported) {
                locked.finish_import(lease);
            }
            locked.replace_will(will);
            state.save_lifetime(&key, connection.gateway.records());
        }
        drop(lease);
        connection.gateway.tickets.depend_on_edits(&core);
        connection.gateway.flush();
        let serial = connection.serial();
        inner.connection = Some(connection);
        drop(inner);
        drop(guard);
        let attachment = Self { sessions, session, serial };
        restored.map(|()| OpenedSession { attachment, session_present: origin != Origin::New })
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        let detaching = self.sessions.clone().detach(self.session.clone(), self.serial);
        self.sessions.core.timers.spawn(detaching);
    }
}

/// Anybody can give any client id, and a clean start deletes the queues that are stored under it.
fn authorize_takeover(gateway: &Gateway, key: &SessionKey) -> Result<(), Refusal> {
    let definitions = gateway.core().catalog.read();
    let vhost = definitions.vhost(&key.vhost)?;
    let authorize = |name: &str| vhost.authorize_queue(gateway.principal(), Right::Configure, name);
    stored_queues(vhost, key).iter().try_for_each(|(_, queue)| authorize(&queue.name))
}

/// The operator named this exchange, so no client needs the right to declare it.
async fn ensure_mqtt_exchange(core: &Core, vhost: &Arc<str>) {
    let name = core.settings.mqtt_exchange.as_str();
    let is_missing =
        |all: &Definitions| all.vhost(vhost).is_ok_and(|it| !it.exchanges.contains_key(name));
    let define = |edit: &mut Edit| {
        if is_missing(&edit.definitions) {
            let spec = ExchangeSpec::durable(ExchangeKind::Topic);
            edit.define(Definition::Exchange { vhost: vhost.clone(), name: name.into(), spec });
        }
    };
    if is_missing(&core.catalog.read()) {
        core.edit(define).await;
    }
}
