//! Where the log goes, and in which form.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::panic;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use ferrymq_supervisor::{before_exit, keep_running};
use parking_lot::Mutex;
use tokio::runtime::{self, Runtime};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::{FilterExt, Targets};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Layer, Registry};
use tracing_subscriber::{fmt, reload};

use crate::log_allowance::LogAllowance;
use crate::log_queue::LogQueue;

/// How long a [`flush`] waits for a destination that has stalled.
const FLUSH_TIME: Duration = Duration::from_secs(5);

/// A queue for each destination, once the log has started.
static QUEUES: OnceLock<Vec<Arc<LogQueue>>> = OnceLock::new();
/// What gives each filter of the log another level.
static LEVEL_SETTERS: Mutex<Vec<LevelSetter>> = Mutex::new(Vec::new());
static ALLOWANCE: OnceLock<LogAllowance> = OnceLock::new();

type LevelSetter = Box<dyn Fn(LevelFilter) + Send>;

/// What logrotate's rules and operators send to daemons. Each would otherwise end the process.
const REOPENING_SIGNALS: [(&str, SignalKind); 3] = [
    ("SIGHUP", SignalKind::hangup()),
    ("SIGUSR1", SignalKind::user_defined1()),
    ("SIGUSR2", SignalKind::user_defined2()),
];

#[derive(Debug)]
pub(crate) struct LogSettings {
    pub level: LevelFilter,
    pub has_console: bool,
    pub console: LogFormat,
    pub file: LogFormat,
    pub folder: Option<PathBuf>,
    /// This is `None` unless the settings name a file, or say that there is none.
    pub file_name: Option<Option<PathBuf>>,
    /// Whether SIGHUP also reloads settings, and so has a line of its own.
    pub is_reloaded_on_hangup: bool,
}

#[derive(Debug, Default)]
pub(crate) struct LogFormat {
    pub level: Option<LevelFilter>,
    pub is_json: bool,
}

impl Default for LogSettings {
    fn default() -> Self {
        Self {
            level: LevelFilter::INFO,
            has_console: true,
            console: LogFormat::default(),
            file: LogFormat::default(),
            folder: None,
            file_name: None,
            is_reloaded_on_hangup: false,
        }
    }
}

impl LogSettings {
    /// A file that cannot be written is no reason to stay down: settings that came from RabbitMQ
    /// often name a folder that is RabbitMQ's own.
    pub(crate) fn start(&self, data_dir: &Path, runtime: &Runtime) -> Result<()> {
        let mut layers = Vec::new();
        let mut queues = Vec::new();
        let mut file_queue = None;
        let mut failure = None;
        let mut most_verbose = LevelFilter::OFF;
        if let Some(path) = self.file_path(data_dir) {
            match open(&path) {
                Ok(file) => {
                    let mut file = LogFile { path, file };
                    let queue = start_queue("the log file", move |line| file.write(line))?;
                    most_verbose = self.level_of(&self.file);
                    layers.push(self.layer(&self.file, queue.clone()));
                    queues.push(queue.clone());
                    file_queue = Some(queue);
                }
                Err(error) => failure = Some((path, error)),
            }
        }
        if self.has_console || failure.is_some() {
            let queue = start_queue("standard error", |line| io::stderr().write_all(line))?;
            most_verbose = most_verbose.max(self.level_of(&self.console));
            layers.push(self.layer(&self.console, queue.clone()));
            queues.push(queue);
        }
        QUEUES.get_or_init(|| queues);
        flush_before_failures();
        let allowance = ALLOWANCE.get_or_init(|| LogAllowance::new(runtime.handle().clone()));
        layers.push(Box::new(allowance.clone()));
        let wanted = adjustable(most_verbose, wanted_targets);
        let layers = layers.with_filter(wanted.and(allowance.clone()));
        tracing::subscriber::set_global_default(Registry::default().with(layers))?;
        if let Some((file, error)) = failure {
            tracing::error!(?file, %error, "logging here instead; change log.file or log.dir");
        }
        let _context = runtime.enter();
        for (name, kind) in REOPENING_SIGNALS {
            // The stream outlives a restart of its task, so that no signal is missed.
            let signals = tokio::sync::Mutex::new(signal(kind)?);
            let file_queue = file_queue.clone();
            let told =
                (!(self.is_reloaded_on_hangup && kind == SignalKind::hangup())).then_some(name);
            runtime.spawn(async move {
                keep_running(name, || reopen_on(&signals, told, file_queue.as_deref())).await;
            });
        }
        Ok(())
    }

    /// A collector of JSON lines usually reads standard output too.
    pub(crate) fn allows_banner(&self) -> bool {
        !(self.has_console && self.console.is_json)
    }

    pub(crate) fn file_path(&self, data_dir: &Path) -> Option<PathBuf> {
        let is_implied = self.folder.is_some() || !self.has_console;
        let name = self.file_name.clone().unwrap_or(is_implied.then(|| "ferrymq.log".into()))?;
        Some(self.folder.clone().unwrap_or_else(|| data_dir.join("log")).join(name))
    }

    fn level_of(&self, form: &LogFormat) -> LevelFilter {
        form.level.unwrap_or(self.level)
    }

    fn layer(
        &self,
        form: &LogFormat,
        queue: Arc<LogQueue>,
    ) -> Box<dyn Layer<Registry> + Send + Sync> {
        let level = adjustable(self.level_of(form), |level| level);
        let layer = fmt::layer().with_writer(queue).with_target(false).log_internal_errors(false);
        if form.is_json {
            layer.json().flatten_event(true).with_filter(level).boxed()
        } else {
            layer.with_filter(level).boxed()
        }
    }
}

/// The cluster says what matters of its NATS client in its own words.
fn wanted_targets(level: LevelFilter) -> Targets {
    Targets::new().with_default(level).with_target("async_nats", LevelFilter::OFF)
}

/// A filter that [`set_level`] makes anew.
fn adjustable<F: Send + Sync + 'static>(
    level: LevelFilter,
    make: fn(LevelFilter) -> F,
) -> reload::Layer<F, Registry> {
    let (filter, handle) = reload::Layer::new(make(level));
    LEVEL_SETTERS.lock().push(Box::new(move |level| _ = handle.reload(make(level))));
    filter
}

/// Sets the level of every destination.
pub(crate) fn set_level(level: LevelFilter) {
    LEVEL_SETTERS.lock().iter().for_each(|set| set(level));
}

/// Blocks until the lines so far are written. Call it before the process ends or is replaced.
pub(crate) fn flush() {
    if let Some(allowance) = ALLOWANCE.get() {
        allowance.report();
    }
    let deadline = Instant::now() + FLUSH_TIME;
    for queue in QUEUES.get().into_iter().flatten() {
        queue.flush_by(deadline);
    }
}

/// A panic may end the process, and the lines before it tell how it came about.
fn flush_before_failures() {
    before_exit(flush);
    let report_panic = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        flush();
        report_panic(panic);
    }));
}

fn start_queue(
    destination: &'static str,
    write: impl FnMut(&[u8]) -> io::Result<()> + Send + 'static,
) -> io::Result<Arc<LogQueue>> {
    LogQueue::start(write, move |total| {
        tracing::error!(total, "lost lines of the log, since {destination} was too slow or failed");
    })
}

/// Keeps the signals that reopen the log from ending a broker whose log has not yet started.
pub(crate) fn catch_signals() -> io::Result<()> {
    // Tokio's handler of a signal stays for the life of the process, and outlasts this runtime.
    let runtime = runtime::Builder::new_current_thread().enable_io().build()?;
    let _context = runtime.enter();
    REOPENING_SIGNALS.into_iter().try_for_each(|(_, kind)| signal(kind).map(drop))
}

async fn reopen_on(
    signals: &tokio::sync::Mutex<Signal>,
    name: Option<&str>,
    file: Option<&LogQueue>,
) {
    let mut signals = signals.lock().await;
    while signals.recv().await.is_some() {
        if let Some(file) = file {
            // Even an empty line reopens the file, whatever the level.
            file.push(Vec::new());
        }
        if let Some(name) = name {
            tracing::info!("got {name}, which reopens a log file; new settings need a restart");
        }
    }
}

struct LogFile {
    path: PathBuf,
    file: File,
}

impl LogFile {
    /// Opens the path anew once the file has been moved away, as RabbitMQ does, whose rules for
    /// logrotate therefore send no signal. While that fails, the old file is better than none.
    fn write(&mut self, line: &[u8]) -> io::Result<()> {
        let identity = |it: fs::Metadata| (it.dev(), it.ino());
        if self.path.metadata().map(identity).ok() != self.file.metadata().map(identity).ok()
            && let Ok(new) = open(&self.path)
        {
            self.file = new;
        }
        self.file.write_all(line)
    }
}

fn open(path: &Path) -> io::Result<File> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    File::options().append(true).create(true).mode(0o640).open(path)
}
