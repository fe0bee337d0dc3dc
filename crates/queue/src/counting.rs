//! Keeping a queue's counts, and reading them for operators.

use ferrymq_message::Timestamp;

use crate::consumer::{Consumer, ConsumerRole};
use crate::info::{ConsumerInfo, QueueInfo};
use crate::queue_meter::Gauges;
use crate::spec::QueueIdentity;
use crate::state::{Contents, QueueState};

impl QueueState {
    /// Brings the meter up to date. Every command starts with this.
    #[inline]
    pub(crate) fn roll_meter(&mut self, now: Timestamp) {
        if self.meter.is_behind(now) {
            self.meter.roll(now, self.gauges());
        }
    }

    fn gauges(&self) -> Gauges {
        let unacked = match self.contents {
            Contents::Backlog(_) => self.consumers.iter().map(|(_, it)| it.outstanding_len()).sum(),
            // What a stream's readers hold is still among its ready messages.
            Contents::Stream(_) => 0,
        };
        Gauges { ready: self.counts().messages, unacked: unacked as u64 }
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
                let outstanding = self.consumers.iter().flat_map(|(_, it)| it.outstanding());
                outstanding.map(|delivery| delivery.message.body().len() as u64).sum()
            }
            Contents::Stream(_) => 0,
        }
    }

    pub(crate) fn info(&self, queue: &QueueIdentity, now: Timestamp) -> QueueInfo {
        let unacked_bytes = self.unacked_bytes();
        let with_capacity =
            self.consumers.with_capacity().filter(|it| it.role == ConsumerRole::Active);
        QueueInfo {
            stats: self.meter.read(now, self.gauges()),
            ready_bytes: self.ready_bytes(),
            is_measured: self.unmeasured_bytes() == 0,
            waiting_dead_letters: self.waiting_dead_letters(),
            waiting_bytes: self.waiting_bytes(),
            unacked_bytes,
            memory: (size_of::<Self>() + self.ready_memory()) as u64 + unacked_bytes,
            consumers: self.consumers.registered(),
            consumers_with_capacity: with_capacity.count() as u32,
            is_here: true,
            ..QueueInfo::without_stats(queue, &self.rules)
        }
    }

    pub(crate) fn consumer_infos(&self, queue: &QueueIdentity) -> Vec<ConsumerInfo> {
        let info = |consumer: &Consumer| ConsumerInfo {
            vhost: queue.vhost.clone(),
            queue: queue.name.clone(),
            connection: consumer.connection,
            tag: consumer.tag.clone(),
            spec: consumer.spec,
            arguments: consumer.arguments(),
            is_active: consumer.is_registered(),
            is_standby: consumer.role == ConsumerRole::Standby,
            unacked: consumer.unacked_len(),
        };
        self.consumers.iter().map(|(_, it)| it).filter(|it| !it.is_proxy()).map(info).collect()
    }

    /// Whether the size of the bodies is unknown, and no read is finding it out.
    pub(crate) fn needs_size_scan(&self) -> bool {
        matches!(&self.contents, Contents::Backlog(it) if !it.is_measured() && !it.is_being_measured())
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
