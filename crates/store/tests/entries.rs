//! Reading entries back, while the store runs and when it opens.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};

use ferrymq_store::disk::SimulatedDisk;
use ferrymq_store::{EntryRead, EntryValues, LocalLog, Log, Opened, Records, Settings, Store};

const KEYS: u16 = 400;

fn open(disk: &SimulatedDisk) -> Opened {
    Store::open(Arc::new(disk.clone()), Settings { segment_bytes: 256 << 10 }).unwrap()
}

/// A checkpoint advances only if the journal has to wait for it.
fn read(opened: &mut Opened, keys: Vec<Vec<u8>>) -> EntryValues {
    let (sender, answers) = mpsc::channel();
    let done = Box::new(move |values| sender.send(values).unwrap());
    opened.store.read_entries(EntryRead { keys, done });
    let workers = &mut opened.workers;
    while !workers.step_read().unwrap() {
        assert!(workers.step_journal().unwrap() || workers.step_checkpoint().unwrap());
    }
    answers.try_recv().unwrap()
}

#[test]
fn a_read_and_a_start_find_the_last_value_in_every_phase_of_a_checkpoint() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut disk = SimulatedDisk::default();
    let mut model = BTreeMap::new();
    for _ in 0..6 {
        let mut opened = open(&disk);
        assert_eq!(opened.replay.entries.is_empty(), model.is_empty());
        assert!(opened.replay.entries.by_ref().map(Result::unwrap).eq(model.clone()));
        for _ in 0..600 {
            let key = rng.u16(..KEYS).to_be_bytes().to_vec();
            let mut records = Records::default();
            if rng.u8(..4) == 0 {
                records.delete(&key);
                model.remove(&key);
            } else {
                // Together the values fill several pages of a start.
                let value = vec![rng.u8(..); rng.usize(..8000)];
                records.put(&key, &value);
                model.insert(key.clone(), value);
            }
            opened.store.append(&records);
            match rng.u8(..20) {
                0 => _ = opened.workers.step_checkpoint().unwrap(),
                1..10 => _ = opened.workers.step_journal().unwrap(),
                _ => {}
            }
            let mut keys: Vec<_> = (0..3).map(|_| rng.u16(..KEYS).to_be_bytes().to_vec()).collect();
            keys.extend(rng.bool().then_some(key));
            let expected: Vec<_> = keys.iter().map(|key| model.get(key).cloned()).collect();
            assert!(read(&mut opened, keys) == expected);
        }
        opened.store.close();
        while opened.workers.step_journal().unwrap() {}
        disk = disk.after_kill();
    }
}
