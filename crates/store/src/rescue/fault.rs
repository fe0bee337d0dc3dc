//! Damage that a survey has found, and what was lost with it.

use std::collections::BTreeMap;

use crate::{Error, Id, Result};

/// Damage, and what went with it.
#[derive(Debug)]
pub struct Fault {
    pub error: Error,
    /// How many of each were lost.
    pub losses: BTreeMap<Loss, u64>,
    /// Whether only the damaged bytes themselves tell of the losses, which may then be others.
    pub is_guess: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Loss {
    /// Messages of this queue, which may have settled some of them since.
    Messages(Id),
    /// Settlements of this queue's messages, which are therefore back.
    Settlements(Id),
    /// The value, or the deletion, of the entry with this key.
    Entry(Vec<u8>),
    /// Too little is left to tell.
    Unknown,
}

impl Fault {
    pub(super) fn new(error: Error) -> Self {
        Self { error, losses: BTreeMap::new(), is_guess: false }
    }

    pub(super) fn total(error: Error) -> Self {
        Self { losses: [(Loss::Unknown, 1)].into(), ..Self::new(error) }
    }

    pub(super) fn lose(&mut self, loss: Loss, count: u64) {
        *self.losses.entry(loss).or_default() += count;
    }
}

/// Damage is the inner error, which a survey goes on after. Any other ends it: a file that cannot
/// be opened just now is not lost.
pub(super) fn catch_damage<T>(outcome: Result<T>) -> Result<Result<T>> {
    match outcome {
        Err(error) if !error.is_damage() => Err(error),
        outcome => Ok(outcome),
    }
}
