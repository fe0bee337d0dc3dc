//! One link, as its kind of work sees it: who it acts as, its status, and when it has to stop.

use std::fmt::{self, Display};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ferrymq_access::Principal;
use ferrymq_api::LinkState;
use ferrymq_broker::Broker;
use ferrymq_catalog::LinkParameter;
use ferrymq_net::Server;
use ferrymq_queue::{Discard, Place, Reading};
use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce};

use crate::Settings;
use crate::catalog_watch::CatalogWatch;
use crate::key::LinkKey;
use crate::status::{Report, Status};

/// What all links share.
pub(crate) struct Shared {
    pub broker: Arc<Broker>,
    /// The sessions of the ends that are this broker.
    pub server: Server,
    pub watch: Arc<CatalogWatch>,
    pub settings: Settings,
    /// A link that has started or stopped may have left a subscription behind.
    pub sweep_wanted: Notify,
}

/// What becomes of the messages that wait for a link that stops.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cleanup {
    Keep,
    /// The link has been deleted.
    Delete,
}

pub(crate) struct Link {
    pub shared: Arc<Shared>,
    pub key: LinkKey,
    pub id: String,
    pub maker: Principal,
    pub status: Status,
    pub stop: SetOnce<Cleanup>,
    /// This is set once what is published for the link is kept for it, as far as that depends on
    /// this broker alone.
    pub prepared: SetOnce<()>,
    /// This is set once the link has cleaned up, and another may take its place.
    pub stopped: SetOnce<()>,
    /// Whether the destination has refused a message for its `user_id`.
    pub moves_user_id: AtomicBool,
    /// The stored ones go with the virtual host, before the link can delete what they name.
    pub subscriptions: Mutex<Option<Arc<LinkParameter>>>,
}

impl Link {
    pub(crate) fn new(shared: Arc<Shared>, key: LinkKey, maker: Principal) -> Self {
        Self {
            shared,
            id: key.id(),
            key,
            maker,
            status: Status::default(),
            stop: SetOnce::new(),
            prepared: SetOnce::new(),
            stopped: SetOnce::new(),
            moves_user_id: AtomicBool::new(false),
            subscriptions: Mutex::default(),
        }
    }

    /// The link as it deletes what it has made, which its maker may no longer be allowed to.
    pub(crate) fn for_cleanup(shared: &Arc<Shared>, key: &LinkKey) -> Self {
        Self::new(shared.clone(), key.clone(), Principal::operator())
    }

    pub(crate) fn broker(&self) -> &Arc<Broker> {
        &self.shared.broker
    }

    pub(crate) fn report<T>(&self, change: impl FnOnce(&mut Report) -> T) -> Option<T> {
        self.status.report.lock().as_mut().map(change)
    }

    pub(crate) fn state(&self) -> Option<LinkState> {
        self.report(|it| it.state)
    }

    pub(crate) fn set_state(&self, state: LinkState) {
        let now = self.broker().now();
        self.report(|report| {
            if report.state != state {
                (report.state, report.since) = (state, now);
            }
        });
    }

    /// Both ends are connected.
    pub(crate) fn note_running(&self) {
        self.set_state(LinkState::Running);
        self.shared.sweep_wanted.notify_one();
        tracing::info!(link = ?self.key.to_string(), "a link is running");
    }

    /// The log has such errors at a bounded rate.
    pub(crate) fn note_error(&self, cause: &dyn Display) {
        let cause = cause.to_string();
        let event = format_args!("a link has had an error");
        self.broker().context.warnings.warn(event, 1, format_args!("{}: {cause}", self.key));
        let now = self.broker().now();
        self.report(|report| report.last_error = Some((now, cause)));
    }

    /// Accounts for a message that no destination would ever take.
    pub(crate) fn note_discard(&self, reason: Discard, cause: &dyn Display) {
        self.broker().context.discards.note(reason, 1, self);
        self.note_error(cause);
    }

    pub(crate) fn forwarded(&self) -> Reading {
        let [forwarded] = self.status.forwarded.read(self.broker().now());
        forwarded
    }

    pub(crate) fn count(&self, forwarded: u64, pending: usize) {
        if forwarded > 0 {
            self.status.forwarded.add(self.broker().now(), [(0, forwarded)]);
        }
        self.status.pending.store(pending as u64, Ordering::Relaxed);
    }
}

impl Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.key.fmt(f)
    }
}

impl Place for Link {
    fn vhost(&self) -> Option<&str> {
        Some(&self.key.vhost)
    }
}
