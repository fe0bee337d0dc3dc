//! A store with a random past, and what it should therefore hold.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use ferrymq_store::disk::{Disk, SimulatedDisk};
use ferrymq_store::{Id, Log, Opened, Records, Result, Survey, Target};

use crate::support::{open, queue, read_all};

const QUEUES: u64 = 3;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Contents {
    pub entries: BTreeMap<Vec<u8>, Vec<u8>>,
    pub messages: BTreeMap<(Id, u64), Arc<[u8]>>,
}

impl Contents {
    /// As a start finds them. `disk` itself stays as it is, and in use.
    pub(crate) fn of(disk: &SimulatedDisk) -> Result<Self> {
        let mut opened = open(&copy(disk))?;
        let entries = opened.replay.entries.by_ref().collect::<Result<_>>()?;
        let mut found = Self { entries, ..Self::default() };
        for (id, backlog) in opened.replay.backlogs.clone() {
            let messages = read_all(&mut opened, id, backlog.seqs)?;
            found.messages.extend(messages.into_iter().map(|(seq, it)| ((id, seq), it)));
        }
        Ok(found)
    }
}

pub(crate) struct History {
    pub disk: SimulatedDisk,
    pub opened: Opened,
    /// After each append, and before the first.
    pub states: Vec<Contents>,
    pub rng: Rng,
    next_seq: u64,
}

impl History {
    pub(crate) fn new(seed: u64) -> Self {
        let disk = SimulatedDisk::default();
        let opened = open(&disk).unwrap();
        let states = vec![Contents::default()];
        Self { disk, opened, states, rng: Rng::with_seed(seed), next_seq: 0 }
    }

    pub(crate) fn now(&self) -> &Contents {
        self.states.last().unwrap()
    }

    /// Each append is a batch of its own.
    pub(crate) fn run(&mut self, appends: usize) {
        for _ in 0..appends {
            self.append();
            self.opened.workers.run_until_idle().unwrap();
        }
    }

    pub(crate) fn append(&mut self) {
        let mut state = self.now().clone();
        let mut records = Records::default();
        let rng = &mut self.rng;
        let id = queue(self.next_seq % QUEUES);
        let bytes = rng.u64(..).to_be_bytes().repeat(rng.usize(2..40));
        let key = rng.u8(..60).to_string().into_bytes();
        match (rng.u8(..10), rng.choice(state.messages.keys().copied())) {
            (0..2, Some((id, seq))) => {
                records.settle(id, seq..seq + 1);
                state.messages.remove(&(id, seq));
            }
            (2, _) => {
                records.delete(&key);
                state.entries.remove(&key);
            }
            (3..6, _) => {
                records.put(&key, &bytes);
                state.entries.insert(key, bytes);
            }
            _ => {
                let target = Target { queue: id, first: self.next_seq, durable: true };
                records.enqueue(&[target], [&bytes[..]].into_iter());
                state.messages.insert((id, self.next_seq), bytes.into());
                self.next_seq += 1;
            }
        }
        self.commit(&records, state);
    }

    /// Settles the oldest message, and says whether there was one.
    pub(crate) fn consume(&mut self) -> bool {
        let mut state = self.now().clone();
        let mut records = Records::default();
        let Some(&(id, seq)) = state.messages.keys().min_by_key(|(_, seq)| *seq) else {
            return false;
        };
        records.settle(id, seq..seq + 1);
        state.messages.remove(&(id, seq));
        self.commit(&records, state);
        true
    }

    /// The index of the last state that is committed.
    pub(crate) fn committed(&self) -> usize {
        self.opened.store.committed().0 as usize
    }

    fn commit(&mut self, records: &Records, state: Contents) {
        let position = self.opened.store.append(records).position;
        self.opened.store.on_commit(position, Box::new(drop));
        self.states.push(state);
    }
}

pub(crate) fn survey(disk: &SimulatedDisk) -> Result<Survey> {
    Survey::take(Arc::new(disk.clone()), |_, _| true)
}

pub(crate) fn files(disk: &SimulatedDisk) -> BTreeMap<String, Vec<u8>> {
    let read = |name: String| {
        let file = disk.open(&name).unwrap();
        let mut bytes = vec![0; file.size().unwrap() as usize];
        file.read_at(0, &mut bytes).unwrap();
        (name, bytes)
    };
    disk.list().unwrap().into_iter().map(read).collect()
}

pub(crate) fn disk_with(files: &BTreeMap<String, Vec<u8>>) -> SimulatedDisk {
    let disk = SimulatedDisk::default();
    for (name, bytes) in files {
        let file = disk.create(name).unwrap();
        file.write_at(0, bytes).unwrap();
        file.sync().unwrap();
    }
    disk.sync().unwrap();
    disk
}

fn copy(disk: &SimulatedDisk) -> SimulatedDisk {
    disk_with(&files(disk))
}
