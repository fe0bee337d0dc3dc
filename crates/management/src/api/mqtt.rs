//! MQTT sessions and retained messages.

use ferrymq_broker::session::SessionFacts;
use ferrymq_broker::{Figure, Figures, Message, QueueFacts, topic};
use ferrymq_net::nodes::census;
use serde_json::{Value, json};

use super::message::describe_fully;
use super::{connections, stats};
use crate::answer::{Answer, Error, deleted, found};
use crate::call::Call;
use crate::listing::{counted_list, long_list, narrowed};

/// Unless the query says otherwise, a list shows no more of each body.
const DEFAULT_TRUNCATE: usize = 4096;

/// In a cluster its queues may run on another node.
struct Session {
    facts: SessionFacts,
    queues: Vec<(QueueFacts, bool)>,
}

pub(crate) fn sessions(call: &Call) -> Answer {
    let sessions = call.across(|broker, vhost| broker.mqtt_sessions(vhost))?;
    counted_list(
        call,
        sessions.into_iter().map(|(_, facts)| Session { facts, queues: Vec::new() }).collect(),
        |sessions| find_queues(call, sessions),
        |it| it.facts.client_id.to_string(),
        &[],
        |it, column| match column {
            "vhost" => Some(json!(it.facts.vhost)),
            "connected" => Some(it.facts.member.is_some().into()),
            "messages_in_flight" => Some(it.facts.in_flight.into()),
            "messages_ready" => Some(backlog(it)[Figure::Ready].value.into()),
            _ => None,
        },
        |it| describe_session(call, it),
    )
}

pub(crate) fn session(call: &Call) -> Answer {
    let facts = call.broker().mqtt_session(call.vhost()?, call.part("client_id"));
    let mut session = facts.map(|facts| Session { facts, queues: Vec::new() });
    find_queues(call, session.iter_mut().collect());
    found(session.map(|session| narrowed(call, describe_session(call, &session))))
}

pub(crate) fn end_session(call: &Call) -> Answer {
    deleted(call.link()?.end_mqtt_session(call.part("client_id"))?)
}

pub(crate) fn retained(call: &Call) -> Answer {
    let truncate = call.number("truncate")?.or(Some(DEFAULT_TRUNCATE));
    let messages = scan(call, call.option("filter"))?;
    long_list(
        call,
        messages,
        |it| it.topic().into_owned(),
        &[],
        |it, column| match column {
            "payload_bytes" => Some(it.body().len().into()),
            "published_at" => Some(it.published().0.into()),
            _ => None,
        },
        |it| describe_retained(it, truncate),
    )
}

pub(crate) fn one_retained(call: &Call) -> Answer {
    found(scan(call, Some(exact_topic(call)?))?.first().map(|it| describe_retained(it, None)))
}

pub(crate) fn clear_retained(call: &Call) -> Answer {
    deleted(call.link()?.forget_retained(exact_topic(call)?)?)
}

fn exact_topic(call: &Call) -> Result<&str, Error> {
    Some(call.part("topic"))
        .filter(|it| topic::is_valid(it))
        .ok_or_else(|| Error::bad_request("a topic has no + or #"))
}

fn scan(call: &Call, filter: Option<&str>) -> Result<Vec<Message>, Error> {
    if let Some(filter) = filter.filter(|it| !topic::is_valid_filter(it)) {
        return Err(Error::bad_request(format_args!("'{filter}' is not a topic filter")));
    }
    let (link, mut messages) = (call.link()?, Vec::new());
    let mut scan = link.scan_topics(filter)?;
    while let Some(scan) = scan.as_mut().filter(|scan| !scan.is_finished()) {
        messages.extend(link.next_retained(scan, usize::MAX));
    }
    Ok(messages)
}

fn describe_retained(message: &Message, truncate: Option<usize>) -> Value {
    let mut whole = describe_fully(message, truncate);
    whole["qos"] = (message.qos() as u8).into();
    whole["expires_at"] = json!(message.expires().map(|it| it.0));
    whole
}

fn find_queues(call: &Call, mut sessions: Vec<&mut Session>) {
    for Session { facts, queues } in &mut sessions {
        let found = facts.queues.iter().filter_map(|it| call.broker().queue(&facts.vhost, it));
        queues.extend(found.map(|queue| (queue, false)));
    }
    census::count(call.broker(), sessions.into_iter().flat_map(|it| &mut it.queues).collect());
}

fn backlog(session: &Session) -> Figures {
    stats::sum(session.queues.iter().map(|(queue, _)| queue))
}

fn describe_session(call: &Call, session: &Session) -> Value {
    let (figures, Session { facts: session, queues }) = (backlog(session), session);
    let subscriptions = session.subscriptions.iter().map(|(filter, options)| {
        json!({
            "filter": filter,
            "qos": options.qos as u8,
            "no_local": options.no_local,
            "retain_as_published": options.retain_as_published,
            "identifier": options.identifier,
        })
    });
    let mut whole = json!({
        "client_id": session.client_id,
        "vhost": session.vhost,
        "connected": session.member.is_some(),
        "connection_details": session.member.as_deref().map(connections::summary),
        "user": session.member.as_ref().map(|member| &member.user),
        "expiry_interval": session.expiry,
        "expires_at": session.ends.map(|it| it.0),
        "subscriptions": subscriptions.collect::<Value>(),
        "queues": queues.iter().map(|(queue, _)| &queue.name).collect::<Vec<_>>(),
        "messages_ready": figures[Figure::Ready].value,
        "messages_in_flight": session.in_flight,
        "messages_dropped": figures[Figure::Shed].value,
        "will_topic": session.will_topic,
    });
    if let Some(cluster) = call.broker().cluster() {
        whole["node"] = json!(cluster.name());
    }
    whole
}
