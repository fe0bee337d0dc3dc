//! The worker that carries out checkpoints, so that old segments and sparse packs can go.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::checkpoint::Checkpoint;
use crate::files::FileId;
use crate::pack::{self, Pack};
use crate::plan::Plan;
use crate::store::{Store, Work};
use crate::worker::{SHORTAGE_PAUSE, Worker};
use crate::{Error, Result};

pub(crate) struct Checkpointer {
    store: Arc<Store>,
    checkpoint: Arc<Checkpoint>,
    job: Option<(Plan, Phase)>,
}

/// What a checkpoint does next. Only `Commit` changes what a restart finds.
enum Phase {
    Copy,
    Commit(Pack),
    Remove,
}

impl Checkpointer {
    pub(crate) fn new(store: Arc<Store>, checkpoint: Arc<Checkpoint>) -> Self {
        Self { store, checkpoint, job: None }
    }

    fn advance(&mut self) -> Result<()> {
        let (store, Some((plan, phase))) = (&self.store, &mut self.job) else { return Ok(()) };
        if store.is_short_of_space() {
            make_room(store, plan)?;
        }
        match phase {
            Phase::Copy => {
                let discard = |_: &Error| store.folder.discard_draft(FileId::Pack(plan.segment));
                *phase = Phase::Commit(pack::write(&store.folder, plan).inspect_err(discard)?);
            }
            Phase::Commit(pack) => {
                let _pins = store.pins.lock();
                store.reserve.spend_on(|| self.checkpoint.commit(plan, &pack.extents))?;
                store.index.lock().install(plan, std::mem::take(&mut pack.extents), pack.size);
                *phase = Phase::Remove;
            }
            Phase::Remove => {
                remove(store, &mut plan.emptied)?;
                self.job = None;
                store.reserve.refill();
                store.finish_checkpoint();
            }
        }
        Ok(())
    }
}

/// Frees what consumers have settled while `plan` waits for space, and makes it need less.
fn make_room(store: &Store, plan: &mut Plan) -> Result<()> {
    let mut index = store.index.lock();
    if index.is_ahead_of_sync {
        return Ok(());
    }
    index.skip_settled(plan);
    let mut spent = BTreeSet::from_iter(index.remove_empty_packs());
    drop(index);
    plan.emptied.retain(|file| !spent.contains(file));
    remove(store, &mut spent)
}

/// Removes files that the index no longer has, and leaves in `files` those that remain.
fn remove(store: &Store, files: &mut BTreeSet<FileId>) -> Result<()> {
    // A read that began earlier may still need them.
    drop(store.reading.write());
    while let Some(&file) = files.first() {
        store.pins.lock().remove_when_free(&store.folder, file)?;
        files.remove(&file);
    }
    Ok(())
}

impl Worker for Checkpointer {
    const NAME: &'static str = "checkpoint";

    fn step(&mut self) -> Result<bool> {
        if self.job.is_none() {
            self.job = self.store.work.lock().plan.take().map(|plan| (plan, Phase::Copy));
        }
        if self.job.is_none() {
            if self.store.is_short_of_space() {
                self.store.reserve.refill();
            }
            return Ok(false);
        }
        let outcome = self.advance();
        if outcome.as_ref().is_err_and(Error::is_lack_of_space) {
            self.store.note_lack_of_space();
        }
        outcome.map(|()| true)
    }

    fn wait(&self) -> bool {
        let store = &self.store;
        let mut work = self.store.work.lock();
        let is_idle = |work: &mut Work| work.plan.is_none() && !work.closed;
        store.plan_ready.wait_while(&mut work, |work| is_idle(work) && !store.is_short_of_space());
        store.plan_ready.wait_while_for(&mut work, is_idle, SHORTAGE_PAUSE);
        !work.closed
    }
}
