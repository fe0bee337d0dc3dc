//! What the operating system says of this process and its disk, and when that is an alarm.

use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Instant;

use ferrymq_broker::{Alarm, Broker, Gauge};
use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System};

use crate::answer::Error;
use crate::{Limit, Management, Node, Settings};

pub(crate) struct Machine {
    pub node_name: String,
    pub started: Instant,
    node: Weak<dyn Node>,
    data_dir: PathBuf,
    memory_limit: u64,
    disk_free_limit: u64,
}

/// All in bytes, or descriptors.
pub(crate) struct Resources {
    pub memory: u64,
    pub memory_limit: u64,
    pub disk_free: u64,
    pub disk_free_limit: u64,
    is_store_short: bool,
    pub files: u64,
    pub files_limit: u64,
}

impl Resources {
    pub(crate) fn has_memory_alarm(&self) -> bool {
        self.memory > self.memory_limit
    }

    pub(crate) fn has_disk_alarm(&self) -> bool {
        self.is_store_short || self.disk_free < self.disk_free_limit
    }
}

impl Machine {
    pub(crate) fn new(broker: &Broker, node: &Arc<dyn Node>, settings: &Settings) -> Self {
        let total = of_process(|system, process| {
            let of_container = process.cgroup_limits().map(|it| it.total_memory);
            system.total_memory().min(of_container.unwrap_or(u64::MAX))
        });
        let bytes = |limit, if_unknown| match limit {
            Limit::Bytes(bytes) => bytes,
            Limit::ShareOfMemory(share) => {
                total.map_or(if_unknown, |it| (it as f64 * share) as u64)
            }
        };
        let host = System::host_name().unwrap_or_else(|_| "localhost".to_owned());
        Self {
            node_name: broker
                .cluster()
                .map_or(format!("ferrymq@{host}"), |it| it.name().to_string()),
            started: Instant::now(),
            node: Arc::downgrade(node),
            data_dir: node.data_dir().to_owned(),
            memory_limit: bytes(settings.memory_limit, u64::MAX),
            disk_free_limit: bytes(settings.disk_free_limit, 0),
        }
    }

    /// Memory that has been freed raises no alarm, and keeps none up.
    fn memory(&self) -> u64 {
        let resident = || memory_stats::memory_stats().map_or(0, |it| it.physical_mem as u64);
        match (resident(), self.node.upgrade()) {
            (memory, Some(node)) if memory > self.memory_limit => {
                node.release_memory();
                resident()
            }
            (memory, _) => memory,
        }
    }

    /// Without the descriptors, which take long to count.
    fn measure(&self) -> rustix::io::Result<Resources> {
        let disk = rustix::fs::statvfs(&self.data_dir)?;
        Ok(Resources {
            memory: self.memory(),
            memory_limit: self.memory_limit,
            disk_free: disk.f_bavail * disk.f_frsize,
            disk_free_limit: self.disk_free_limit,
            is_store_short: self.node.upgrade().is_some_and(|node| node.is_short_of_space()),
            files: 0,
            files_limit: 0,
        })
    }
}

impl Gauge for Machine {
    fn headroom(&self) -> Result<u64, Alarm> {
        match self.measure() {
            Ok(it) if it.has_memory_alarm() => Err(Alarm::Memory),
            Ok(it) if it.has_disk_alarm() => Err(Alarm::Disk),
            Ok(it) => Ok((it.memory_limit - it.memory).min(it.disk_free - it.disk_free_limit)),
            Err(_) => Ok(0),
        }
    }
}

impl Management {
    pub(crate) fn resources(&self) -> Result<Resources, Error> {
        // So that an alarm that is reported also holds publishers back.
        self.broker.read_gauge();
        let resources = self.machine.measure();
        let resources = resources.map_err(|error| {
            Error::unavailable(format_args!("cannot measure the disk: {error}"))
        })?;
        let files =
            of_process(|_, it| [it.open_files(), it.open_files_limit()]).unwrap_or_default();
        let [files, files_limit] = files.map(|it| it.unwrap_or(0) as u64);
        Ok(Resources { files, files_limit, ..resources })
    }
}

fn of_process<T>(read: impl FnOnce(&System, &Process) -> T) -> Option<T> {
    let (mut system, pid) = (System::new().ok()?, Pid::from_u32(std::process::id()));
    system.refresh_memory();
    let nothing = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, nothing);
    system.process(pid).map(|process| read(&system, process))
}
