//! Entries and records that pass their checksums, and that no broker could have written.

use std::sync::Arc;

use ferrymq_broker::{Broker, BrokerSetup, Settings};
use ferrymq_queue::Discard;
use ferrymq_store::{Id, Opened, Records, Store, Target};
use ferrymq_task::SystemClock;

use crate::rig::Rig;

#[test]
fn a_queue_with_the_id_of_another_lane_is_refused() {
    let mut rig = Rig::new();
    rig.declare("a", &[]);
    rig.declare("b", &[]);
    rig.work();
    let opens = |change: fn(&mut [u8], &[u8])| {
        let Opened { store, replay, .. } =
            Store::open(Arc::new(rig.disk.after_kill()), Default::default()).unwrap();
        let mut replay = replay.load().unwrap();
        let id_of_a = replay.entries[&b"\x40\x01/\x01a"[..]].clone();
        change(replay.entries.get_mut(&b"\x40\x01/\x01b"[..]).unwrap(), &id_of_a);
        Broker::open(
            BrokerSetup {
                settings: Settings::default(),
                log: store,
                clock: Arc::new(SystemClock),
                secret: [0; 32],
            },
            replay.into(),
        )
        .is_ok()
    };
    assert!(opens(|_, _| {}));
    assert!(!opens(|id, other| id.copy_from_slice(other)), "another queue's");
    assert!(!opens(|id, _| id[8] = 1), "a priority's");
    assert!(!opens(|id, _| id[..8].fill(0)), "a bucket's");
}

#[test]
fn a_delayed_message_that_cannot_be_read_is_counted() {
    let mut rig = Rig::new();
    let first_bucket = Target { queue: Id { boot: 0, serial: 0 }, first: 0, durable: true };
    let mut records = Records::default();
    records.enqueue(&[first_bucket], [&b"no message"[..]].into_iter());
    rig.append(&records);
    rig.crash();
    assert_eq!(rig.gateway.core().context.discards.total(Discard::Damaged), 1);
}
