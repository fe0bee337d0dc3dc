//! The times that decide whether a node is still a member, and the order that they must keep.
//!
//! A node confirms work only while it has had no outage longer than [`MAX_APPEND_GAP`], so no other node
//! may expel it for a shorter one. That limit is fixed, and every [`NodeTimeout`] is longer. So the
//! nodes of one cluster may be set differently.

use std::ops::RangeInclusive;
use std::time::Duration;

/// A longer time with no append stored is an outage.
pub(crate) const MAX_APPEND_GAP: Duration = Duration::from_millis(2500);
/// A node is expelled once nothing has listened on its subject for this long. That is enough for
/// it to move from a server that is cut off to the next.
pub(crate) const MAX_ABSENCE: Duration = Duration::from_millis(3000);

/// A check of the servers that has got no answer is repeated after this long.
pub(crate) const RECHECK_PAUSE: Duration = Duration::from_secs(1);

/// An election in NATS can take 11 s, and a second server may fail during it.
const LEAST_PATIENCE: Duration = Duration::from_secs(30);

const _: () = assert!(MAX_APPEND_GAP.as_millis() < MAX_ABSENCE.as_millis());
const _: () = assert!(MAX_ABSENCE.as_millis() < *NodeTimeout::MILLISECONDS.start() as u128);

/// How long a node may be silent before this one expels it.
#[derive(Debug, Clone, Copy)]
pub struct NodeTimeout(Duration);

impl Default for NodeTimeout {
    fn default() -> Self {
        Self(Duration::from_millis(6500))
    }
}

impl NodeTimeout {
    /// With the least of these, a node whose server freezes still reaches the next in time.
    pub const MILLISECONDS: RangeInclusive<u32> = 6_000..=300_000;

    /// A value outside [`Self::MILLISECONDS`] counts as the nearest within.
    pub fn from_millis(millis: u32) -> Self {
        let (least, most) = Self::MILLISECONDS.into_inner();
        Self(Duration::from_millis(millis.clamp(least, most).into()))
    }

    pub(crate) fn max_silence(self) -> Duration {
        self.0
    }

    /// A node that has had no quorum for this long closes its clients and starts over.
    pub(crate) fn max_outage(self) -> Duration {
        LEAST_PATIENCE.max(self.0 * 2)
    }

    /// The catalogue's old records stay for longer than a member can lag before it is expelled.
    /// A node that misses some all the same starts over.
    pub(crate) fn purge_grace(self) -> Duration {
        LEAST_PATIENCE.max(self.0 * 2)
    }
}
