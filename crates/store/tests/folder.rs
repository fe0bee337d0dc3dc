//! What becomes of the data folder: space, damage, format versions and the lock.

mod support;

use std::sync::{Arc, mpsc};

use ferrymq_store::disk::{Disk, RealDisk, SimulatedDisk};
use ferrymq_store::{Error, Fenced, IntactTail, Log, Opened, Page, Read, Records, Target};
use support::{SEGMENT_BYTES, open, queue, read_all};

fn publish(opened: &mut Opened, queues: &[u64], first: u64, message: &[u8]) {
    let target = |&serial| Target { queue: queue(serial), first, durable: true };
    let mut records = Records::default();
    records.enqueue(&queues.iter().map(target).collect::<Vec<_>>(), [message].into_iter());
    opened.store.append(&records);
    opened.workers.run_until_idle().unwrap();
}

fn settle(opened: &mut Opened, serial: u64, seqs: std::ops::Range<u64>) {
    let mut records = Records::default();
    records.settle(queue(serial), seqs);
    opened.store.append(&records);
    opened.workers.run_until_idle().unwrap();
}

fn files(disk: &SimulatedDisk, suffix: &str) -> Vec<String> {
    let names = disk.list().unwrap().into_iter();
    names.filter(|name| name.ends_with(suffix)).collect()
}

fn bytes_in(disk: &SimulatedDisk, suffix: &str) -> u64 {
    files(disk, suffix).iter().map(|name| disk.open(name).unwrap().size().unwrap()).sum()
}

fn contents(disk: &SimulatedDisk, name: &str) -> Vec<u8> {
    let file = disk.open(name).unwrap();
    let mut bytes = vec![0; file.size().unwrap() as usize];
    file.read_at(0, &mut bytes).unwrap();
    bytes
}

/// Overwrites the start of `text` wherever it is in the file, and returns its first offset.
fn damage(disk: &SimulatedDisk, name: &str, text: &[u8]) -> u64 {
    let bytes = contents(disk, name);
    let found = (0..).zip(bytes.windows(text.len())).filter(|(_, window)| *window == text);
    let offsets: Vec<u64> = found.map(|(offset, _)| offset).collect();
    for &offset in &offsets {
        disk.open(name).unwrap().write_at(offset, b"?").unwrap();
    }
    offsets[0]
}

fn with_two_messages() -> (SimulatedDisk, Opened) {
    let disk = SimulatedDisk::default();
    let mut opened = open(&disk).unwrap();
    publish(&mut opened, &[0], 0, b"the first");
    publish(&mut opened, &[0], 1, b"the second");
    (disk, opened)
}

fn assert_damaged(error: Option<Error>, name: &str, near: u64) {
    let Some(Error::Damaged { file, offset, .. }) = error else {
        panic!("expected damage, got {error:?}");
    };
    assert!(file.ends_with(name));
    assert!((near.saturating_sub(64)..=near).contains(&offset), "{offset} is not near {near}");
}

#[test]
fn a_backlog_pins_no_journal_and_its_space_returns() {
    let disk = SimulatedDisk::default();
    let mut opened = open(&disk).unwrap();
    for seq in 0..1000 {
        publish(&mut opened, &[0], seq, &[7; 200]);
    }
    assert_eq!(files(&disk, ".journal").len(), 1);
    assert!(bytes_in(&disk, ".pack") > 190_000);

    // One message in ten stays, in every file.
    for start in (0..1000).step_by(10) {
        settle(&mut opened, 0, start + 1..start + 10);
    }
    assert!(bytes_in(&disk, ".pack") < 2 * 20_000 + SEGMENT_BYTES);
    let left = read_all(&mut opened, queue(0), 0..1000).unwrap();
    assert!(left.iter().map(|(seq, _)| *seq).eq((0..1000).step_by(10)));

    settle(&mut opened, 0, 0..1000);
    assert!(bytes_in(&disk, ".pack") < SEGMENT_BYTES);
}

#[test]
fn a_large_body_is_stored_and_read_once_for_all_its_queues() {
    let disk = SimulatedDisk::default();
    let mut opened = open(&disk).unwrap();
    publish(&mut opened, &[0, 1, 2, 3], 0, &[7; 50_000]);
    assert!((50_000..51_000).contains(&bytes_in(&disk, ".pack")));
    settle(&mut opened, 0, 0..1);
    let [one, other] = [2, 3].map(|it| read_all(&mut opened, queue(it), 0..1).unwrap().remove(0).1);
    assert_eq!(one[..], [7; 50_000]);
    assert!(Arc::ptr_eq(&one, &other));
}

#[test]
fn small_broadcasts_are_stored_once_and_go_with_their_last_queue() {
    let disk = SimulatedDisk::default();
    let mut opened = open(&disk).unwrap();
    let queues: Vec<_> = (0..200).collect();
    for seq in 0..100 {
        publish(&mut opened, &queues, seq, &[seq as u8; 300]);
    }
    assert!(bytes_in(&disk, ".pack") < 2 * 100 * 300);
    for serial in 1..200 {
        settle(&mut opened, serial, 0..100);
    }
    let left = read_all(&mut opened, queue(0), 0..100).unwrap();
    assert!(left.iter().map(|(_, message)| message[0]).eq(0..100));
    settle(&mut opened, 0, 0..100);
    open(&disk).unwrap().workers.run_until_idle().unwrap();
    assert_eq!(bytes_in(&disk, ".pack"), 0);
}

#[test]
fn a_broadcast_pins_no_space_of_the_messages_around_it() {
    let disk = SimulatedDisk::default();
    let mut opened = open(&disk).unwrap();
    let queues: Vec<_> = (1..100).collect();
    for seq in 0..20 {
        publish(&mut opened, &queues, seq, &[1; 100]);
        publish(&mut opened, &[0], seq, &[2; 8000]);
    }
    settle(&mut opened, 0, 0..20);
    assert!(bytes_in(&disk, ".pack") < 20 * 100 + SEGMENT_BYTES + 8000);
}

#[test]
fn the_size_of_a_backlog_is_exact_whether_or_not_its_messages_are_shared() {
    let disk = SimulatedDisk::default();
    let mut opened = open(&disk).unwrap();
    for seq in (0..10).step_by(2) {
        publish(&mut opened, &[0], seq, &[1; 99]);
        publish(&mut opened, &[0, 1], seq + 1, &[2; 4998]);
    }
    let backlog = &open(&disk.after_kill()).unwrap().replay.backlogs[&queue(0)];
    assert_eq!(backlog.intact, IntactTail { first: 0, bytes: 5 * 5100 });
}

#[test]
fn a_read_waits_only_for_the_records_that_concern_it() {
    let (_, mut opened) = with_two_messages();
    let mut records = Records::default();
    records.settle(queue(0), 1..2);
    records.put(b"key", b"a definition, which has to be synced");
    opened.store.append(&records);
    let (sender, pages) = mpsc::channel();
    for seqs in [0..2, 1..2] {
        let sender = sender.clone();
        let done =
            Box::new(move |page: Page| sender.send((page.messages.len(), page.next)).unwrap());
        opened.store.read(Read { queue: queue(0), seqs, max_bytes: 1000, done });
    }
    while opened.workers.step_read().unwrap() {}
    assert_eq!(pages.try_iter().collect::<Vec<_>>(), [(1, 1)]);
    opened.workers.run_until_idle().unwrap();
    assert_eq!(pages.try_iter().collect::<Vec<_>>(), [(0, 2)]);
}

#[test]
fn a_torn_tail_is_cut_off() {
    let disk = with_two_messages().0.after_kill();
    let offset = damage(&disk, &files(&disk, ".journal")[0], b"the second");
    let opened = open(&disk).unwrap();
    assert_eq!(opened.replay.backlogs[&queue(0)].messages, 1);
    let tail = opened.store.torn_tail().unwrap();
    assert_eq!(tail.offset + tail.len, offset + b"the second".len() as u64);
}

#[test]
fn a_journal_that_ends_with_a_whole_batch_has_no_torn_tail() {
    let disk = with_two_messages().0.after_kill();
    assert_eq!(open(&disk).unwrap().store.torn_tail(), None);
}

#[test]
fn damage_before_a_later_batch_is_reported_with_its_place() {
    let disk = with_two_messages().0.after_kill();
    let journal = &files(&disk, ".journal")[0];
    let offset = damage(&disk, journal, b"the first");
    assert_damaged(open(&disk).err(), journal, offset);
}

#[test]
fn after_a_clean_stop_damage_to_the_last_batch_is_reported_too() {
    let (disk, mut opened) = with_two_messages();
    opened.store.close();
    opened.workers.run_until_idle().unwrap();
    let disk = disk.after_power_cut(0);
    let journal = &files(&disk, ".journal")[0];
    let offset = damage(&disk, journal, b"the second");
    assert_damaged(open(&disk).err(), journal, offset);
}

#[test]
fn a_damaged_or_missing_pack_is_reported() {
    let disk = with_two_messages().0.after_kill();
    let mut opened = open(&disk).unwrap();
    opened.workers.run_until_idle().unwrap();
    let pack = &files(&disk, ".pack")[0];
    let offset = damage(&disk, pack, b"the second");
    assert_damaged(read_all(&mut opened, queue(0), 0..2).err(), pack, offset);

    disk.remove(pack).unwrap();
    assert!(matches!(open(&disk.after_kill()), Err(Error::Missing(file)) if file.ends_with(pack)));
}

#[test]
fn a_damaged_checkpoint_is_reported() {
    let disk = SimulatedDisk::default();
    let mut opened = open(&disk).unwrap();
    let mut records = Records::default();
    records.put(b"key", b"a definition");
    opened.store.append(&records);
    publish(&mut opened, &[0], 0, &[7; SEGMENT_BYTES as usize]);
    let disk = disk.after_kill();
    let page = damage(&disk, "checkpoint", b"a definition") / 4096 * 4096;
    assert_damaged(open(&disk).err(), "checkpoint", page);
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let disk = with_two_messages().0.after_kill();
    disk.open("checkpoint").unwrap().write_at(8, &4u32.to_be_bytes()).unwrap();
    let before = disk.changes();
    assert!(matches!(open(&disk), Err(Error::NewerFormat { found: 4, known: 3, .. })));
    assert_eq!(disk.changes(), before);
}

#[test]
fn a_closed_store_commits_nothing_and_says_so() {
    let (_, mut opened) = with_two_messages();
    opened.store.close();
    opened.workers.run_until_idle().unwrap();
    let (sender, outcomes) = mpsc::channel();
    let position = opened.store.append(&Records::default()).position;
    opened.store.on_commit(position, Box::new(move |outcome| sender.send(outcome).unwrap()));
    assert_eq!(outcomes.try_recv(), Ok(Err(Fenced)));
}

#[test]
fn a_folder_has_one_user_at_a_time() {
    let parent = tempfile::tempdir().unwrap();
    let path = parent.path().join("new/data");
    let first = RealDisk::lock(&path).unwrap();
    assert!(matches!(RealDisk::lock(&path), Err(Error::Locked(_))));
    drop(first);
    RealDisk::lock(&path).unwrap();
}

#[test]
fn entries_that_come_and_go_in_stretches_are_checkpointed_like_any_others() {
    let disk = SimulatedDisk::default();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut model = std::collections::BTreeMap::new();
    for round in 0..60u8 {
        let mut opened = open(&disk).unwrap();
        assert!(opened.replay.entries.by_ref().map(Result::unwrap).eq(model.clone()));
        let mut records = Records::default();
        for _ in 0..5 {
            let first = rng.u16(..2000);
            let step = rng.usize(1..3);
            let is_put = rng.bool();
            for number in (first..first + rng.u16(..600)).step_by(step) {
                let key = number.to_be_bytes().to_vec();
                if is_put != (rng.u8(..50) == 0) {
                    records.put(&key, &[round; 40]);
                    model.insert(key, vec![round; 40]);
                } else {
                    records.delete(&key);
                    model.remove(&key);
                }
            }
        }
        opened.store.append(&records);
        opened.workers.run_until_idle().unwrap();
    }
}
