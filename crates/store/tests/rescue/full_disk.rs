//! A disk that fills up: nothing committed is lost, consumers free space, and work goes on.

use std::sync::Arc;

use ferrymq_store::disk::{Disk, SimulatedDisk};
use ferrymq_store::{Log, Opened, Records, Settings, Store, Target, Workers};

use crate::history::{Contents, History, survey};
use crate::seeds;
use crate::snapshots::restore;
use crate::support::{queue, read_all};

/// Steps the workers as their threads would, and returns the shortages that they met.
fn work(workers: &mut Workers) -> Vec<String> {
    let mut shortages = Vec::new();
    for _ in 0..8 {
        let errors = [workers.step_journal(), workers.step_checkpoint()].map(Result::err);
        for error in errors.into_iter().flatten() {
            assert!(error.is_shortage(), "{error}");
            shortages.push(error.to_string());
        }
    }
    shortages
}

#[test]
fn wherever_the_space_ends_nothing_committed_is_lost_and_work_goes_on_with_more() {
    let mut shortages = Vec::new();
    for seed in seeds(30) {
        println!("seed {seed}");
        let mut history = History::new(seed);
        history.run(20 + seed as usize % 30 * 5);
        history.disk.leave_free(history.rng.u64(..30_000));
        for _ in 0..150 {
            match history.rng.u8(..3) {
                0 if seed % 2 == 0 => _ = history.consume(),
                _ => history.append(),
            }
            shortages.extend(work(&mut history.opened.workers));
        }
        let allowed = &history.states[history.committed()..];
        assert!(allowed.contains(&restore(history.opened.store.snapshot().unwrap())));
        if seed % 3 == 0 {
            let disk = history.disk.after_power_cut(seed);
            assert!(survey(&disk).unwrap().faults.is_empty());
            assert!(allowed.contains(&Contents::of(&disk).unwrap()));
            continue;
        }
        history.disk.leave_free(u64::MAX);
        history.run(50);
        assert!(!history.opened.store.is_short_of_space());
        assert!(Contents::of(&history.disk.after_power_cut(seed)).unwrap() == *history.now());
    }
    for file in [".journal", ".pack"] {
        assert!(shortages.iter().any(|it| it.contains(file)), "{file} never lacked space");
    }
}

const SEGMENT_BYTES: u64 = 64 << 10;

fn open(disk: &SimulatedDisk) -> Opened {
    Store::open(Arc::new(disk.clone()), Settings { segment_bytes: SEGMENT_BYTES }).unwrap()
}

#[test]
fn a_checkpoint_whose_database_cannot_grow_is_committed_when_it_can() {
    let disk = SimulatedDisk::default();
    let Opened { store, mut workers, .. } = open(&disk);
    let mut records = Records::default();
    (0..200u8).for_each(|key| records.put(&[key], &[key; 2000]));
    store.append(&records);
    while workers.step_journal().unwrap() | workers.step_checkpoint().unwrap() {
        if disk.list().unwrap().iter().any(|name| name.ends_with("2.journal")) {
            break;
        }
    }
    // In steps, so that it fails at several places.
    for free in [0, 50_000, 100_000] {
        disk.leave_free(free);
        let shortages = work(&mut workers);
        assert!(shortages.len() > 1 && shortages.iter().all(|it| it.contains("checkpoint")));
        assert_eq!(restore(store.snapshot().unwrap()).entries.len(), 200);
    }
    disk.leave_free(u64::MAX);
    workers.run_until_idle().unwrap();
    assert!(!disk.list().unwrap().iter().any(|name| name.ends_with("1.journal")));
    assert_eq!(Contents::of(&disk.after_power_cut(0)).unwrap().entries.len(), 200);
}

/// Publishes until the store says that space is short. Returns how many messages there are.
fn fill(disk: &SimulatedDisk, opened: &mut Opened, free: u64) -> u64 {
    opened.workers.run_until_idle().unwrap();
    disk.leave_free(free);
    let mut count = 0;
    while !opened.store.is_short_of_space() {
        let mut records = Records::default();
        let target = Target { queue: queue(0), first: count, durable: true };
        records.enqueue(&[target], [&[count as u8; 1000][..]].into_iter());
        opened.store.append(&records);
        work(&mut opened.workers);
        count += 1;
    }
    // Something else takes what is left.
    disk.leave_free(0);
    count
}

/// Reads and settles one message after another, each with a commit.
fn drain(opened: &mut Opened, seqs: std::ops::Range<u64>) {
    for seq in seqs {
        work(&mut opened.workers);
        let read = read_all_despite_shortage(opened, seq);
        assert_eq!(read[..], [seq as u8; 1000]);
        let mut records = Records::default();
        records.settle(queue(0), seq..seq + 1);
        let position = opened.store.append(&records).position;
        opened.store.on_commit(position, Box::new(drop));
        work(&mut opened.workers);
        assert!(opened.store.committed() >= position, "settling {seq} is stuck");
    }
}

fn read_all_despite_shortage(opened: &mut Opened, seq: u64) -> Arc<[u8]> {
    let mut attempts = (0..3).map(|_| read_all(opened, queue(0), seq..seq + 1));
    attempts.find_map(Result::ok).expect("reading is stuck").remove(0).1
}

#[test]
fn consumers_drain_a_full_disk_and_so_free_it() {
    // From a backlog that is all in the journal to one of many packs.
    for free in [0, 70_000, 150_000, 600_000] {
        for restarts in 0..4 {
            println!("{free} bytes free, {restarts} restarts");
            let mut disk = SimulatedDisk::default();
            let mut opened = open(&disk);
            let count = fill(&disk, &mut opened, free);
            drain(&mut opened, 0..count / 4);
            for _ in 0..restarts {
                disk = disk.after_power_cut(free);
                disk.leave_free(0);
                assert!(survey(&disk).unwrap().faults.is_empty());
                opened = open(&disk);
                assert_eq!(opened.replay.backlogs[&queue(0)].seqs.end, count);
                assert_eq!(opened.replay.backlogs[&queue(0)].messages, count - count / 4);
            }
            drain(&mut opened, count / 4..count);
            let names = disk.list().unwrap();
            assert_eq!(names.iter().filter(|name| name.ends_with(".journal")).count(), 1);
            assert!(disk.free_space().unwrap() >= count * 1000 / 2, "{names:?}");
            assert!(free < 600_000 || !opened.store.is_short_of_space());
        }
    }
}
