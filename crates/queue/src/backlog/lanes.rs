//! A backlog's lanes, the highest priority first. Each is made for its first message.

use std::ops::{Deref, DerefMut};
use std::{mem, slice};

use crate::lane::Lane;

/// Most queues have one lane, and need no allocation for it.
pub(super) enum Lanes {
    One(Lane),
    Many(Vec<Lane>),
}

impl Default for Lanes {
    fn default() -> Self {
        Self::Many(Vec::new())
    }
}

impl Lanes {
    /// The lane of that priority, which is made if need be.
    #[inline]
    pub(super) fn of(&mut self, priority: u8) -> &mut Lane {
        let index = self.iter().position(|it| it.priority() <= priority).unwrap_or(self.len());
        if self.get(index).is_none_or(|lane| lane.priority() != priority) {
            self.insert(index, priority);
        }
        &mut self[index]
    }

    #[cold]
    fn insert(&mut self, index: usize, priority: u8) {
        let lane = Lane::new(priority);
        let mut lanes = match mem::take(self) {
            Self::One(first) => vec![first],
            Self::Many(lanes) => lanes,
        };
        *self = if lanes.is_empty() {
            Self::One(lane)
        } else {
            lanes.reserve_exact(1);
            lanes.insert(index, lane);
            Self::Many(lanes)
        };
    }
}

impl Deref for Lanes {
    type Target = [Lane];

    #[inline]
    fn deref(&self) -> &[Lane] {
        match self {
            Self::One(lane) => slice::from_ref(lane),
            Self::Many(lanes) => lanes,
        }
    }
}

impl DerefMut for Lanes {
    #[inline]
    fn deref_mut(&mut self) -> &mut [Lane] {
        match self {
            Self::One(lane) => slice::from_mut(lane),
            Self::Many(lanes) => lanes,
        }
    }
}
