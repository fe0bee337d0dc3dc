//! What connected, subscribed and silent MQTT clients cost.

use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::Run;
use super::devices::{Devices, is_reached};
use crate::wire::mqtt::Qos;

const CONNECTIONS: usize = 15_000;
/// Only this many connections are timed. Linux's search for a free local port gets slow once half
/// of its range, about 14,000, is taken, and that is not the broker's doing.
const TIMED: usize = 10_000;

pub fn connections(run: &mut Run) -> Result<()> {
    let count = run.connections(CONNECTIONS);
    let timed = count.min(TIMED);
    let before = run.broker_usage()?;
    let devices = Devices::new(run);

    let start = Instant::now();
    let mut clients = devices.subscribe_in_groups(0..timed, Qos::AtMostOnce)?;
    run.report.set_rate("connects_per_s", timed as u64, start.elapsed().as_secs_f64());
    clients.extend(devices.subscribe_in_groups(timed..count, Qos::AtMostOnce)?);
    let connected = run.broker_usage()?;

    let rest = run.options.warmup + run.options.seconds;
    ensure!(Instant::now() + rest < run.target.deadline, "timed out");
    thread::sleep(run.options.warmup);
    let settled = run.broker_usage()?;
    thread::sleep(run.options.seconds);

    if let (Some(before), Some(connected), Some(settled), Some(after)) =
        (before, connected, settled, run.broker_usage()?)
    {
        let report = &mut run.report;
        let connect_micros = (connected.cpu_seconds - before.cpu_seconds) * 1e6;
        let idle_seconds = after.cpu_seconds - settled.cpu_seconds;
        let growth = after.rss_bytes as i64 - before.rss_bytes as i64;
        report.set_rounded("cpu_us_per_connect", connect_micros / count as f64, 1);
        report.set_rounded("broker_cores", idle_seconds / run.options.seconds.as_secs_f64(), 3);
        report.set_mib("rss_before_mib", before.rss_bytes);
        report.set_memory(after);
        report.set("rss_bytes_per_connection", growth / count as i64);
    }

    let closed = clients.iter().filter(|client| !client.link.is_open()).count();
    run.report.set_faults("closed", closed as u64);
    let is_oldest_reached = is_reached(run, clients.swap_remove(0), &devices.topic(0))?;
    run.report.set_faults("lost", u64::from(!is_oldest_reached));
    Ok(())
}
