//! Applying the batches that nodes send to a location.

use ferrymq_broker::Batch;
use ferrymq_queue::{EnqueueOptions, QueueHandle, Queues};
use ferrymq_store::Position;

use super::definitions::Notices;
use super::open::progress_key;
use super::{LocationOwner, Outgoing};
use crate::caller::Caller;
use crate::split::Parts;
use crate::wire::{
    ForwardedBatch, ForwardedRun, MessageList, NumberedBatch, WireCondition, WireDelayed, WireId,
    WireMessage,
};

impl LocationOwner {
    /// `messages` has those of each of the batch's runs.
    pub(crate) fn apply<'a>(
        &mut self,
        caller: Caller,
        NumberedBatch { number, is_resent, batch: forwarded, .. }: NumberedBatch,
        messages: impl Iterator<Item = &'a MessageList>,
    ) {
        let mut batch = Batch::default();
        if forwarded.is_durable && self.shard_log.is_some() {
            batch.queues.progress.put(&progress_key(caller.node), &number.to_be_bytes());
        }
        let holds = |WireCondition(it): &_| self.prepared.allow(it, &forwarded.records);
        let is_allowed = forwarded.condition.as_ref().is_none_or(holds);
        let is_new = forwarded.origin.as_ref().is_none_or(|(source, seq)| {
            self.outbox_progress.advance(source, *seq, &mut batch.queues.progress)
        });
        let is_wanted = is_allowed && is_new;
        let (mut elsewhere, mut notices, mut routes) = (Parts::new(), Notices::new(), None);
        if is_wanted {
            self.add_messages(&forwarded, messages, is_resent, &mut batch, &mut elsewhere);
            self.add_entries_and_settlements(&caller, &forwarded, &mut batch);
            self.note_routes(&forwarded.records, &mut notices);
            routes = self.edit_definitions(
                caller.node,
                &forwarded.definitions,
                &mut batch.queues.records,
                &mut notices,
            );
        }
        let applied = match forwarded.commit.as_deref().filter(|_| is_wanted) {
            Some(commit) => self.log.apply(&self.core, batch, Some(commit), elsewhere),
            None => batch.apply_in(&self.context, &self.core, self.core.now()),
        };
        drop(routes);
        self.send_notices(notices);
        let needs_sync = forwarded.is_durable || !forwarded.settlements.is_empty();
        let position = if needs_sync { applied.last_append } else { Position::default() };
        self.send_after(position, Outgoing::Committed(caller.node, number));
        caller.respond((is_allowed && !applied.was_refused).into());
    }

    fn add_messages<'a>(
        &self,
        forwarded: &ForwardedBatch,
        messages: impl Iterator<Item = &'a MessageList>,
        is_resent: bool,
        batch: &mut Batch,
        elsewhere: &mut Parts,
    ) {
        let find = |WireId(id): &WireId| match forwarded.commit {
            Some(_) => self.core.catalog.read().queues.get(id).cloned(),
            None => self.queue(*id).ok().map(QueueHandle::Local),
        };
        for (run, messages) in forwarded.runs.iter().zip(messages) {
            if let Some(log) = &run.other_log {
                let run =
                    ForwardedRun { other_log: None, messages: messages.clone(), ..run.clone() };
                elsewhere.entry(log.clone()).or_default().runs.push(run);
                continue;
            }
            let queues = Queues::new(run.queues.iter().filter_map(find).collect());
            let ignores_length_limit = run.options.ignores_length_limit || is_resent;
            let options = EnqueueOptions { ignores_length_limit, ..run.options };
            for WireMessage(message) in messages.iter().filter(|_| !queues.is_empty()) {
                batch.queues.push(&queues, message.clone(), options);
            }
        }
        batch.delayed = forwarded.delayed.iter().map(|WireDelayed(it)| it.clone()).collect();
    }

    fn add_entries_and_settlements(
        &mut self,
        caller: &Caller,
        forwarded: &ForwardedBatch,
        batch: &mut Batch,
    ) {
        batch.queues.records = match &self.retained {
            Some(retained) if forwarded.commit.is_none() => retained.apply(&forwarded.records),
            _ => forwarded.records.clone(),
        };
        self.prepared.follow(&forwarded.records);
        self.log.note_in_doubt(&forwarded.records);
        let proxy = |consumer| self.proxies.get(&(caller.node, consumer));
        for taken in forwarded.taken.iter().filter(|_| self.shard_log.is_some()) {
            let is_settled = proxy(taken.consumer).is_some();
            self.taken.note(
                (taken.queue.0, taken.fingerprint),
                is_settled,
                &mut batch.queues.progress,
            );
        }
        let settlements = forwarded.settlements.iter();
        let settlements = settlements
            .filter_map(|it| Some(proxy(it.consumer)?.settlement(it.serials.clone(), it.outcome)));
        batch.queues.settlements = settlements.collect();
    }
}
