//! The shape most scenarios share: warm up, measure, wait for the stragglers, verify.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::Run;
use crate::engine::{Engine, Pace};
use crate::probe::{Probe, Usage};
use crate::schedule::Schedule;
use crate::wire::{Client, Publisher};

/// Messages in flight from one publisher to one subscriber: enough to keep a broker busy.
pub const WINDOW: u64 = 10_000;
/// Messages in flight when the broker answers for each.
pub const CONFIRM_WINDOW: u64 = 1000;
/// Publishers that each send one message at a time, and wait for its acknowledgement.
pub const LOCKSTEP_PUBLISHERS: usize = 50;

const PERCENTILES: [(&str, f64); 4] =
    [("p50_us", 0.5), ("p99_us", 0.99), ("p999_us", 0.999), ("max_us", 1.0)];

#[derive(Clone, Copy)]
pub enum Load {
    /// As much as the broker delivers with this many messages in flight.
    Flood { window: u64 },
    /// So many messages a second, unless the options give another rate. Latency is measured.
    Paced { rate: u64 },
}

impl Load {
    pub const LATENCY: Self = Self::Paced { rate: 10_000 };

    pub fn window(self) -> u64 {
        match self {
            Self::Flood { window } => window,
            Self::Paced { .. } => WINDOW,
        }
    }
}

/// Every subscriber is to receive every publisher's messages.
pub fn measure(
    run: &mut Run,
    publishers: Vec<Publisher>,
    subscribers: Vec<Client>,
    load: Load,
) -> Result<()> {
    let mut engine = run.engine(publishers, subscribers.len(), load.window())?;
    for subscriber in subscribers {
        engine.add_subscriber([subscriber])?;
    }
    drive(run, engine, load, Engine::run_until)
}

/// Measures latency while `flood` goes on. One thread serves both, so its own delays count too.
pub fn measure_beside(run: &mut Run, engine: Engine, mut flood: Engine) -> Result<()> {
    flood.pace = Pace::FLOOD;
    let start = Instant::now();
    drive(run, engine, Load::LATENCY, |engine, end| {
        while let now = Instant::now()
            && now < end
        {
            flood.step(now, Duration::ZERO)?;
            engine.step(Instant::now(), Duration::ZERO)?;
        }
        Ok(())
    })?;
    let delivered = flood.ledger.totals().delivered;
    run.report.set_rate("flood_msg_per_s", delivered, start.elapsed().as_secs_f64());
    flood.pace = Pace::STOPPED;
    flood.finish(run.target.deadline)?;
    run.report.set_faults("flood_lost", flood.ledger.missing());
    Ok(())
}

pub fn drive(
    run: &mut Run,
    mut engine: Engine,
    load: Load,
    mut run_until: impl FnMut(&mut Engine, Instant) -> Result<()>,
) -> Result<()> {
    let options = run.options;
    let deadline = run.target.deadline;
    let start = Instant::now();
    ensure!(start + options.warmup + options.seconds < deadline, "--timeout is too short");
    engine.pace = match load {
        Load::Flood { .. } => Pace::FLOOD,
        Load::Paced { rate } => {
            let rate = options.rate.unwrap_or(rate);
            Pace::Fixed(Schedule::new(rate, options.warmup, options.seconds))
        }
    };
    run_until(&mut engine, start + options.warmup)?;
    let before = Sample::take(run, &engine)?;
    run_until(&mut engine, start + options.warmup + options.seconds)?;
    let after = Sample::take(run, &engine)?;
    report_interval(run, &before, &after);

    if let Load::Flood { .. } = load {
        engine.pace = Pace::STOPPED;
    }
    engine.finish(deadline)?;
    if let Pace::Fixed(schedule) = &engine.pace {
        for (name, quantile) in PERCENTILES {
            run.report.set_rounded(name, schedule.latency_at(quantile).as_secs_f64() * 1e6, 1);
        }
    }
    run.conclude(&engine)?;
    ensure!(after.delivered > before.delivered, "nothing was delivered while measuring");
    Ok(())
}

struct Sample {
    time: Instant,
    delivered: u64,
    own: Usage,
    broker: Option<Usage>,
}

impl Sample {
    fn take(run: &Run, engine: &Engine) -> Result<Self> {
        Ok(Self {
            time: Instant::now(),
            delivered: engine.ledger.totals().delivered,
            own: Probe::this_thread().read()?,
            broker: run.broker_usage()?,
        })
    }
}

fn report_interval(run: &mut Run, before: &Sample, after: &Sample) {
    let report = &mut run.report;
    let seconds = (after.time - before.time).as_secs_f64();
    let delivered = after.delivered - before.delivered;
    report.set_rounded("seconds", seconds, 2);
    report.set_rate("msg_per_s", delivered, seconds);
    if let Some((before, after)) = before.broker.zip(after.broker) {
        let cpu_seconds = after.cpu_seconds - before.cpu_seconds;
        report.set_cpu_cost("cpu_s_per_million", cpu_seconds, delivered);
        report.set_memory(after);
        report.set_rounded("broker_cores", cpu_seconds / seconds, 2);
    }
    let own_seconds = after.own.cpu_seconds - before.own.cpu_seconds;
    report.set_rounded("loadgen_cores", own_seconds / seconds, 2);
}
