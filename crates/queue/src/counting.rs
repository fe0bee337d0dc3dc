//! Keeping a queue's counts, and reading them for operators.

use std::borrow::Cow;

use ferrymq_message::Timestamp;

use crate::backlog::Backlog;
use crate::consumer::{Consumer, ConsumerRole};
use crate::delivery::Delivery;
use crate::info::{ConsumerInfo, QueueFigures, QueueInfo, QueueSummary};
use crate::queue_meter::Gauges;
use crate::queue_type::QueueType;
use crate::spec::{QueueIdentity, QueueSpec};
use crate::state::{Contents, QueueState};
use crate::stats::{Stat, Stats};
use crate::tally::{Tally, Volume};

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

    fn stats(&self, now: Timestamp) -> Stats {
        let mut stats = self.meter.read(now, self.gauges());
        stats.0[Stat::Delayed as usize].value = self.delayed().messages;
        stats
    }

    pub(crate) fn has_demand(&self, now: Timestamp) -> bool {
        self.stats(now)[Stat::Ready].value == 0
            && self.consumers.with_capacity().any(|it| it.priority >= 0)
    }

    pub(crate) fn summary(&self, now: Timestamp) -> QueueSummary {
        QueueSummary { stats: self.stats(now), consumers: self.consumers.registered() }
    }

    pub(crate) fn info(&self, queue: &QueueIdentity, now: Timestamp) -> QueueInfo {
        let stats = self.stats(now);
        let mut figures = match &self.contents {
            Contents::Backlog(backlog) => self.figures_of_backlog(backlog),
            Contents::Stream(stream) => {
                QueueFigures { ready_bytes: stream.bytes, ..QueueFigures::default() }
            }
        };
        let first_active =
            self.consumers.iter().map(|(_, it)| it).find(|it| it.role == ConsumerRole::Active);
        let tag_if = |applies: fn(&Consumer, &QueueSpec) -> bool| {
            first_active.filter(|it| applies(it, &queue.spec)).map(|it| it.tag.clone())
        };
        let with_capacity =
            self.consumers.with_capacity().filter(|it| it.role == ConsumerRole::Active);
        figures.memory = (size_of::<Self>() + self.ready_memory()) as u64 + figures.unacked_bytes;
        figures.consumers = self.consumers.registered();
        figures.consumers_with_capacity = with_capacity.count() as u32;
        figures.exclusive_consumer_tag = tag_if(|consumer, _| consumer.spec.exclusive);
        figures.single_active_consumer_tag = tag_if(|_, queue| queue.has_single_active_consumer());
        figures.idle_since = self.meter.idle_since(now).map(|it| it.0);
        let mut info = QueueInfo {
            stats,
            figures,
            is_here: true,
            ..QueueInfo::without_stats(queue, &self.rules)
        };
        if !queue.survives_restart() {
            info.figures.transient = info.volume();
        } else if queue.spec.queue_type() == QueueType::Quorum {
            info.figures.transient = Volume::default();
        }
        info
    }

    fn figures_of_backlog(&self, backlog: &Backlog) -> QueueFigures {
        let mut unacked = Tally::default();
        let mut oldest_unacked: Option<Cow<Delivery>> = None;
        let mut most_requeues = 0;
        for delivery in self.consumers.iter().flat_map(|(_, it)| it.outstanding()) {
            unacked += Tally::of(&delivery.message);
            most_requeues = most_requeues.max(delivery.requeues);
            if oldest_unacked.as_ref().is_none_or(|it| delivery.position() < it.position()) {
                oldest_unacked = Some(delivery);
            }
        }
        let mut figures = QueueFigures {
            ready_bytes: backlog.estimated_bytes(),
            is_unmeasured: !backlog.is_measured(),
            unacked_bytes: unacked.bytes,
            delayed_bytes: backlog.delayed().bytes,
            waiting_dead_letters: Volume {
                messages: backlog.waiting_dead_letters(),
                bytes: backlog.waiting_bytes(),
            },
            transient: unacked.transient,
            head_timestamp: oldest_unacked.and_then(|it| it.message.properties().timestamp),
            ..QueueFigures::default()
        };
        for lane in backlog.lanes() {
            figures.ready_in_memory += lane.volume_in_memory();
            figures.transient += lane.transient();
            figures.has_ttls |= lane.expiry().is_some_and(|it| it.has_ttls());
            most_requeues = most_requeues.max(lane.head_requeues());
            let timestamps = [figures.head_timestamp, lane.head_timestamp()];
            figures.head_timestamp = timestamps.into_iter().flatten().min();
        }
        figures.most_requeues = if self.has_client_requeued { most_requeues } else { 0 };
        figures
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
            timeout: consumer.timeout(&self.rules),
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
