//! What a link is known by.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LinkKind {
    Shovel,
    FederatedExchange,
    FederatedQueue,
    Bridge,
}

impl LinkKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Shovel => "shovel",
            Self::FederatedExchange => "federated exchange",
            Self::FederatedQueue => "federated queue",
            Self::Bridge => "bridge",
        }
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct LinkKey {
    pub vhost: Arc<str>,
    /// The name of the shovel or the bridge, or of what is federated.
    pub name: Arc<str>,
    pub kind: LinkKind,
    /// The name of the upstream, and that of the exchange or queue there.
    pub upstream: Option<[Arc<str>; 2]>,
}

impl LinkKey {
    /// The id is the same on every node, and after a restart.
    pub(crate) fn id(&self) -> String {
        let upstream = self.upstream.iter().flatten().map(|it| &**it);
        digest([&*self.vhost, &self.name, self.kind.name()].into_iter().chain(upstream))
    }
}

/// Sixteen hexadecimal digits that stand for `parts`.
pub(crate) fn digest<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_be_bytes());
        hash.update(part);
    }
    hash.finalize()[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}

impl fmt::Display for LinkKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} '{}'", self.kind.name(), self.name)?;
        if let Some([upstream, _]) = &self.upstream {
            write!(f, " from '{upstream}'")?;
        }
        write!(f, " in vhost '{}'", self.vhost)
    }
}
