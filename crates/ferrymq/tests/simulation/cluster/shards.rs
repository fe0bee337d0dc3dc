//! A node's part in each shard: taking it when it is due, writing its log, and losing it.

use std::mem;
use std::sync::Arc;

use ferrymq_replication::{Cluster, ShardTakeover};
use ferrymq_store::Fenced;

use super::shard_log::{SimulatedShardLog, StoredShard};
use crate::world::{Event, World};

pub(super) struct ShardRunner {
    number: u16,
    state: ShardState,
}

enum ShardState {
    Idle,
    /// The last owner is fenced. It may have had edits of the catalogue that this node lacks.
    Taken(Arc<SimulatedShardLog>),
    CaughtUp(Arc<SimulatedShardLog>),
    Open(Arc<SimulatedShardLog>),
    /// The node that has taken the shard may know something that this one does not.
    Fenced,
}

impl ShardRunner {
    pub(super) fn new(number: u16) -> Self {
        Self { number, state: ShardState::Idle }
    }

    pub(super) fn needs_catch_up(&self) -> bool {
        matches!(self.state, ShardState::Taken(_) | ShardState::Fenced)
    }

    /// The node has had the lease, and so has every edit that another node can still commit.
    pub(super) fn note_caught_up(&mut self) {
        self.state = match mem::replace(&mut self.state, ShardState::Idle) {
            ShardState::Taken(log) => ShardState::CaughtUp(log),
            ShardState::Fenced => ShardState::Idle,
            other => other,
        };
    }

    /// Returns whether there was anything to do.
    pub(super) fn step(
        &mut self,
        is_due: bool,
        shard: &mut StoredShard,
        cluster: &Cluster,
        world: &World,
    ) -> bool {
        match &self.state {
            ShardState::Idle if !is_due => return false,
            _ if !is_due => self.close(cluster),
            ShardState::Idle => {
                self.state = ShardState::Taken(Arc::new(shard.take_over()));
                world.trace(cluster.name(), "takes shard", &[b'0' + self.number as u8]);
                world.ledger().note_shard_move();
            }
            ShardState::Taken(_) | ShardState::Fenced => return false,
            ShardState::CaughtUp(log) => {
                cluster.open_shard(ShardTakeover {
                    shard: self.number,
                    epoch: log.epoch(),
                    log: log.clone(),
                    replay: log.replay(),
                    on_unreadable: Box::new(|entry| panic!("{entry}")),
                });
                self.state = ShardState::Open(log.clone());
            }
            ShardState::Open(log) if log.announce_commit() || log.answer_read() => {}
            ShardState::Open(log) => match log.store(shard) {
                Ok(has_stored) => return has_stored,
                Err(Fenced) => {
                    world.count(Event::FencedShard);
                    self.close(cluster);
                    self.state = ShardState::Fenced;
                }
            },
        }
        true
    }

    pub(super) fn close(&mut self, cluster: &Cluster) {
        if let ShardState::Open(log) = mem::replace(&mut self.state, ShardState::Idle) {
            log.close();
            cluster.close_shard(self.number);
        }
    }
}
