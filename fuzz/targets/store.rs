//! The store's reader, and the broker's entries and messages behind it.
//!
//! Steps add batches of records to a journal, with the right checksums, or overwrite bytes of it.
//! If the folder then opens, the other steps are clients that take what it holds. It has to open
//! again after that, from whatever checkpoint they caused.

#![no_main]

use std::sync::LazyLock;

use ferrymq_fuzz::{Conversation, Machine, Protocol, steps};
use ferrymq_store::disk::{Disk, SimulatedDisk};
use ferrymq_store::{Settings, Store};

const BATCH: u8 = b'B';
/// An offset `u16`, and the bytes to put there.
const DAMAGE: u8 = b'X';
const JOURNAL: &str = "000000000001.journal";
const FILE_HEADER: &[u8] = b"FerryMQJ\0\0\0\x01";

static EMPTY: LazyLock<SimulatedDisk> = LazyLock::new(|| {
    let disk = SimulatedDisk::default();
    Store::open(std::sync::Arc::new(disk.clone()), Settings { segment_bytes: 0 }).unwrap();
    disk
});

/// With a salt of zero. `docs/storage.md` has the format.
fn journal(steps: &[(u8, Vec<u8>)]) -> Vec<u8> {
    let mut file = [FILE_HEADER, &[0; 12], &crc32fast::hash(&[0; 12]).to_be_bytes()].concat();
    for (kind, bytes) in steps {
        match (*kind, &bytes[..]) {
            (BATCH, records) => {
                let offset = (file.len() as u64).to_be_bytes();
                let (len, sum) = (records.len() as u64, crc32fast::hash(records));
                let header = [&len.to_be_bytes()[..], &offset, &sum.to_be_bytes()].concat();
                let sum = crc32fast::hash(&[&offset[..], &header].concat());
                file.extend([&header, &sum.to_be_bytes()[..], records].concat());
            }
            (DAMAGE, [high, low, patch @ ..]) => {
                let start = usize::from(u16::from_be_bytes([*high, *low])) % file.len();
                file[start..].iter_mut().zip(patch).for_each(|(old, new)| *old = *new);
            }
            _ => {}
        }
    }
    file
}

fn serve(disk: &SimulatedDisk, steps: &[(u8, Vec<u8>)], boot: u8) -> anyhow::Result<()> {
    let mut conversation = Conversation::new(Machine::on(disk, boot)?);
    for (control, bytes) in steps.iter().filter(|(it, _)| ![BATCH, DAMAGE].contains(it)) {
        conversation.step(*control, bytes, &[Protocol::Amqp])?;
    }
    Ok(conversation.machine.work()?)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (disk, steps) = (EMPTY.after_kill(), steps(input));
    disk.create(JOURNAL).and_then(|file| file.write_at(0, &journal(&steps))).unwrap();
    if serve(&disk, &steps, 0).is_ok() {
        serve(&disk.after_kill(), &[], 1).expect("a folder that has opened opens again");
    }
});
