//! Subscriptions as queues and bindings, under the names that RabbitMQ gives them.
//!
//! A session has one queue for its QoS 0 subscriptions and one for the rest. The members of a
//! shared subscription are the consumers of one more, which goes when its last member does.

use std::iter;
use std::sync::Arc;

use super::abandoned::start_watching;
use super::state::{Client, State};
use super::{Filter, Options, SendRetained, Session};
use crate::catalog::{Binding, Claimed, Definitions, Edit, Target};
use crate::entry::Kind;
use crate::queue::arguments::QUEUE_TYPE;
use crate::queue::{Conditions, QueueHandle};
use crate::routing::Pattern;
use crate::{
    BindingSpec, Broker, ConsumerSpec, Destination, Discard, QueueSpec, Refusal, Table, TableBuf,
    Value, topic,
};

const PREFIX: &str = "mqtt-subscription-";
pub(super) const LANES: [&str; 2] = ["qos0", "qos1"];
/// The argument that marks the queue of a shared subscription.
const SHARED: &str = "x-mqtt-shared";

pub(crate) fn owns_queue(client_id: &str, queue: &str) -> bool {
    let lane = queue.strip_prefix(PREFIX).and_then(|rest| rest.strip_prefix(client_id));
    lane.is_some_and(|lane| LANES.contains(&lane))
}

pub(crate) fn is_group_queue(queue: &QueueHandle) -> bool {
    queue.name.starts_with(PREFIX) && queue.spec.arguments.as_table().get(SHARED).is_some()
}

pub(super) fn own_queue(client: &Client, lane: usize) -> String {
    [PREFIX, &client.id, LANES[lane]].concat()
}

/// The queue and binding that a subscription stands for.
#[derive(PartialEq)]
struct Wiring {
    queue: String,
    key: String,
    arguments: TableBuf,
}

impl Wiring {
    fn new(client: &Client, filter: Filter, options: Options) -> Self {
        let queue = match filter.group {
            Some(group) => format!("{PREFIX}{group}/{}:shared", filter.topics),
            None => own_queue(client, options.lane()),
        };
        let arguments =
            Binding::subscription_arguments(filter.topics, options.no_local && !filter.is_shared());
        Self { queue, key: topic::to_key(filter.topics), arguments }
    }

    fn binding<'a>(&'a self, broker: &'a Broker) -> BindingSpec<'a> {
        BindingSpec {
            source: &broker.settings.mqtt_exchange,
            destination: Destination::Queue(&self.queue),
            key: &self.key,
            arguments: self.arguments.as_table(),
        }
    }
}

/// What a replicated queue of a session is placed by: its client id, or its group and filter.
pub(crate) fn session_of_queue(queue: &str) -> Option<&str> {
    let rest = queue.strip_prefix(PREFIX)?;
    Some(LANES.iter().find_map(|lane| rest.strip_suffix(lane)).unwrap_or(rest))
}

fn group_queue(client: &Client, filter: Filter) -> String {
    Wiring::new(client, filter, Options::default()).queue
}

fn has_members(definitions: &Definitions, vhost: &str, queue: &str) -> bool {
    definitions.claims_under(Claimed::Membership.key(&[vhost, queue])).next().is_some()
}

/// A session that is not stored ends with its node.
fn join(edit: &mut Edit, broker: &Broker, state: &State, filter: Filter) {
    let (client, node) = (&state.client, broker.node_id().filter(|_| !state.is_stored));
    edit.claim(
        Claimed::Membership.key(&[&client.vhost, &group_queue(client, filter), &client.id]),
        node,
    );
}

fn leave(edit: &mut Edit, broker: &Broker, client: &Client, filter: Filter) {
    let queue = group_queue(client, filter);
    edit.disclaim(Claimed::Membership.key(&[&client.vhost, &queue, &client.id]));
    if has_members(&edit.definitions, &client.vhost, &queue) {
        forget_former_members(edit, &client.vhost, &queue);
    } else {
        let dropped = delete_stored_queue(edit, &client.vhost, &queue);
        broker.shard.discards.note(Discard::SessionExpired, dropped, client);
    }
}

/// A group's queue must not fill with what only those who have left may read.
fn forget_former_members(edit: &mut Edit, vhost: &Arc<str>, queue: &str) {
    let Ok(within) = edit.definitions.vhost(vhost) else { return };
    let Some(target) = within.queues.get(queue).cloned().map(Target::Queue) else { return };
    for binding in within.bindings_to(target) {
        let is_member = |client_id| {
            edit.definitions
                .claims
                .contains_key(&Claimed::Membership.key(&[vhost, queue, client_id]))
        };
        let makers = binding.makers.iter().filter(|it| it.client_id().is_none_or(is_member));
        let makers = makers.cloned().collect();
        edit.set_makers(vhost, &binding, makers);
    }
}

/// Returns how many messages were waiting in it.
pub(super) fn delete_stored_queue(edit: &mut Edit, vhost: &str, name: &str) -> u64 {
    let queue = edit.definitions.vhost(vhost).and_then(|vhost| vhost.queue(name).cloned());
    let queue = queue.ok().filter(|queue| queue.is_stored());
    let counts = queue.and_then(|it| edit.delete_queue(&it, Conditions::default()).ok());
    counts.map_or(0, |it| it.messages)
}

pub(super) fn recover_memberships(broker: &Broker, state: &State) {
    for filter in state.subscriptions.shared() {
        broker.edit(|edit| join(edit, broker, state, filter));
    }
}

/// After a crash: takes the members that ended with it out of their groups, and deletes the queues
/// of groups that have none left.
pub(crate) fn sweep_groups(edit: &mut Edit) {
    let queues = edit.definitions.vhosts.values().flat_map(|vhost| vhost.queues.values());
    for queue in queues.filter(|it| is_group_queue(it)).cloned().collect::<Vec<_>>() {
        if has_members(&edit.definitions, &queue.vhost, &queue.name) {
            forget_former_members(edit, &queue.vhost, &queue.name);
        } else {
            edit.delete_abandoned_queue(&queue, Conditions::default());
        }
    }
}

/// Removes all that a session has in the catalogue and the log, in one edit.
pub(super) fn dissolve(broker: &Broker, state: &mut State) {
    if !state.is_stored && state.subscriptions.shared().next().is_none() {
        return;
    }
    let ((), position) = broker.edit(|edit| {
        state.subscriptions.shared().for_each(|it| leave(edit, broker, &state.client, it));
        if state.is_stored {
            for lane in 0..LANES.len() {
                let queue = own_queue(&state.client, lane);
                let dropped = delete_stored_queue(edit, &state.client.vhost, &queue);
                broker.shard.discards.note(Discard::SessionExpired, dropped, &state.client);
            }
            let in_flight = state.flights.unacknowledged() as u64;
            broker.shard.discards.note(Discard::SessionExpired, in_flight, &state.client);
            state.erase(&mut edit.records);
        }
    });
    state.logged = state.logged.max(position);
}

impl Session<'_> {
    /// Adds a subscription, or replaces the one with the same filter.
    pub fn subscribe(
        &mut self,
        filter: Filter,
        options: Options,
        retained: SendRetained,
    ) -> Result<(), Refusal> {
        let previous = self.state.subscriptions.get(filter.as_written);
        let is_new = previous.is_none();
        if is_new {
            self.state
                .subscriptions
                .check_room_for(filter, self.connection.link.broker().limits())?;
        }
        let previous = previous.filter(|_| !filter.is_shared());
        let options =
            previous.map_or(options, |it| options.replacing(it, self.connection.link.now()));
        let queue = self.establish(filter, options)?;
        if previous.is_some_and(|it| it.lane() < options.lane()) {
            self.send_routed_qos0_first();
        }
        // A wildcard that its user's permissions spell out widens what the subscriber may read.
        let alone = self.connection.link.topic_filter(iter::once(Pattern::Filter(filter.topics)));
        if alone.is_some_and(|it| it.has_spelled_out_wildcards()) {
            self.connection.link.refresh_filter(&queue);
        }
        let wants_retained =
            retained == SendRetained::Always || (retained == SendRetained::IfNew && is_new);
        if wants_retained && !filter.is_shared() {
            self.owe_retained(filter);
        }
        Ok(())
    }

    /// Returns whether there was such a subscription.
    pub fn unsubscribe(&mut self, filter: Filter) -> Result<bool, Refusal> {
        let Some(options) = self.state.subscriptions.get(filter.as_written) else {
            return Ok(false);
        };
        self.forgive_retained(filter.as_written);
        if let Some(consumer) = self.connection.memberships.remove(filter.as_written) {
            // What it has been sent stays its own to acknowledge.
            self.park(|source| source == consumer);
            self.connection.shared.remove(&consumer);
            self.connection.link.release(consumer);
        }
        let (state, broker) = (&mut *self.state, self.connection.link.broker().clone());
        let removed = self.connection.link.topology(|topology| {
            if filter.is_shared() {
                leave(topology.edit, &broker, &state.client, filter);
            } else {
                topology.unbind(Wiring::new(&state.client, filter, options).binding(&broker))?;
            }
            if let Some(key) = state.stored_key(Kind::Subscription, filter.as_written.as_bytes()) {
                topology.edit.records.delete(&key);
            }
            state.subscriptions.remove(filter.as_written);
            Ok(true)
        });
        self.connection.link.actor.signs_messages = state.subscriptions.mix_no_local();
        removed
    }

    /// For a session that is resumed: checks the new user's permissions, makes again whatever has
    /// been deleted, and starts consuming.
    pub(super) fn restore_subscriptions(&mut self) -> Result<(), Refusal> {
        // A subscription may have moved from the one queue to the other on an earlier connection.
        let (broker, client) = (self.connection.link.broker(), &self.state.client);
        if (0..LANES.len()).all(|lane| broker.has_queue(&client.vhost, &own_queue(client, lane))) {
            self.send_qos0_first();
        }
        let all: Vec<_> =
            self.state.subscriptions.iter().map(|(it, options)| (it.clone(), options)).collect();
        for (filter, options) in &all {
            if let Some(filter) = Filter::parse(filter) {
                self.establish(filter, *options)?;
            }
        }
        // A queue may hold messages although its last subscription has gone.
        for lane in 0..LANES.len() {
            let queue = own_queue(&self.state.client, lane);
            if self.connection.link.topology(|topology| topology.has_queue(&queue)) {
                self.consume_own(lane)?;
                // Bindings may have been made anew since its consumer was.
                self.connection.link.refresh_filter(&queue);
            }
        }
        self.drop_unreadable_flights();
        Ok(())
    }

    /// Returns the name of the subscription's queue.
    fn establish(&mut self, filter: Filter, options: Options) -> Result<String, Refusal> {
        let (state, broker) = (&mut *self.state, self.connection.link.broker().clone());
        let previous = state.subscriptions.get(filter.as_written);
        let wiring = Wiring::new(&state.client, filter, options);
        let outdated =
            previous.map(|it| Wiring::new(&state.client, filter, it)).filter(|it| *it != wiring);
        let spec = QueueSpec {
            durable: true,
            exclusive: !state.is_stored && !filter.is_shared(),
            auto_delete: false,
            // Whatever the default: a quorum queue's delivery limit would drop what was acknowledged.
            arguments: filter
                .group
                .map(|_| (SHARED, Value::Bool(true)))
                .into_iter()
                .chain([(QUEUE_TYPE.name, Value::text("classic"))])
                .collect(),
        };
        self.connection.link.topology(|topology| {
            // A queue that came from RabbitMQ keeps its arguments.
            let current =
                topology.edit.definitions.vhost(&state.client.vhost)?.queues.get(&*wiring.queue);
            let spec = current
                .filter(|it| it.is_stored() && state.is_stored)
                .map_or(spec, |it| it.spec.clone());
            topology.declare_bound_queue(spec, wiring.binding(&broker))?;
            outdated.map_or(Ok(()), |outdated| topology.unbind(outdated.binding(&broker)))?;
            let key = state.stored_key(Kind::Subscription, filter.as_written.as_bytes());
            if let Some(key) = key.filter(|_| previous != Some(options)) {
                topology.edit.records.put(&key, &options.encode());
            }
            if filter.is_shared() {
                join(topology.edit, &broker, state, filter);
            }
            Ok(())
        })?;
        if state.is_stored {
            start_watching(&broker);
        }
        let as_written: Arc<str> = filter.as_written.into();
        state.subscriptions.insert(as_written.clone(), options);
        self.connection.link.actor.signs_messages = state.subscriptions.mix_no_local();

        if !filter.is_shared() {
            self.consume_own(options.lane())?;
        } else if self.connection.memberships.get(&as_written).is_none() {
            let spec = ConsumerSpec {
                acknowledges: true,
                is_patient: true,
                is_subscription: true,
                ..ConsumerSpec::default()
            };
            let consumer = self.connection.link.consume(
                &wiring.queue,
                as_written.as_bytes(),
                spec,
                Table::default(),
            )?;
            // It takes nothing from the group before its connection has said that it has room.
            self.connection.link.collect(consumer, 0);
            self.connection.is_catching_up = true;
            self.connection.shared.insert(consumer, as_written.clone());
            self.connection.memberships.insert(as_written, consumer);
        }
        Ok(wiring.queue)
    }

    fn consume_own(&mut self, lane: usize) -> Result<(), Refusal> {
        if self.connection.own[lane].is_none() {
            let shed_above = if lane == 0 { self.connection.shed_above } else { 0 };
            let spec = ConsumerSpec {
                acknowledges: lane > 0,
                shed_above,
                is_patient: true,
                is_subscription: true,
                ..ConsumerSpec::default()
            };
            let consumer = self.connection.link.consume(
                &own_queue(&self.state.client, lane),
                LANES[lane].as_bytes(),
                spec,
                Table::default(),
            )?;
            self.connection.own[lane] = Some(consumer);
        }
        Ok(())
    }
}
