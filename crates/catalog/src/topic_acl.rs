//! Making the [`TopicAcl`] of a subscriber whose topics are limited.

use std::collections::BTreeSet;
use std::sync::Arc;

use ferrymq_access::{Grantee, Right, Scope, TopicAcl, TopicSubject};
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
        let rule = self.topic_access(subject).rule(Right::Read, exchange)?;
        let exchange = self.exchanges.get(exchange).filter(|it| it.routes_by_topic())?;
        let mut patterns = patterns.peekable();
        let is_mqtt = matches!(patterns.peek(), Some(Pattern::Filter(_)));
        let mut explicit_wildcards = TopicIndex::default();
        if rule.may_have_explicit_wildcards() {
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
        if !self.topic_access(subject).may_be_restricted() {
            return None;
        }
        let bindings = || self.iter_bindings_to(Destination::Queue(queue.clone()));
        // A session's queue may hold messages although its last binding has gone.
        let is_mqtt = session_of_queue(&queue.name).is_some();
        let exchange = if is_mqtt {
            &*self.mqtt_exchange
        } else {
            bindings().map(|it| &*it.source).find(|it| self.routes_by_topic(it))?
        };
        let patterns = bindings().filter(|it| *it.source == *exchange).map(HasPattern::pattern);
        let acl = self.topic_acl(subject, exchange, patterns)?;
        let is_unrestricted = |source: &&str| {
            !self.routes_by_topic(source)
                || self.topic_access(subject).rule(Right::Read, source).is_none()
        };
        let sources = bindings().map(|it| &*it.source).filter(|it| *it != exchange);
        let unrestricted_sources =
            sources.filter(is_unrestricted).map(|it| it.as_bytes().into()).collect();
        Some(Arc::new(TopicAcl { is_mqtt, unrestricted_sources, ..acl }))
    }
}
