//! Reading and clearing retained messages, under the permissions that subscribing and publishing
//! take.

use std::iter;

use ferrymq_access::{Right, Role, TopicAcl};
use ferrymq_message::{
    Address, Message, MqttPublish, Pattern, Qos, Refusal, Resource, RoutingKey, Selector, Table,
    topic,
};
use ferrymq_queue::CloseReason;

use crate::gateway::Gateway;
use crate::gateway::requester::Requester;
use crate::retained::key::RetainedKey;
use crate::retained::query::{RetainedQuery, RetainedTopic};
use crate::retained::scan::{CatalogRevision, RetainedScan};

impl Gateway {
    pub fn catalog_revision(&self) -> CatalogRevision {
        self.core().retained.catalog_revision()
    }

    /// The retained messages that a binding of `key` to `exchange` would have caught. Note the
    /// [revision](Self::catalog_revision) first, and then bind.
    pub fn scan_retained(
        &self,
        before_binding: CatalogRevision,
        exchange: &str,
        key: &str,
        arguments: Table,
    ) -> Result<Option<RetainedScan>, Refusal> {
        let Requester { core, vhost, .. } = &self.requester;
        self.authorize_scan(exchange, key.into())?;
        let has_retained = exchange == core.settings.mqtt_exchange;
        let selector = Selector::from_arguments(
            arguments,
            Resource::exchange(vhost, exchange),
            core.limits().nesting,
        )?;
        let query = RetainedQuery {
            takes_replacements: false,
            ..RetainedQuery::new(vhost, Pattern::Key(key))
        };
        let scan = has_retained.then(|| core.retained.scan(query, Some(before_binding))).flatten();
        Ok(scan.map(|scan| scan.selecting(selector)))
    }

    /// The topics that match an MQTT filter, have a retained message and may be read by the user.
    /// With no filter that is all, also those that start with `$`. This may look at every topic.
    pub async fn retained_topics(
        &mut self,
        filter: Option<&str>,
    ) -> Result<Vec<RetainedTopic>, Refusal> {
        self.with_permissions(|it| it.authorize_filter(filter)).await?;
        let Requester { core, vhost, .. } = &self.requester;
        let pattern = filter.map_or(Pattern::Key("#"), Pattern::Filter);
        let mut topics = core.retained.topics(RetainedQuery::new(vhost, pattern)).await?;
        if let Some(acl) = self.topic_acl(iter::once(pattern)) {
            topics.retain(|it| allows_topic(&acl, &it.topic));
        }
        Ok(topics)
    }

    /// Up to `limit` more messages that the user may read. A page may be empty although the scan is
    /// not finished. While the page is read this gives `None`, and the inbox is woken after. The gateway closes
    /// if it cannot be read.
    pub fn next_retained(&self, scan: &mut RetainedScan, limit: usize) -> Option<Vec<Message>> {
        let waker = self.inbox.clone().into();
        let page = scan.next_page(&self.requester.core.retained, limit, &waker)?;
        let close = |refusal: Refusal| self.inbox.close(CloseReason::Forced(refusal.detail));
        let mut page = page.map_err(close).ok()?;
        if let Pattern::Key(_) = scan.pattern() {
            page.retain(|message| !topic::is_system(&message.topic()));
        }
        if let Some(acl) = self.topic_acl(iter::once(scan.pattern())) {
            page.retain(|message| match scan.pattern() {
                Pattern::Key(_) => acl.allows_message(message),
                Pattern::Filter(_) => allows_topic(&acl, &message.topic()),
            });
        }
        Some(page)
    }

    /// Clears a topic with the next flush, and tells no subscriber. Returns whether it had a
    /// message.
    pub async fn forget_retained(&mut self, topic: &str) -> Result<bool, Refusal> {
        self.with_permissions(|it| it.authorize_clearing(topic)).await?;
        let Requester { core, vhost, .. } = &self.requester;
        let found = core.retained.topics(RetainedQuery::new(vhost, Pattern::Filter(topic))).await?;
        let key = RetainedKey { vhost: vhost.clone(), topic: topic.to_owned() };
        core.retained.remove(key, self.batch.get_or_insert_default());
        Ok(!found.is_empty())
    }

    fn authorize_clearing(&mut self, topic: &str) -> Result<(), Refusal> {
        let publish = MqttPublish { topic, qos: Qos::AtMostOnce, retain: true, properties: &[] };
        // Nobody else could clear the state of a bridge that has gone for good.
        let Requester { core, principal, .. } = &self.requester;
        if !(topic::is_system(topic) && core.catalog.has_role(principal, Role::Administrator)) {
            self.routes.get(&self.requester, &Address::Mqtt(publish))?;
        }
        Ok(())
    }

    /// With no filter, the topic ACL picks what the user may read. A back end's user has none, and
    /// so needs the right to all.
    fn authorize_filter(&self, filter: Option<&str>) -> Result<(), Refusal> {
        let Requester { core, vhost, principal, .. } = &self.requester;
        let exchange = &core.settings.mqtt_exchange;
        if filter.is_none() && !principal.is_external() {
            let definitions = core.catalog.read();
            return definitions.vhost(vhost)?.authorize_exchange(principal, Right::Read, exchange);
        }
        let key = topic::to_key(filter.unwrap_or("#"));
        self.authorize_scan(exchange, RoutingKey { dotted: &key, topic: filter })
    }

    fn authorize_scan(&self, exchange: &str, key: RoutingKey) -> Result<(), Refusal> {
        let definitions = self.requester.core.catalog.read();
        let vhost = definitions.vhost(&self.requester.vhost)?;
        vhost.authorize_exchange(&self.requester.principal, Right::Read, exchange)?;
        vhost.authorize_key(self.requester.topic_subject(), Right::Read, exchange, key)
    }
}

fn allows_topic(acl: &TopicAcl, topic: &str) -> bool {
    acl.allows(RoutingKey { dotted: &topic::to_key(topic), topic: Some(topic) })
}
