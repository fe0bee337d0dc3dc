//! When the machine is read.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ferrymq_broker::{Alarm, ResourceMonitor};

use crate::rig::Rig;

struct Headroom(AtomicU64);

impl ResourceMonitor for Headroom {
    fn headroom(&self) -> Result<u64, Alarm> {
        Some(self.0.load(Ordering::Relaxed)).filter(|it| *it > 0).ok_or(Alarm::Memory)
    }
}

#[test]
fn the_nearer_a_limit_is_the_sooner_a_publisher_meets_its_alarm() {
    for (mebibytes, millis) in [(1, 20), (1600, 100), (1 << 20, 500)] {
        let (mut rig, gauge) = (Rig::new(), Arc::new(Headroom(AtomicU64::new(mebibytes << 20))));
        rig.gateway.core().alarms.watch(gauge.clone());
        assert!(rig.gateway.may_publish());
        gauge.0.store(0, Ordering::Relaxed);
        rig.pass(millis - 1);
        assert!(rig.gateway.may_publish());
        rig.pass(1);
        assert!(!rig.gateway.may_publish());
    }
}

#[test]
fn an_alarm_comes_and_goes_although_the_clock_is_set_back() {
    let (mut rig, gauge) = (Rig::new(), Arc::new(Headroom(AtomicU64::new(1))));
    rig.gateway.core().alarms.watch(gauge.clone());
    for headroom in [0, 1] {
        assert_eq!(rig.gateway.may_publish(), headroom == 0);
        gauge.0.store(headroom, Ordering::Relaxed);
        rig.set_wall_clock(rig.now() - 3_600_000);
        rig.pass(500);
        assert_eq!(rig.gateway.may_publish(), headroom > 0);
    }
}
