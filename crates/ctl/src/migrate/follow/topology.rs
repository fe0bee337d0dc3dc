//! The exchanges, queues and bindings of a virtual host on either broker, through its API.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::Result;
use hyper::Method;
use serde_json::{Value, json};

use super::brokers::Brokers;
use crate::Error;
use crate::http::{if_found, items, path, text};

/// All that `--follow` makes, on either broker, has a name that starts so.
pub(super) const OWN_PREFIX: &str = "ferrymq.migration.";

/// On either broker, the exchange and the queue of the replies that are for clients of the other.
/// The shovels make queues whose names start so too.
pub(super) const REPLIES: &str = "ferrymq.migration.replies";

pub(in crate::migrate) fn is_own(name: &str) -> bool {
    name.starts_with(OWN_PREFIX)
}

/// The name of each thing of `role` that is made for `queue`.
pub(super) fn own_name(role: &str, queue: &str) -> String {
    const MAX_SHOWN_BYTES: usize = 200;
    if queue.len() <= MAX_SHOWN_BYTES {
        return format!("{OWN_PREFIX}{role}.{queue}");
    }
    let mut hasher = DefaultHasher::new();
    queue.hash(&mut hasher);
    let shown = &queue[..queue.floor_char_boundary(MAX_SHOWN_BYTES)];
    format!("{OWN_PREFIX}{role}.{shown}.{:x}", hasher.finish())
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Source,
    Here,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Binding {
    pub destination: String,
    pub is_to_queue: bool,
    pub source: String,
    pub key: String,
    /// The arguments are JSON.
    pub arguments: String,
}

impl Binding {
    /// A binding of `queue` to a fanout `exchange`.
    pub(super) fn of_all(exchange: &str, queue: &str) -> Self {
        let (key, arguments) = (String::new(), "{}".to_owned());
        Self {
            destination: queue.to_owned(),
            is_to_queue: true,
            source: exchange.to_owned(),
            key,
            arguments,
        }
    }
}

pub(super) struct Topology<'a> {
    brokers: Brokers<'a>,
    side: Side,
    vhost: &'a str,
    exchanges: BTreeMap<String, Value>,
    /// Streams and the queues of links are left out.
    pub queues: BTreeSet<String>,
    /// Those that only their owner can use.
    pub exclusive: BTreeSet<String>,
    /// Those that refuse messages when they are full.
    pub refusing: BTreeSet<String>,
    /// Each has the key by which the API deletes it.
    pub bindings: BTreeMap<Binding, String>,
}

impl<'a> Topology<'a> {
    pub(super) fn read(brokers: Brokers<'a>, side: Side, vhost: &'a str) -> Result<Self> {
        let (exchanges, queues, exclusive, refusing, bindings) = Default::default();
        let mut this =
            Self { brokers, side, vhost, exchanges, queues, exclusive, refusing, bindings };
        let is_of_link = |it: &Value| !it["arguments"]["x-internal-purpose"].is_null();
        // The bindings are read first, so that the ends of each are known.
        let bindings = this.get(path!("/api/bindings/{}", vhost))?;
        let columns = "?disable_stats=true&columns=name,type,durable,auto_delete,internal,exclusive,\
                       arguments,effective_policy_definition";
        for it in items(&this.get(&[path!("/api/exchanges/{}", vhost), columns].concat())?) {
            if !is_of_link(it) {
                this.exchanges.insert(text(&it["name"]).to_owned(), it.clone());
            }
        }
        for it in items(&this.get(&[path!("/api/queues/{}", vhost), columns].concat())?) {
            let name = text(&it["name"]).to_owned();
            if it["type"] != "stream" && !is_of_link(it) {
                this.exclusive.extend((it["exclusive"] == true).then(|| name.clone()));
                let overflows = [
                    &it["arguments"]["x-overflow"],
                    &it["effective_policy_definition"]["overflow"],
                ];
                if overflows.iter().any(|it| text(it).starts_with("reject-publish")) {
                    this.refusing.insert(name.clone());
                }
                this.queues.insert(name);
            }
        }
        for it in items(&bindings).iter().filter(|it| it["source"] != "") {
            let [destination, source, key] =
                ["destination", "source", "routing_key"].map(|key| text(&it[key]).to_owned());
            let arguments =
                Value::from(it["arguments"].as_object().cloned().unwrap_or_default()).to_string();
            let binding = Binding {
                destination,
                is_to_queue: it["destination_type"] == "queue",
                source,
                key,
                arguments,
            };
            let is_known = if binding.is_to_queue {
                this.queues.contains(&binding.destination)
            } else {
                this.exchanges.contains_key(&binding.destination)
            };
            if is_known && this.exchanges.contains_key(&binding.source) {
                this.bindings.insert(binding, text(&it["properties_key"]).to_owned());
            }
        }
        Ok(this)
    }

    pub(super) fn bindings_to(&self, queue: &str) -> impl Iterator<Item = &Binding> {
        let (destination, [source, key, arguments]) = (queue.to_owned(), Default::default());
        let first = Binding { destination, is_to_queue: true, source, key, arguments };
        self.bindings.range(first..).map(|(it, _)| it).take_while(move |it| it.destination == queue)
    }

    pub(super) fn has_exchange(&self, name: &str) -> bool {
        self.exchanges.contains_key(name)
    }

    pub(super) fn own_exchanges(&self) -> impl Iterator<Item = &String> {
        self.exchanges.keys().filter(|it| is_own(it))
    }

    /// Makes the binding, and whichever of its exchanges is missing as `other` has it. This goes by an
    /// import, which may bind another connection's exclusive queue.
    pub(super) fn bind(&self, binding: &Binding, other: &Self) -> Result<()> {
        if self.bindings.contains_key(binding) {
            return Ok(());
        }
        let Binding { destination, is_to_queue, source, key, arguments } = binding;
        let ends = [source].into_iter().chain((!is_to_queue).then_some(destination));
        let missing = ends.filter(|it| !self.exchanges.contains_key(*it));
        let fanout = |name| json!({"name": name, "type": "fanout", "durable": true, "auto_delete": false, "arguments": {}});
        let exchanges: Vec<_> = missing
            .map(|it| other.exchanges.get(it).cloned().unwrap_or_else(|| fanout(it)))
            .collect();
        let binding = json!({
            "source": source,
            "destination": destination,
            "destination_type": if *is_to_queue { "queue" } else { "exchange" },
            "routing_key": key,
            "arguments": serde_json::from_str::<Value>(arguments)?,
        });
        let definitions = json!({"exchanges": exchanges, "bindings": [binding]});
        self.request(Method::POST, path!("/api/definitions/{}", self.vhost), &definitions).map(drop)
    }

    pub(super) fn unbind(&self, binding: &Binding) -> Result<()> {
        let Some(properties) = self.bindings.get(binding) else { return Ok(()) };
        let (source, destination) = (&binding.source, &binding.destination);
        let kind = if binding.is_to_queue { "q" } else { "e" };
        self.delete(path!(
            "/api/bindings/{}/e/{}/{}/{}/{}",
            self.vhost,
            source,
            kind,
            destination,
            properties
        ))
    }

    pub(super) fn declare_queue(&self, name: &str) -> Result<()> {
        if !self.queues.contains(name) {
            let queue = json!({"durable": true, "arguments": {"x-queue-type": "classic"}});
            self.request(Method::PUT, path!("/api/queues/{}/{}", self.vhost, name), &queue)?;
        }
        Ok(())
    }

    pub(super) fn delete_queue(&self, name: &str) -> Result<()> {
        self.delete(path!("/api/queues/{}/{}", self.vhost, name))
    }

    pub(super) fn delete_exchange(&self, name: &str) -> Result<()> {
        self.delete(path!("/api/exchanges/{}/{}", self.vhost, name))
    }

    fn get(&self, path: &str) -> Result<Value> {
        self.request(Method::GET, path, &Value::Null)
    }

    fn delete(&self, path: &str) -> Result<()> {
        match self
            .request(Method::DELETE, path, &Value::Null)
            .map_err(anyhow::Error::downcast::<Error>)
        {
            Ok(_) => Ok(()),
            Err(error) => Ok(if_found(Err::<(), _>(error?)).map(drop)?),
        }
    }

    fn request(&self, method: Method, path: &str, body: &Value) -> Result<Value> {
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        match self.side {
            Side::Source => self.brokers.source.request(method, path, body),
            Side::Here => Ok(self
                .brokers
                .here
                .call(hyper::Request::builder().method(method).uri(path), body)?),
        }
    }
}
