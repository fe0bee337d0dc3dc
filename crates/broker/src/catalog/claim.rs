//! Names that only one may hold, on one machine or in a whole cluster.

use std::ops::Bound;
use std::sync::Arc;

use super::{Definition, Definitions, Edit};
use crate::Broker;
use crate::cluster::{Cluster, NodeId};
use crate::entry::Kind;

/// The first part of a claim's key.
#[derive(Clone, Copy)]
pub(crate) enum Claimed {
    /// A [`Claim`].
    Name,
    /// The custody of an MQTT session, by virtual host and client id. It outlasts its node until
    /// another adopts the session.
    Session,
    /// A place in a shared subscription, by virtual host, queue and client id.
    Membership,
    /// A temporary JMS topic, by virtual host and name.
    Topic,
}

impl Claimed {
    /// With only the first of its parts, this is a prefix.
    pub(crate) fn key(self, parts: &[&str]) -> Vec<u8> {
        let tag = [self as u8];
        let parts: Vec<_> =
            [&tag[..]].into_iter().chain(parts.iter().map(|it| it.as_bytes())).collect();
        Kind::Claim.key(&parts)
    }

    /// The next two parts of such a key.
    pub(crate) fn names(self, key: &[u8]) -> Option<[&str; 2]> {
        let mut parts = crate::codec::Cursor::new(key.strip_prefix(&*self.key(&[]))?);
        let mut name = || str::from_utf8(parts.bytes().ok()?).ok();
        Some([name()?, name()?])
    }
}

impl Definitions {
    /// Each with the node that it ends with, if there is one.
    pub(crate) fn claims_under(
        &self,
        prefix: Vec<u8>,
    ) -> impl Iterator<Item = (&[u8], Option<NodeId>)> {
        let from_first =
            self.claims.range::<[u8], _>((Bound::Included(&*prefix), Bound::Unbounded));
        from_first
            .map(|(key, node)| (&**key, *node))
            .take_while(move |(key, _)| key.starts_with(&prefix))
    }
}

impl Edit<'_> {
    pub(crate) fn claim(&mut self, key: Vec<u8>, node: Option<NodeId>) {
        if self.definitions.claims.get(&key) != Some(&node) {
            self.define(Definition::Claim { key, node });
        }
    }

    pub(crate) fn disclaim(&mut self, key: Vec<u8>) -> bool {
        self.undefine(&Definition::Claim { key, node: None })
    }
}

/// A name that nobody else gets until this is dropped, or its node is gone.
pub struct Claim {
    broker: Arc<Broker>,
    key: Vec<u8>,
}

impl Broker {
    /// `None` if it is taken.
    pub fn claim(self: &Arc<Self>, name: &str) -> Option<Claim> {
        let key = Claimed::Name.key(&[name]);
        let take = |edit: &mut Edit| {
            let is_free = !edit.definitions.claims.contains_key(&key);
            is_free.then(|| edit.claim(key.clone(), self.node_id()))
        };
        self.edit(take).0.map(|()| Claim { broker: self.clone(), key })
    }

    pub(crate) fn node_id(&self) -> Option<NodeId> {
        self.cluster().map(Cluster::id)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.broker.edit(|edit| edit.disclaim(std::mem::take(&mut self.key)));
    }
}
