//! Routes that lead to no queue.

use std::collections::HashMap;
use std::sync::Arc;

use ferrymq_api::{FindingKind, FindingSubject};
use ferrymq_broker::{Unroutable, UnroutableAddress, UnroutableSample, dead_letters_find_queue};
use ferrymq_catalog::DIRECT_REPLY_TO;
use ferrymq_message::Resource;
use ferrymq_queue::{DeadLetterRoute, QueueInfo};

use super::report::{Diagnosis, Report};
use super::words::{counted, in_vhost, named, time_span};

/// So many addresses of one exchange are reported, since a key may have an id in it.
const MAX_PER_EXCHANGE: usize = 5;

type ExchangeAndKey = (Box<str>, Option<Box<str>>);

/// The dead-letter routes of one virtual host. A policy gives many queues the same.
pub(super) struct DeadLetterRoutes<'a> {
    vhost: &'a str,
    faults: HashMap<ExchangeAndKey, Option<String>>,
}

impl<'a> DeadLetterRoutes<'a> {
    pub(super) fn new(vhost: &'a str) -> Self {
        Self { vhost, faults: HashMap::new() }
    }

    pub(super) fn diagnose(&mut self, report: &Report, queue: &QueueInfo) -> Option<Diagnosis> {
        let route = queue.rules.dead_letter_route.as_ref()?;
        let waiting = queue.figures.waiting_dead_letters.messages;
        let known = self.faults.entry((route.exchange.clone(), route.key.clone()));
        let fault = known.or_insert_with(|| fault_of(report, self.vhost, route));
        let fault = fault.as_deref().or((waiting > 0).then_some("no queue takes them."))?;
        let fate = match waiting {
            0 if route.at_least_once => "Until then, they wait in the queue.".to_owned(),
            0 => "Until then, they are dropped.".to_owned(),
            _ => format!("The queue keeps {} until then.", counted(waiting, "dead letter")),
        };
        let queue = named(Resource::queue(&queue.vhost, &queue.name));
        Some(Diagnosis::new(
            format!("The dead letters of the {queue} go nowhere: {fault}"),
            format!(
                "Declare what is missing and bind a queue to it, or correct the dead-letter exchange and its key. {fate}"
            ),
        ))
    }
}

fn fault_of(report: &Report, vhost: &str, route: &DeadLetterRoute) -> Option<String> {
    let (catalog, name) = (&report.broker.catalog, &*route.exchange);
    if !catalog.has_exchange(vhost, name) {
        return Some(report.missing.no_exchange(vhost, name));
    } else if dead_letters_find_queue(catalog, vhost, route) {
        return None;
    }
    Some(match &route.key {
        Some(key) if name.is_empty() => report.missing.no_queue(vhost, key),
        Some(key) => format!("the exchange “{name}” has no queue for the key “{key}”."),
        None => format!("nothing is bound to the exchange “{name}”."),
    })
}

/// Every node knows every exchange, so only the one that was asked does this.
pub(super) fn examine_alternates(report: &mut Report) {
    if report.call.is_relayed {
        return;
    }
    let catalog = &report.broker.catalog;
    for vhost in report.vhosts.clone() {
        for (exchange, alternate) in catalog.missing_alternates(&vhost) {
            let problem = format!(
                "The alternate of the {} leads nowhere: {}",
                named(Resource::exchange(&vhost, &exchange)),
                report.missing.no_exchange(&vhost, &alternate)
            );
            let advice = "Declare it and bind a queue to it, or correct its name. Until then, what matches no binding is dropped.";
            let (vhost, exchange) = (Some(vhost.clone()), Some(exchange));
            let subject = FindingSubject { vhost, exchange, ..FindingSubject::default() };
            report.warn(FindingKind::AlternateExchange, subject, Diagnosis::new(problem, advice));
        }
    }
}

/// A key may tell of a message's content, so only its publisher and those who monitor see it.
pub(super) fn examine_unroutable(report: &mut Report) {
    let caller = &report.call.principal;
    let caller_since = report.broker.client_history.account_since(caller);
    let is_wanted = |UnroutableSample { address, publisher, time, .. }: &UnroutableSample| {
        let is_own = publisher.is_same_user(caller) && *time >= caller_since;
        report.covers(Some(&address.vhost))
            && (report.is_for_monitor || is_own)
            && !address.key.starts_with(DIRECT_REPLY_TO)
    };
    let mut reported = HashMap::<(Arc<str>, Arc<str>), usize>::new();
    for unroutable in report.broker.recent_unroutable(is_wanted) {
        let UnroutableAddress { vhost, exchange, key, topic } = unroutable.sample.address.clone();
        let nearest = unroutable.nearest.as_ref().map(|it| &it.binding);
        let queue = nearest.filter(|it| it.is_to_queue).map(|it| it.destination.clone());
        if report.only_queue.is_some_and(|it| Some(it) != queue.as_deref()) {
            continue;
        }
        let count = reported.entry((vhost.clone(), exchange.clone())).or_default();
        *count += 1;
        if *count <= MAX_PER_EXCHANGE {
            let diagnosis = diagnose_unroutable(report, &unroutable);
            let subject = FindingSubject {
                vhost: Some(vhost),
                queue,
                exchange: Some(exchange),
                routing_key: Some(key),
                topic,
                ..FindingSubject::default()
            };
            report.warn(FindingKind::Unroutable, subject, diagnosis);
        }
    }
}

fn diagnose_unroutable(report: &Report, Unroutable { sample, nearest }: &Unroutable) -> Diagnosis {
    let UnroutableAddress { vhost, exchange, key, topic } = &sample.address;
    let address = match topic {
        Some(topic) => format!("the topic “{topic}”{}", in_vhost(vhost)),
        None => format!("the {} with the key “{key}”", named(Resource::exchange(vhost, exchange))),
    };
    let client = sample.client_id.as_ref().map(|it| format!(" as “{it}”")).unwrap_or_default();
    let way = sample.address_of_publisher.map_or("over HTTP".to_owned(), |it| format!("from {it}"));
    let cause = match nearest {
        _ if exchange.is_empty() => {
            format!(" It seems that {}", report.missing.no_queue(vhost, key))
        }
        _ if sample.depends_on_properties => " Their headers decide the route.".to_owned(),
        Some(tried) => format!(
            " The nearest binding, “{}” to “{}”, {}.",
            tried.binding.filter.as_ref().unwrap_or(&tried.binding.key),
            tried.binding.destination,
            tried.reason.as_deref().unwrap_or_default()
        ),
        None => String::new(),
    };
    let problem = format!(
        "Messages to {address} reach no queue. The user “{}” published one {way}{client}, {} ago.{cause}",
        sample.publisher.name(),
        time_span(report.broker.now().since(sample.time)),
    );
    let advice = match nearest {
        Some(_) => "Correct the binding or the publisher, or add a binding for these messages.",
        None if exchange.is_empty() => "Declare the queue, or correct the publisher.",
        None => "Bind a queue for these messages, or correct the publisher.",
    };
    Diagnosis::new(problem, advice)
}
