//! The catalogue's log, which every node follows and the one with the pen appends to.
//!
//! Each batch names who has the pen after it. The holder edits at the speed of memory, and passes
//! the pen on when another node's beat asks for it. The pen of a node that is gone is taken with an
//! empty batch. If that node had edits on their way they are refused, and it has to start over.

use std::collections::BTreeMap;
use std::mem;
use std::sync::{Arc, OnceLock};

use ferrymq_broker::Broker;
use ferrymq_broker::cluster::NodeId;
use ferrymq_store::{Fenced, OnCommit, Records};
use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, oneshot};

use crate::Error;
use crate::chronicle::{Chronicle, Gap};
use crate::watch::Watch;

#[derive(Default, Serialize, Deserialize)]
struct Note {
    pen: Option<NodeId>,
    /// How many edits there have been.
    edition: u64,
}

pub(crate) struct Catalogue {
    id: NodeId,
    watch: Arc<Watch>,
    /// Once there is one, it is told of other nodes' edits.
    pub broker: OnceLock<Arc<Broker>>,
    desk: Mutex<Desk>,
    has_granted: Condvar,
}

#[derive(Default)]
struct Desk {
    /// Whether an edit may start at once.
    is_open: bool,
    /// The pen is not passed on while the broker is being built from the entries.
    is_pinned: bool,
    has_had_pen: bool,
    is_halted: bool,
    /// Whether the pen has been away since the last grant.
    is_owed: bool,
    writers: u32,
    /// Those who wait are let in together, which raises `grants`.
    waiters: u32,
    grants: u64,
    /// With the edits that are not committed yet.
    edition: u64,
    pending: Records,
    /// Each is told once a batch of this node's commits.
    inquirers: Vec<oneshot::Sender<()>>,
    /// What waits for an edition to be everywhere.
    watchers: BTreeMap<u64, Vec<OnCommit>>,
}

impl From<Gap> for Error {
    fn from(gap: Gap) -> Self {
        match gap {
            Gap::Purged => Self::Behind,
            damage => Self::Damaged(damage.to_string()),
        }
    }
}

impl Catalogue {
    /// It starts out wanting the pen, and keeps it until it is [unpinned](Self::unpin).
    pub(crate) fn new(id: NodeId, watch: Arc<Watch>) -> Self {
        let desk = Mutex::new(Desk { is_pinned: true, ..Desk::default() });
        Self { id, watch, broker: OnceLock::new(), desk, has_granted: Condvar::new() }
    }

    pub(crate) fn unpin(&self) {
        self.desk.lock().is_pinned = false;
        self.stir().notify_one();
    }

    pub(crate) fn edition(&self) -> u64 {
        self.desk.lock().edition
    }

    /// Once the node has halted this returns at once, and nothing that is then shared commits.
    pub(crate) fn take_pen(&self) {
        let mut desk = self.desk.lock();
        if desk.is_open || desk.is_halted {
            desk.writers += 1;
            return;
        }
        desk.waiters += 1;
        let grants = desk.grants;
        drop(desk);
        self.stir().notify_one();
        tokio::task::block_in_place(|| {
            self.has_granted.wait_while(&mut self.desk.lock(), |it| it.grants == grants)
        });
    }

    pub(crate) fn lay_down_pen(&self) {
        let mut desk = self.desk.lock();
        desk.writers -= 1;
        if !(desk.is_open && desk.pending.is_empty()) {
            self.stir().notify_one();
        }
    }

    pub(crate) fn share(&self, records: &Records) -> u64 {
        let mut desk = self.desk.lock();
        desk.pending.append(&mut records.clone());
        desk.edition += 1;
        desk.edition
    }

    pub(crate) fn when_everywhere(&self, edition: u64, done: OnCommit) {
        let mut desk = self.desk.lock();
        let outcome = match (desk.is_halted, edition <= self.watch.edition_everywhere()) {
            (true, _) => Err(Fenced),
            (false, true) => Ok(()),
            (false, false) => return desk.watchers.entry(edition).or_default().push(done),
        };
        drop(desk);
        done(outcome);
    }

    /// Returns once this node has every edit that was committed before the call. Only a write
    /// proves that: a server that has lost its place may still answer reads.
    pub(crate) async fn catch_up(&self) {
        let (inquirer, answer) = oneshot::channel();
        self.desk.lock().inquirers.push(inquirer);
        self.stir().notify_one();
        if answer.await.is_err() {
            std::future::pending().await
        }
    }

    pub(crate) fn halt(&self) {
        let mut desk = self.desk.lock();
        desk.is_halted = true;
        self.grant(&mut desk);
        let watchers = mem::take(&mut desk.watchers);
        drop(desk);
        watchers.into_values().flatten().for_each(|done| done(Err(Fenced)));
    }

    /// Tells those whose edition has reached every member.
    pub(crate) fn spread_news(&self) {
        let mut desk = self.desk.lock();
        let served: Vec<_> =
            desk.watchers.extract_if(..=self.watch.edition_everywhere(), |_, _| true).collect();
        drop(desk);
        served.into_iter().flat_map(|(_, jobs)| jobs).for_each(|done| done(Ok(())));
    }

    /// Ends when the node has lost its place.
    pub(crate) async fn keep(&self, mut chronicle: Chronicle) -> Error {
        loop {
            if let Err(error) = self.step(&mut chronicle).await {
                return error;
            }
        }
    }

    async fn step(&self, chronicle: &mut Chronicle) -> Result<(), Error> {
        let Note { pen, edition } = read_note(chronicle)?;
        let wants_pen = {
            let mut desk = self.desk.lock();
            desk.edition = desk.edition.max(edition);
            desk.is_owed |= pen != Some(self.id);
            pen != Some(self.id) && (desk.waiters > 0 || !desk.inquirers.is_empty())
        };
        self.watch.report(chronicle.last_seq, edition, wants_pen, pen);
        self.spread_news();
        let (head, nothing) = (self.watch.head(), Records::default());
        if head > chronicle.last_seq {
            self.follow(chronicle, head).await
        } else if pen == Some(self.id) {
            self.write(chronicle).await
        } else if wants_pen && pen.is_none_or(|holder| self.watch.is_gone(holder)) {
            match chronicle.commit(note(self.id, edition), &nothing, &nothing).await {
                Ok(()) => Ok(()),
                Err(_) => self.follow(chronicle, *chronicle.stream.seqs().await.end()).await,
            }
        } else {
            self.stir().notified().await;
            Ok(())
        }
    }

    async fn follow(&self, chronicle: &mut Chronicle, end: u64) -> Result<(), Error> {
        let before = read_note(chronicle)?.edition;
        {
            let mut desk = self.desk.lock();
            desk.is_open = false;
            if desk.writers > 0 || desk.edition > before || (desk.is_pinned && desk.has_had_pen) {
                return Err(Error::Fenced);
            }
        }
        let mut changes = Vec::new();
        chronicle.follow(end, Some(&mut changes)).await?;
        let edition = read_note(chronicle)?.edition;
        match self.broker.get().filter(|_| edition > before) {
            Some(broker) => {
                broker.mirror(changes, edition).map_err(|it| Error::Damaged(it.to_string()))
            }
            None => Ok(()),
        }
    }

    /// One turn with the pen.
    async fn write(&self, chronicle: &mut Chronicle) -> Result<(), Error> {
        let (records, inquirers, edition, heir) = {
            let desk = &mut *self.desk.lock();
            let rival = self.watch.next_to_want_pen().filter(|_| !desk.is_pinned);
            // Those who asked for the pen get to use it once, whoever else wants it.
            if mem::take(&mut desk.is_owed) || rival.is_none() {
                self.grant(desk);
            }
            (desk.is_open, desk.has_had_pen) = (rival.is_none(), true);
            let heir = rival.filter(|_| desk.writers == 0);
            (mem::take(&mut desk.pending), mem::take(&mut desk.inquirers), desk.edition, heir)
        };
        if records.is_empty() && inquirers.is_empty() && heir.is_none() && !chronicle.is_too_long()
        {
            self.stir().notified().await;
            return Ok(());
        }
        let copies = chronicle.copies(records.as_bytes().len()).await?;
        if chronicle.commit(note(heir.unwrap_or(self.id), edition), &copies, &records).await.is_ok()
        {
            inquirers.into_iter().for_each(|inquirer| _ = inquirer.send(()));
            return Ok(());
        } else if !copies.is_empty() {
            return Err(Error::Fenced);
        }
        self.desk.lock().inquirers.extend(inquirers);
        self.follow(chronicle, *chronicle.stream.seqs().await.end()).await
    }

    fn grant(&self, desk: &mut Desk) {
        if desk.waiters > 0 {
            desk.writers += mem::take(&mut desk.waiters);
            desk.grants += 1;
            self.has_granted.notify_all();
        }
    }

    fn stir(&self) -> &Notify {
        &self.watch.has_news
    }
}

fn note(pen: NodeId, edition: u64) -> Vec<u8> {
    postcard::to_stdvec(&Note { pen: Some(pen), edition }).expect("a vector takes any note")
}

/// A log with no batch has none.
fn read_note(chronicle: &Chronicle) -> Result<Note, Error> {
    let Some(note) = &chronicle.note else { return Ok(Note::default()) };
    postcard::from_bytes(note).map_err(|_| {
        let Chronicle { stream, last_seq, .. } = chronicle;
        let name = &stream.name;
        Error::Damaged(format!("the last note of {name}, up to record {last_seq}, cannot be read"))
    })
}
