//! The GET services, which look at the broker and change no message.

use std::collections::{BTreeMap, HashMap};
use std::fmt::{Display, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant, UNIX_EPOCH};

use ferrymq_access::Role;
use ferrymq_catalog::TOPIC_EXCHANGE;
use ferrymq_login::Peer;
use ferrymq_net::http::Response;
use ferrymq_queue::{CloseReason, QueueInfo, Stat};
use ferrymq_replication::remote_stats;
use hyper::StatusCode;

use super::Ums;
use super::command::{Fields, Verb};
use super::response::{TEXT, one_line, response};
use super::session::{SYNC_TIME, too_slow};
use super::xml::{Escaped, UMS};
use crate::VERSION;
use crate::blocking::run_blocking;
use crate::destination::{Destination, Domain};
use crate::error::{OpenMqError, Status};

/// The services that need the tag `monitoring`.
enum View {
    ListDestinations,
    QueryDestination,
    Configuration,
    BrokerInfo,
}

impl Ums {
    pub(super) async fn monitor(
        self: Arc<Self>,
        fields: Fields,
        peer: &Peer,
    ) -> Result<Response, OpenMqError> {
        let view = match fields.get("service").unwrap_or_default() {
            "ping" => return self.ping(&fields, peer).await,
            "debug" => return self.debug("debug", &fields, peer).await,
            "listDestinations" => View::ListDestinations,
            "queryDestination" => View::QueryDestination,
            "getConfiguration" => View::Configuration,
            "getBrokerInfo" => View::BrokerInfo,
            _ => {
                return Err(Status::BadRequest.because(
                    "service must be ping, listDestinations, queryDestination, getConfiguration, \
                     getBrokerInfo or debug; the others need POST",
                ));
            }
        };
        self.authorize(&fields, peer, Some(Role::Monitoring)).await?;
        match view {
            View::ListDestinations => self.list_destinations().await,
            View::QueryDestination => self.query_destination(&fields).await,
            View::Configuration => self.configuration(peer),
            View::BrokerInfo => self.broker_info(&fields, peer).await,
        }
    }

    /// `service` is the name that it was called by.
    pub(super) async fn debug(
        &self,
        service: &str,
        fields: &Fields,
        peer: &Peer,
    ) -> Result<Response, OpenMqError> {
        self.authorize(fields, peer, Some(Role::Administrator)).await?;
        let is_on = fields.is_true("debug");
        self.is_debugging.store(is_on, Ordering::Relaxed);
        Ok(text(format!("service={service}, debug={is_on}")))
    }

    /// Logs a request without its sid or password.
    pub(super) fn trace(&self, verb: Verb, fields: &Fields, peer: &Peer) {
        if self.is_debugging.load(Ordering::Relaxed) {
            let destination = fields.get("destination").map(one_line).unwrap_or_default();
            tracing::info!(peer = %peer.address, service = verb.name(), ?destination, "a UMS request");
        }
    }

    async fn authorize(
        &self,
        fields: &Fields,
        peer: &Peer,
        role: Option<Role>,
    ) -> Result<(), OpenMqError> {
        let missing = || Status::InvalidLogin.because("this service needs user and password");
        let principal = self.log_in(fields.credentials()?.ok_or_else(missing)?, peer).await?;
        match role.filter(|it| !self.service.broker.catalog.has_role(&principal, *it)) {
            Some(role) => Err(Status::Forbidden
                .because(format_args!("this service needs a user with the tag {}", role.tag()))),
            None => Ok(()),
        }
    }

    /// The round trip is to the disk.
    async fn ping(&self, fields: &Fields, peer: &Peer) -> Result<Response, OpenMqError> {
        self.authorize(fields, peer, None).await?;
        let start = Instant::now();
        let synced = self.service.broker.sync();
        if !tokio::time::timeout(SYNC_TIME, synced).await.map_err(|_| too_slow())? {
            return Err(Status::Error.because(CloseReason::Unavailable));
        }
        let time = start.elapsed().as_millis();
        Ok(text(format!("Broker is alive, round trip = {time} milli secs.")))
    }

    async fn list_destinations(self: &Arc<Self>) -> Result<Response, OpenMqError> {
        let entry = |(Destination { domain, name }, counts): (Destination, Counts)| {
            let name = one_line(&name);
            let domain = domain.name();
            let messages = counts.messages;
            format!("destination={name}\ndomain={domain}\nstate=Running\nnumOfMsgs={messages}\n\n")
        };
        let all = self.destinations().await?;
        Ok(run_blocking(move || text(all.into_iter().map(entry).collect())).await?)
    }

    async fn query_destination(self: &Arc<Self>, fields: &Fields) -> Result<Response, OpenMqError> {
        let missing = || Status::BadRequest.because("the field destination is missing");
        let wanted = fields.destination()?.ok_or_else(missing)?;
        let broker = &self.service.broker;
        let vhost = self.service.vhost();
        let counts = match wanted.domain {
            Domain::Queue => {
                let queue =
                    remote_stats::queues(broker, broker.catalog.queue(vhost, &wanted.name)).await;
                queue.first().map(|it| Counts::of(&it.info))
            }
            Domain::Topic => {
                self.destinations().await?.into_iter().find(|it| it.0 == wanted).map(|it| it.1)
            }
        };
        let counts =
            counts.ok_or_else(|| Status::NotFound.because(format_args!("there is no {wanted}")))?;
        let [name, domain] = [&wanted.name, fields.get("domain").unwrap_or("null")].map(one_line);
        Ok(text(format!("destination={name}\ndomain={domain}\nnumOfMsgs={}\n\n", counts.messages)))
    }

    fn configuration(&self, peer: &Peer) -> Result<Response, OpenMqError> {
        Ok(document(&elements([
            ("BrokerAddress", &peer.local as &dyn Display),
            ("JMSAuthenticate", &true),
            ("CacheDuration", &self.settings.idle_time.as_millis()),
            // Nothing is swept or pooled here, so that and the last are Open MQ's defaults.
            ("SweepInterval", &120_000),
            ("ReceiveTimeout", &self.settings.receive_time.as_millis()),
            ("MaxClientsPerConnection", &100),
        ])))
    }

    async fn broker_info(
        self: &Arc<Self>,
        fields: &Fields,
        peer: &Peer,
    ) -> Result<Response, OpenMqError> {
        let mut body = String::new();
        if fields.get("cmd") == Some("getDestinations") {
            let all = self.destinations().await?;
            let wanted = fields.get("dest-elements").map(str::to_owned);
            body = run_blocking(move || {
                let wanted = wanted.as_ref().map(|it| it.split(',').map(str::trim).collect());
                let all = all.into_iter().map(|(it, counts)| describe(&it, counts, &wanted));
                format!("<Destinations>{}</Destinations>", all.collect::<String>())
            })
            .await?;
        }
        let now = self.service.broker.now().0;
        let date = elements([
            ("Milliseconds", &now as &dyn Display),
            ("DateString", &httpdate::fmt_http_date(UNIX_EPOCH + Duration::from_millis(now))),
        ]);
        let asked: String = ["cmd", "dest-elements"]
            .into_iter()
            .filter_map(|name| Some(format!(" {name}=\"{}\"", Escaped(fields.get(name)?))))
            .collect();
        let broker = elements([
            ("BrokerID", &self.service.broker.catalog.cluster_name() as &dyn Display),
            ("Embedded", &false),
            ("InstanceName", &self.service.settings.instance_name),
            ("Port", &peer.local.port()),
            ("Host", &peer.local.ip()),
            ("Version", &VERSION),
        ]);
        Ok(document(&format!(
            "<BrokerInfo><Header><GeneratedDate>{date}</GeneratedDate><RequestProperties{asked}/>\
             <Broker>{broker}</Broker></Header><Body>{body}</Body></BrokerInfo>"
        )))
    }

    async fn destinations(self: &Arc<Self>) -> Result<Vec<(Destination, Counts)>, OpenMqError> {
        let service = self.service.clone();
        let local = run_blocking(move || service.broker.catalog.queues(service.vhost())).await?;
        let queues = remote_stats::queues(&self.service.broker, local).await;
        let ums = self.clone();
        run_blocking(move || {
            ums.with_topics(
                queues.iter().map(|it| (&*it.info.name, Counts::of(&it.info))).collect(),
            )
        })
        .await
        .map_err(OpenMqError::from)
    }

    fn with_topics(&self, queues: BTreeMap<&str, Counts>) -> Vec<(Destination, Counts)> {
        let topics = self.topics(&queues);
        let entry = |(name, counts): (&str, _)| {
            (Destination { domain: Domain::Queue, name: name.to_owned() }, counts)
        };
        queues.into_iter().map(entry).chain(topics).collect()
    }

    /// Each topic is counted by the queues that are bound to its very name.
    fn topics(&self, queues: &BTreeMap<&str, Counts>) -> Vec<(Destination, Counts)> {
        let broker = &self.service.broker;
        let vhost = self.service.vhost();
        let mut by_key = HashMap::<_, Counts>::new();
        for binding in broker.catalog.bindings_from(vhost, TOPIC_EXCHANGE) {
            if let Some(counts) = queues.get(&*binding.destination).filter(|_| binding.is_to_queue)
            {
                by_key.entry(binding.key).or_default().add_subscription(*counts);
            }
        }
        let entry = |(name, _): (Arc<str>, _)| {
            let counts = by_key.get(&*name).copied().unwrap_or_default();
            (Destination { domain: Domain::Topic, name: name.to_string() }, counts)
        };
        broker.catalog.topics(vhost).into_iter().map(entry).collect()
    }
}

#[derive(Clone, Copy, Default)]
struct Counts {
    /// This includes those that are unacknowledged.
    messages: u64,
    bytes: u64,
    unacknowledged: u64,
    received: u64,
    delivered: u64,
    consumers: u32,
}

impl Counts {
    fn of(queue: &QueueInfo) -> Self {
        let unacknowledged = queue.stats[Stat::Unacked].value;
        Self {
            messages: queue.stats[Stat::Ready].value + unacknowledged,
            bytes: queue.volume().bytes,
            unacknowledged,
            received: queue.stats[Stat::Published].value,
            delivered: queue.stats.deliver_get().value,
            consumers: queue.figures.consumers,
        }
    }

    /// Subscriptions share their messages, so a topic has those of the one that is furthest behind.
    fn add_subscription(&mut self, other: Self) {
        let consumers = self.consumers + other.consumers;
        let fullest = if (other.messages, other.received) > (self.messages, self.received) {
            other
        } else {
            *self
        };
        *self = Self { consumers, ..fullest };
    }
}

/// Describes a destination with only the `wanted` children, if any are named.
fn describe(destination: &Destination, counts: Counts, wanted: &Option<Vec<&str>>) -> String {
    let kind = &destination.domain.name()[..1];
    let all = [
        ("Name", &destination.name as &dyn Display),
        ("Type", &kind),
        ("State", &0),
        ("StateLabel", &"Running"),
        ("Temporary", &destination.is_temporary()),
        ("NumMsgs", &counts.messages),
        ("NumMsgsIn", &counts.received),
        ("NumMsgsOut", &counts.delivered),
        ("NumMsgsPendingAcks", &counts.unacknowledged),
        ("TotalMsgBytes", &counts.bytes),
        ("NumConsumers", &counts.consumers),
    ];
    let is_wanted = |(name, _): &(&str, _)| wanted.as_ref().is_none_or(|it| it.contains(name));
    let name = Escaped(&destination.name);
    let children = elements(all.into_iter().filter(is_wanted));
    format!("<Destination Name=\"{name}\" Type=\"{kind}\">{children}</Destination>")
}

fn elements<'a>(all: impl IntoIterator<Item = (&'a str, &'a dyn Display)>) -> String {
    all.into_iter().fold(String::new(), |mut xml, (name, value)| {
        _ = write!(xml, "<{name}>{}</{name}>", Escaped(&value.to_string()));
        xml
    })
}

fn document(content: &str) -> Response {
    let xml =
        format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?><ums xmlns=\"{UMS}\">{content}</ums>");
    response(StatusCode::OK, "text/xml;charset=UTF-8", xml)
}

fn text(text: String) -> Response {
    response(StatusCode::OK, TEXT, text)
}
