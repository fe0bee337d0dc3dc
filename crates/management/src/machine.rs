//! What the operating system says of this process and its disk, and when that is an alarm.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use ferrymq_broker::cluster::Medium;
use ferrymq_broker::{Alarm, Broker, Gauge};
use parking_lot::Mutex;
use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System};

use crate::{Limit, Management, Node, Settings};

pub(crate) const MEMORY_CAUSE: &str = "memory use is above vm_memory_high_watermark";
/// Finding the largest backlogs takes a look at every queue, so the answer is kept this long.
const BACKLOGS_MAX_AGE: Duration = Duration::from_secs(2);

pub(crate) struct Machine {
    pub node_name: String,
    pub started: Instant,
    broker: Weak<Broker>,
    node: Weak<dyn Node>,
    data_dir: PathBuf,
    memory_limit: u64,
    disk_free_limit: u64,
    is_disk_unmeasured: AtomicBool,
    /// The last that were named, with where they lie and when they were found.
    backlogs: Mutex<Option<(Medium, Instant, String)>>,
}

/// All in bytes, or descriptors.
pub(crate) struct Resources {
    pub memory: u64,
    pub memory_limit: u64,
    pub disk_free: rustix::io::Result<u64>,
    pub disk_free_limit: u64,
    is_store_short: bool,
    /// What a cluster's logs may still grow by, or why they must not.
    replicated_headroom: Result<u64, String>,
    pub files: u64,
    pub files_limit: u64,
}

impl Resources {
    pub(crate) fn has_memory_alarm(&self) -> bool {
        self.memory > self.memory_limit
    }

    pub(crate) fn has_disk_alarm(&self) -> bool {
        self.disk_shortage().is_some()
    }

    /// What is short of space, and by which limit. A disk that cannot be measured raises no alarm
    /// until the store finds it full.
    pub(crate) fn disk_shortage(&self) -> Option<(Medium, String)> {
        if let Err(cause) = &self.replicated_headroom {
            Some((Medium::ReplicatedLog, cause.clone()))
        } else if let Some(free) = self.disk_free.ok().filter(|it| *it < self.disk_free_limit) {
            let [free, limit] = [free, self.disk_free_limit].map(|it| it / 1_000_000);
            let cause = format!("free disk space, {free} MB, is below disk_free_limit, {limit} MB");
            Some((Medium::DataFolder, cause))
        } else {
            let cause = "the data folder's disk, or its quota, is full";
            self.is_store_short.then(|| (Medium::DataFolder, cause.to_owned()))
        }
    }
}

impl Machine {
    pub(crate) fn new(broker: &Arc<Broker>, node: &Arc<dyn Node>, settings: &Settings) -> Self {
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
            broker: Arc::downgrade(broker),
            node: Arc::downgrade(node),
            data_dir: node.data_dir().to_owned(),
            memory_limit: bytes(settings.memory_limit, u64::MAX),
            disk_free_limit: bytes(settings.disk_free_limit, 0),
            is_disk_unmeasured: AtomicBool::new(false),
            backlogs: Mutex::default(),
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

    /// The log says when the disk can no longer be measured, and when it can again.
    fn disk_free(&self) -> rustix::io::Result<u64> {
        let free = rustix::fs::statvfs(&self.data_dir).map(|it| it.f_bavail * it.f_frsize);
        match (self.is_disk_unmeasured.swap(free.is_err(), Ordering::Relaxed), free) {
            (false, Err(error)) => tracing::warn!(
                folder = ?self.data_dir,
                "cannot measure the disk, so disk_free_limit has no effect: {error}"
            ),
            (true, Ok(_)) => tracing::info!("the disk can be measured again"),
            _ => {}
        }
        free
    }

    /// Without the descriptors, which take long to count.
    fn measure(&self) -> Resources {
        let broker = self.broker.upgrade();
        let cluster = broker.as_ref().and_then(|it| it.cluster());
        Resources {
            memory: self.memory(),
            memory_limit: self.memory_limit,
            disk_free: self.disk_free(),
            disk_free_limit: self.disk_free_limit,
            is_store_short: self.node.upgrade().is_some_and(|node| node.is_short_of_space()),
            replicated_headroom: cluster.map_or(Ok(u64::MAX), |it| it.storage_headroom()),
            files: 0,
            files_limit: 0,
        }
    }

    /// The limit that raises the disk alarm, and what holds the space. It names queues of every
    /// virtual host, so it is not for every user.
    pub(crate) fn disk_alarm_cause(&self, resources: &Resources) -> Option<String> {
        let (medium, shortage) = resources.disk_shortage()?;
        let place = match medium {
            Medium::DataFolder => "",
            Medium::ReplicatedLog => " in this node's shards",
        };
        Some(match &*self.largest_backlogs(medium) {
            "" => format!("{shortage}; no queue{place} has a backlog"),
            backlogs => format!("{shortage}; the largest backlogs{place}: {backlogs}"),
        })
    }

    fn largest_backlogs(&self, medium: Medium) -> String {
        let mut last = self.backlogs.lock();
        last.take_if(|(of, found, _)| *of != medium || found.elapsed() > BACKLOGS_MAX_AGE);
        let (_, _, names) = last.get_or_insert_with(|| {
            let backlogs = self.broker.upgrade().map(|it| it.largest_backlogs(medium));
            (medium, Instant::now(), backlogs.unwrap_or_default().join(", "))
        });
        names.clone()
    }
}

impl Gauge for Machine {
    fn headroom(&self) -> Result<u64, Alarm> {
        let it = self.measure();
        if it.has_memory_alarm() {
            return Err(Alarm::Memory);
        } else if it.has_disk_alarm() {
            return Err(Alarm::Disk);
        }
        let on_disk = it.disk_free.map_or(u64::MAX, |free| free - it.disk_free_limit);
        Ok((it.memory_limit - it.memory).min(on_disk).min(it.replicated_headroom.unwrap_or(0)))
    }

    fn cause(&self, alarm: Alarm) -> Option<String> {
        match alarm {
            Alarm::Memory => Some(MEMORY_CAUSE.to_owned()),
            Alarm::Disk => self.disk_alarm_cause(&self.measure()),
        }
    }
}

impl Management {
    pub(crate) fn resources(&self) -> Resources {
        // So that an alarm that is reported also holds publishers back.
        self.broker.read_gauge();
        let resources = self.machine.measure();
        let files =
            of_process(|_, it| [it.open_files(), it.open_files_limit()]).unwrap_or_default();
        let [files, files_limit] = files.map(|it| it.unwrap_or(0) as u64);
        Resources { files, files_limit, ..resources }
    }
}

fn of_process<T>(read: impl FnOnce(&System, &Process) -> T) -> Option<T> {
    let (mut system, pid) = (System::new().ok()?, Pid::from_u32(std::process::id()));
    system.refresh_memory();
    let nothing = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, nothing);
    system.process(pid).map(|process| read(&system, process))
}
