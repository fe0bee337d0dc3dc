//! Reading and clearing retained messages, under the permissions that subscribing and publishing take.

use std::iter;

use super::{Actor, Link};
use crate::access::Right;
use crate::refusal::Resource;
use crate::routing::{Pattern, Subject};
use crate::selector::Selector;
use crate::{Address, Message, MqttPublish, Qos, Refusal, Scan, Table, topic};

impl Link {
    /// The retained messages that a binding of `key` to `exchange` would have caught. Bind first.
    pub fn scan_retained(
        &self,
        exchange: &str,
        key: &str,
        arguments: Table,
    ) -> Result<Option<Scan>, Refusal> {
        let Actor { broker, vhost, .. } = &self.actor;
        self.allow_scan(exchange, key.into())?;
        let has_retained = exchange == broker.settings.mqtt_exchange;
        let selector = Selector::among(
            arguments,
            Resource::exchange(vhost, exchange),
            broker.limits().nesting,
        )?;
        let scan = has_retained.then(|| broker.scan_retained(vhost, Pattern::Key(key))).flatten();
        Ok(scan.map(|scan| scan.selecting(selector)))
    }

    /// Those that match an MQTT filter, or with none, all: also the topics that start with `$`.
    pub fn scan_topics(&self, filter: Option<&str>) -> Result<Option<Scan>, Refusal> {
        let Actor { broker, vhost, .. } = &self.actor;
        let key = topic::to_key(filter.unwrap_or("#"));
        self.allow_scan(&broker.settings.mqtt_exchange, Subject { key: &key, topic: filter })?;
        Ok(broker.scan_retained(vhost, filter.map_or(Pattern::Key("#"), Pattern::Filter)))
    }

    /// Up to `limit` more messages that the user may read. A page may be empty although the scan is
    /// not finished.
    pub fn next_retained(&self, scan: &mut Scan, limit: usize) -> Vec<Message> {
        let mut page = scan.next_page(&self.actor.broker, limit);
        if let Some(filter) = self.topic_filter(iter::once(scan.pattern())) {
            page.retain(|message| match scan.pattern() {
                Pattern::Key(_) => filter.admits(message),
                Pattern::Filter(_) => {
                    let topic = message.topic();
                    filter.allows(Subject { key: &topic::to_key(&topic), topic: Some(&topic) })
                }
            });
        }
        page
    }

    /// Clears a topic with the next flush, and tells no subscriber. Returns whether it had a message.
    pub fn forget_retained(&mut self, topic: &str) -> Result<bool, Refusal> {
        let publish = MqttPublish { topic, qos: Qos::AtMostOnce, retain: true, properties: &[] };
        self.routes.get(&self.actor, &Address::Mqtt(publish))?;
        Ok(self.actor.broker.forget_retained(&self.actor.vhost, topic, &mut self.batch))
    }

    fn allow_scan(&self, exchange: &str, key: Subject) -> Result<(), Refusal> {
        let definitions = self.actor.broker.catalog.read();
        let vhost = definitions.vhost(&self.actor.vhost)?;
        vhost.allow_exchange(&self.actor.principal, Right::Read, exchange)?;
        vhost.allow_key(self.actor.caller(), Right::Read, exchange, key)
    }
}
