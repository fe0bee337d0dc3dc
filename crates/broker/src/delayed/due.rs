//! Routing delayed messages when their time has come.

use std::fmt;
use std::sync::{Arc, Weak};

use ferrymq_catalog::{RouteResult, TapWriter};
use ferrymq_message::codec::Malformed;
use ferrymq_message::{Message, MessageParts, Properties, Resource, Timestamp, Value};
use ferrymq_queue::{DeferredEffects, Discard, EnqueueOptions, Place, Queues, Subject};
use ferrymq_store::{MAX_RUN_BYTES, Page, Records};

use crate::batch::Batch;
use crate::core::Core;
use crate::delayed::message::DelayedMessage;
use crate::delayed::schedule::{RouteDue, Schedule};

pub(crate) fn due_router(core: Weak<Core>) -> RouteDue {
    Arc::new(move |schedule| {
        if let Some(core) = core.upgrade() {
            core.timers.spawn(route_due_messages(core.clone(), schedule));
        }
    })
}

/// Handles one page of the first bucket, if that is due. The timer then starts this anew.
async fn route_due_messages(core: Arc<Core>, schedule: Arc<Schedule>) {
    let Some(bucket) = schedule.start_reading() else { return };
    let (span, context) = (bucket.span, &schedule.context);
    let Some(page) = context.read(span.id(), bucket.seqs.clone(), MAX_RUN_BYTES).await else {
        return;
    };
    let mut records = Records::default();
    records.settle(span.id(), bucket.seqs.start..page.next);
    if let Some(narrower) = span.level().checked_sub(1) {
        schedule.narrow(&page, narrower, records);
    } else {
        load_routes(&core, &page).await;
        let mut batch = route_page(&core, &page);
        batch.queues.records = records;
        let mut deferred = DeferredEffects::default();
        batch.apply_at_source(context, &core, core.now(), &mut deferred);
        deferred.execute();
    }
    bucket.finish(&page);
}

async fn load_routes(core: &Core, page: &Page) {
    if !core.catalog.has_sharded_sessions() {
        return;
    }
    let load = |(_, bytes): &(u64, Arc<[u8]>)| {
        let DelayedMessage { vhost, exchange, mut message, is_delay, .. } =
            DelayedMessage::decode(bytes).ok()?;
        if is_delay {
            message = message.with_header(Properties::DELAY, Value::Integer(0));
        }
        Some(core.start_loading_routes(&vhost, &exchange, &message))
    };
    core.await_routes(page.messages.iter().filter_map(load).collect()).await;
}

fn route_page(core: &Core, page: &Page) -> Batch {
    let (now, mut batch) = (core.now(), Batch::default());
    for (_, bytes) in &page.messages {
        match DelayedMessage::decode(bytes) {
            Ok(message) => message.route_due(core, now, EnqueueOptions::default(), &mut batch),
            Err(Malformed) => core.context.discards.note(
                Discard::Damaged,
                1,
                &format_args!("the delayed messages"),
            ),
        }
    }
    batch
}

impl DelayedMessage {
    /// Routes the message by the current bindings. Its time to live starts only here, and no queue
    /// refuses it.
    pub(crate) fn route_due(
        self,
        core: &Core,
        now: Timestamp,
        options: EnqueueOptions,
        batch: &mut Batch,
    ) {
        let Self { vhost, exchange, mut message, is_delay, .. } = self;
        let discard = || {
            let is_there = core.catalog.has_exchange(&vhost, &exchange);
            let source = Source { exchange: Resource::exchange(&vhost, &exchange), is_there };
            core.context.discards.note(Discard::DelayedUnroutable, 1, &source);
        };
        if core.catalog.read().vhosts.get(&vhost).is_none_or(|it| it.created > message.published())
        {
            return discard();
        }
        // As in RabbitMQ's plugin, the sign says that the delay is over.
        if let Some(delay) = message.properties().delay().filter(|_| is_delay) {
            message = message.with_header(Properties::DELAY, Value::Integer(-delay));
        }
        let message = Message::new(&MessageParts { published: now, ..message.parts() });
        let find_queues = || core.catalog.find_queues(&vhost, &exchange, &message, None);
        let mut found = find_queues();
        // A transaction's message must keep its place among the others, so it waits in an outbox instead.
        let may_wait = |it: &&RouteResult| !options.after_sync || !it.missing.is_empty();
        if found
            .as_ref()
            .ok()
            .filter(may_wait)
            .is_some_and(|it| batch.retry_if_unreachable(it, &vhost, &exchange, &message, now))
        {
            return;
        }
        if message.is_retained() && !is_delay {
            // The message is routed after it is retained, so a subscriber that comes between gets
            // it.
            core.retained.retain_if_asked(&vhost, &message, None, batch);
            found = find_queues();
        }
        let Ok(found) = found else { return discard() };
        if found.is_empty() && !message.is_retained() {
            discard();
        }
        found.copy_to_taps(&mut TapWriter::new("delay"), &message, now);
        batch.delay(&found, &vhost, &message, now);
        if !found.queues.is_empty() {
            let options = EnqueueOptions {
                priority: message.properties().priority,
                ignores_length_limit: true,
                ..options
            };
            batch.queues.push(&Queues::new(found.queues), message, options);
        }
    }
}

/// The exchange of a message that has found no queue.
struct Source<'a> {
    exchange: Resource<'a>,
    /// If not, its deletion is the cause, and the discard stays worth reporting without it.
    is_there: bool,
}

impl fmt::Display for Source<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.exchange.fmt(f)
    }
}

impl Place for Source<'_> {
    fn vhost(&self) -> Option<&str> {
        Some(self.exchange.vhost)
    }

    fn subject(&self) -> Option<Subject> {
        self.is_there.then(|| Subject::Exchange(self.exchange.name.into()))
    }
}
