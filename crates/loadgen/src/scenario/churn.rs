//! A fan-out while other clients come and go.

use std::panic::resume_unwind;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::devices::{AT_ONCE, Devices};
use super::{Run, mqtt};
use crate::wire::mqtt::Qos;

const VISITS_PER_SECOND: u32 = 1000;

pub fn during_fanout(run: &mut Run) -> Result<()> {
    let devices = Devices::new(run);
    let is_over = AtomicBool::new(false);
    let start = Instant::now();
    let visits = thread::scope(|scope| {
        let visitors = scope.spawn(|| visit_until(&devices, &is_over));
        let outcome = mqtt::fanout(run);
        is_over.store(true, Ordering::Relaxed);
        let visits = visitors.join().unwrap_or_else(|panic| resume_unwind(panic));
        outcome.and(visits.context("a visitor has failed"))
    })?;
    run.report.set_rate("visits_per_s", visits as u64, start.elapsed().as_secs_f64());
    Ok(())
}

/// Each visitor connects, subscribes and disconnects. Returns how many there were.
fn visit_until(devices: &Devices, is_over: &AtomicBool) -> Result<usize> {
    let start = Instant::now();
    let mut visits = 0;
    while !is_over.load(Ordering::Relaxed) {
        let due = (start.elapsed().as_secs_f64() * f64::from(VISITS_PER_SECOND)) as usize;
        if due == visits {
            thread::sleep(Duration::from_secs(1) / VISITS_PER_SECOND);
            continue;
        }
        let end = due.min(visits + AT_ONCE);
        for connection in devices.subscribe(visits..end, Qos::AtMostOnce)? {
            connection.disconnect()?;
        }
        visits = end;
    }
    Ok(visits)
}
