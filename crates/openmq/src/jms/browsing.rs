//! Browsing. The client first gets the ids of all messages, and then asks for them by the thousand.
//!
//! It never says that it has finished, so the places of the ids are kept only for its last few browses.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::task::Waker;

use ferrymq_message::{Timestamp, Value};
use ferrymq_queue::{DEAD_MESSAGE_QUEUE, Delivery, Inbox, Peek, PeekScope, QueuePosition};
use ferrymq_task::{Pending, poll_once};

use ferrymq_net::Output;

use super::message;
use super::packet::{Packet, flag};
use super::reply::{Reply, Request};
use crate::client::Client;
use crate::consumers::Outgoing;
use crate::destination::{Destination, Domain};
use crate::envelope::{Envelope, delivery_count};
use crate::error::{OpenMqError, Status};
use crate::message_id::MessageId;
use crate::subscription::selector_arguments;

/// The limit for one browse, and for all that a connection remembers.
const MAX_IDS: usize = 1_000_000;
const MAX_BROWSES: usize = 64;

type Page = (Vec<Delivery>, Option<Peek>);

#[derive(Default)]
pub(super) struct Browsing {
    /// The browses by their ids, so the oldest comes first.
    browses: BTreeMap<u64, Browse>,
    reading: Option<Reading>,
}

struct Browse {
    queue: Destination,
    /// The places of the messages that have not been asked for yet.
    places: HashMap<MessageId, QueuePosition>,
}

/// A request that is being answered, a page of the queue at a time.
struct Reading {
    request: Request,
    browse: u64,
    queue: Destination,
    page: Pending<Page>,
    purpose: Purpose,
}

enum Purpose {
    Listing(Vec<(MessageId, QueuePosition)>),
    /// The last message has to be marked, so each waits until the next is found.
    Fetching {
        wanted: VecDeque<QueuePosition>,
        waiting: Option<Delivery>,
    },
}

impl Browsing {
    /// Whether the user's back end has to be asked about the queue that `packet` is to read.
    pub(super) fn must_fetch_missing(&self, packet: &Packet, client: &mut Client) -> bool {
        client.gateway.must_fetch(|gateway| {
            let browse = packet.id_of("JMQConsumerID").and_then(|id| self.browses.get(&id));
            if let Some(queue) = packet.destination().ok().or(browse.map(|it| it.queue.clone())) {
                _ = gateway.peek(&queue.name, PeekScope::Unsettled);
            }
        })
    }

    /// Starts to list a queue's message ids. Returns a reply only if there is nothing to read.
    pub(super) fn list(
        &mut self,
        packet: &Packet,
        client: &mut Client,
    ) -> Result<Option<Reply>, OpenMqError> {
        let queue = packet.destination()?;
        let selector = selector_arguments(packet.text("JMQSelector"))?;
        if queue.domain != Domain::Queue {
            return Err(Status::Unsupported.because("only a queue can be browsed"));
        } else if let Some(reply) = reply_if_missing(client, &queue) {
            return Ok(Some(reply));
        }
        let peek = client
            .gateway
            .peek(&queue.name, PeekScope::Unsettled)?
            .selecting(selector.as_table())?;
        let reading = Reading {
            request: packet.into(),
            browse: client.service.new_id(),
            queue,
            page: Box::pin(peek.read()),
            purpose: Purpose::Listing(Vec::new()),
        };
        self.reading = Some(reading);
        Ok(None)
    }

    /// Starts to send the listed messages that `packet` asks for.
    pub(super) fn fetch(
        &mut self,
        packet: &Packet,
        client: &mut Client,
    ) -> Result<(), OpenMqError> {
        let id = packet.id_of("JMQConsumerID").unwrap_or_default();
        let browse = self.browses.get_mut(&id).ok_or_else(nothing_left)?;
        let ids = packet.body.as_chunks().0.iter();
        let mut wanted: Vec<_> =
            ids.filter_map(|id| browse.places.remove(&MessageId(*id))).collect();
        wanted.sort();
        let queue = browse.queue.clone();
        if browse.places.is_empty() {
            self.browses.remove(&id);
        }
        let peek = client
            .gateway
            .peek(&queue.name, PeekScope::Unsettled)?
            .starting_at(*wanted.first().ok_or_else(nothing_left)?);
        let purpose = Purpose::Fetching { wanted: wanted.into(), waiting: None };
        let reading = Reading {
            request: packet.into(),
            browse: id,
            queue,
            page: Box::pin(peek.read()),
            purpose,
        };
        self.reading = Some(reading);
        Ok(())
    }

    pub(super) fn is_reading(&self) -> bool {
        self.reading.is_some()
    }

    /// Takes one page, if it has come.
    pub(super) fn advance(&mut self, inbox: &Arc<Inbox>, now: Timestamp, out: &mut Output) {
        let Some(reading) = self.reading.as_mut().filter(|_| out.has_room()) else { return };
        let waker = Waker::from(inbox.clone());
        let Some((page, rest)) = poll_once(&mut reading.page, &waker) else { return };
        match reading.take(page, rest, now, out) {
            Some(rest) => {
                reading.page = Box::pin(rest.read());
                inbox.request_turn();
            }
            None => {
                if let Some(reading) = self.reading.take() {
                    self.finish(reading, out);
                }
            }
        }
    }

    fn finish(
        &mut self,
        Reading { request, browse, queue, purpose, .. }: Reading,
        out: &mut Output,
    ) {
        let reply = match purpose {
            Purpose::Fetching { waiting: Some(last), .. } => {
                return send(&last, &queue, browse, flag::LAST, out);
            }
            Purpose::Fetching { waiting: None, .. } => nothing_left().into(),
            Purpose::Listing(found) if found.len() > MAX_IDS => Status::Full
                .because(format_args!(
                    "a browse may find {MAX_IDS} messages; narrow it with a selector"
                ))
                .into(),
            Purpose::Listing(found) => {
                let ids = found.iter().flat_map(|(id, _)| id.0).collect();
                self.remember(browse, Browse { queue, places: found.into_iter().collect() });
                Reply::ok().long("JMQConsumerID", browse).body(ids)
            }
        };
        out.frame(|out| out.extend(reply.to(request)));
    }

    fn remember(&mut self, id: u64, browse: Browse) {
        if !browse.places.is_empty() {
            self.browses.insert(id, browse);
        }
        while self.browses.len() > MAX_BROWSES
            || self.browses.values().map(|it| it.places.len()).sum::<usize>() > MAX_IDS
        {
            self.browses.pop_first();
        }
    }
}

impl Reading {
    /// Returns where to read next, unless that was all.
    fn take(
        &mut self,
        page: Vec<Delivery>,
        rest: Option<Peek>,
        now: Timestamp,
        out: &mut Output,
    ) -> Option<Peek> {
        match &mut self.purpose {
            Purpose::Listing(found) => {
                found.extend(page.iter().filter_map(|it| {
                    let envelope = Envelope::of(it, &self.queue.name);
                    (!envelope.has_expired(it, now)).then(|| (envelope.id, it.position()))
                }));
                rest.filter(|_| found.len() <= MAX_IDS)
            }
            Purpose::Fetching { .. } if page.is_empty() => rest,
            Purpose::Fetching { wanted, waiting } => {
                for delivery in page {
                    while wanted.pop_front_if(|place| *place < delivery.position()).is_some() {}
                    if wanted.pop_front_if(|place| *place == delivery.position()).is_some() {
                        match waiting.replace(delivery) {
                            Some(earlier) => send(&earlier, &self.queue, self.browse, 0, out),
                            None => out.frame(|out| out.extend(Reply::ok().to(self.request))),
                        }
                    }
                }
                Some(rest?.starting_at(*wanted.front()?))
            }
        }
    }
}

fn send(delivery: &Delivery, queue: &Destination, browse: u64, flags: u16, out: &mut Output) {
    let outgoing = Outgoing {
        message: &delivery.message,
        envelope: Envelope::of(delivery, &queue.name),
        destination: queue,
        count: delivery_count(delivery),
    };
    message::write(&outgoing, browse, flags, out);
}

/// Returns the reply for a destination that is not there, with which a browser goes on all the same.
pub(super) fn reply_if_missing(client: &Client, destination: &Destination) -> Option<Reply> {
    if client.exists(destination) {
        return None;
    }
    let can_create = client.would_create(destination) || destination.name == DEAD_MESSAGE_QUEUE;
    let missing = Status::NotFound.because(format_args!("there is no {destination}"));
    Some(Reply::from(missing).with("JMQCanCreate", Value::Bool(can_create)))
}

fn nothing_left() -> OpenMqError {
    Status::NotFound.because("those messages have left the queue")
}
