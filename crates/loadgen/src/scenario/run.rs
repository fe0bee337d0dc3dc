//! What every scenario works with.

use std::fmt::Display;
use std::hash::{BuildHasher, RandomState};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::engine::Engine;
use crate::link::Target;
use crate::options::Options;
use crate::payload;
use crate::probe::{Probe, Usage};
use crate::report::Report;
use crate::wire::{Publisher, mqtt};

/// A scenario's own window shrinks so that large payloads keep no more than this in flight.
const MOST_BYTES_IN_FLIGHT: usize = 8 << 20;
const SMALLEST_WINDOW: u64 = 4;

/// A broker is quiet once it spends less than this share of a core over one check.
const QUIET_CORES: f64 = 0.15;
const QUIET_CHECK: Duration = Duration::from_millis(100);
const LONGEST_WAIT_FOR_QUIET: Duration = Duration::from_secs(5);

pub struct Run<'a> {
    pub options: &'a Options,
    pub target: Target<'a>,
    pub body: Vec<u8>,
    pub mqtt_version: mqtt::Version,
    pub broker: Option<Probe>,
    pub report: Report,
    /// Part of every name, so that no run meets what another left behind.
    id: String,
}

impl<'a> Run<'a> {
    pub fn new(options: &'a Options) -> Self {
        Self {
            options,
            target: Target {
                offset: options.offset,
                deadline: Instant::now() + options.timeout,
                authority: None,
            },
            body: payload::blank(options.size),
            mqtt_version: mqtt::Version::V3,
            broker: options.pid.map(Probe::process),
            report: Report::default(),
            id: format!("lg{:08x}", RandomState::new().hash_one(()) as u32),
        }
    }

    pub fn with_size(&mut self, size: usize) -> &mut Self {
        self.report.set("size", size);
        self.body = payload::blank(size);
        self
    }

    pub fn with_tls(&mut self) -> Result<&mut Self> {
        let authority = self.options.authority.as_deref();
        self.target.authority = Some(authority.context("a TLS scenario needs --authority")?);
        Ok(self)
    }

    /// A name for a queue, an exchange or a routing key.
    pub fn name(&self, last: impl ToString) -> String {
        format!("{}.{}", self.id, last.to_string())
    }

    /// The MQTT topic that corresponds to the routing key `name(last)`.
    pub fn topic(&self, last: impl ToString) -> String {
        self.name(last).replace('.', "/")
    }

    /// Letters and digits only, and short enough for every MQTT broker.
    pub fn client_id(&self, role: char, index: impl Display) -> String {
        format!("{}{role}{index}", self.id)
    }

    /// Reports how many connections the scenario has, which is `usual` unless the options say.
    pub fn connections(&mut self, usual: usize) -> usize {
        let count = self.options.connections.map_or(usual, |it| it as usize);
        self.report.set("connections", count);
        count
    }

    pub fn mqtt(&self, role: char, index: usize) -> Result<mqtt::Connection> {
        mqtt::Connection::open(self.target, &self.client_id(role, index), self.mqtt_version)
    }

    pub fn broker_usage(&self) -> Result<Option<Usage>> {
        self.broker.as_ref().map(Probe::read).transpose()
    }

    /// Gives the broker time to finish tearing down the previous scenario, if it can be observed.
    pub fn await_quiet_broker(&mut self) -> Result<()> {
        let Some(broker) = &self.broker else {
            return Ok(());
        };
        let end = self.target.deadline.min(Instant::now() + LONGEST_WAIT_FOR_QUIET);
        while Instant::now() < end {
            let before = broker.read()?.cpu_seconds;
            thread::sleep(QUIET_CHECK);
            if broker.read()?.cpu_seconds - before < QUIET_CORES * QUIET_CHECK.as_secs_f64() {
                return Ok(());
            }
        }
        self.report.set("broker_was_busy", true);
        Ok(())
    }

    /// An engine with the scenario's `window`, unless the options call for another.
    pub fn engine(
        &mut self,
        publishers: Vec<Publisher>,
        copies: usize,
        window: u64,
    ) -> Result<Engine> {
        let fitting = (MOST_BYTES_IN_FLIGHT / (self.body.len() * copies)) as u64;
        let window = self.options.window.unwrap_or(window.min(fitting).max(SMALLEST_WINDOW));
        self.report.set("window", window);
        Engine::new(publishers, window, self.body.len())
    }

    /// Reports what became of the messages of a finished run.
    pub fn conclude(&mut self, engine: &Engine) -> Result<()> {
        self.report.set_outcome(engine);
        let in_time = Instant::now() < self.target.deadline;
        ensure!(in_time, "timed out; what counts as lost may still have been on its way");
        Ok(())
    }
}
