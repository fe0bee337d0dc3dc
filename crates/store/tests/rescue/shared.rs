//! Damage to what several queues share.

use ferrymq_store::disk::SimulatedDisk;
use ferrymq_store::{Log, Loss, Records, Target};

use crate::history::{Contents, disk_with, files, survey};
use crate::support::{open, queue};

/// Queue 0 has six messages. It shares the odd ones with queue 1, each in a block of its own.
fn interleaved() -> SimulatedDisk {
    let disk = SimulatedDisk::default();
    let mut opened = open(&disk).unwrap();
    let mut records = Records::default();
    for seq in 0..6 {
        let target = |serial| Target { queue: queue(serial), first: seq, durable: true };
        let (targets, len) =
            if seq % 2 == 0 { (vec![target(0)], 20) } else { (vec![target(0), target(1)], 20_000) };
        records.enqueue(&targets, [&vec![b'a' + seq as u8; len][..]].into_iter());
    }
    opened.store.append(&records);
    opened.workers.run_until_idle().unwrap();
    disk
}

#[test]
fn a_damaged_shared_block_is_lost_to_each_of_its_queues_and_the_gap_can_be_closed() {
    let mut damaged = files(&interleaved());
    let (_, pack) = damaged.iter_mut().find(|(name, _)| name.ends_with(".pack")).unwrap();
    let at = pack.windows(100).position(|it| it == [b'd'; 100]).unwrap();
    pack[at] ^= 1;

    let disk = disk_with(&damaged);
    let mut found = survey(&disk).unwrap();
    let losses = [(Loss::Messages(queue(0)), 1), (Loss::Messages(queue(1)), 1)];
    assert_eq!(found.faults[0].losses, losses.into());
    assert_eq!(found.close_gaps(queue(0)), 3);
    found.rebuild("").unwrap();

    let kept = Contents::of(&disk).unwrap().messages;
    let of = |serial| {
        let messages = kept.range((queue(serial), 0)..(queue(serial + 1), 0));
        messages.map(|((_, seq), message)| (*seq, message[0] as char)).collect::<Vec<_>>()
    };
    assert_eq!(of(0), [(1, 'a'), (2, 'b'), (3, 'c'), (4, 'e'), (5, 'f')]);
    assert_eq!(of(1), [(1, 'b'), (5, 'f')]);
}

#[test]
fn a_damaged_row_of_the_shared_lane_is_told_as_its_queues_loss() {
    let mut damaged = files(&interleaved());
    let checkpoint = damaged.get_mut("checkpoint").unwrap();
    let key = [&[0xff; 16][..], &1_u64.to_be_bytes()].concat();
    for at in 0..checkpoint.len() {
        if checkpoint[at..].starts_with(&key) {
            checkpoint[at + key.len() - 2] ^= 1;
        }
    }
    let disk = disk_with(&damaged);
    let found = survey(&disk).unwrap();
    let losses = [(Loss::Messages(queue(0)), 1), (Loss::Messages(queue(1)), 1)];
    assert_eq!(found.faults[0].losses, losses.into());
    found.rebuild("").unwrap();
    assert_eq!(Contents::of(&disk).unwrap().messages.len(), 7);
}
