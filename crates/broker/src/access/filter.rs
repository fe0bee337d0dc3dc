//! What one subscriber may read, in a form that a queue can test without the catalogue.
//!
//! Routing keeps out of a subscription's queue what none of its subscribers may read. This covers
//! the rest: what only another member of a group may read, and what was queued under other rights.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::BufMut;

use super::{Grantee, Principal, Right, Scope, TopicKey};
use crate::Message;
use crate::catalog::{Target, Vhost};
use crate::codec::{Cursor, Malformed, Put, utf8};
use crate::queue::QueueHandle;
use crate::routing::{HasPattern, OwnedPattern, Pattern, Subject, TopicIndex, with_subjects};
use crate::session::session_of_queue;

pub(crate) struct ReadFilter {
    /// It is frozen.
    reader: Grantee,
    vhost: Arc<str>,
    exchange: Arc<str>,
    /// Whether the subscriber is sent topics, and not routing keys.
    is_mqtt: bool,
    /// The other exchanges that the queue is bound to, where the reader has no such limits.
    open_sources: BTreeSet<Box<[u8]>>,
    /// Those of the subscription's patterns in which the reader's rule spells out a wildcard.
    spelled_out: TopicIndex<OwnedPattern>,
}

impl ReadFilter {
    /// For a subscription to `exchange` by these `patterns`. `None` if all there may be read.
    pub(crate) fn new<'a>(
        vhost: &Vhost,
        caller @ (user, client_id): (&Principal, Option<&str>),
        exchange: &str,
        patterns: impl Iterator<Item = Pattern<'a>>,
    ) -> Option<Self> {
        let rule = vhost.caller(caller).rule(Right::Read, exchange)?;
        let exchange = vhost.exchanges.get(exchange).filter(|it| it.routes_by_topic())?;
        let mut patterns = patterns.peekable();
        let is_mqtt = matches!(patterns.peek(), Some(Pattern::Filter(_)));
        let mut spelled_out = TopicIndex::default();
        if rule.may_spell_out_wildcards() {
            for pattern in patterns.filter(|it| !rule.spelled_out_wildcards(*it).is_empty()) {
                spelled_out.insert(&OwnedPattern::from(pattern));
            }
        }
        let is_needed = |scope: &Scope| scope.allows(Right::Read, &vhost.name, &exchange.name);
        let reader = Grantee::new(user, client_id.map(Into::into), is_needed).frozen(vhost);
        let (vhost, exchange) = (vhost.name.clone(), exchange.name.clone());
        Some(Self { reader, vhost, exchange, is_mqtt, open_sources: BTreeSet::new(), spelled_out })
    }

    /// For a queue that stands for a subscription.
    pub(crate) fn for_queue(
        vhost: &Vhost,
        caller: (&Principal, Option<&str>),
        queue: &QueueHandle,
    ) -> Option<Arc<Self>> {
        if !vhost.caller(caller).may_be_restricted() {
            return None;
        }
        let bindings = || vhost.iter_bindings_to(Target::Queue(queue.clone()));
        // A session's queue may hold messages although its last binding has gone.
        let is_mqtt = session_of_queue(&queue.name).is_some();
        let exchange = if is_mqtt {
            &*vhost.mqtt_exchange
        } else {
            bindings().map(|it| &*it.source).find(|it| vhost.routes_by_topic(it))?
        };
        let patterns = bindings().filter(|it| *it.source == *exchange).map(HasPattern::pattern);
        let filter = Self::new(vhost, caller, exchange, patterns)?;
        let is_open = |source: &&str| {
            !vhost.routes_by_topic(source)
                || vhost.caller(caller).rule(Right::Read, source).is_none()
        };
        let sources = bindings().map(|it| &*it.source).filter(|it| *it != exchange);
        let open_sources = sources.filter(is_open).map(|it| it.as_bytes().into()).collect();
        Some(Arc::new(Self { is_mqtt, open_sources, ..filter }))
    }

    pub(crate) fn has_spelled_out_wildcards(&self) -> bool {
        self.spelled_out.iter().next().is_some()
    }

    pub(crate) fn admits(&self, message: &Message) -> bool {
        // The default exchange addresses a message to the queue itself, and not to a topic.
        message.exchange().is_empty()
            || self.open_sources.contains(message.exchange())
            || with_subjects(message, |subjects, _| subjects.iter().any(|it| self.allows(*it)))
    }

    pub(crate) fn allows(&self, subject: Subject) -> bool {
        let reader = self.reader.frozen_caller(&self.vhost);
        let Some(rule) = reader.rule(Right::Read, &self.exchange) else { return true };
        let as_topic = self.is_mqtt.then(|| rule.key_as_topic(subject)).flatten();
        let as_seen = as_topic.as_deref().map_or(subject, Subject::from);
        let mut is_allowed = rule.allows(&TopicKey::of_subject(as_seen));
        self.spelled_out.matches(subject, |it| {
            is_allowed = is_allowed || rule.allows_through(subject, it.pattern());
        });
        is_allowed
    }

    /// For another node. Filters with the same bytes are the same.
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.reader.encode(&mut out);
        out.put_varbytes(self.vhost.as_bytes());
        out.put_varbytes(self.exchange.as_bytes());
        out.put_u8(self.is_mqtt.into());
        out.put_varint(self.open_sources.len() as u64);
        self.open_sources.iter().for_each(|source| out.put_varbytes(source));
        for pattern in self.spelled_out.iter() {
            let (OwnedPattern::Key(text) | OwnedPattern::Filter(text)) = pattern;
            out.put_u8(matches!(pattern, OwnedPattern::Filter(_)).into());
            out.put_varbytes(text.as_bytes());
        }
        out
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut input = Cursor::new(bytes);
        let reader = Grantee::decode(&mut input)?;
        let vhost = utf8(input.bytes()?)?.into();
        let exchange = utf8(input.bytes()?)?.into();
        let is_mqtt = input.u8()? != 0;
        let open_sources = (0..input.varint()?).map(|_| input.bytes().map(Into::into));
        let open_sources = open_sources.collect::<Result<_, _>>()?;
        let mut spelled_out = TopicIndex::default();
        while !input.is_empty() {
            let kind = if input.u8()? == 0 { OwnedPattern::Key } else { OwnedPattern::Filter };
            spelled_out.insert(&kind(utf8(input.bytes()?)?.into()));
        }
        Ok(Self { reader, vhost, exchange, is_mqtt, open_sources, spelled_out })
    }
}

impl PartialEq for ReadFilter {
    fn eq(&self, other: &Self) -> bool {
        self.encode() == other.encode()
    }
}
