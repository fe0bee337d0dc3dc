//! The catalogue's log, which every node follows and the holder of the write lease appends to.
//!
//! Each batch names who has the lease after it. The holder edits at the speed of memory, and passes
//! the lease on when another node's heartbeat asks for it. The lease of a node that is gone is taken
//! with an empty batch. If that node had edits on their way they are refused, and it starts over.

use std::collections::BTreeMap;
use std::mem;
use std::sync::{Arc, OnceLock};

use ferrymq_catalog::NodeId;
use ferrymq_replication::ClusterNode;
use ferrymq_store::Records;
use ferrymq_task::{Promise, Resolver};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, oneshot};

use crate::Error;
use crate::batch_log::BatchLog;
use crate::failure_detector::{FailureDetector, Heartbeat};
use crate::part::ReadError;

/// What each batch of the catalogue's log starts with.
#[derive(Default, Serialize, Deserialize)]
struct BatchHeader {
    lease_holder: Option<NodeId>,
    /// How many edits there have been.
    revision: u64,
}

impl BatchHeader {
    fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("a vector takes any header")
    }
}

pub(crate) struct SharedCatalog {
    id: NodeId,
    detector: Arc<FailureDetector>,
    /// Once the node has joined, it is told of other nodes' edits.
    pub node: OnceLock<ClusterNode>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Whether an edit may start at once.
    admits_writers: bool,
    /// The lease is not passed on while the broker is being built from the entries.
    keeps_lease: bool,
    has_had_lease: bool,
    is_halted: bool,
    /// Whether the lease has been elsewhere since those who waited were last let in.
    lease_was_elsewhere: bool,
    /// How many have the lease here now.
    writers: usize,
    /// Those who wait for the lease. They are let in together.
    waiting: Vec<Resolver>,
    /// The revision includes the edits that are not committed yet.
    revision: u64,
    unwritten: Records,
    /// Each is told once a batch of this node's commits.
    catching_up: Vec<oneshot::Sender<()>>,
    /// Those who wait for a revision to be everywhere.
    watchers: BTreeMap<u64, Vec<Resolver>>,
}

impl State {
    /// The caller resolves these once the state is unlocked.
    fn admit_waiting(&mut self) -> Vec<Resolver> {
        self.writers += self.waiting.len();
        mem::take(&mut self.waiting)
    }
}

impl From<ReadError> for Error {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Purged => Self::Behind,
            damage => Self::Damaged(damage.to_string()),
        }
    }
}

impl SharedCatalog {
    /// Once it has the lease, it keeps that until it [starts to apply remote
    /// edits](Self::start_applying_edits).
    pub(crate) fn new(id: NodeId, detector: Arc<FailureDetector>) -> Self {
        let state = Mutex::new(State { keeps_lease: true, ..State::default() });
        Self { id, detector, node: OnceLock::new(), state }
    }

    pub(crate) fn start_applying_edits(&self, node: ClusterNode) {
        self.node.get_or_init(|| node);
        self.state.lock().keeps_lease = false;
        self.wakeup().notify_one();
    }

    pub(crate) fn revision(&self) -> u64 {
        self.state.lock().revision
    }

    /// Once the node has halted this succeeds at once, and no edit commits any more.
    pub(crate) fn take_lease(&self) -> Promise {
        let mut state = self.state.lock();
        if state.admits_writers || state.is_halted {
            state.writers += 1;
            return Promise::succeeded();
        }
        let (granted, resolver) = Promise::pending();
        state.waiting.push(resolver);
        self.wakeup().notify_one();
        granted
    }

    pub(crate) fn release_lease(&self) {
        let mut state = self.state.lock();
        state.writers -= 1;
        if !(state.admits_writers && state.unwritten.is_empty()) {
            self.wakeup().notify_one();
        }
    }

    pub(crate) fn append_edit(&self, records: &Records) -> u64 {
        let mut state = self.state.lock();
        state.unwritten.append(&mut records.clone());
        state.revision += 1;
        state.revision
    }

    pub(crate) fn when_everywhere(&self, revision: u64) -> Promise {
        let mut state = self.state.lock();
        if state.is_halted {
            return Promise::failed();
        } else if revision <= self.detector.revision_everywhere() {
            return Promise::succeeded();
        }
        let (promise, resolver) = Promise::pending();
        state.watchers.entry(revision).or_default().push(resolver);
        promise
    }

    /// Returns once this node has every edit that was committed before the call. Only a write
    /// proves that: a server that has lost its place may still answer reads.
    pub(crate) async fn catch_up(&self) {
        let (sender, has_written) = oneshot::channel();
        self.state.lock().catching_up.push(sender);
        self.wakeup().notify_one();
        if has_written.await.is_err() {
            std::future::pending().await
        }
    }

    pub(crate) fn halt(&self) {
        let mut state = self.state.lock();
        state.is_halted = true;
        let admitted = state.admit_waiting();
        let watchers = mem::take(&mut state.watchers);
        drop(state);
        admitted.into_iter().for_each(Resolver::succeed);
        watchers.into_values().flatten().for_each(Resolver::fail);
    }

    /// Tells those whose revision has reached every member.
    pub(crate) fn announce_revisions(&self) {
        let mut state = self.state.lock();
        let reached =
            state.watchers.extract_if(..=self.detector.revision_everywhere(), |_, _| true);
        let reached: Vec<_> = reached.flat_map(|(_, watchers)| watchers).collect();
        drop(state);
        reached.into_iter().for_each(Resolver::succeed);
    }

    /// Follows and writes the log. Ends when the node has lost its place.
    pub(crate) async fn run(&self, mut log: BatchLog) -> Error {
        loop {
            if let Err(error) = self.step(&mut log).await {
                return error;
            }
        }
    }

    async fn step(&self, log: &mut BatchLog) -> Result<(), Error> {
        let BatchHeader { lease_holder, revision } = last_header(log)?;
        let has_lease = lease_holder == Some(self.id);
        let wants_lease = {
            let mut state = self.state.lock();
            state.revision = state.revision.max(revision);
            state.lease_was_elsewhere |= !has_lease;
            !(has_lease || (state.waiting.is_empty() && state.catching_up.is_empty()))
        };
        self.detector.report(Heartbeat { seq: log.last_seq, revision, wants_lease }, lease_holder);
        self.announce_revisions();
        let head = self.detector.head();
        if head > log.last_seq {
            self.follow(log, head).await
        } else if has_lease {
            self.write(log).await
        } else if wants_lease && lease_holder.is_none_or(|holder| self.detector.is_gone(holder)) {
            let nothing = Records::default();
            match log.commit(header(self.id, revision), &nothing, &nothing).await {
                Ok(()) => Ok(()),
                Err(_) => self.follow(log, *log.stream.seqs().await.end()).await,
            }
        } else {
            self.wakeup().notified().await;
            Ok(())
        }
    }

    async fn follow(&self, log: &mut BatchLog, end: u64) -> Result<(), Error> {
        let before = last_header(log)?.revision;
        {
            let mut state = self.state.lock();
            state.admits_writers = false;
            if state.writers > 0
                || state.revision > before
                || (state.keeps_lease && state.has_had_lease)
            {
                return Err(Error::Fenced);
            }
        }
        let mut changes = Vec::new();
        log.follow(end, Some(&mut changes)).await?;
        let revision = last_header(log)?.revision;
        match self.node.get().filter(|_| revision > before) {
            Some(node) => node
                .apply_remote_edits(changes, revision)
                .map_err(|it| Error::Damaged(it.to_string())),
            None => Ok(()),
        }
    }

    /// Writes the next batch. This node has the lease.
    async fn write(&self, log: &mut BatchLog) -> Result<(), Error> {
        let PendingWrite { admitted, records, catching_up, revision, successor } =
            self.prepare_write();
        admitted.into_iter().for_each(Resolver::succeed);
        if records.is_empty() && catching_up.is_empty() && successor.is_none() && !log.is_too_long()
        {
            self.wakeup().notified().await;
            return Ok(());
        }
        let copies = log.copies(records.as_bytes().len()).await?;
        if log
            .commit(header(successor.unwrap_or(self.id), revision), &copies, &records)
            .await
            .is_ok()
        {
            for sender in catching_up {
                _ = sender.send(());
            }
            return Ok(());
        } else if !copies.is_empty() {
            return Err(Error::Fenced);
        }
        self.state.lock().catching_up.extend(catching_up);
        self.follow(log, *log.stream.seqs().await.end()).await
    }

    fn prepare_write(&self) -> PendingWrite {
        let mut state = self.state.lock();
        let next_holder = self.detector.next_to_want_lease().filter(|_| !state.keeps_lease);
        // Those who asked for the lease get to use it once, whoever else wants it.
        let may_admit = mem::take(&mut state.lease_was_elsewhere) || next_holder.is_none();
        let admitted = if may_admit { state.admit_waiting() } else { Vec::new() };
        state.admits_writers = next_holder.is_none();
        state.has_had_lease = true;
        PendingWrite {
            admitted,
            records: mem::take(&mut state.unwritten),
            catching_up: mem::take(&mut state.catching_up),
            revision: state.revision,
            successor: next_holder.filter(|_| state.writers == 0),
        }
    }

    fn wakeup(&self) -> &Notify {
        &self.detector.wakeup
    }
}

/// What the holder of the lease does next.
struct PendingWrite {
    admitted: Vec<Resolver>,
    records: Records,
    catching_up: Vec<oneshot::Sender<()>>,
    revision: u64,
    /// The node that the lease goes to with this batch.
    successor: Option<NodeId>,
}

fn header(lease_holder: NodeId, revision: u64) -> Vec<u8> {
    BatchHeader { lease_holder: Some(lease_holder), revision }.encode()
}

/// The header of what a catalogue holds before any node has run.
pub(crate) fn first_header() -> Vec<u8> {
    BatchHeader::default().encode()
}

/// A log with no batch has the default.
fn last_header(log: &BatchLog) -> Result<BatchHeader, Error> {
    let Some(header) = &log.header else { return Ok(BatchHeader::default()) };
    postcard::from_bytes(header).map_err(|_| {
        let BatchLog { stream, last_seq, .. } = log;
        let name = &stream.name;
        Error::Damaged(format!(
            "the last batch header of {name}, up to record {last_seq}, cannot be read"
        ))
    })
}
