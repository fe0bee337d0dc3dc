//! What a connection keeps of its subscriptions.

use std::collections::HashMap;

use ferrymq_queue::ConsumerId;

use crate::parser::Frame;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum AckMode {
    Auto,
    /// An acknowledgement covers the subscription's earlier messages too.
    Client,
    ClientIndividual,
}

/// Names a subscription within its connection, and starts the id of each of its messages.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Tag(pub Vec<u8>);

impl Tag {
    pub(super) fn with_id(id: &[u8]) -> Self {
        Self([b"T_", id].concat())
    }

    /// STOMP 1.0 needs no id, and then the destination serves.
    pub(super) fn of(frame: &Frame) -> Option<Self> {
        frame
            .get("id")
            .map(Self::with_id)
            .or_else(|| Some(Self([b"Q_", frame.get("destination")?].concat())))
    }

    pub(super) fn id(&self) -> Option<&[u8]> {
        self.0.strip_prefix(b"T_")
    }
}

/// Where a subscription's messages come from, as far as that matters afterwards.
pub(super) enum Origin {
    Other,
    Topic {
        queue: String,
        has_slashes: bool,
    },
    TempQueue(Box<str>),
    /// A temporary queue that the client named in `reply-to` and has not subscribed to.
    Replies(Box<str>),
}

pub(super) struct Subscription {
    pub tag: Tag,
    pub mode: AckMode,
    pub origin: Origin,
    /// The `subscription` header of its messages, escaped.
    pub header_line: Vec<u8>,
    /// The escaped prefix of the subscription's message ids.
    pub id_prefix: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Subscriptions {
    pub by_consumer: hashbrown::HashMap<ConsumerId, Subscription>,
    pub by_tag: HashMap<Tag, ConsumerId>,
}
