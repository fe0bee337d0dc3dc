//! The shovels of this broker by which `--follow` moves messages.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde_json::{Value, json};

use super::brokers::Brokers;
use super::topology::{REPLIES, Side, is_own, own_name};
use crate::http::{if_found, items, path, text};

/// A shovel takes only what a queue's other consumers have no room for.
const PRIORITY: i64 = -1000;
/// Without a count of its own a shovel sends RabbitMQ one message at a time, to keep their order at a
/// full queue. That is needless where no queue refuses.
const PREFETCH: u16 = 1000;

pub(super) struct Shovels<'a> {
    brokers: Brokers<'a>,
    vhost: &'a str,
    /// The values of those that are there, by name.
    current: BTreeMap<String, Value>,
    wanted: BTreeMap<String, Value>,
}

impl<'a> Shovels<'a> {
    pub(super) fn read(brokers: Brokers<'a>, vhost: &'a str) -> Result<Self> {
        let all = brokers.here.get(path!("/api/parameters/shovel/{}", vhost))?;
        let named =
            items(&all).iter().map(|it| (text(&it["name"]).to_owned(), it["value"].clone()));
        let current = named.filter(|(name, _)| is_own(name)).collect();
        Ok(Self { brokers, vhost, current, wanted: BTreeMap::new() })
    }

    /// The queues here that have a consumer which is none of these shovels.
    pub(super) fn consumed_queues(&self) -> Result<BTreeSet<String>> {
        let all = self
            .brokers
            .here
            .get(path!("/api/consumers/{}?columns=queue,arguments", self.vhost))?;
        let of_clients = items(&all).iter().filter(|it| it["arguments"]["x-priority"] != PRIORITY);
        Ok(of_clients.map(|it| text(&it["queue"]["name"]).to_owned()).collect())
    }

    pub(super) fn has_any(&self) -> bool {
        !self.current.is_empty()
    }

    /// Whether a shovel consumes from `queue` at the source, or may.
    pub(super) fn pulls_from(&self, queue: &str) -> bool {
        self.current.contains_key(&own_name("pull", queue))
    }

    pub(super) fn pushes_from(&self, queue: &str) -> bool {
        self.current.contains_key(&own_name("push", queue))
    }

    /// Each message keeps its exchange and its key.
    pub(super) fn pull(&mut self, from: &str, to: &str) -> Result<()> {
        let [here, source] = self.uris()?;
        let ends = json!({"src-uri": source, "dest-uri": here, "dest-queue": to, "dest-keep-address": true, "dest-reply-exchange": REPLIES});
        self.want(own_name("pull", from), from, ends);
        Ok(())
    }

    /// Each message keeps its key, since `exchange` leads to one queue whatever that is.
    pub(super) fn push(&mut self, from: &str, exchange: &str, may_refuse: bool) -> Result<()> {
        let [here, source] = self.uris()?;
        let mut ends = json!({"src-uri": here, "dest-uri": source, "dest-exchange": exchange, "dest-reply-exchange": REPLIES});
        if !may_refuse {
            ends["src-prefetch-count"] = PREFETCH.into();
        }
        self.want(own_name("push", from), from, ends);
        Ok(())
    }

    /// Takes the replies that are published on `side` to the queues that their keys name on the other.
    pub(super) fn return_replies(&mut self, side: Side, may_refuse: bool) -> Result<()> {
        let [here, source] = self.uris()?;
        let (role, from, to) = match side {
            Side::Source => ("pull", source, here),
            Side::Here => ("push", here, source),
        };
        let mut ends = json!({"src-uri": from, "dest-uri": to, "dest-exchange": "", "dest-drop-unroutable": true, "dest-reply-exchange": REPLIES});
        if !may_refuse {
            ends["src-prefetch-count"] = PREFETCH.into();
        }
        self.want(own_name(role, REPLIES), REPLIES, ends);
        Ok(())
    }

    /// A shovel finishes the messages that it has before the broker answers.
    pub(super) fn apply(&self) -> Result<()> {
        let (here, vhost) = (self.brokers.here, self.vhost);
        for name in self.current.keys().filter(|it| !self.wanted.contains_key(*it)) {
            if_found(here.delete(path!("/api/parameters/shovel/{}/{}", vhost, name)))?;
        }
        for (name, value) in
            self.wanted.iter().filter(|(name, it)| self.current.get(*name) != Some(it))
        {
            here.put(path!("/api/parameters/shovel/{}/{}", vhost, name), &json!({"value": value}))?;
        }
        Ok(())
    }

    fn want(&mut self, name: String, queue: &str, mut value: Value) {
        value["src-queue"] = queue.into();
        value["src-predeclared"] = true.into();
        value["src-consumer-args"] = json!({"x-priority": PRIORITY});
        self.wanted.insert(name, value);
    }

    fn uris(&self) -> Result<[String; 2]> {
        let Brokers { source, amqp, .. } = self.brokers;
        Ok([path!("amqp:///{}", self.vhost).clone(), source.amqp_uri(amqp, self.vhost)?])
    }
}
