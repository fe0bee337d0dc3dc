//! Taps: watching the messages that pass an exchange, without being part of their route.
//!
//! A tap lies in the catalogue, so a cached route knows its taps as it knows its queues, and
//! forgets them when a permission changes. A route that nobody watches has none to look at.

mod intake;
mod lookout;

use std::sync::Arc;

use self::intake::Intake;
pub use self::intake::{Pace, Sighting, Sightings};
pub(crate) use self::lookout::Lookout;
use crate::catalog::{Definitions, Exchange, Vhost};
use crate::events::EVENT_EXCHANGE;
use crate::routing::{OwnedPattern, Subject, TopicIndex};
use crate::{Broker, Link, Principal, Refusal, RefusalKind, Right, Role, topic};

/// For one user in one virtual host.
const MAX_TAPS: usize = 32;

/// What to watch.
#[derive(Debug, Clone, Copy)]
pub struct Watch<'a> {
    /// `None` for all that the user may read, except that of the broker's events.
    pub exchange: Option<&'a str>,
    /// A binding key or an MQTT filter, which counts on every type of exchange.
    pub pattern: &'a str,
    pub pace: Pace,
}

pub(crate) struct Tap {
    principal: Principal,
    exchange: Option<Box<str>>,
    patterns: TopicIndex<OwnedPattern>,
    intake: Intake,
}

impl Tap {
    pub(crate) fn names(&self, exchange: &str) -> bool {
        self.exchange.as_deref() == Some(exchange)
    }

    /// Whether it asks for a message that passes `exchange`, and its user could have consumed it.
    pub(crate) fn catches(
        &self,
        definitions: &Definitions,
        vhost: &Vhost,
        exchange: &Exchange,
        subject: Subject,
    ) -> bool {
        let (user, name) = (&self.principal, &*exchange.name);
        let mut is_wanted = false;
        if self.names(name) || (self.exchange.is_none() && name != EVENT_EXCHANGE) {
            self.patterns.matches(subject, |_| is_wanted = true);
        }
        if !is_wanted {
            return false;
        }
        if !name.is_empty() {
            return vhost.allow_exchange(user, Right::Read, name).is_ok()
                && vhost.allow_key((user, None), Right::Read, name, subject).is_ok();
        }
        // Nothing can be bound to the default exchange, so the queue's own rules decide.
        let is_private = vhost.queues.get(subject.key).is_some_and(|queue| queue.owner.is_some());
        vhost.allow_queue(user, Right::Read, subject.key).is_ok()
            && (!is_private || definitions.has_role(user, Role::Administrator))
    }

    /// Whether there is anything here that it may watch.
    fn allow(&self, vhost: &Vhost) -> Result<(), Refusal> {
        let user = &self.principal;
        if !vhost.admits(user) {
            return Err(RefusalKind::AccessRefused.because(format_args!(
                "access to vhost '{}' refused for user '{}'",
                vhost.name, user.name
            )));
        }
        match self.exchange.as_deref() {
            None | Some("") => Ok(()),
            Some(name) => {
                vhost.allow_exchange(user, Right::Read, name)?;
                vhost.exchange(name).map(drop)
            }
        }
    }
}

/// The reader's end of a tap. Dropping it removes the tap.
pub struct Watcher {
    broker: Arc<Broker>,
    vhost: Arc<str>,
    tap: Arc<Tap>,
}

impl Link {
    /// Sees every message that is routed after this returns. The link's inbox is nudged when
    /// there is one to [take](Watcher::take).
    pub fn watch(&self, watch: Watch) -> Result<Watcher, Refusal> {
        let (broker, vhost) = (self.actor.broker.clone(), self.actor.vhost.clone());
        broker.limits().check_levels(watch.pattern)?;
        let mut patterns = TopicIndex::default();
        patterns.insert(&OwnedPattern::Key(watch.pattern.into()));
        if topic::is_valid_filter(watch.pattern) {
            patterns.insert(&OwnedPattern::Filter(watch.pattern.into()));
        }
        let tap = Arc::new(Tap {
            principal: self.actor.principal.clone(),
            exchange: watch.exchange.map(Into::into),
            patterns,
            intake: Intake::new(watch.pace, self.inbox.clone()),
        });
        let (placed, _) = broker.edit_here(|edit| {
            let within = edit.definitions.vhost(&vhost)?;
            tap.allow(within)?;
            let own = within.taps.iter().filter(|it| it.principal.name == tap.principal.name);
            if own.count() >= MAX_TAPS {
                return Err(RefusalKind::PreconditionFailed.because(format_args!(
                    "a user may watch {MAX_TAPS} times at once in one virtual host"
                )));
            }
            edit.change_taps(&vhost, |taps| taps.push(tap.clone()));
            Ok(())
        });
        placed.map(|()| Watcher { broker, vhost, tap })
    }
}

impl Watcher {
    /// The oldest of what it has seen. Fails once its exchange or its user's right to it is gone.
    pub fn take(&self) -> Result<Sightings, Refusal> {
        let definitions = self.broker.catalog.read();
        let vhost = definitions.vhost(&self.vhost)?;
        if !vhost.taps.iter().any(|it| Arc::ptr_eq(it, &self.tap)) {
            return Err(
                RefusalKind::NotFound.because(format_args!("vhost '{}' was deleted", self.vhost))
            );
        }
        self.tap.allow(vhost)?;
        Ok(self.tap.intake.take(self.broker.now()))
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.broker.edit_here(|edit| {
            edit.change_taps(&self.vhost, |taps| taps.retain(|it| !Arc::ptr_eq(it, &self.tap)));
        });
    }
}
