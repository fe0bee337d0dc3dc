//! A folder of format 1 becomes one of today's, wherever the power is cut.

use std::fs;
use std::sync::Arc;

use ferrymq_store::disk::SimulatedDisk;
use ferrymq_store::{Id, Log, Records, Result};

use crate::history::{Contents, disk_with, survey};
use crate::support::{open, read_all};

fn format_1() -> SimulatedDisk {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/samples/data/1");
    let read = |file: fs::DirEntry| {
        (file.file_name().into_string().unwrap(), fs::read(file.path()).unwrap())
    };
    disk_with(&fs::read_dir(folder).unwrap().map(Result::unwrap).map(read).collect())
}

/// The two queues that share a block of the sample's pack, each with the message's number.
fn sharers(contents: &Contents) -> [(Id, u64); 2] {
    let is_shared = |message: &[u8]| message.ends_with(&b"old".repeat(2000));
    let found = contents.messages.iter().filter(|(_, message)| is_shared(message));
    found.map(|(key, _)| *key).collect::<Vec<_>>().try_into().unwrap()
}

fn migrate(disk: &SimulatedDisk) -> Result<()> {
    open(disk)?.workers.run_until_idle()
}

#[test]
fn a_power_cut_at_any_change_of_the_migration_loses_nothing() {
    let whole = format_1();
    let expected = Contents::of(&whole).unwrap();
    assert_eq!(expected.messages.len(), 26);
    let before = whole.changes();
    migrate(&whole).unwrap();

    for cut in 0..=whole.changes() - before {
        println!("cut after {cut} changes");
        let disk = format_1();
        disk.fail_after(cut);
        _ = migrate(&disk);
        let disk = disk.after_power_cut(cut);
        assert!(Contents::of(&disk).unwrap() == expected);
        migrate(&disk).unwrap();
        assert!(Contents::of(&disk).unwrap() == expected);
        assert!(survey(&disk).unwrap().faults.is_empty());
    }
}

#[test]
fn a_block_that_format_1_shared_stays_shared_until_its_last_queue_settles_it() {
    let disk = format_1();
    let [(left, left_seq), (right, right_seq)] = sharers(&Contents::of(&disk).unwrap());
    migrate(&disk).unwrap();
    let mut opened = open(&disk).unwrap();
    let of_left = read_all(&mut opened, left, left_seq..left_seq + 1).unwrap();
    let of_right = read_all(&mut opened, right, right_seq..right_seq + 1).unwrap();
    assert!(Arc::ptr_eq(&of_left[0].1, &of_right[0].1));

    let mut records = Records::default();
    records.settle(left, left_seq..left_seq + 1);
    opened.store.append(&records);
    opened.workers.run_until_idle().unwrap();
    let kept = Contents::of(&disk).unwrap().messages;
    assert!(!kept.contains_key(&(left, left_seq)));
    assert_eq!(kept[&(right, right_seq)], of_right[0].1);
}
