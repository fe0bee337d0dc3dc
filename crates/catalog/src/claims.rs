//! Claims: names that only one may hold, on one machine or in a whole cluster.

use std::ops::Bound;

use ferrymq_message::codec::Cursor;
use ferrymq_store::EntryKind;

use crate::definitions::Definitions;
use crate::ids::NodeId;

/// The first part of a claim's key.
#[derive(Clone, Copy)]
pub enum ClaimKind {
    /// A name that one connection has for itself, such as a JMS client id.
    Name,
    /// The ownership of an MQTT session, by virtual host and client id. It is in the session's shard,
    /// and not in the catalogue.
    Session,
    /// A place in a shared subscription, by virtual host, queue and client id.
    GroupMember,
    /// A temporary JMS topic, by virtual host and name.
    Topic,
    /// The running of a link to another broker, by its id.
    Link,
}

impl ClaimKind {
    /// The key of a claim. Given only its first parts, it is a prefix.
    pub fn key(self, parts: &[&str]) -> Vec<u8> {
        let tag = [self as u8];
        let parts: Vec<_> =
            [&tag[..]].into_iter().chain(parts.iter().map(|it| it.as_bytes())).collect();
        EntryKind::Claim.key(&parts)
    }

    /// The first two parts of a key of this kind.
    pub fn names(self, key: &[u8]) -> Option<[&str; 2]> {
        let mut parts = Cursor::new(key.strip_prefix(&*self.key(&[]))?);
        let mut name = || str::from_utf8(parts.bytes().ok()?).ok();
        Some([name()?, name()?])
    }
}

impl Definitions {
    /// The queues of the groups that a client id is a member of. It looks at each group once.
    pub fn groups_of(&self, vhost: &str, client_id: &str) -> Vec<String> {
        let in_vhost = ClaimKind::GroupMember.key(&[vhost]);
        let mut groups = Vec::new();
        let mut from = in_vhost.clone();
        while let Some((key, _)) = self.claims.range(from..).next()
            && key.starts_with(&in_vhost)
            && let Some([_, queue]) = ClaimKind::GroupMember.names(key)
        {
            if self.claims.contains_key(&ClaimKind::GroupMember.key(&[vhost, queue, client_id])) {
                groups.push(queue.to_owned());
            }
            // No client id is so long that its length starts with these bytes.
            from = [&ClaimKind::GroupMember.key(&[vhost, queue])[..], &[u8::MAX; 8]].concat();
        }
        groups
    }

    /// The claims whose keys start so, each with the node that it ends with, if there is one.
    pub fn claims_under(&self, prefix: Vec<u8>) -> impl Iterator<Item = (&[u8], Option<NodeId>)> {
        let from_first =
            self.claims.range::<[u8], _>((Bound::Included(&*prefix), Bound::Unbounded));
        from_first
            .map(|(key, node)| (&**key, *node))
            .take_while(move |(key, _)| key.starts_with(&prefix))
    }
}
