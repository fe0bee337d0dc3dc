//! A connection's hold on its session: starting, resuming or taking it over.

use std::sync::Arc;

use ferrymq_access::Right;
use ferrymq_message::{Draft, Refusal, Timestamp};
use ferrymq_queue::CloseReason;
use parking_lot::Mutex;

use crate::catalog::definitions::{Definition, Definitions};
use crate::catalog::exchange_spec::{ExchangeKind, ExchangeSpec};
use crate::core::Core;
use crate::edit::Edit;
use crate::gateway::Gateway;
use crate::replication::WriteLease;
use crate::session::import::{import_session, stored_queues};
use crate::session::key::SessionKey;
use crate::session::registry::Sessions;
use crate::session::state::{SessionConnection, SessionEntry, SessionState};
use crate::session::turn::SessionTurn;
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
    pub window: u16,
    /// See [`ConsumerSpec::shed_above`](ferrymq_queue::ConsumerSpec::shed_above). It applies at QoS
    /// 0.
    pub shed_above: u32,
}

/// Dropping this ends the connection's part in the session, and lets its will take its course.
pub struct Attachment {
    sessions: Arc<Sessions>,
    entry: Arc<Mutex<SessionEntry>>,
    generation: u64,
}

/// A request that has passed its checks.
struct CheckedRequest {
    key: SessionKey,
    clean_start: bool,
    expiry: u32,
    will: Option<Box<Will>>,
    connection: SessionConnection,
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
    /// Takes the session from whoever has it. Also returns whether it was there before.
    pub async fn open(
        sessions: &Arc<Sessions>,
        mut gateway: Gateway,
        request: &SessionRequest<'_>,
    ) -> Result<(Self, bool), Refusal> {
        let known_id = gateway.actor.client_id.take().filter(|it| **it == *request.client_id);
        let client_id = known_id.unwrap_or_else(|| request.client_id.into());
        gateway.actor.client_id = Some(client_id.clone());
        let key = SessionKey { vhost: gateway.actor.vhost.clone(), client_id };
        authorize_takeover(&gateway, &key)?;
        ensure_mqtt_exchange(&sessions.core, &key.vhost).await;
        let mut will = None;
        if let Some((draft, delay)) = &request.will {
            let message = gateway.checked_message(draft)?;
            will = Some(Box::new(Will {
                author: gateway.actor.as_writer(),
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
            connection: SessionConnection::new(gateway, request.window, request.shed_above),
        };
        // A client that hangs up now must not leave the session half taken over.
        sessions.core.timers.to_completion(Self::take_session(sessions.clone(), checked)).await
    }

    /// Runs `work` and flushes the gateway, unless the session has been taken over.
    pub fn turn<T>(&self, work: impl FnOnce(&mut SessionTurn) -> T) -> Option<T> {
        let mut entry = self.entry.lock();
        let SessionEntry { generation, state, connection } = &mut *entry;
        let connection = connection.as_mut().filter(|_| *generation == self.generation)?;
        let result = work(&mut SessionTurn { state, connection });
        connection.gateway.flush();
        Some(result)
    }

    /// What subscribing and unsubscribing need. Use it in the next turn, and drop it.
    pub async fn write_lease(&self) -> WriteLease {
        if let Some(unfinished) =
            self.turn(|session| session.gateway().commits.unfinished()).flatten()
        {
            unfinished.await;
        }
        self.sessions.core.replication.write_lease().await
    }

    async fn take_session(
        sessions: Arc<Sessions>,
        checked: CheckedRequest,
    ) -> Result<(Self, bool), Refusal> {
        let CheckedRequest { key, clean_start, expiry, will, mut connection } = checked;
        let core = sessions.core.clone();
        let guard = sessions.acquire(key.clone()).await?;
        let entry = sessions.find_or_add(&guard);
        sessions.disconnect(&entry, Some(CloseReason::TakenOver)).await;
        {
            let state = &mut entry.lock().state;
            if clean_start || state.ends.is_none() {
                state.ends = Some(Timestamp::default());
            }
        }
        let has_ended = sessions.do_what_is_due(&entry).await;
        let imported =
            if has_ended { import_session(&core, &key, clean_start).await } else { None };
        let origin = match &imported {
            Some(_) => Origin::Imported,
            None if has_ended => Origin::New,
            None => Origin::Resumed,
        };
        let lease = match origin {
            Origin::New => None,
            Origin::Resumed | Origin::Imported => Some(core.replication.write_lease().await),
        };

        let mut locked = entry.lock();
        let state = &mut locked.state;
        connection.gateway.commits.depend_on(state.logged.max(sessions.last_end()));
        if has_ended {
            *state = imported.unwrap_or_else(|| SessionState {
                is_stored: expiry > 0,
                ..SessionState::new(key)
            });
        }
        state.ends = None;
        state.timer = None;
        state.in_flight.start_over();
        let mut session = SessionTurn { state, connection: &mut connection };
        let restored = lease.as_ref().map_or(Ok(()), |lease| session.restore_subscriptions(lease));
        if restored.is_ok() {
            session.withdraw_will();
            session.set_expiry(expiry);
            if let Some(lease) = lease.as_ref().filter(|_| origin == Origin::Imported) {
                session.finish_import(lease);
            }
            state.will = will;
            state.save(connection.gateway.records());
        }
        drop(lease);
        connection.gateway.commits.depend_on_edits(&*core.replication);
        connection.gateway.flush();
        locked.connection = Some(connection);
        locked.generation += 1;
        let generation = locked.generation;
        drop(locked);
        drop(guard);
        let attachment = Self { sessions, entry, generation };
        restored.map(|()| (attachment, origin != Origin::New))
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        let detaching = self.sessions.clone().detach(self.entry.clone(), self.generation);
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
