//! What one subscriber may read, in a form that a queue can test without the catalogue.
//!
//! Routing keeps out of a subscription's queue what none of its subscribers may read. This covers
//! the rest: what only another member of a group may read, and what was queued under other rights.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::BufMut;
use ferrymq_message::codec::{Cursor, Malformed, Put, utf8};
use ferrymq_message::{
    HasPattern, Message, OwnedPattern, RoutingKey, TopicIndex, with_routing_keys,
};

use crate::acl::AclSnapshot;
use crate::grantee::Grantee;
use crate::key::TopicKey;
use crate::right::Right;

pub struct TopicAcl {
    /// The subscriber, with a [snapshot of its permissions](Grantee::with_permission_snapshot).
    pub reader: Grantee,
    /// Its rules from an ACL file, if it has such and `exchange` is MQTT's.
    pub rules: Option<AclSnapshot>,
    pub vhost: Arc<str>,
    pub exchange: Arc<str>,
    /// Whether the subscriber is sent topics, and not routing keys.
    pub is_mqtt: bool,
    /// The other exchanges that the queue is bound to, where the reader has no such limits.
    pub unrestricted_sources: BTreeSet<Box<[u8]>>,
    /// The subscription's patterns in which the reader's rule allows a wildcard explicitly.
    pub explicit_wildcards: TopicIndex<OwnedPattern>,
}

impl TopicAcl {
    pub fn has_explicit_wildcards(&self) -> bool {
        self.explicit_wildcards.iter().next().is_some()
    }

    pub fn allows_message(&self, message: &Message) -> bool {
        // The default exchange addresses a message to the queue itself, and not to a topic.
        message.exchange().is_empty()
            || self.unrestricted_sources.contains(message.exchange())
            || with_routing_keys(message, |routing_keys, _| {
                routing_keys.iter().any(|it| self.allows(*it))
            })
    }

    pub fn allows(&self, routing_key: RoutingKey) -> bool {
        let (user, client_id) = (self.reader.principal().name(), self.reader.client_id());
        let rules = self.rules.as_ref().map(|it| it.of(user, client_id));
        if rules.is_some_and(|it| !it.allows(Right::Read, routing_key)) {
            return false;
        }
        let reader = self.reader.snapshot_access(&self.vhost);
        let Some(rule) = reader.rule(Right::Read, &self.exchange) else { return true };
        let as_topic = self.is_mqtt.then(|| rule.key_as_topic(routing_key)).flatten();
        let as_seen = as_topic.as_deref().map_or(routing_key, RoutingKey::from);
        let mut is_allowed = rule.allows(&TopicKey::of_routing_key(as_seen));
        self.explicit_wildcards.matches(routing_key, |it| {
            is_allowed = is_allowed || rule.allows_through(routing_key, it.pattern());
        });
        is_allowed
    }

    /// Encodes the filter for another node.
    pub fn encode(&self) -> Vec<u8> {
        let mut out = vec![self.rules.is_some().into()];
        if let Some(rules) = &self.rules {
            rules.encode(&mut out);
        }
        out.extend(self.encode_all_but_rules());
        out
    }

    fn encode_all_but_rules(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.reader.encode(&mut out);
        out.put_varbytes(self.vhost.as_bytes());
        out.put_varbytes(self.exchange.as_bytes());
        out.put_u8(self.is_mqtt.into());
        out.put_varint(self.unrestricted_sources.len() as u64);
        for source in &self.unrestricted_sources {
            out.put_varbytes(source);
        }
        for pattern in self.explicit_wildcards.iter() {
            let (OwnedPattern::Key(text) | OwnedPattern::Filter(text)) = pattern;
            out.put_u8(matches!(pattern, OwnedPattern::Filter(_)).into());
            out.put_varbytes(text.as_bytes());
        }
        out
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut input = Cursor::new(bytes);
        let rules = (input.u8()? != 0).then(|| AclSnapshot::decode(&mut input)).transpose()?;
        let reader = Grantee::decode(&mut input)?;
        let vhost = utf8(input.bytes()?)?.into();
        let exchange = utf8(input.bytes()?)?.into();
        let is_mqtt = input.u8()? != 0;
        let unrestricted_sources = (0..input.varint()?).map(|_| input.bytes().map(Into::into));
        let unrestricted_sources = unrestricted_sources.collect::<Result<_, _>>()?;
        let mut explicit_wildcards = TopicIndex::default();
        while !input.is_empty() {
            let kind = if input.u8()? == 0 { OwnedPattern::Key } else { OwnedPattern::Filter };
            explicit_wildcards.insert(&kind(utf8(input.bytes()?)?.into()));
        }
        Ok(Self {
            reader,
            rules,
            vhost,
            exchange,
            is_mqtt,
            unrestricted_sources,
            explicit_wildcards,
        })
    }
}

impl PartialEq for TopicAcl {
    fn eq(&self, other: &Self) -> bool {
        self.rules == other.rules && self.encode_all_but_rules() == other.encode_all_but_rules()
    }
}
