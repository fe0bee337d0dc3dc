//! A gateway's consumers, and the settlements that it has gathered for them.

use std::ops::Range;

use ferrymq_message::SmallMap;
use ferrymq_queue::{ConsumerId, ConsumerSlot, Outcome, QueueHandle, Settlement};

pub(super) struct AttachedConsumer {
    pub queue: QueueHandle,
    pub slot: ConsumerSlot,
    /// It is zero in a protocol that has none.
    pub channel: u16,
}

pub(super) struct ConsumerSettlement {
    pub consumer: ConsumerId,
    pub serials: Range<u64>,
    pub outcome: Outcome,
}

/// Settlements in order. Those in a row of one consumer become one.
#[derive(Default)]
pub(super) struct Settlements(Vec<ConsumerSettlement>);

impl Settlements {
    #[inline]
    pub(super) fn push(&mut self, consumer: ConsumerId, serials: Range<u64>, outcome: Outcome) {
        match self.0.last_mut() {
            Some(last)
                if (last.consumer, last.serials.end, last.outcome)
                    == (consumer, serials.start, outcome) =>
            {
                last.serials.end = serials.end;
            }
            _ => self.0.push(ConsumerSettlement { consumer, serials, outcome }),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &ConsumerSettlement> {
        self.0.iter()
    }

    /// Finds each settlement's queue. Those of consumers that have ended are dropped.
    #[inline]
    pub(super) fn resolve(
        self,
        consumers: &SmallMap<ConsumerId, AttachedConsumer>,
    ) -> Vec<Settlement> {
        let resolve = |ConsumerSettlement { consumer, serials, outcome }| {
            let AttachedConsumer { queue, slot, .. } = consumers.get(&consumer)?;
            Some(Settlement { queue: queue.clone(), slot: *slot, serials, outcome })
        };
        self.0.into_iter().filter_map(resolve).collect()
    }
}
