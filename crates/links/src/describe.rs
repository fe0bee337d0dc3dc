//! A link as the API shows it: in FerryMQ's own form, and in RabbitMQ's two.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use ferrymq_api::{FederationLinkInfo, LinkError, LinkInfo, LinkState, ShovelInfo};
use ferrymq_message::Timestamp;
use time::OffsetDateTime;

use crate::amqp::uri::AmqpUri;
use crate::failure::THIS_BROKER;
use crate::key::LinkKind;
use crate::link::Link;
use crate::plan::{Planned, Work};
use crate::spec::Component;
use crate::status::Report;

/// No description has a password. Each is `None` unless the link runs on this `node`.
#[derive(Clone)]
pub struct LinkHandle {
    pub(crate) link: Arc<Link>,
    pub(crate) planned: Arc<Planned>,
}

impl LinkHandle {
    pub fn id(&self) -> &str {
        &self.link.id
    }

    pub fn kind(&self) -> LinkKind {
        self.link.key.kind
    }

    pub fn name(&self) -> &str {
        &self.link.key.name
    }

    pub fn is_paused(&self) -> bool {
        self.planned.terms.is_paused
    }

    pub fn runs_here(&self) -> bool {
        self.link.state().is_some()
    }

    /// The parameter that the link is made from, or would be if it were not in `mosquitto.conf`.
    pub fn parameter(&self) -> (Component, &Arc<str>) {
        let key = &self.link.key;
        match &key.upstream {
            Some([upstream, _]) => (Component::Upstream, upstream),
            None if key.kind == LinkKind::Shovel => (Component::Shovel, &key.name),
            None => (Component::Bridge, &key.name),
        }
    }

    pub fn info(&self, node: &Arc<str>) -> Option<LinkInfo> {
        let (report, key) = (self.report()?, &self.link.key);
        let forwarded = self.link.forwarded();
        let [source, destination] = self.ends(&report);
        let (component, parameter) = self.parameter();
        let is_of_file = matches!(self.planned.work, Work::BridgeOfFile(..));
        Some(LinkInfo {
            id: self.link.id.clone(),
            vhost: key.vhost.clone(),
            name: key.name.clone(),
            kind: key.kind.name().to_owned(),
            component: component.name().to_owned(),
            parameter: (!is_of_file).then(|| parameter.clone()),
            source,
            destination,
            maker: self.link.maker.name.clone(),
            node: node.clone(),
            state: report.state,
            since: report.since.0,
            forwarded: forwarded.value,
            rate: (forwarded.rate * 10.0).round() / 10.0,
            pending: self.link.status.pending.load(Ordering::Relaxed),
            last_error: report.last_error.map(|(time, text)| LinkError { time: time.0, text }),
        })
    }

    pub fn shovel_info(&self, node: &Arc<str>) -> Option<ShovelInfo> {
        let Work::Shovel(spec, _) = &self.planned.work else { return None };
        let (report, info) = (self.report()?, self.info(node)?);
        let (state, blocked_status) = match report.state {
            LinkState::Starting => ("starting", "running"),
            LinkState::Running => ("running", "running"),
            LinkState::Blocked => ("running", "blocked"),
            LinkState::Down | LinkState::Paused => ("terminated", "running"),
        };
        let places = spec.places().into_iter();
        Some(ShovelInfo {
            node: info.node,
            timestamp: date(report.since),
            name: info.name,
            vhost: info.vhost,
            kind: "dynamic",
            state,
            blocked_status,
            reason: reason(&report),
            forwarded: info.forwarded,
            pending: info.pending,
            remaining: report.remaining.map_or("unlimited".into(), Into::into),
            src_protocol: "amqp091",
            src_uri: uri(&report.source, &spec.source_uris),
            dest_protocol: "amqp091",
            dest_uri: uri(&report.destination, &spec.destination_uris),
            places: places.map(|(key, it)| (key.replace('-', "_"), it.to_owned())).collect(),
        })
    }

    pub fn federation_info(&self, node: &Arc<str>) -> Option<FederationLinkInfo> {
        let (Work::Exchange(spec) | Work::Queue(spec, _)) = &self.planned.work else { return None };
        let (report, key) = (self.report()?, &self.link.key);
        let [upstream, name_there] = key.upstream.clone()?;
        let is_queue = key.kind == LinkKind::FederatedQueue;
        Some(FederationLinkInfo {
            node: node.clone(),
            id: self.link.id.clone(),
            vhost: key.vhost.clone(),
            kind: if is_queue { "queue" } else { "exchange" },
            exchange: (!is_queue).then(|| key.name.clone()),
            upstream_exchange: (!is_queue).then(|| name_there.clone()),
            queue: is_queue.then(|| key.name.clone()),
            upstream_queue: is_queue.then_some(name_there),
            consumer_tag: is_queue
                .then(|| crate::federation::queue::consumer_tag(&self.link, spec)),
            upstream,
            uri: uri(&report.source, &spec.uris),
            status: match report.state {
                LinkState::Starting => "starting",
                LinkState::Running | LinkState::Blocked => "running",
                LinkState::Down => "error",
                LinkState::Paused => "shutdown",
            },
            error: reason(&report),
            timestamp: date(report.since),
        })
    }

    fn report(&self) -> Option<Report> {
        self.link.report(|it| it.clone())
    }

    /// Where messages come from and go to, in words.
    fn ends(&self, report: &Report) -> [String; 2] {
        let key = &self.link.key;
        let place = |in_use: &Option<String>, uris: &[AmqpUri]| match uri(in_use, uris) {
            uri if uri.trim_end_matches('/') == "amqp:" => THIS_BROKER.to_owned(),
            uri => uri,
        };
        match &self.planned.work {
            Work::Shovel(spec, _) => {
                let (source, destination) = (&spec.source, &spec.destination);
                [
                    format!("{source} at {}", place(&report.source, &spec.source_uris)),
                    format!(
                        "{destination} at {}",
                        place(&report.destination, &spec.destination_uris)
                    ),
                ]
            }
            Work::Exchange(spec) | Work::Queue(spec, _) => {
                let what = if key.kind == LinkKind::FederatedQueue { "queue" } else { "exchange" };
                let name_there = key.upstream.as_ref().map_or("", |[_, name]| name);
                [
                    format!("{what} '{name_there}' at {}", place(&report.source, &spec.uris)),
                    format!("{what} '{}' at {THIS_BROKER}", key.name),
                ]
            }
            Work::Bridge(spec) | Work::BridgeOfFile(spec, _) => {
                let first = || spec.endpoints().first().map(ToString::to_string);
                [
                    THIS_BROKER.to_owned(),
                    report.destination.clone().or_else(first).unwrap_or_default(),
                ]
            }
        }
    }
}

/// The URI that is or was last in use, or else the first.
fn uri(in_use: &Option<String>, all: &[AmqpUri]) -> String {
    in_use.clone().or_else(|| all.first().map(ToString::to_string)).unwrap_or_default()
}

/// Why the link is not running.
fn reason(report: &Report) -> Option<String> {
    match report.state {
        LinkState::Down => report.last_error.clone().map(|(_, text)| text),
        LinkState::Paused => {
            Some("it is paused until the migration ends, or it is restarted".to_owned())
        }
        _ => None,
    }
}

/// A time in UTC, as RabbitMQ writes it in these two lists.
fn date(time: Timestamp) -> String {
    let time = OffsetDateTime::from_unix_timestamp(time.as_secs().cast_signed());
    let time = time.unwrap_or(OffsetDateTime::UNIX_EPOCH);
    format!("{} {:02}:{:02}:{:02}", time.date(), time.hour(), time.minute(), time.second())
}
