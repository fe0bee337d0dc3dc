//! From an exchange to queues, through other exchanges and alternates.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::Subject;
use crate::access::Caller;
use crate::catalog::{Binding, Definitions, Exchange, Target, Vhost};
use crate::cluster::RETRY_AFTER;
use crate::queue::{Batch, QueueHandle, Queues};
use crate::schedule::Postponed;
use crate::selector::Facts;
use crate::tap::{Lookout, Tap};
use crate::{Broker, Message, Refusal, Timestamp, session, topic};

#[derive(Default)]
pub(crate) struct Found {
    pub queues: Vec<QueueHandle>,
    /// Exchanges that hold the message back, each with for how long.
    delays: Vec<(Arc<str>, Duration)>,
    /// Whether another message with the same keys might go elsewhere.
    pub is_particular: bool,
    pub taps: Vec<Arc<Tap>>,
    /// Why the message's writer may not send it through a topic exchange, which it has left out.
    pub refusal: Option<Refusal>,
}

/// Whom a message comes from, as far as that is known.
#[derive(Clone, Copy, Default)]
pub(crate) struct Publisher<'a> {
    /// For subscriptions that leave out a client's own messages.
    pub client_id: Option<&'a str>,
    /// Whose right to write is checked at each topic exchange after the first.
    pub writer: Option<Caller<'a>>,
}

/// What happens on a walk. All but the first two happen at the exchange that was last entered.
pub(crate) enum Step<'a, 'b> {
    Enter(&'a Exchange),
    /// The exchange holds the message back, and is entered when the time is up.
    Wait(&'a Exchange, Duration),
    Follow(&'b Arc<Binding>),
    /// The binding matches, but its selector does not.
    Deselect(&'b Arc<Binding>),
    /// The binding matches, but topic permissions keep the message from those who made it.
    Withhold(&'b Arc<Binding>),
    /// On to the alternate exchange.
    FallBack,
}

impl Found {
    pub(crate) fn is_empty(&self) -> bool {
        self.queues.is_empty() && self.delays.is_empty()
    }

    pub(crate) fn delays(&self) -> impl Iterator<Item = Duration> {
        self.delays.iter().map(|(_, delay)| *delay)
    }

    pub(crate) fn show(&self, lookout: &mut Lookout, message: &Message, now: Timestamp) {
        let passage = || (message.clone(), Queues::new(self.queues.clone()));
        lookout.show(&self.taps, now, !self.delays.is_empty(), passage);
    }

    /// For a message that nobody would take back: if a queue is out of reach, it is routed anew later.
    /// Returns whether that is so.
    pub(crate) fn puts_off(
        &self,
        [vhost, exchange]: [&str; 2],
        message: &Message,
        now: Timestamp,
        batch: &mut Batch,
    ) -> bool {
        let must_wait = self.queues.iter().any(QueueHandle::is_out_of_reach);
        batch.postponed.extend(must_wait.then(|| Postponed {
            due: now + RETRY_AFTER,
            vhost: vhost.into(),
            exchange: exchange.into(),
            message: message.clone(),
            is_delay: false,
        }));
        must_wait
    }

    pub(crate) fn postpone(
        &self,
        vhost: &Arc<str>,
        message: &Message,
        now: Timestamp,
        batch: &mut Batch,
    ) {
        for (exchange, delay) in self.delays.iter().cloned() {
            // `now` is rounded down, and the message must not be early.
            let due = now + delay + Duration::from_millis(1);
            batch.postponed.push(Postponed {
                due,
                vhost: vhost.clone(),
                exchange,
                message: message.clone(),
                is_delay: true,
            });
        }
    }
}

impl Broker {
    /// Routes one message by all its keys and headers. `client_id` is its publisher's.
    /// A dead letter goes only where the declarer of its queue may write.
    pub(crate) fn find_queues(
        &self,
        vhost: &str,
        exchange: &str,
        message: &Message,
        client_id: Option<&str>,
    ) -> Result<Found, Refusal> {
        with_subjects(message, |subjects, facts| {
            let definitions = self.catalog.read();
            let vhost = definitions.vhost(vhost)?;
            let (first, writer) = (vhost.exchange(exchange)?, letter_writer(vhost, message, facts));
            if let Some(Err(refusal)) = writer.map(|it| vhost.allow_passage(it, first, subjects)) {
                return Ok(Found { refusal: Some(refusal), ..Found::default() });
            }
            Ok(walk(&definitions, vhost, first, subjects, facts, Publisher { client_id, writer }))
        })
    }
}

/// If `message` is a dead letter: who gave the queue where it died its dead-letter exchange.
fn letter_writer<'a>(vhost: &'a Vhost, message: &Message, facts: &Facts) -> Option<Caller<'a>> {
    if !message.has_died() || vhost.declarers.is_empty() {
        return None;
    }
    let queue = vhost.queues.get(facts.properties.header("x-last-death-queue")?.as_str()?)?;
    Some(vhost.declarers.get(&Target::Queue(queue.clone()))?.caller(vhost))
}

/// Whether whoever gave `exchange` its alternate may write the message there.
fn may_fall_back(
    vhost: &Vhost,
    exchange: &Exchange,
    alternate: &str,
    subjects: &[Subject],
) -> bool {
    let declarer = vhost.declarers.get(&Target::Exchange(exchange.name.clone()));
    declarer.zip(vhost.exchanges.get(alternate)).is_none_or(|(declarer, alternate)| {
        vhost.allow_passage(declarer.caller(vhost), alternate, subjects).is_ok()
    })
}

/// Gives `route` all that `message` is routed by.
pub(crate) fn with_subjects<T>(
    message: &Message,
    route: impl FnOnce(&[Subject], &Facts) -> T,
) -> T {
    let (facts, topic) = (message.facts(), message.mqtt_topic().map(String::from_utf8_lossy));
    let key = topic.as_ref().map_or_else(
        || String::from_utf8_lossy(message.routing_key()),
        |it| topic::to_key(it).into(),
    );
    let more_keys =
        facts.properties.copied_keys().chain(message.blind_keys()).flat_map(str::from_utf8);
    let mut subjects = vec![Subject { key: &key, topic: topic.as_deref() }];
    subjects.extend(more_keys.map(|key| Subject { key, topic: None }));
    route(&subjects, &facts)
}

/// Finds the queues, and the taps on the way to them.
pub(crate) fn walk(
    definitions: &Definitions,
    vhost: &Vhost,
    first: &Exchange,
    subjects: &[Subject],
    facts: &Facts,
    publisher: Publisher,
) -> Found {
    let mut taps = Vec::new();
    let found = trace(vhost, first, subjects, facts, publisher, |step| {
        let Step::Enter(exchange) = step else { return };
        for tap in &vhost.taps {
            if !taps.iter().any(|it| Arc::ptr_eq(it, tap))
                && subjects.iter().any(|it| tap.catches(definitions, vhost, exchange, *it))
            {
                taps.push(tap.clone());
            }
        }
    });
    Found { taps, ..found }
}

/// Each exchange is visited once, so cycles are harmless.
pub(crate) fn trace<'a>(
    vhost: &'a Vhost,
    first: &'a Exchange,
    subjects: &[Subject],
    facts: &Facts,
    Publisher { client_id, writer }: Publisher,
    mut note: impl FnMut(Step<'a, '_>),
) -> Found {
    let is_own = |queue: &str| client_id.is_some_and(|id| session::owns_queue(id, queue));
    let (mut found, mut seen) = (Found::default(), BTreeSet::new());
    let (mut start, mut to_visit) = (Some(first), Vec::new());
    while let Some(exchange) = start.take().or_else(|| to_visit.pop()) {
        if let Some(writer) = writer.filter(|_| !std::ptr::eq(exchange, first))
            && let Err(refusal) = vhost.allow_passage(writer, exchange, subjects)
        {
            found.refusal = Some(refusal);
            continue;
        }
        found.is_particular |= exchange.is_delayed || exchange.router.reads_properties();
        if let Some(delay) = exchange.is_delayed.then(|| facts.properties.delay()).flatten() {
            let delay = Duration::from_millis(delay.unsigned_abs());
            note(Step::Wait(exchange, delay));
            found.delays.push((exchange.name.clone(), delay));
            continue;
        }
        note(Step::Enter(exchange));
        let mut matched = false;
        let mut follow = |name: &str| {
            let exchange = vhost.exchanges.get(name).filter(|it| it.name != first.name);
            to_visit.extend(exchange.filter(|it| seen.insert(&it.name)));
        };
        for subject in subjects {
            if exchange.name.is_empty() {
                found.queues.extend(vhost.queues.get(subject.key).cloned());
            }
            exchange.router.matches(*subject, &facts.properties, |binding| {
                if !vhost.lets_through(exchange, binding, *subject, subjects) {
                    return note(Step::Withhold(binding));
                }
                found.is_particular |= binding.selector.is_some();
                if binding.selector.as_ref().is_some_and(|selector| !selector.matches(facts)) {
                    return note(Step::Deselect(binding));
                }
                note(Step::Follow(binding));
                matched = true;
                match &binding.target {
                    Target::Queue(queue) if is_own(&queue.name) && binding.is_no_local() => {}
                    Target::Queue(queue) => found.queues.push(queue.clone()),
                    Target::Exchange(name) => follow(name),
                }
            });
        }
        if !matched
            && let Some(alternate) = &exchange.alternate
            && may_fall_back(vhost, exchange, alternate, subjects)
        {
            note(Step::FallBack);
            follow(alternate);
        }
    }
    found
}
