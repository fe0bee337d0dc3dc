//! Random histories on the simulated disk, cut short at any write, sync or change of name.
//!
//! After each crash the store must hold exactly what some prefix of the appends leads to, and
//! that prefix must include every append whose commit was announced. `SEEDS=n` runs more seeds.

mod support;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use fastrand::Rng;
use ferrymq_store::disk::SimulatedDisk;
use ferrymq_store::{Id, Log, Opened, Records, Result, Target};
use support::{open, queue, read_all};

const QUEUES: u64 = 4;

type Bytes = Arc<[u8]>;

#[derive(Debug, Clone, Default, PartialEq)]
struct Model {
    entries: BTreeMap<Vec<u8>, Vec<u8>>,
    /// Each message, and whether it is durable.
    messages: BTreeMap<(Id, u64), (Bytes, bool)>,
}

impl Model {
    fn after_restart(&self) -> Self {
        let mut model = self.clone();
        model.messages.retain(|_, (_, durable)| *durable);
        model
    }
}

/// The states that the appends of one process led through, and the last that was committed.
struct History {
    states: Vec<Model>,
    committed: Arc<AtomicUsize>,
}

impl History {
    fn starting_at(model: Model) -> Self {
        Self { states: vec![model], committed: Arc::default() }
    }

    fn allows(&self, found: &Model) -> bool {
        let candidates = &self.states[self.committed.load(Ordering::Relaxed)..];
        candidates.iter().any(|state| state.after_restart() == *found)
    }
}

struct Process<'a> {
    opened: Opened,
    history: &'a mut History,
    next_seq: BTreeMap<Id, u64>,
    rng: Rng,
}

impl<'a> Process<'a> {
    /// Recovers, and holds what it finds against the history of the process before.
    fn start(disk: &SimulatedDisk, history: &'a mut History, seed: u64) -> Result<Self> {
        let mut opened = open(disk)?;
        let entries = opened.replay.entries.by_ref().collect::<Result<_>>()?;
        let mut found = Model { entries, ..Model::default() };
        let mut next_seq = BTreeMap::new();
        for (id, backlog) in opened.replay.backlogs.clone() {
            let messages = read_all(&mut opened, id, backlog.seqs.clone())?;
            assert_eq!(messages.len() as u64, backlog.messages);
            found.messages.extend(messages.into_iter().map(|(seq, m)| ((id, seq), (m, true))));
            next_seq.insert(id, backlog.seqs.end);
        }
        assert!(history.allows(&found), "recovered a state that was never committed");
        *history = History::starting_at(found);
        Ok(Self { opened, history, next_seq, rng: Rng::with_seed(seed) })
    }

    fn run(&mut self, steps: usize) -> Result<()> {
        for _ in 0..steps {
            match self.rng.u8(..20) {
                0..9 => self.append(),
                9..15 => drop(self.opened.workers.step_journal()?),
                15..19 => drop(self.opened.workers.step_checkpoint()?),
                _ => self.check_a_queue()?,
            }
        }
        Ok(())
    }

    fn append(&mut self) {
        let mut model = self.history.states.last().unwrap().clone();
        let mut records = Records::default();
        for _ in 0..self.rng.usize(1..4) {
            match self.rng.u8(..10) {
                0..5 => self.enqueue(&mut records, &mut model),
                5..8 => self.settle(&mut records, &mut model),
                _ => self.define(&mut records, &mut model),
            }
        }
        let position = self.opened.store.append(&records).position;
        self.history.states.push(model);
        if self.rng.bool() {
            let committed = self.history.committed.clone();
            let state = self.history.states.len() - 1;
            let note = move |outcome: Result<_, _>| {
                if outcome.is_ok() {
                    committed.fetch_max(state, Ordering::Relaxed);
                }
            };
            self.opened.store.on_commit(position, Box::new(note));
        }
    }

    fn enqueue(&mut self, records: &mut Records, model: &mut Model) {
        let rng = &mut self.rng;
        let messages: Vec<Arc<[u8]>> = (0..rng.usize(1..6))
            .map(|_| {
                let repeats = if rng.u8(..7) == 0 { rng.usize(100..600) } else { rng.usize(1..20) };
                rng.u64(..).to_be_bytes().repeat(repeats).into()
            })
            .collect();
        let mut targets = Vec::new();
        let start = rng.u64(..QUEUES);
        for id in (start..=rng.u64(start..QUEUES)).map(queue) {
            let next = self.next_seq.entry(id).or_default();
            let first = *next + [0, 0, 0, 3, 5000][rng.usize(..5)];
            *next = first + messages.len() as u64;
            let durable = rng.u8(..4) != 0;
            targets.push(Target { queue: id, first, durable });
            for (seq, message) in (first..).zip(&messages) {
                model.messages.insert((id, seq), (message.clone(), durable));
            }
        }
        records.enqueue(&targets, messages.iter().map(|message| &message[..]));
    }

    fn settle(&mut self, records: &mut Records, model: &mut Model) {
        let Some(&(id, start)) = self.rng.choice(model.messages.keys()) else {
            return;
        };
        let seqs = match self.rng.u8(..4) {
            0 => 0..start,
            _ => start..start + self.rng.u64(1..8),
        };
        model.messages.retain(|(queue, seq), _| *queue != id || !seqs.contains(seq));
        records.settle(id, seqs);
    }

    fn define(&mut self, records: &mut Records, model: &mut Model) {
        let key = vec![self.rng.u8(..6)];
        if self.rng.bool() {
            records.delete(&key);
            model.entries.remove(&key);
        } else {
            let value = self.rng.u64(..).to_be_bytes().to_vec();
            records.put(&key, &value);
            model.entries.insert(key, value);
        }
    }

    /// A running store gives back all that is unsettled, transient or not, wherever it lies.
    fn check_a_queue(&mut self) -> Result<()> {
        let id = queue(self.rng.u64(..QUEUES));
        let found = read_all(&mut self.opened, id, 0..u64::MAX)?;
        let expected = self.history.states.last().unwrap().messages.range((id, 0)..(id, u64::MAX));
        let expected: Vec<_> = expected.map(|((_, seq), (m, _))| (*seq, m.clone())).collect();
        assert!(found == expected, "a read differs from what was appended");
        Ok(())
    }
}

fn live(disk: &SimulatedDisk, history: &mut History, seed: u64, steps: usize) {
    let lived = Process::start(disk, history, seed).and_then(|mut process| process.run(steps));
    if let Err(error) = lived {
        assert!(error.to_string().contains("the power is off"), "{error}");
    }
}

#[test]
fn a_power_cut_at_every_single_change_loses_nothing_committed() {
    let whole = SimulatedDisk::default();
    live(&whole, &mut History::starting_at(Model::default()), 7, 150);
    assert!(whole.changes() > 150, "the history is too short to reach several checkpoints");

    for cut in 0..=whole.changes() {
        println!("cut after {cut} changes");
        let disk = SimulatedDisk::default();
        let mut history = History::starting_at(Model::default());
        disk.fail_after(cut);
        live(&disk, &mut history, 7, 150);
        Process::start(&disk.after_power_cut(cut), &mut history, 0).unwrap();
    }
}

#[test]
fn kills_and_power_cuts_in_a_row_lose_nothing_committed() {
    let seeds = std::env::var("SEEDS").map_or(60, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let mut disk = SimulatedDisk::default();
        let mut history = History::starting_at(Model::default());
        for _ in 0..6 {
            // The short lives end during recovery.
            let longest = if rng.bool() { 25 } else { 250 };
            disk.fail_after(rng.u64(..longest));
            live(&disk, &mut history, rng.u64(..), 250);
            disk = match rng.u8(..3) {
                0 => disk.after_kill(),
                _ => disk.after_power_cut(rng.u64(..)),
            };
        }
        Process::start(&disk, &mut history, 0).unwrap();
    }
}
