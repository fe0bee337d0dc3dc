//! Subscribing. A subscription is a binding to one of the session's two queues, or to its group's.

use std::iter;
use std::sync::Arc;

use ferrymq_catalog::{Binding, DestinationName, MQTT_SHARED, SessionQueue};
use ferrymq_message::{Pattern, Refusal, Table, TableBuf, Value, topic};
use ferrymq_queue::arguments::QUEUE_TYPE;
use ferrymq_queue::{ConsumerSpec, QueueSpec, QueueType};
use ferrymq_store::EntryKind;

use crate::gateway::Gateway;
use crate::gateway::topology_view::BindingSpec;
use crate::replication::WriteLease;
use crate::session::key::SessionKey;
use crate::session::locked::LockedSession;
use crate::session::state::SessionState;
use crate::session::subscriptions::{SendRetained, SubscriptionOptions, TopicFilter};
use crate::settings::Settings;

/// The queue and binding that a subscription stands for.
#[derive(PartialEq)]
struct SubscriptionBinding {
    queue: String,
    key: String,
    arguments: TableBuf,
}

impl SubscriptionBinding {
    fn new(session: &SessionKey, filter: TopicFilter, options: SubscriptionOptions) -> Self {
        Self {
            queue: filter.group_queue().unwrap_or_else(|| options.queue().name(&session.client_id)),
            key: topic::to_key(filter.topics),
            arguments: Binding::subscription_arguments(
                filter.topics,
                options.no_local && !filter.is_shared(),
            ),
        }
    }

    fn check(&self, gateway: &mut Gateway) {
        _ = gateway.inspect_topology(|view| {
            view.authorize_subscription(self.spec(&view.requester.core.settings))
        });
    }

    fn spec<'a>(&'a self, settings: &'a Settings) -> BindingSpec<'a> {
        BindingSpec {
            source: &settings.mqtt_exchange,
            destination: DestinationName::Queue(&self.queue),
            key: &self.key,
            arguments: self.arguments.as_table(),
        }
    }
}

/// Makes the checks that [restoring](LockedSession::restore_subscriptions) a session will, so that
/// a back end can be asked beforehand.
pub(super) fn check_restoring(gateway: &mut Gateway, key: &SessionKey, state: &SessionState) {
    for (filter, options) in state.subscriptions.iter() {
        if let Some(filter) = TopicFilter::parse(filter) {
            SubscriptionBinding::new(key, filter, options).check(gateway);
        }
    }
    for queue in SessionQueue::BOTH.map(|which| which.name(&key.client_id)) {
        if gateway.core().catalog.has_queue(&key.vhost, &queue) {
            _ = gateway.readable_queue(&queue);
        }
    }
}

impl LockedSession<'_> {
    /// As [`Gateway::must_fetch`], for subscribing to each filter that has options, and
    /// unsubscribing from each that has none.
    pub fn must_fetch_to_change<'a>(
        &mut self,
        changes: impl Iterator<Item = (TopicFilter<'a>, Option<SubscriptionOptions>)>,
    ) -> bool {
        self.connection.gateway.must_fetch(|gateway| {
            for (filter, options) in changes {
                let previous = self.state.subscriptions.get(filter.as_written);
                for options in options.into_iter().chain(previous) {
                    SubscriptionBinding::new(self.key, filter, options).check(gateway);
                }
            }
        })
    }

    /// Whether the session has just that subscription, and it is bound. A fleet that reconnects
    /// changes nothing, and so needs only the catalogue's read lock.
    pub fn is_subscribed(&mut self, filter: TopicFilter, options: SubscriptionOptions) -> bool {
        if filter.is_shared() || self.state.subscriptions.get(filter.as_written) != Some(options) {
            return false;
        }
        let binding = SubscriptionBinding::new(self.key, filter, options);
        let spec = queue_spec(self.state, filter.is_shared());
        self.connection.gateway.flush();
        self.connection.gateway.inspect_topology(|view| {
            view.has_bound_queue(&spec, binding.spec(&view.requester.core.settings))
        })
    }

    /// Adds a subscription, or replaces the one with the same filter. It needs no lease if the session
    /// [has it already](Self::is_subscribed).
    pub fn subscribe(
        &mut self,
        lease: Option<&WriteLease>,
        filter: TopicFilter,
        options: SubscriptionOptions,
        retained: SendRetained,
    ) -> Result<(), Refusal> {
        let previous = self.state.subscriptions.get(filter.as_written);
        let is_new = previous.is_none();
        if is_new {
            self.state
                .subscriptions
                .check_room_for(filter, self.connection.gateway.core().limits())?;
        }
        let previous = previous.filter(|_| !filter.is_shared());
        let options =
            previous.map_or(options, |it| options.replacing(it, self.connection.gateway.now()));
        let before_binding = self.connection.gateway.catalog_revision();
        let queue = self.establish(lease, filter, options)?;
        if !filter.is_shared() {
            self.consume_own(options.queue())?;
        }
        if previous.is_some_and(|it| it.queue() < options.queue()) {
            self.send_routed_qos0_first();
        }
        if previous.is_some_and(|it| it.downgraded_at.is_none()) && options.downgraded_at.is_some()
        {
            // The SUBACK waits until the lower QoS holds.
            self.connection.gateway.await_next_millisecond();
        }
        // A wildcard that the user's permissions allow explicitly widens what the subscriber may
        // read.
        let alone = self.connection.gateway.topic_acl(iter::once(Pattern::Filter(filter.topics)));
        if alone.is_some_and(|it| it.has_explicit_wildcards()) {
            self.connection.gateway.refresh_acl(&queue);
        }
        let wants_retained =
            retained == SendRetained::Always || (retained == SendRetained::IfNew && is_new);
        if wants_retained && !filter.is_shared() {
            self.start_sending_retained(filter, before_binding);
        }
        self.start_sending_system(filter, wants_retained);
        Ok(())
    }

    /// Removes a subscription, and returns whether there was one.
    pub fn unsubscribe(
        &mut self,
        lease: &WriteLease,
        filter: TopicFilter,
    ) -> Result<bool, Refusal> {
        let Some(options) = self.state.subscriptions.get(filter.as_written) else {
            return Ok(false);
        };
        self.stop_sending_retained(filter.as_written);
        self.stop_sending_system(filter);
        if let Some(groups) = &mut self.connection.groups
            && let Some(consumer) = groups.by_filter.remove(filter.as_written)
        {
            groups.filters.remove(&consumer);
            // What the client has been sent stays its own to acknowledge.
            self.move_in_flight_to_session(|source| source == consumer);
            self.connection.gateway.close_consumer(consumer);
        }
        let entry_key = self.stored_key(EntryKind::Subscription, filter.as_written.as_bytes());
        let state = &mut *self.state;
        let binding = SubscriptionBinding::new(self.key, filter, options);
        self.connection.gateway.topology_with(lease, |topology| {
            if filter.is_shared() {
                topology.edit.leave_group(self.key, &binding.queue);
            } else {
                topology.unbind(binding.spec(&topology.edit.core.settings))?;
            }
            if let Some(key) = entry_key {
                topology.edit.records.delete(&key);
            }
            Ok(())
        })?;
        state.subscriptions.remove(filter.as_written);
        self.connection.gateway.requester.adds_client_id = state.subscriptions.has_mixed_no_local();
        Ok(true)
    }

    /// Whether [resuming](Self::restore_subscriptions) would change nothing in the catalogue.
    pub(super) fn has_all_subscriptions_bound(&mut self) -> bool {
        self.all_subscriptions().iter().all(|(filter, options)| {
            TopicFilter::parse(filter).is_none_or(|it| self.is_subscribed(it, *options))
        })
    }

    /// Resumes a session's subscriptions: checks the new user's permissions, makes again whatever
    /// has been deleted, and starts consuming. It needs no lease if [all are
    /// bound](Self::has_all_subscriptions_bound).
    pub(super) fn restore_subscriptions(
        &mut self,
        lease: Option<&WriteLease>,
    ) -> Result<(), Refusal> {
        // A subscription may have moved from the one queue to the other on an earlier connection.
        let mut has_queue = SessionQueue::BOTH.map(|which| self.has_own_queue(which));
        if has_queue.iter().all(|it| *it) {
            self.send_qos0_first();
        }
        for (filter, options) in &self.all_subscriptions() {
            if let Some(filter) = TopicFilter::parse(filter) {
                self.establish(lease, filter, *options)?;
                self.start_sending_system(filter, false);
                has_queue[options.queue() as usize] |= !filter.is_shared();
            }
        }
        // A queue may hold messages although its last subscription has gone. Its consumer comes
        // after all its bindings, since they make the consumer's topic ACL.
        for which in SessionQueue::BOTH {
            if has_queue[which as usize] {
                self.consume_own(which)?;
            }
        }
        Ok(())
    }

    fn all_subscriptions(&self) -> Vec<(Arc<str>, SubscriptionOptions)> {
        self.state.subscriptions.iter().map(|(it, options)| (it.clone(), options)).collect()
    }

    pub(super) fn has_own_queue(&self, which: SessionQueue) -> bool {
        let SessionKey { vhost, client_id } = self.key;
        self.connection.gateway.core().catalog.has_queue(vhost, &which.name(client_id))
    }

    /// Makes a subscription's queue and binding, and the consumer of a shared one. Returns the name
    /// of the queue.
    pub(super) fn establish(
        &mut self,
        lease: Option<&WriteLease>,
        filter: TopicFilter,
        options: SubscriptionOptions,
    ) -> Result<String, Refusal> {
        let binding = SubscriptionBinding::new(self.key, filter, options);
        if let Some(lease) = lease
            && !self.is_subscribed(filter, options)
        {
            self.bind(lease, filter, options, &binding)?;
            self.state.subscriptions.insert(filter.as_written.into(), options);
        }
        self.connection.gateway.requester.adds_client_id =
            self.state.subscriptions.has_mixed_no_local();
        if filter.is_shared() {
            self.consume_shared(filter.as_written.into(), &binding.queue)?;
        }
        Ok(binding.queue)
    }

    /// Makes a subscription's queue and binding, and its entry, in one edit.
    fn bind(
        &mut self,
        lease: &WriteLease,
        filter: TopicFilter,
        options: SubscriptionOptions,
        binding: &SubscriptionBinding,
    ) -> Result<(), Refusal> {
        let entry_key = self.stored_key(EntryKind::Subscription, filter.as_written.as_bytes());
        let state = &mut *self.state;
        let previous = state.subscriptions.get(filter.as_written);
        let outdated = previous
            .map(|it| SubscriptionBinding::new(self.key, filter, it))
            .filter(|it| it != binding);
        self.connection.gateway.topology_with(lease, |topology| {
            let settings = &topology.edit.core.settings;
            // A queue that came from RabbitMQ keeps its arguments.
            let current =
                topology.edit.definitions.vhost(&self.key.vhost)?.queues.get(&binding.queue);
            let spec = match current.filter(|it| it.survives_restart() && state.is_stored) {
                Some(current) => current.spec.clone(),
                None => queue_spec(state, filter.is_shared()),
            };
            topology.declare_bound_queue(spec, binding.spec(settings))?;
            if entry_key.is_some()
                && !filter.is_shared()
                && topology.edit.core.is_in_cluster()
                && !topology.lease.is_for_shards_only
            {
                topology
                    .set_subscription_options(binding.spec(settings), options.bits_for_binding())?;
            }
            if let Some(outdated) = outdated {
                topology.unbind(outdated.spec(settings))?;
            }
            if let Some(key) = entry_key.filter(|_| previous != Some(options)) {
                topology.edit.records.put(&key, &options.encode());
            }
            if filter.is_shared() {
                topology.edit.join_group(self.key, state, &binding.queue);
            }
            Ok(())
        })
    }

    fn consume_shared(&mut self, filter: Arc<str>, queue: &str) -> Result<(), Refusal> {
        let connection = &mut *self.connection;
        if connection.groups.as_ref().is_some_and(|it| it.by_filter.get(&filter).is_some()) {
            return Ok(());
        }
        let spec = ConsumerSpec {
            acknowledges: true,
            has_no_timeout: true,
            is_topic_subscriber: true,
            ..ConsumerSpec::default()
        };
        let (consumer, _) =
            connection.gateway.start_consuming(queue, filter.as_bytes(), spec, Table::default())?;
        // The consumer takes nothing from the group before its connection has said that it has
        // room.
        connection.gateway.collect(consumer, 0);
        connection.is_catching_up = true;
        let groups = connection.groups.get_or_insert_default();
        groups.filters.insert(consumer, filter.clone());
        groups.by_filter.insert(filter, consumer);
        Ok(())
    }

    fn consume_own(&mut self, which: SessionQueue) -> Result<(), Refusal> {
        let connection = &mut *self.connection;
        if connection.own_consumer(which).is_some() {
            return Ok(());
        }
        let spec = ConsumerSpec {
            acknowledges: which == SessionQueue::Qos1,
            drop_when_stalled_above: if which == SessionQueue::Qos0 {
                connection.drop_when_stalled_above
            } else {
                0
            },
            has_no_timeout: true,
            is_topic_subscriber: true,
            ..ConsumerSpec::default()
        };
        let queue = which.name(&self.key.client_id);
        let (consumer, _) = connection.gateway.start_consuming(
            &queue,
            which.suffix().as_bytes(),
            spec,
            Table::default(),
        )?;
        connection.own_consumers[which as usize] = Some(consumer);
        Ok(())
    }
}

pub(super) fn queue_spec(state: &SessionState, is_shared: bool) -> QueueSpec {
    let mut arguments = TableBuf::default();
    if is_shared {
        arguments.push(MQTT_SHARED, Value::Bool(true));
    }
    // The queue is classic whatever the default: a quorum queue's delivery limit would drop
    // messages.
    arguments.push(QUEUE_TYPE.name, Value::text(QueueType::Classic.name()));
    QueueSpec {
        durable: true,
        exclusive: !state.is_stored && !is_shared,
        auto_delete: false,
        arguments,
    }
}
