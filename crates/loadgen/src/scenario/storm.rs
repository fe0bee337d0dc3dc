//! Persistent sessions with wills that all lose their connections, and come back at once.

use std::time::Instant;

use anyhow::{Context, Result};

use super::Run;
use super::devices::{Devices, is_reached};
use crate::ledger::Ledger;
use crate::payload;
use crate::wire::mqtt::{Connection, Qos, Version, Will};

const SESSIONS: usize = 10_000;
/// Devices do not wait for each other, so this is as many as Linux's listen backlog surely holds.
const AT_ONCE: usize = 1000;

pub fn reconnect(run: &mut Run) -> Result<()> {
    let count = run.connections(SESSIONS);
    let devices = Devices::new(run);
    let mut watcher = run.mqtt('s', 0)?;
    watcher.send_subscribe(&run.topic("gone/+"), Qos::AtLeastOnce)?;
    watcher.await_suback(Qos::AtLeastOnce)?;

    let resume = |run: &Run, number| {
        let mut body = run.body.clone();
        payload::set_publisher(&mut body, number);
        let will = Will { topic: &run.topic(format_args!("gone/{number}")), body: &body };
        Connection::send_resume(run.target, &devices.client_id(number), will)
    };
    let (mut connections, _) = connect_all(count, |number| resume(run, number))?;
    for (number, connection) in connections.iter_mut().enumerate() {
        connection.send_subscribe(&devices.topic(number), Qos::AtLeastOnce)?;
    }
    for connection in &mut connections {
        connection.await_suback(Qos::AtLeastOnce)?;
    }
    run.await_quiet_broker()?;

    let before = run.broker_usage()?;
    let start = Instant::now();
    connections.into_iter().try_for_each(Connection::reset)?;
    let (mut connections, resumed) = connect_all(count, |number| resume(run, number))?;
    run.report.set_rounded("back_s", start.elapsed().as_secs_f64(), 3);
    if let Some((before, after)) = before.zip(run.broker_usage()?) {
        let micros = (after.cpu_seconds - before.cpu_seconds) * 1e6;
        run.report.set_rounded("cpu_us_per_connect", micros / count as f64, 1);
    }
    run.report.set_faults("forgotten", (count - resumed) as u64);

    check_wills(run, watcher, count)?;
    let first = connections.swap_remove(0).into_client();
    let is_reached = is_reached(run, first, &devices.topic(0))?;
    run.report.set_faults("lost", u64::from(!is_reached));
    connections.into_iter().try_for_each(Connection::disconnect)?;
    end_sessions(run, &devices, count)
}

/// Returns the connections, and how many of them found a session.
fn connect_all(
    count: usize,
    send_connect: impl Fn(usize) -> Result<Connection>,
) -> Result<(Vec<Connection>, usize)> {
    let mut connections = Vec::with_capacity(count);
    let mut resumed = 0;
    for oldest in 0..count {
        while connections.len() < count.min(oldest + AT_ONCE) {
            connections.push(send_connect(connections.len())?);
        }
        let connack = connections[oldest].await_connack();
        let connack = connack.with_context(|| format!("after {oldest} connections"))?;
        resumed += usize::from(connack.has_session);
    }
    Ok((connections, resumed))
}

/// Each device's will must have come once.
fn check_wills(run: &mut Run, mut watcher: Connection, count: usize) -> Result<()> {
    let mut ledger = Ledger::new(count, run.body.len());
    let place = ledger.add_subscriber();
    for device in 0..count {
        ledger.record_sent(device, 1);
    }
    for received in 0..count {
        let will = watcher.receive_message().with_context(|| format!("after {received} wills"))?;
        ledger.record_received(place, &will);
    }
    run.report.set_faults("wills_lost", ledger.missing());
    watcher.disconnect()
}

fn end_sessions(run: &Run, devices: &Devices, count: usize) -> Result<()> {
    let start_clean =
        |number| Connection::send_connect(run.target, &devices.client_id(number), Version::V3);
    let (connections, _) = connect_all(count, start_clean)?;
    connections.into_iter().try_for_each(Connection::reset)
}
