//! A batch in a cluster, where each site commits its part alone.
//!
//! What one append would have made atomic is put in order instead: messages, then the entries that
//! say that they were taken, then the settlements that let go of what they came from. A crash in
//! between can then repeat a message, but not lose one.

use std::collections::BTreeMap;
use std::mem;
use std::sync::mpsc;

use super::aftermath::Aftermath;
use super::batch::{Applied, Batch, Run, Settlement};
use super::{Outcome, QueueHandle, QueueType, Treatment};
use crate::cluster::{Cluster, Consignment, Keeper, Promise, Site, Work};
use crate::{Broker, Timestamp};

/// The parts of a batch that go to other sites.
#[derive(Default)]
struct Parts(BTreeMap<Site, Work>);

impl Parts {
    fn at(&mut self, site: Site) -> &mut Work {
        self.0.entry(site).or_default()
    }

    fn absorb(&mut self, later: Self) {
        for (site, mut later) in later.0 {
            let work = self.at(site);
            work.consignments.append(&mut later.consignments);
            work.settlements.append(&mut later.settlements);
            work.entries.append(&mut later.entries);
            work.is_vital |= later.is_vital;
        }
    }

    fn send(self, cluster: &Cluster, applied: &mut Applied) {
        for (site, work) in self.0 {
            applied.note_promise(cluster.commission(site, work, None));
        }
    }

    /// Waits for each site that may refuse. One that does not answer in time counts as refusing.
    fn send_for_verdict(self, cluster: &Cluster, applied: &mut Applied) {
        for (site, work) in self.0 {
            let may_refuse = work.consignments.iter().any(|it| !it.treatment.insists);
            let (sender, verdict) = may_refuse.then(mpsc::channel).unzip();
            applied.note_promise(cluster.commission(site, work, sender));
            applied.was_refused |= verdict.is_some_and(|it| cluster.wait(&it) != Some(true));
        }
    }
}

impl Applied {
    fn note_promise(&mut self, (promise, is_behind): (Promise, bool)) {
        self.congestion = is_behind.then(|| promise.clone()).or(self.congestion.take());
        self.promises.push(promise);
    }

    fn absorb(&mut self, local: Self) {
        self.appended = local.appended.or(self.appended);
        self.consequences = self.consequences.max(local.consequences);
        self.was_refused |= local.was_refused;
        self.acknowledged += local.acknowledged;
    }

    /// Of all that has been done so far, here and elsewhere.
    fn whole(&self, broker: &Broker) -> Promise {
        let local = Promise::of_commit(broker.log(), self.consequences);
        Promise::all(self.promises.iter().cloned().chain([local]).collect())
    }

    /// Waits for all so far. If that fails, the rest of the batch must be left undone.
    fn has_committed(&mut self, broker: &Broker, cluster: &Cluster) -> bool {
        let has_committed = cluster.wait_for(&self.whole(broker));
        if !has_committed {
            self.promises.push(Promise::decided(false));
            (self.was_refused, self.has_failed) = (true, true);
        }
        has_committed
    }
}

impl Batch {
    /// Whether all of it is for this node's own store.
    pub(super) fn stays_here(&self) -> bool {
        self.runs.iter().all(|run| run.queues.iter().all(|queue| queue.away().is_none()))
    }

    pub(super) fn apply_across<'a>(
        mut self,
        settlements: impl Iterator<Item = Settlement<'a>>,
        broker: &Broker,
        cluster: &Cluster,
        now: Timestamp,
    ) -> Applied {
        let (mut applied, mut acks) = (Applied::default(), Parts::default());
        let (local_acks, away): (Vec<_>, Vec<_>) =
            settlements.partition(|it| it.queue.away().is_none());
        for Settlement { queue, seat, serials, outcome } in away {
            let settled =
                queue.with_proxy(seat, |it, _| it.settle(serials, outcome, acks.at(it.site())));
            applied.acknowledged +=
                settled.filter(|_| outcome == Outcome::Acknowledge).unwrap_or(0);
        }
        acks.0.retain(|_, work| !work.settlements.is_empty());
        let has_acks = !(local_acks.is_empty() && acks.0.is_empty());
        let is_whole = |run: &Run| run.treatment.after_sync || run.treatment.insists;
        let is_ordered = !self.records.is_empty() || (has_acks && self.runs.iter().any(is_whole));

        let (mut entries, mut local_entries) = (Parts::default(), Self::default());
        for (keeper, records) in mem::take(&mut self.records).sorted(|key| cluster.keeper(key)) {
            match keeper {
                Keeper::Shard(shard) => *entries.at(Site::Shard(shard)) = Work::of_entries(records),
                _ => local_entries.records = records,
            }
        }
        let mut messages = self.take_foreign(&mut applied);
        let retained = mem::take(&mut self.retained);
        let is_local = !(self.is_empty() && local_entries.is_empty() && local_acks.is_empty());
        let mut sites: Vec<_> =
            [&messages, &entries, &acks].iter().flat_map(|it| it.0.keys()).collect();
        sites.sort_unstable();
        sites.dedup();
        // A promise so far is for a node that is down.
        let others = [is_local, !retained.is_empty(), !applied.promises.is_empty()];
        let is_spread = sites.len() + others.into_iter().filter(|it| *it).count() > 1;
        if !retained.is_empty() {
            applied.note_promise(cluster.share_retained(retained));
        }

        let here = |batch: Self, acks: Vec<Settlement>| {
            batch.apply_in(&broker.shard, acks.into_iter(), broker, now)
        };
        if !(is_ordered && is_spread) {
            messages.absorb(entries);
            messages.absorb(acks);
            messages.send_for_verdict(cluster, &mut applied);
            self.records = local_entries.records;
            applied.absorb(here(self, local_acks));
            return applied;
        }

        messages.send_for_verdict(cluster, &mut applied);
        applied.absorb(here(self, Vec::new()));
        if !applied.has_committed(broker, cluster) {
            return applied;
        }
        if !applied.was_refused {
            // A session's entry and the settlement in its own queue stay one append.
            let beside = acks.0.extract_if(.., |site, _| entries.0.contains_key(site)).collect();
            entries.absorb(Parts(beside));
            entries.send(cluster, &mut applied);
            applied.absorb(here(local_entries, Vec::new()));
        }
        if !(local_acks.is_empty() && acks.0.is_empty()) && applied.has_committed(broker, cluster) {
            acks.send(cluster, &mut applied);
            applied.absorb(here(Self::default(), local_acks));
        }
        applied
    }

    /// For dead letters, which no thread can wait for and nobody takes back.
    pub(super) fn forward(
        mut self,
        broker: &Broker,
        cluster: &Cluster,
        now: Timestamp,
        aftermath: &mut Aftermath,
    ) -> Promise {
        let mut applied = Applied::default();
        self.take_foreign(&mut applied).send(cluster, &mut applied);
        // A node has gone down since they were routed.
        applied.promises.push(Promise::decided(!applied.was_refused));
        let mut local = Aftermath::default();
        self.apply_steps(Vec::new(), 0, &broker.shard, broker, now, &mut local);
        applied.consequences = aftermath.inherit(local);
        applied.whole(broker)
    }

    /// Leaves only what is for this node's own store. A site gets one copy, however many queues it has.
    fn take_foreign(&mut self, applied: &mut Applied) -> Parts {
        let mut parts = Parts::default();
        let is_here = |queue: &QueueHandle| queue.away().is_none();
        for run in self.runs.iter_mut().filter(|run| !run.queues.iter().all(is_here)) {
            let mut by_site = BTreeMap::<Site, Vec<_>>::new();
            for (queue, away) in run.queues.iter().filter_map(|it| Some((it, it.away()?))) {
                let is_vital =
                    queue.is_stored() && (run.persistent || queue.kind() != QueueType::Classic);
                match away.site() {
                    Some(site) => {
                        by_site.entry(site).or_default().push(queue.id);
                        parts.at(site).is_vital |= is_vital;
                    }
                    None if run.is_refusable => applied.was_refused |= queue.is_stored(),
                    None => applied.promises.push(Promise::decided(!is_vital)),
                }
            }
            // A queue must not refuse a message whose publisher has no way to hear of it.
            let treatment = Treatment { insists: !run.is_refusable, ..run.treatment };
            for (site, queues) in by_site {
                parts.at(site).consignments.push(Consignment {
                    queues,
                    messages: run.messages.clone(),
                    treatment,
                });
            }
            run.queues = run.queues.iter().filter(|it| is_here(it)).cloned().collect();
        }
        self.runs.retain(|run| !run.queues.is_empty());
        parts
    }
}
