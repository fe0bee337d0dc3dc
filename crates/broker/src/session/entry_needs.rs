//! What an entry of a session needs beside it, when a single broker's data goes to a cluster.

use ferrymq_message::codec::Malformed;
use ferrymq_store::{Entry, EntryKind};

use crate::session::definitions::membership;
use crate::session::in_flight_entry::{InFlightEntry, pooled_key};
use crate::session::subscriptions::TopicFilter;

pub struct SessionEntryNeeds {
    /// The key of a membership of a shared subscription, which only a cluster stores.
    pub membership: Option<Vec<u8>>,
    /// The key of a pooled message, which must be in the same log.
    pub pooled_message: Option<Vec<u8>>,
}

impl SessionEntryNeeds {
    /// `entry` is [of a session](EntryKind::OF_SESSIONS).
    pub fn of(mut entry: Entry) -> Result<Self, Malformed> {
        let (vhost, client_id) = (entry.name()?, entry.name()?);
        let mut needs = Self { membership: None, pooled_message: None };
        if entry.kind == EntryKind::Subscription {
            let group = TopicFilter::parse(entry.name()?).and_then(TopicFilter::group_queue);
            needs.membership = group.map(|queue| membership(vhost, &queue, client_id));
        } else if entry.kind == EntryKind::InFlight {
            let digest = InFlightEntry::decode(entry.value.rest())?.pooled_digest();
            needs.pooled_message = digest.as_ref().map(pooled_key);
        }
        Ok(needs)
    }
}
