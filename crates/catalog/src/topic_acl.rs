//! Making the [`TopicAcl`] of a subscriber whose topics are limited.

use std::collections::BTreeSet;
use std::sync::Arc;

use ferrymq_access::{Grantee, KeyRule, Right, Scope, TopicAccess, TopicAcl, TopicSubject};
use ferrymq_message::{HasPattern, OwnedPattern, Pattern, TopicIndex};
use ferrymq_queue::QueueHandle;

use crate::binding::Destination;
use crate::mqtt_queues::session_of_queue;
use crate::vhost::Vhost;

impl Vhost {
    /// The topic ACL of a subscription to `exchange` by these `patterns`. `None` if all there may
    /// be read.
    pub fn topic_acl<'a>(
        &self,
        subject: TopicSubject,
        exchange: &str,
        patterns: impl Iterator<Item = Pattern<'a>>,
    ) -> Option<TopicAcl> {
        let access = self.topic_access(subject);
        if !self.limits_reading(access, exchange) {
            return None;
        }
        let rules = self.acl_on(access, exchange).map(|it| it.snapshot());
        let rule = access.rule(Right::Read, exchange);
        let exchange = self.exchanges.get(exchange)?;
        let mut patterns = patterns.peekable();
        let is_mqtt = matches!(patterns.peek(), Some(Pattern::Filter(_)));
        let mut explicit_wildcards = TopicIndex::default();
        if let Some(rule) = rule.filter(KeyRule::may_have_explicit_wildcards) {
            for pattern in patterns.filter(|it| !rule.explicit_wildcards(*it).is_empty()) {
                explicit_wildcards.insert(&OwnedPattern::from(pattern));
            }
        }
        let is_needed = |scope: &Scope| scope.allows(Right::Read, &self.name, &exchange.name);
        let reader = self.with_permission_snapshot(&Grantee::new(
            subject.principal,
            subject.client_id.map(Into::into),
            is_needed,
        ));
        Some(TopicAcl {
            reader,
            rules,
            vhost: self.name.clone(),
            exchange: exchange.name.clone(),
            is_mqtt,
            unrestricted_sources: BTreeSet::new(),
            explicit_wildcards,
        })
    }

    /// The topic ACL of a queue that stands for a subscription.
    pub fn subscription_acl(
        &self,
        subject: TopicSubject,
        queue: &QueueHandle,
    ) -> Option<Arc<TopicAcl>> {
        let access = self.topic_access(subject);
        if !access.may_be_restricted() {
            return None;
        }
        let bindings = || self.iter_bindings_to(Destination::Queue(queue.clone()));
        // A session's queue may hold messages although its last binding has gone.
        let is_mqtt = session_of_queue(&queue.name).is_some();
        let limited =
            || bindings().map(|it| &*it.source).find(|it| self.limits_reading(access, it));
        let exchange =
            if is_mqtt || access.acl.is_some() { &*self.mqtt_exchange } else { limited()? };
        let patterns = bindings().filter(|it| *it.source == *exchange).map(HasPattern::pattern);
        let acl = self.topic_acl(subject, exchange, patterns)?;
        let is_unrestricted = |source: &&str| !self.limits_reading(access, source);
        let sources = bindings().map(|it| &*it.source).filter(|it| *it != exchange);
        let unrestricted_sources =
            sources.filter(is_unrestricted).map(|it| it.as_bytes().into()).collect();
        Some(Arc::new(TopicAcl { is_mqtt, unrestricted_sources, ..acl }))
    }

    fn limits_reading(&self, reader: TopicAccess, exchange: &str) -> bool {
        (reader.rule(Right::Read, exchange).is_some() || self.acl_on(reader, exchange).is_some())
            && self.routes_by_topic(exchange)
    }
}
