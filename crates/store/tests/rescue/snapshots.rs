//! Copies of a store that goes on working.

use std::io::Read;
use std::sync::Arc;

use ferrymq_store::disk::SimulatedDisk;
use ferrymq_store::save_snapshot;

use crate::history::{Contents, History, files, survey};
use crate::seeds;

pub(crate) fn restore(snapshot: impl Read) -> Contents {
    let copy = SimulatedDisk::default();
    save_snapshot(snapshot, Arc::new(copy.clone())).unwrap();
    let copy = copy.after_power_cut(0);
    assert!(survey(&copy).unwrap().faults.is_empty());
    Contents::of(&copy).unwrap()
}

#[test]
fn a_snapshot_is_of_one_moment_however_many_checkpoints_pass_while_it_is_read() {
    for seed in seeds(20) {
        let mut history = History::new(seed);
        for _ in 0..history.rng.usize(..500) {
            match history.rng.u8(..5) {
                0..2 => history.append(),
                2..4 => _ = history.opened.workers.step_journal().unwrap(),
                _ => _ = history.opened.workers.step_checkpoint().unwrap(),
            }
        }
        let moment = history.committed();
        let mut snapshot = history.opened.store.snapshot().unwrap();
        let mut bytes = Vec::new();
        let abandoned = history.opened.store.snapshot().unwrap();
        snapshot.by_ref().take(history.rng.u64(..100_000)).read_to_end(&mut bytes).unwrap();
        history.run(100);
        while history.consume() {}
        history.run(100);
        snapshot.read_to_end(&mut bytes).unwrap();
        assert!(restore(&bytes[..]) == history.states[moment], "seed {seed}");

        drop((snapshot, abandoned));
        let names = files(&history.disk).into_keys();
        assert_eq!(names.filter(|name| name.ends_with(".journal")).count(), 1);
    }
}

#[test]
fn no_store_opens_on_a_part_of_a_copy() {
    let mut history = History::new(0);
    history.run(150);
    let mut bytes = Vec::new();
    history.opened.store.snapshot().unwrap().read_to_end(&mut bytes).unwrap();
    for missing in [1, 100, 10_000, bytes.len() - 100] {
        let copy = SimulatedDisk::default();
        assert!(save_snapshot(&bytes[..bytes.len() - missing], Arc::new(copy.clone())).is_err());
        assert!(Contents::of(&copy).is_err_and(|error| error.is_damage()), "{missing}");
    }
}
