//! The three rights that permissions give, and the roles that tags give.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Right {
    Configure,
    Write,
    Read,
}

impl Right {
    pub fn name(self) -> &'static str {
        ["configure", "write", "read"][self as usize]
    }
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// What a user's tags entitle them to, apart from permissions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The user may use the management API within their own virtual hosts.
    Management,
    Policymaker,
    /// The user may see everything but messages.
    Monitoring,
    Administrator,
    /// The user may publish under any `user_id`.
    Impersonator,
}

impl Role {
    pub fn tag(self) -> &'static str {
        ["management", "policymaker", "monitoring", "administrator", "impersonator"][self as usize]
    }

    pub fn is_among(self, tags: &[String]) -> bool {
        use Role::{Administrator, Management, Monitoring, Policymaker};
        let sufficient = match self {
            Management => &[Management, Policymaker, Monitoring, Administrator][..],
            Policymaker | Monitoring => &[self, Administrator],
            Administrator | Self::Impersonator => &[self],
        };
        sufficient.iter().any(|role| tags.iter().any(|tag| tag == role.tag()))
    }
}
