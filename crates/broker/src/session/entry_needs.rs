//! What an entry of a session needs beside it, when a single broker's data goes to a cluster.

use ferrymq_catalog::ClaimKind;
use ferrymq_message::codec::Malformed;
use ferrymq_store::{Entry, EntryKind};

use crate::session::definitions::membership;
use crate::session::in_flight_entry::{InFlightEntry, pooled_key};
use crate::session::subscriptions::TopicFilter;

pub struct SessionEntryNeeds {
    /// The keys of claims, which only a cluster stores.
    pub claims: Vec<Vec<u8>>,
    /// The key of a pooled message, which must be in the same log.
    pub pooled_message: Option<Vec<u8>>,
}

impl SessionEntryNeeds {
    /// `entry` is [of a session](EntryKind::OF_SESSIONS).
    pub fn of(mut entry: Entry) -> Result<Self, Malformed> {
        let (vhost, client_id) = (entry.name()?, entry.name()?);
        let mut claims = vec![ClaimKind::Session.key(&[vhost, client_id])];
        let mut pooled_message = None;
        if entry.kind == EntryKind::Subscription {
            let group = TopicFilter::parse(entry.name()?).and_then(TopicFilter::group_queue);
            claims.extend(group.map(|queue| membership(vhost, &queue, client_id)));
        } else if entry.kind == EntryKind::InFlight {
            let digest = InFlightEntry::decode(entry.value.rest())?.pooled_digest();
            pooled_message = digest.as_ref().map(pooled_key);
        }
        Ok(Self { claims, pooled_message })
    }
}
