//! CPU time and memory of a process or thread, from Linux's /proc.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

#[derive(Clone)]
pub struct Probe {
    directory: PathBuf,
}

#[derive(Clone, Copy)]
pub struct Usage {
    /// User and system time together.
    pub cpu_seconds: f64,
    pub rss_bytes: u64,
    /// The part of the RSS that no file backs.
    pub anonymous_bytes: u64,
    /// The highest RSS since the process started.
    pub peak_rss_bytes: u64,
}

impl Probe {
    pub fn process(pid: u32) -> Self {
        Self { directory: format!("/proc/{pid}").into() }
    }

    /// The calling thread. The probe can be read from any other.
    pub fn this_thread() -> Self {
        let thread = rustix::thread::gettid().as_raw_nonzero();
        Self { directory: format!("/proc/self/task/{thread}").into() }
    }

    pub fn read(&self) -> Result<Usage> {
        let stat = self.file("stat")?;
        let status = self.file("status")?;
        let ticks = cpu_ticks(&stat).context("no CPU time in /proc")?;
        let bytes = |field| memory_bytes(&status, field).context("no memory figures in /proc");
        Ok(Usage {
            cpu_seconds: ticks as f64 / rustix::param::clock_ticks_per_second() as f64,
            rss_bytes: bytes("VmRSS:")?,
            anonymous_bytes: bytes("RssAnon:")?,
            peak_rss_bytes: bytes("VmHWM:")?,
        })
    }

    fn file(&self, name: &str) -> Result<String> {
        let path = self.directory.join(name);
        fs::read_to_string(&path).with_context(|| format!("reading {}", path.display()))
    }
}

fn cpu_ticks(stat: &str) -> Option<u64> {
    // utime and stime are the 12th and 13th fields after the name, which may contain anything.
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace().skip(11);
    Some(fields.next()?.parse::<u64>().ok()? + fields.next()?.parse::<u64>().ok()?)
}

fn memory_bytes(status: &str, field: &str) -> Option<u64> {
    let value = status.lines().find_map(|line| line.strip_prefix(field))?;
    Some(value.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
}
