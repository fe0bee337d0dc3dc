//! Holding the limits of connections across the nodes of a cluster.
//!
//! A connection counts on its node as undecided before the others are asked, so no two nodes give away
//! one place. If only undecided ones are in its way it steps back, and tries again after a random pause.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_catalog::VhostError;

use super::counts::ConnectionCounts;
use super::{ConnectionLimits, Connections};
use crate::core::Core;
use crate::replication::MAX_WAIT;

const FIRST_PAUSE: Duration = Duration::from_millis(8);
const MAX_PAUSE: Duration = Duration::from_secs(2);

/// Keep this until the connection is [listed](Connections::add).
pub(crate) struct Undecided<'a> {
    connections: &'a Connections,
    names: [Arc<str>; 2],
}

/// Fails unless the whole cluster has room for one more connection of that user to that virtual host.
pub(crate) async fn admit<'a>(
    core: &'a Core,
    [user, vhost]: [&str; 2],
    limits: ConnectionLimits,
) -> Result<Undecided<'a>, VhostError> {
    let (deadline, mut longest_pause) = (core.uptime() + MAX_WAIT, FIRST_PAUSE);
    loop {
        let (undecided, here) = core.connections.add_undecided([user.into(), vhost.into()]);
        limits.check(here.open)?;
        let all = here + core.replication.count_connections(user, vhost).await;
        limits.check(all.open)?;
        match limits.check(all.total()) {
            Err(_) if core.uptime() < deadline => drop(undecided),
            outcome => return outcome.map(|()| undecided),
        }
        let [share] = core.ids.random_bytes();
        core.timers.sleep(longest_pause * share.into() / u8::MAX.into()).await;
        longest_pause = MAX_PAUSE.min(longest_pause * 2);
    }
}

impl Connections {
    /// Also returns the counts from before.
    fn add_undecided(&self, names: [Arc<str>; 2]) -> (Undecided<'_>, ConnectionCounts) {
        let mut open = self.open.lock();
        let earlier = open.counts(&names[0], &names[1]);
        for (counts, name) in open.undecided.iter_mut().zip(&names) {
            *counts.entry(name.clone()).or_default() += 1;
        }
        (Undecided { connections: self, names }, earlier)
    }
}

impl Drop for Undecided<'_> {
    fn drop(&mut self) {
        for (counts, name) in self.connections.open.lock().undecided.iter_mut().zip(&self.names) {
            match counts.get_mut(name) {
                Some(count @ 2..) => *count -= 1,
                _ => _ = counts.remove(name),
            }
        }
    }
}
