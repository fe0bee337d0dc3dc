//! Making the [`ReadFilter`] of a subscriber whose topics are limited.

use std::collections::BTreeSet;
use std::sync::Arc;

use ferrymq_access::{Grantee, Identity, ReadFilter, Right, Scope};
use ferrymq_message::{HasPattern, OwnedPattern, Pattern, TopicIndex};
use ferrymq_queue::QueueHandle;

use crate::catalog::binding::Target;
use crate::catalog::vhost::Vhost;
use crate::mqtt_queues::session_of_queue;

impl Vhost {
    /// The filter of a subscription to `exchange` by these `patterns`. `None` if all there may be
    /// read.
    pub(crate) fn topic_filter<'a>(
        &self,
        identity: Identity,
        exchange: &str,
        patterns: impl Iterator<Item = Pattern<'a>>,
    ) -> Option<ReadFilter> {
        let rule = self.topic_access(identity).rule(Right::Read, exchange)?;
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
        let reader = self.freeze(&Grantee::new(
            identity.principal,
            identity.client_id.map(Into::into),
            is_needed,
        ));
        Some(ReadFilter {
            reader,
            vhost: self.name.clone(),
            exchange: exchange.name.clone(),
            is_mqtt,
            unrestricted_sources: BTreeSet::new(),
            explicit_wildcards,
        })
    }

    /// The filter of a queue that stands for a subscription.
    pub(crate) fn subscription_filter(
        &self,
        identity: Identity,
        queue: &QueueHandle,
    ) -> Option<Arc<ReadFilter>> {
        if !self.topic_access(identity).may_be_restricted() {
            return None;
        }
        let bindings = || self.iter_bindings_to(Target::Queue(queue.clone()));
        // A session's queue may hold messages although its last binding has gone.
        let is_mqtt = session_of_queue(&queue.name).is_some();
        let exchange = if is_mqtt {
            &*self.mqtt_exchange
        } else {
            bindings().map(|it| &*it.source).find(|it| self.routes_by_topic(it))?
        };
        let patterns = bindings().filter(|it| *it.source == *exchange).map(HasPattern::pattern);
        let filter = self.topic_filter(identity, exchange, patterns)?;
        let is_unrestricted = |source: &&str| {
            !self.routes_by_topic(source)
                || self.topic_access(identity).rule(Right::Read, source).is_none()
        };
        let sources = bindings().map(|it| &*it.source).filter(|it| *it != exchange);
        let unrestricted_sources =
            sources.filter(is_unrestricted).map(|it| it.as_bytes().into()).collect();
        Some(Arc::new(ReadFilter { is_mqtt, unrestricted_sources, ..filter }))
    }
}
