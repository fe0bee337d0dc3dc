//! Keeps a storm of connections or refusals from slowing the broker or filling the disk.
//!
//! Each kind of line, which is a place in the code, has an allowance of bytes that is refilled at a
//! fixed rate. A line beyond that is left out before it is formatted, and is counted. The record of
//! changes by administrators is exempt.

use std::collections::HashMap;
use std::fmt::{Debug, Write};
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferrymq_broker::AUDIT;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tracing::callsite::Identifier;
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::subscriber::Interest;
use tracing::{Event, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Filter, Layer};

const BYTES_PER_SECOND: u32 = 1 << 10;
/// A kind that has been quiet may write this long's worth at once.
const BURST: Duration = Duration::from_secs(256);
/// About what a line has beside its fields: the time and the level.
const LINE_OVERHEAD: usize = 40;
const REPORT_DELAY: Duration = Duration::from_secs(60);

/// As a filter it leaves lines out, and as a layer behind that filter it measures the rest.
#[derive(Clone)]
pub(crate) struct LogAllowance {
    kinds: Arc<Mutex<HashMap<Identifier, Kind>>>,
    runtime: Handle,
}

struct Kind {
    /// The message of its first line.
    message: String,
    /// When the allowance is whole again.
    refilled_at: Instant,
    left_out: u64,
}

impl LogAllowance {
    pub(crate) fn new(runtime: Handle) -> Self {
        Self { kinds: Arc::default(), runtime }
    }

    /// Logs how many lines of each kind have been left out since the last report.
    pub(crate) fn report(&self) {
        let mut kinds = self.kinds.lock();
        let affected = kinds.values_mut().filter(|it| it.left_out > 0);
        let counts: Vec<_> =
            affected.map(|it| (mem::take(&mut it.left_out), it.message.clone())).collect();
        drop(kinds);
        for (count, like) in counts {
            tracing::warn!(count, ?like, "left out lines of the log that came too fast");
        }
    }

    fn report_later(&self) {
        let this = self.clone();
        self.runtime.spawn(async move {
            tokio::time::sleep(REPORT_DELAY).await;
            this.report();
        });
    }
}

impl<S> Filter<S> for LogAllowance {
    fn enabled(&self, line: &Metadata, _: &Context<S>) -> bool {
        let mut kinds = self.kinds.lock();
        let is_spent = |kind: &&mut Kind| kind.refilled_at > Instant::now() + BURST;
        let Some(kind) = kinds.get_mut(&line.callsite()).filter(is_spent) else { return true };
        kind.left_out += 1;
        let is_first = kind.left_out == 1;
        drop(kinds);
        if is_first {
            self.report_later();
        }
        false
    }

    fn callsite_enabled(&self, _: &'static Metadata) -> Interest {
        Interest::sometimes()
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::TRACE)
    }
}

impl<S: Subscriber> Layer<S> for LogAllowance {
    fn on_event(&self, line: &Event, _: Context<S>) {
        if line.metadata().target() == AUDIT {
            return;
        }
        let mut text = LineText::default();
        line.record(&mut text);
        let bytes = LINE_OVERHEAD + text.message.len() + text.fields.len();
        let cost = Duration::from_secs(bytes as u64) / BYTES_PER_SECOND;
        let now = Instant::now();
        let first = || Kind { message: text.message, refilled_at: now, left_out: 0 };
        let mut kinds = self.kinds.lock();
        let kind = kinds.entry(line.metadata().callsite()).or_insert_with(first);
        kind.refilled_at = kind.refilled_at.max(now) + cost;
    }
}

#[derive(Default)]
struct LineText {
    message: String,
    fields: String,
}

impl Visit for LineText {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        _ = match field.name() {
            "message" => write!(self.message, "{value:?}"),
            name => write!(self.fields, " {name}={value:?}"),
        };
    }
}
