//! Keeping a queue's counts, and reading them for operators.

use ferrymq_message::Timestamp;

use crate::consumer::{Consumer, ConsumerRole};
use crate::effects::Effects;
use crate::info::{ConsumerInfo, QueueInfo};
use crate::spec::QueueIdentity;
use crate::state::{Contents, QueueState};
use crate::stats::{STATS, Stat, Stats, Traffic};

impl QueueState {
    /// Brings the meter's window up to date. Every command starts with this.
    #[inline]
    pub(crate) fn roll_window(&mut self, now: Timestamp) {
        if self.meter.as_ref().is_some_and(|meter| meter.window.is_behind(now)) {
            let values = self.values();
            if let Some(meter) = &mut self.meter {
                meter.window.roll(now, values);
            }
        }
    }

    /// Adds what a command has counted to the meters. Every command ends with this.
    #[inline]
    pub(crate) fn record(&mut self, effects: &Effects, totals: &Traffic) {
        if self.meter.is_none() && !effects.counts.is_empty() {
            self.meter = Some(Box::default());
            self.roll_window(effects.now);
        }
        let Some(meter) = &mut self.meter else { return };
        for &(stat, amount) in &effects.counts {
            meter.totals[stat as usize] += u64::from(amount);
            if stat.is_summed_over_queues() {
                totals.add(effects.now, [(stat as usize, amount.into())]);
            }
        }
    }

    fn values(&self) -> [u64; STATS] {
        let mut values = self.meter.as_ref().map_or([0; STATS], |meter| meter.totals);
        values[Stat::Ready as usize] = self.counts().messages;
        // What a stream's readers hold is still among its ready messages.
        if let Contents::Backlog(_) = self.contents {
            values[Stat::Unacked as usize] =
                self.consumers.iter().map(Consumer::outstanding_len).sum::<usize>() as u64;
        }
        values
    }

    /// The size of the bodies of the ready messages.
    fn ready_bytes(&self) -> u64 {
        match &self.contents {
            Contents::Backlog(backlog) => backlog.estimated_bytes(),
            Contents::Stream(stream) => stream.bytes,
        }
    }

    /// The size of the bodies that consumers hold, where those are no longer ready.
    fn unacked_bytes(&self) -> u64 {
        match &self.contents {
            Contents::Backlog(_) => {
                let outstanding = self.consumers.iter().flat_map(Consumer::outstanding);
                outstanding.map(|delivery| delivery.message.body().len() as u64).sum()
            }
            Contents::Stream(_) => 0,
        }
    }

    pub(crate) fn info(&self, queue: &QueueIdentity, now: Timestamp) -> QueueInfo {
        let window = self.meter.as_ref().map(|meter| meter.window).unwrap_or_default();
        let unacked_bytes = self.unacked_bytes();
        let with_capacity = self
            .consumers
            .iter()
            .filter(|it| it.role == ConsumerRole::Subscriber && it.has_capacity());
        QueueInfo {
            stats: Stats(window.read(now, self.values())),
            ready_bytes: self.ready_bytes(),
            is_measured: self.unmeasured_bytes() == 0,
            waiting_dead_letters: self.waiting_dead_letters(),
            waiting_bytes: self.waiting_bytes(),
            unacked_bytes,
            memory: (size_of::<Self>() + self.weight_in_memory()) as u64 + unacked_bytes,
            consumers: self.consumers.subscribers(),
            consumers_with_capacity: with_capacity.count() as u32,
            is_here: true,
            ..QueueInfo::without_stats(queue, &self.rules)
        }
    }

    pub(crate) fn consumer_infos(&self, queue: &QueueIdentity) -> Vec<ConsumerInfo> {
        let info = |consumer: &Consumer| ConsumerInfo {
            vhost: queue.vhost.clone(),
            queue: queue.name.clone(),
            connection: consumer.metadata.connection,
            tag: consumer.metadata.tag.clone(),
            spec: consumer.spec,
            arguments: consumer.metadata.arguments.clone(),
            is_active: matches!(consumer.role, ConsumerRole::Subscriber | ConsumerRole::Standby),
            is_standby: consumer.role == ConsumerRole::Standby,
            unacked: consumer.unacked().len(),
        };
        self.consumers.iter().filter(|it| !it.metadata.is_proxy).map(info).collect()
    }

    /// About how much has to be read to measure the queue.
    pub(crate) fn unmeasured_bytes(&self) -> u64 {
        match &self.contents {
            Contents::Backlog(backlog) if !backlog.is_measured() => {
                backlog.estimated_bytes().max(1)
            }
            _ => 0,
        }
    }
}
