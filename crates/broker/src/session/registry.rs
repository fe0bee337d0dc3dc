//! All sessions, and their lives: starting, takeover, resuming, expiry and recovery.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use ferrymq_store::{Position, Records};
use parking_lot::Mutex;

use super::abandoned::start_watching;
use super::adopt::{adopt, stored_queues};
use super::custody::Doors;
use super::state::{Client, Connection, State};
use super::subscribe::{dissolve, recover_memberships, sweep_groups};
use super::will::Will;
use super::{Attachment, Connect, Session};
use crate::access::Right;
use crate::catalog::{Definition, Definitions};
use crate::codec::Malformed;
use crate::entry::Entry;
use crate::few::Few;
use crate::{Broker, Closure, ExchangeKind, ExchangeSpec, Link, Refusal, Timestamp};

#[derive(Default)]
pub(crate) struct Sessions {
    pub(super) slots: Mutex<HashMap<Client, Arc<Mutex<Slot>>>>,
    pub(super) doors: Doors,
    /// Whether a look for abandoned ones is due.
    pub(super) is_watched: AtomicBool,
    /// Where the last stored session ended in the log. Its slot is gone at once, but its client
    /// must not be told that it has no session before this commits.
    last_end: Mutex<Position>,
}

/// The place of one client id. A clean start puts a new state in it.
pub(super) struct Slot {
    /// Rises with each connection.
    pub generation: u64,
    pub state: State,
    pub connection: Option<Connection>,
}

pub(super) fn new_slot(client: &Client) -> Arc<Mutex<Slot>> {
    Arc::new(Mutex::new(Slot {
        generation: 0,
        state: State::new(client.clone(), false),
        connection: None,
    }))
}

impl Sessions {
    pub(super) fn attach(
        &self,
        mut link: Link,
        connect: &Connect,
    ) -> Result<(Attachment, bool), Refusal> {
        let broker = link.broker().clone();
        let known_id = link.actor.client_id.take().filter(|it| **it == *connect.client_id);
        let id = known_id.unwrap_or_else(|| connect.client_id.into());
        let client = Client { vhost: link.actor.vhost.clone(), id };
        link.actor.client_id = Some(client.id.clone());
        allow_takeover(&link, &client)?;
        provide_exchange(&broker, &client.vhost);
        let mut will = None;
        if let Some((draft, delay)) = &connect.will {
            let (author, message) = (link.actor.as_writer(), link.admit(draft)?);
            will = Some(Box::new(Will { author, message, delay: *delay, due: None }));
        }

        let door = broker.cluster().map(|it| self.fetch(&broker, it, &client)).transpose()?;
        let mut slots = self.slots.lock();
        let shared_slot = slots.entry(client.clone()).or_insert_with(|| new_slot(&client)).clone();
        let mut slot = shared_slot.lock();
        let Slot { generation, state, connection } = &mut *slot;
        if let Some(old) = connection.take() {
            old.link.inbox.close(Closure::TakenOver);
            disconnect(state, old);
        }
        if connect.clean_start || state.ends.is_none() {
            state.ends = Some(Timestamp::default());
        }
        let has_ended = self.catch_up(&broker, state);
        link.commits.depend_on(state.logged.max(*self.last_end.lock()));
        let adopted = has_ended.then(|| adopt(&broker, &client, connect.clean_start)).flatten();
        let (is_adopted, is_present) = (adopted.is_some(), adopted.is_some() || !has_ended);
        if has_ended {
            *state = adopted.unwrap_or_else(|| State::new(client, connect.expiry > 0));
        }
        if is_adopted {
            // It must outlast a client that turns out not to be allowed to resume it.
            state.expiry = u32::MAX;
        }
        (state.ends, state.timer) = (None, None);
        state.flights.start_over();
        *generation += 1;
        let Connect { window, shed_above, .. } = *connect;
        let (own, shared, memberships) = ([None; 2], Few::None, Few::None);
        let connection = connection.insert(Connection {
            link,
            window,
            shed_above,
            own,
            shared,
            memberships,
            is_catching_up: false,
            precedence: None,
        });
        let generation = *generation;
        drop(slots);

        let mut session = Session { state, connection };
        let restored = if is_present { session.restore_subscriptions() } else { Ok(()) };
        if restored.is_ok() {
            session.withdraw_will();
            session.set_expiry(connect.expiry);
            if is_adopted {
                session.finish_adoption();
            }
            state.will = will;
            state.save(connection.link.records());
        }
        connection.link.depend_on_edits(Position::default());
        connection.link.flush();
        drop((slot, door));
        let attachment = Attachment { broker, slot: shared_slot, generation };
        restored.map(|()| (attachment, is_present))
    }

    pub(super) fn detach(&self, broker: &Arc<Broker>, slot: &Mutex<Slot>, generation: u64) {
        let mut slots = self.slots.lock();
        let mut slot = slot.lock();
        if slot.generation == generation
            && let Some(connection) = slot.connection.take()
        {
            disconnect(&mut slot.state, connection);
            if self.catch_up(broker, &mut slot.state) {
                slots.remove(&slot.state.client);
                self.let_go(broker, slot.state.client.clone());
            }
        }
    }

    /// Ends a session before its time. Returns whether there was one.
    pub(super) fn end(&self, broker: &Arc<Broker>, client: &Client) -> bool {
        let mut slots = self.slots.lock();
        let Some(slot) = slots.remove(client) else { return false };
        let Slot { state, connection, .. } = &mut *slot.lock();
        if let Some(connection) = connection.take() {
            connection.link.inbox.close(Closure::Forced("the session has been deleted".into()));
            disconnect(state, connection);
        }
        (state.ends, state.timer) = (Some(Timestamp::default()), None);
        self.let_go(broker, client.clone());
        self.catch_up(broker, state)
    }

    /// Forgets a session that goes on at another node.
    pub(super) fn evict(&self, broker: &Arc<Broker>, client: &Client) {
        let mut slots = self.slots.lock();
        let Some(slot) = slots.remove(client) else { return };
        let Slot { state, connection, .. } = &mut *slot.lock();
        if let Some(connection) = connection.take() {
            connection.link.inbox.close(Closure::TakenOver);
            disconnect(state, connection);
        }
        self.catch_up(broker, state);
        state.timer = None;
    }

    pub(crate) fn end_all(&self, broker: &Arc<Broker>, vhost: &str) {
        let clients: Vec<_> =
            self.slots.lock().keys().filter(|it| *it.vhost == *vhost).cloned().collect();
        clients.iter().for_each(|client| _ = self.end(broker, client));
    }

    pub(crate) fn recover(&self, mut entry: Entry) -> Result<(), Malformed> {
        let client = Client { vhost: entry.name()?.into(), id: entry.name()?.into() };
        self.slots.lock().entry(client).or_insert_with_key(new_slot).lock().state.recover(entry)
    }

    /// Clients that were connected at a crash count as having lost their connections just now.
    pub(crate) fn resume_after_restart(&self, broker: &Broker, records: &mut Records) {
        let slots = self.slots.lock();
        // In order, so that wills which are due together are always published in the same one.
        for slot in slots.iter().collect::<BTreeMap<_, _>>().values() {
            let state = &mut slot.lock().state;
            resume(broker, state, records);
            recover_memberships(broker, state);
        }
        drop(slots);
        broker.edit(sweep_groups);
        start_watching(broker);
    }

    fn on_timer(&self, broker: &Arc<Broker>, client: &Client) {
        let mut slots = self.slots.lock();
        let has_ended = slots.get(client).is_some_and(|slot| {
            let mut slot = slot.lock();
            slot.connection.is_none() && self.catch_up(broker, &mut slot.state)
        });
        if has_ended {
            slots.remove(client);
            self.let_go(broker, client.clone());
        }
    }

    /// Does what has come due for a session that has no connection. Returns whether it has ended.
    fn catch_up(&self, broker: &Arc<Broker>, state: &mut State) -> bool {
        let now = Some(broker.now());
        let has_ended = state.ends <= now;
        if let Some(will) = state.will.take_if(|will| has_ended || will.due <= now) {
            state.logged = state.logged.max(will.publish(broker, &state.client));
        }
        if has_ended {
            dissolve(broker, state);
            if state.is_stored {
                let mut last_end = self.last_end.lock();
                *last_end = state.logged.max(*last_end);
            }
        } else {
            set_timer(broker, state);
        }
        has_ended
    }
}

fn disconnect(state: &mut State, mut connection: Connection) {
    start_waiting(state, connection.link.broker().now());
    if state.expiry > 0 {
        // What came from a shared subscription at QoS 1 goes back, for another member to take.
        let own = connection.own;
        Session { state, connection: &mut connection }
            .park(|consumer| own.contains(&Some(consumer)));
        state.flights.start_over();
        state.save(connection.link.records());
    }
    connection.link.flush();
    state.logged = state.logged.max(connection.link.commits.appended);
}

/// For a session that has been read from a log.
pub(super) fn resume(broker: &Broker, state: &mut State, records: &mut Records) {
    if state.ends.is_none() {
        start_waiting(state, broker.now());
        state.save(records);
    }
    set_timer(broker, state);
}

fn start_waiting(state: &mut State, now: Timestamp) {
    let after = |seconds: u32| Some(now + Duration::from_secs(seconds.into()));
    state.ends = after(state.expiry);
    if let Some(will) = &mut state.will {
        will.due = after(will.delay);
    }
}

fn set_timer(broker: &Broker, state: &mut State) {
    let due = state.will.iter().map(|will| will.due).chain([state.ends]).flatten().min();
    let client = state.client.clone();
    let task =
        move |broker: &Arc<Broker>| broker.patiently(|| broker.sessions.on_timer(broker, &client));
    state.timer = due.map(|due| Box::new(broker.shard.timers.set(due, task)));
}

/// Anybody can give any client id, and a clean start deletes the queues that are stored under it.
fn allow_takeover(link: &Link, client: &Client) -> Result<(), Refusal> {
    let definitions = link.broker().catalog.read();
    let vhost = definitions.vhost(&client.vhost)?;
    let allow = |name: &str| vhost.allow_queue(link.principal(), Right::Configure, name);
    stored_queues(vhost, client).iter().try_for_each(|(_, queue)| allow(&queue.name))
}

/// The operator named this exchange, so no client needs the right to declare it.
fn provide_exchange(broker: &Broker, vhost: &Arc<str>) {
    let name = broker.settings.mqtt_exchange.as_str();
    let is_missing =
        |all: &Definitions| all.vhost(vhost).is_ok_and(|it| !it.exchanges.contains_key(name));
    if is_missing(&broker.catalog.read()) {
        broker.edit(|edit| {
            if is_missing(&edit.definitions) {
                let spec = ExchangeSpec::durable(ExchangeKind::Topic);
                edit.define(Definition::Exchange { vhost: vhost.clone(), name: name.into(), spec });
            }
        });
    }
}
