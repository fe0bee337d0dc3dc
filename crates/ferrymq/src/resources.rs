//! What the operating system says of this process and its disk, and when that is an alarm.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use ferrymq_broker::StorageKind;
use ferrymq_broker::{Alarm, Broker, ResourceMonitor};
use ferrymq_management::{DiskAlarm, Resources};
use ferrymq_replication::Cluster;
use ferrymq_store::Store;
use parking_lot::Mutex;
use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System};

const MEMORY_CAUSE: &str = "memory use is above vm_memory_high_watermark";
/// Finding the largest backlogs takes a look at every queue, so the answer is kept this long.
const BACKLOGS_MAX_AGE: Duration = Duration::from_secs(2);

/// The queues keep messages in this part of the memory limit.
const BUDGET_DIVISOR: u64 = 8;

/// Past these there is an alarm, which holds publishers back.
#[derive(Debug)]
pub(crate) struct ResourceLimits {
    pub memory: Limit,
    pub disk_free: Limit,
}

impl Default for ResourceLimits {
    fn default() -> Self {
        Self { memory: Limit::ShareOfMemory(0.6), disk_free: Limit::Bytes(50_000_000) }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Limit {
    Bytes(u64),
    /// A share of the machine's memory, or of the container's if that is less.
    ShareOfMemory(f64),
}

pub(crate) struct MachineMonitor {
    broker: Weak<Broker>,
    store: Weak<Store>,
    data_dir: PathBuf,
    /// The machine's memory, or the container's if that is less.
    total_memory: Option<u64>,
    memory_limit: AtomicU64,
    disk_free_limit: AtomicU64,
    is_disk_unmeasured: AtomicBool,
    /// The backlogs that were last named, with where they lie and when they were found.
    backlogs: Mutex<Option<(StorageKind, Instant, String)>>,
}

/// The room for messages, at one moment.
struct Space {
    disk_free: rustix::io::Result<u64>,
    /// Whether the store has found its disk full. A quota may do that to one that looks empty.
    is_store_full: bool,
    /// What a cluster's logs may still grow by, or why they must not.
    replicated_headroom: Result<u64, String>,
}

impl MachineMonitor {
    /// From now on, the broker raises its alarms by what this measures.
    pub(crate) fn start(
        broker: &Arc<Broker>,
        store: &Arc<Store>,
        data_dir: &Path,
        limits: &ResourceLimits,
    ) -> Arc<Self> {
        let total_memory = of_process(|system, process| {
            let of_container = process.cgroup_limits().map(|it| it.total_memory);
            system.total_memory().min(of_container.unwrap_or(u64::MAX))
        });
        let monitor = Arc::new(Self {
            broker: Arc::downgrade(broker),
            store: Arc::downgrade(store),
            data_dir: data_dir.to_owned(),
            total_memory,
            memory_limit: u64::MAX.into(),
            disk_free_limit: 0.into(),
            is_disk_unmeasured: AtomicBool::new(false),
            backlogs: Mutex::default(),
        });
        monitor.set_memory_limit(limits.memory);
        monitor.set_disk_free_limit(limits.disk_free);
        broker.alarms.watch(monitor.clone());
        monitor
    }

    /// This also sizes the broker's budget for messages.
    pub(crate) fn set_memory_limit(&self, limit: Limit) {
        let Some((bytes, broker)) = self.bytes(limit).zip(self.broker.upgrade()) else { return };
        self.memory_limit.store(bytes, Ordering::Relaxed);
        broker.context.memory.set_limit((bytes / BUDGET_DIVISOR).try_into().unwrap_or(usize::MAX));
    }

    pub(crate) fn set_disk_free_limit(&self, limit: Limit) {
        self.disk_free_limit.store(self.bytes(limit).unwrap_or(0), Ordering::Relaxed);
    }

    fn bytes(&self, limit: Limit) -> Option<u64> {
        match limit {
            Limit::Bytes(bytes) => Some(bytes),
            Limit::ShareOfMemory(share) => self.total_memory.map(|it| (it as f64 * share) as u64),
        }
    }

    fn memory_limit(&self) -> u64 {
        self.memory_limit.load(Ordering::Relaxed)
    }

    fn disk_free_limit(&self) -> u64 {
        self.disk_free_limit.load(Ordering::Relaxed)
    }

    /// This also counts the descriptors, which takes long.
    pub(crate) fn report(&self) -> Resources {
        // An alarm that is reported must also hold publishers back.
        if let Some(broker) = self.broker.upgrade() {
            broker.alarms.read_monitor();
        }
        let memory = self.memory();
        let space = self.space();
        let (files, files_limit) =
            of_process(|_, it| (it.open_files(), it.open_files_limit())).unwrap_or_default();
        Resources {
            memory,
            memory_limit: self.memory_limit(),
            memory_alarm: (memory > self.memory_limit()).then(|| MEMORY_CAUSE.to_owned()),
            disk_free: space.disk_free.map_err(|error| error.to_string()),
            disk_free_limit: self.disk_free_limit(),
            disk_alarm: self.disk_alarm(&space),
            files: files.unwrap_or(0) as u64,
            files_limit: files_limit.unwrap_or(0) as u64,
        }
    }

    /// Memory that has been freed raises no alarm, and keeps none up.
    pub(crate) fn memory(&self) -> u64 {
        let resident = || memory_stats::memory_stats().map_or(0, |it| it.physical_mem as u64);
        let memory = resident();
        if memory <= self.memory_limit() {
            return memory;
        }
        // An allocator at rest keeps what has been freed.
        mimalloc::collect(true);
        resident()
    }

    fn space(&self) -> Space {
        let broker = self.broker.upgrade();
        let cluster = broker.as_ref().and_then(|it| Cluster::of(it));
        Space {
            disk_free: self.disk_free(),
            is_store_full: self.store.upgrade().is_some_and(|store| store.is_short_of_space()),
            replicated_headroom: cluster.map_or(Ok(u64::MAX), |it| it.storage_headroom()),
        }
    }

    /// The log says when the disk can no longer be measured, and when it can again.
    pub(crate) fn disk_free(&self) -> rustix::io::Result<u64> {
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

    /// What is short of space, and by which limit. A disk that cannot be measured raises no alarm
    /// until the store finds it full.
    fn shortage(&self, space: &Space) -> Option<(StorageKind, String)> {
        if let Err(cause) = &space.replicated_headroom {
            Some((StorageKind::ReplicatedLog, cause.clone()))
        } else if let Some(free) = space.disk_free.ok().filter(|it| *it < self.disk_free_limit()) {
            let [free, limit] = [free, self.disk_free_limit()].map(|it| it / 1_000_000);
            let cause = format!("free disk space, {free} MB, is below disk_free_limit, {limit} MB");
            Some((StorageKind::DataFolder, cause))
        } else {
            let cause = "the data folder's disk, or its quota, is full";
            space.is_store_full.then(|| (StorageKind::DataFolder, cause.to_owned()))
        }
    }

    fn disk_alarm(&self, space: &Space) -> Option<DiskAlarm> {
        let (storage, shortage) = self.shortage(space)?;
        let place = match storage {
            StorageKind::DataFolder => "",
            StorageKind::ReplicatedLog => " in this node's shards",
        };
        let cause = match &*self.largest_backlogs(storage) {
            "" => format!("{shortage}; no queue{place} has a backlog"),
            backlogs => format!("{shortage}; the largest backlogs{place}: {backlogs}"),
        };
        Some(DiskAlarm { shortage, cause })
    }

    fn largest_backlogs(&self, storage: StorageKind) -> String {
        let mut last = self.backlogs.lock();
        last.take_if(|(of, found, _)| *of != storage || found.elapsed() > BACKLOGS_MAX_AGE);
        let (_, _, names) = last.get_or_insert_with(|| {
            let backlogs = self.broker.upgrade().map(|it| it.largest_backlogs(storage));
            (storage, Instant::now(), backlogs.unwrap_or_default().join(", "))
        });
        names.clone()
    }
}

impl ResourceMonitor for MachineMonitor {
    fn memory_used(&self) -> Option<u64> {
        Some(self.memory())
    }

    fn headroom(&self) -> Result<u64, Alarm> {
        let memory = self.memory();
        let space = self.space();
        let in_memory = self.memory_limit().checked_sub(memory).ok_or(Alarm::Memory)?;
        if self.shortage(&space).is_some() {
            return Err(Alarm::Disk);
        }
        let on_disk =
            space.disk_free.map_or(u64::MAX, |free| free.saturating_sub(self.disk_free_limit()));
        Ok(in_memory.min(on_disk).min(space.replicated_headroom.unwrap_or(0)))
    }

    fn cause(&self, alarm: Alarm) -> Option<String> {
        match alarm {
            Alarm::Memory => Some(MEMORY_CAUSE.to_owned()),
            Alarm::Disk => self.disk_alarm(&self.space()).map(|it| it.cause),
            Alarm::NoQuorum => None,
        }
    }
}

fn of_process<T>(read: impl FnOnce(&System, &Process) -> T) -> Option<T> {
    let mut system = System::new().ok()?;
    let pid = Pid::from_u32(std::process::id());
    system.refresh_memory();
    let nothing = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, nothing);
    system.process(pid).map(|process| read(&system, process))
}
