//! Clients that do not stay connected, or are not served.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use ferrymq_api::{FindingKind, FindingSubject};
use ferrymq_login::{ClientEvent, ClientEventKind};
use ferrymq_queue::{CloseReason, EndReason};

use super::report::{Diagnosis, Report};
use super::words::{in_vhost, time_span};
use crate::handlers::client_events::is_visible;

/// Something keeps happening if it has happened so often within this time.
const OFTEN: u32 = 3;
const LATELY: Duration = Duration::from_secs(300);
/// A device that has lost its network also takes over from itself, but after a longer connection.
const SHORT_CONNECTION: Duration = Duration::from_secs(60);

/// An address, a user and a protocol. A client may make up a new id for each attempt, and a new
/// name for what it is refused.
type RefusalKey<'a> = (IpAddr, Option<&'a str>, &'a str);

pub(super) fn examine(report: &mut Report) {
    let (now, is_visible) = (report.broker.now(), is_visible(report.call));
    let clients = report.broker.client_history.clients();
    let mut refusals = BTreeMap::<RefusalKey, (u32, &ClientEvent, &str)>::new();
    for events in &clients {
        let is_wanted = |it: &&ClientEvent| {
            now.since(it.time) < LATELY
                && is_visible(&it.client, it.began())
                && report.covers(it.client.vhost.as_deref())
        };
        let recent: Vec<_> = events.iter().filter(is_wanted).collect();
        for event in &recent {
            let Some((cause, times)) = refusal_of(event) else { continue };
            let key = (event.address.ip(), event.client.user.as_deref(), event.protocol);
            let (sum, last, last_cause) = refusals.entry(key).or_insert((0, event, cause));
            *sum = sum.saturating_add(times);
            if event.time >= last.time {
                (*last, *last_cause) = (event, cause);
            }
        }
        let takeovers: Vec<_> = recent.into_iter().filter(|it| is_quick_takeover(it)).collect();
        if takeovers.len() >= OFTEN as usize {
            report.warn(FindingKind::SharedClientId, subject(takeovers[0]), shared_id(&takeovers));
        }
    }
    for ((address, user, _), (times, last, cause)) in refusals {
        if times < OFTEN {
            continue;
        }
        let id = last.client.client_id.as_ref().map(|it| format!(" “{it}”")).unwrap_or_default();
        let user = user.map(|it| format!(", as the user “{it}”,")).unwrap_or_default();
        let problem = format!(
            "The client{id} at {address}{user} keeps being refused. That has happened {times} \
             times, the last {} ago: {}.",
            time_span(now.since(last.time)),
            cause.trim_end_matches('.')
        );
        let advice = "Correct the client, or give it what it lacks. If it is not yours, keep its address out.";
        report.warn(FindingKind::ClientRefused, subject(last), Diagnosis::new(problem, advice));
    }
}

fn refusal_of(event: &ClientEvent) -> Option<(&str, u32)> {
    match &event.kind {
        ClientEventKind::Refused { cause, times } => Some((cause, *times)),
        ClientEventKind::Ended { reason: EndReason::ClientError(cause), .. } => Some((cause, 1)),
        ClientEventKind::Ended { .. } => None,
    }
}

fn is_quick_takeover(event: &ClientEvent) -> bool {
    matches!(event.kind, ClientEventKind::Ended { connected, reason: EndReason::Closed(CloseReason::TakenOver) }
        if event.time.since(connected) < SHORT_CONNECTION)
}

fn shared_id(takeovers: &[&ClientEvent]) -> Diagnosis {
    let client = &takeovers[0].client;
    let addresses: BTreeSet<_> = takeovers.iter().map(|it| it.address.ip().to_string()).collect();
    let problem = format!(
        "Two clients share the id “{}”{}, and keep throwing each other out. That has happened at \
         least {} times in {}, to connections from {}.",
        client.client_id.as_deref().unwrap_or_default(),
        client.vhost.as_deref().map(in_vhost).unwrap_or_default(),
        takeovers.len(),
        time_span(LATELY),
        Vec::from_iter(addresses).join(" and ")
    );
    Diagnosis::new(problem, "Give each device, and each copy of a program, a client id of its own.")
}

fn subject(event: &ClientEvent) -> FindingSubject {
    FindingSubject {
        vhost: event.client.vhost.clone(),
        client_id: event.client.client_id.clone(),
        peer_host: Some(event.address.ip()),
        ..FindingSubject::default()
    }
}
