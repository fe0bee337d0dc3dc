//! Which node has each MQTT session of a shard in its memory.
//!
//! A claim is an entry of the session's own shard, so that shard's owner alone decides on it.

use std::collections::BTreeMap;
use std::mem;

use ferrymq_broker::SessionKey;
use ferrymq_catalog::{ClaimKind, NodeId};
use ferrymq_message::codec::Malformed;
use ferrymq_store::{Entry, Records};

use crate::wire::Release;

#[derive(Default)]
pub(crate) struct SessionClaims {
    holders: BTreeMap<SessionKey, Holder>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Holder {
    Node(NodeId),
    /// The last holder has finished all that it had begun, and another node is about to claim.
    HandedOver,
    /// Nothing is known of how the last holder has left the session.
    Unknown,
}

impl SessionClaims {
    pub(crate) fn recover(&mut self, key: &[u8], mut entry: Entry) -> Result<(), Malformed> {
        let [vhost, client_id] = ClaimKind::Session.names(key).ok_or(Malformed)?;
        let key = SessionKey { vhost: vhost.into(), client_id: client_id.into() };
        self.holders.insert(key, Holder::Node(NodeId(entry.value.u64()?)));
        Ok(())
    }

    /// Takes an entry of a session, which some node has to look after even if none has a claim.
    pub(crate) fn note_stored(&mut self, mut entry: Entry) -> Result<(), Malformed> {
        self.holders.entry(SessionKey::of_entry(&mut entry)?).or_insert(Holder::Unknown);
        Ok(())
    }

    /// Gives `node` the claim, and returns whether the last holder may have left a change half done.
    /// Fails with the other member that holds it, if one does.
    pub(crate) fn claim(
        &mut self,
        key: &SessionKey,
        node: NodeId,
        members: &[NodeId],
        records: &mut Records,
    ) -> Result<bool, NodeId> {
        let holder = self.holders.entry(key.clone()).or_insert(Holder::HandedOver);
        if let Holder::Node(other) = *holder
            && other != node
            && members.contains(&other)
        {
            return Err(other);
        }
        // Even a claim that stays is written, which shows that no other node has taken the shard.
        records.put(&entry_key(key), &node.0.to_be_bytes());
        let last = mem::replace(holder, Holder::Node(node));
        Ok(![Holder::HandedOver, Holder::Node(node)].contains(&last))
    }

    /// Does nothing unless `node` holds the claim.
    pub(crate) fn release(
        &mut self,
        key: SessionKey,
        node: NodeId,
        release: Release,
        records: &mut Records,
    ) {
        if self.holders.get(&key) != Some(&Holder::Node(node)) {
            return;
        }
        records.delete(&entry_key(&key));
        match release {
            Release::Ended => self.holders.remove(&key),
            Release::HandedOver => self.holders.insert(key, Holder::HandedOver),
            Release::NotLoaded => self.holders.insert(key, Holder::Unknown),
        };
    }

    /// The sessions that no member holds.
    pub(crate) fn unheld(&self, members: &[NodeId]) -> Vec<SessionKey> {
        let is_held = |it: &Holder| matches!(it, Holder::Node(node) if members.contains(node));
        self.holders.iter().filter(|(_, it)| !is_held(it)).map(|(key, _)| key.clone()).collect()
    }
}

fn entry_key(key: &SessionKey) -> Vec<u8> {
    ClaimKind::Session.key(&[&key.vhost, &key.client_id])
}
