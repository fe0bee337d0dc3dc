//! Transactions: publications and settlements that take effect together, with one append.

use std::collections::BTreeMap;
use std::ops::Range;

use super::consume::{Seated, Settlements};
use super::{Actor, Link, Routing};
use crate::queue::{Batch, Queues};
use crate::{ConsumerId, Draft, Message, Outcome, Refusal, RefusalKind};

/// To be ended by [`Link::commit`] or one of its kind, [`Link::prepare`] or [`Link::roll_back`].
#[derive(Default)]
pub struct Transaction {
    /// Each with whether its publisher wants it back if no queue takes it.
    pub(super) messages: Vec<(Message, bool)>,
    pub(super) settlements: Settlements,
    pub(super) weight: usize,
}

impl Transaction {
    /// As [`Link::settle`], at the commit.
    pub fn settle(&mut self, consumer: ConsumerId, serials: Range<u64>, outcome: Outcome) {
        self.settlements.push(consumer, serials, outcome);
    }

    /// How many settlements it holds, with those in a row counted as one.
    pub fn settlements(&self) -> usize {
        self.settlements.len()
    }
}

impl Link {
    /// Checks a message now. It is routed at the commit.
    pub fn stage(
        &mut self,
        transaction: &mut Transaction,
        draft: &Draft,
        mandatory: bool,
    ) -> Result<(), Refusal> {
        let message = self.admit(draft)?;
        let max = self.broker().limits().transaction_bytes;
        if self.staged + message.weight() > max {
            return Err(RefusalKind::PreconditionFailed.because(format_args!(
                "this connection's open transactions would hold more than {max} bytes; commit sooner"
            )));
        }
        self.staged += message.weight();
        transaction.weight += message.weight();
        transaction.messages.push((message, mandatory));
        Ok(())
    }

    /// Whether all its messages may still be published, and every queue has room for its share.
    pub fn vet(&mut self, transaction: &Transaction) -> Result<(), Refusal> {
        self.flush();
        let mut shares = BTreeMap::new();
        for (message, _) in &transaction.messages {
            let Actor { broker, vhost, client_id, .. } = &self.actor;
            let route = self.routes.get(&self.actor, &message.to_draft().address)?;
            let queues = match route.queues.clone() {
                Some(queues) => queues,
                None => Queues::new(
                    broker
                        .find_queues(vhost, &route.exchange, message, client_id.as_deref())?
                        .queues,
                ),
            };
            for queue in queues.that_may_refuse() {
                let (_, count, bytes) = shares.entry(queue.id).or_insert((queue.clone(), 0, 0));
                (*count, *bytes) = (*count + 1, *bytes + message.body().len() as u64);
            }
        }
        match shares.into_values().find(|(queue, count, bytes)| !queue.has_room(*count, *bytes)) {
            Some((queue, ..)) => Err(RefusalKind::PreconditionFailed
                .because(format_args!("{} is too full for the transaction", queue.resource()))),
            None => Ok(()),
        }
    }

    /// All or nothing: if a queue has no room, it is rolled back. One that fills up between the
    /// check and the commit takes its share all the same.
    pub fn commit_whole(&mut self, transaction: Transaction) -> Result<(), Refusal> {
        if let Err(refusal) = self.vet(&transaction) {
            self.roll_back(transaction);
            return Err(refusal);
        }
        self.carry_out(transaction, true).map(drop)
    }

    /// As in AMQP, a queue that is full refuses its own messages and the rest takes effect. Returns
    /// the mandatory messages that no queue took. Reply behind a [barrier](Self::barrier).
    pub fn commit(&mut self, transaction: Transaction) -> Result<Vec<Message>, Refusal> {
        self.carry_out(transaction, false)
    }

    fn carry_out(
        &mut self,
        transaction: Transaction,
        insists: bool,
    ) -> Result<Vec<Message>, Refusal> {
        self.flush();
        self.staged -= transaction.weight;
        // An exchange may have gone since. Find out before a retained message is set.
        for (message, _) in &transaction.messages {
            self.routes.get(&self.actor, &message.to_draft().address)?;
        }
        let mut returned = Vec::new();
        for (message, mandatory) in transaction.messages {
            let routing = self.route_into_batch(&message.to_draft(), true, false, false);
            if routing.inspect_err(|_| self.batch = Batch::default())?.0 == Routing::Unrouted
                && mandatory
            {
                self.note_return();
                returned.push(message);
            }
        }
        if insists {
            self.batch.insist();
        }
        self.move_rejected_in_batch(&transaction.settlements);
        self.settlements = transaction.settlements;
        if self.flush_for_verdict() {
            return Err(RefusalKind::PreconditionFailed
                .because("partial tx completion: a queue that is full refused a message"));
        }
        Ok(returned)
    }

    pub fn roll_back(&mut self, transaction: Transaction) {
        self.staged -= transaction.weight;
    }

    /// A dead letter otherwise moves in an append of its own, which a crash could part from the
    /// rest of the transaction. In a cluster it does.
    fn move_rejected_in_batch(&mut self, settlements: &Settlements) {
        if settlements.iter().all(|it| it.outcome != Outcome::Reject)
            || self.broker().cluster().is_some()
        {
            return;
        }
        let mut claimed = BTreeMap::new();
        for settled in settlements.iter() {
            let parts = claim(claimed.entry(settled.consumer).or_default(), &settled.serials);
            if settled.outcome == Outcome::Reject
                && let Some(Seated { queue, seat }) = self.consumers.get(&settled.consumer)
            {
                self.batch
                    .moves
                    .extend(parts.into_iter().flat_map(|it| queue.reject_in_batch(*seat, it)));
            }
        }
    }
}

/// Cumulative settlements overlap, and the first counts. Returns the parts of `serials` that are
/// new to `claimed`, which has the start and end of each stretch so far.
fn claim(claimed: &mut BTreeMap<u64, u64>, serials: &Range<u64>) -> Vec<Range<u64>> {
    let touching = claimed.range(..serials.start).next_back().filter(|it| *it.1 >= serials.start);
    let first = touching.map_or(serials.start, |(start, _)| *start);
    let (mut parts, mut next) = (Vec::new(), serials.start);
    for (start, end) in claimed.extract_if(first..=serials.end, |_, _| true) {
        parts.push(next..start);
        next = end;
    }
    parts.push(next..serials.end);
    claimed.insert(first, next.max(serials.end));
    parts.retain(|part| !part.is_empty());
    parts
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn each_serial_is_claimed_once_by_the_first_range_that_has_it() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (mut claimed, mut plain) = (BTreeMap::new(), BTreeSet::new());
            for _ in 0..10 {
                let start = rng.u64(..30);
                let serials = start..start + rng.u64(..8);
                let new: Vec<_> = claim(&mut claimed, &serials).into_iter().flatten().collect();
                assert_eq!(new, serials.filter(|it| plain.insert(*it)).collect::<Vec<_>>());
            }
        }
    }
}
