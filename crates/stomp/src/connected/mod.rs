//! A connection that has logged in: its state, and its receipts and errors.

mod acknowledge;
mod commands;
mod deliver;
mod send;
mod subscribe;
mod subscriptions;
mod temp_queues;
mod transactions;

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use ferrymq_broker::{Gateway, RetainedScan};
use ferrymq_net::{Heartbeat, Interest, Outbox, Peer, ReplyKind};
use ferrymq_queue::{ConsumerId, Inbox};

pub(crate) use self::commands::Command;
use self::subscriptions::Subscriptions;
use self::temp_queues::TempQueues;
use self::transactions::Transactions;
use crate::error::Error;
use crate::parser::Parser;
use crate::writer::Writer;
use crate::{Settings, Version};

/// What the client and the broker agreed on in CONNECT and CONNECTED.
pub(crate) struct Negotiated {
    pub version: Version,
    pub heartbeat: Heartbeat,
    pub vhost: Box<str>,
    pub session: String,
}

pub(crate) struct Connected {
    gateway: Gateway,
    pub inbox: Arc<Inbox>,
    settings: Arc<Settings>,
    parser: Parser,
    version: Version,
    pub heartbeat: Heartbeat,
    vhost: Box<str>,
    session: String,
    subscriptions: Subscriptions,
    /// The retained messages that new subscriptions have yet to be sent.
    scans: VecDeque<(ConsumerId, RetainedScan)>,
    retained_sent: u64,
    temp_queues: TempQueues,
    transactions: Transactions,
    /// Queues that a SEND has declared with arguments. Only the first such SEND is compared.
    declared: HashSet<Box<str>>,
    outbox: Outbox,
}

impl Connected {
    pub(crate) fn new(
        gateway: Gateway,
        settings: Arc<Settings>,
        peer: &Peer,
        negotiated: Negotiated,
    ) -> Self {
        let Negotiated { version, heartbeat, vhost, session } = negotiated;
        Self {
            gateway,
            inbox: peer.inbox.clone(),
            settings,
            parser: Parser::default(),
            version,
            heartbeat,
            vhost,
            session,
            subscriptions: Subscriptions::default(),
            scans: VecDeque::new(),
            retained_sent: 0,
            temp_queues: TempQueues::default(),
            transactions: Transactions::default(),
            declared: HashSet::new(),
            outbox: Outbox::default(),
        }
    }

    pub(crate) fn interest(&self) -> Interest {
        let wants = self.outbox.interest();
        Interest { deliveries: wants.deliveries && self.scans.is_empty(), ..wants }
    }

    /// `receipt` is the header of the frame that failed.
    #[cold]
    fn fail(&mut self, error: &Error, receipt: Option<&[u8]>) {
        if error.ending.is_some() {
            self.gateway.note_client_error(error.detail.trim_end());
        } else {
            self.gateway.note_refusal(error.detail.trim_end());
        }
        let mut frame = Vec::new();
        error.encode(receipt.map(|id| ("receipt-id", id)), self.version, &mut frame);
        let kind = error.ending.map_or(ReplyKind::Ordinary, ReplyKind::Last);
        self.outbox.push(self.gateway.ticket(), frame, kind);
    }
}

fn receipt(id: &[u8], version: Version) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(id.len() + 24);
    let mut frame = Writer::new("RECEIPT", version, &mut bytes);
    frame.header("receipt-id", id);
    frame.finish(b"");
    bytes
}
