//! What a listener of the binary protocol serves, besides the port mapper.

/// A client does not say which service it wants, so services that share a port share its rules.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Offer {
    /// Whether any user may log in, and not only an administrator of the admin service.
    pub messaging: bool,
    pub admin: bool,
    /// Whether the administrator that GlassFish has given may log in.
    pub admits_local_administrator: bool,
}

impl Offer {
    pub const MESSAGING: Self =
        Self { messaging: true, admin: false, admits_local_administrator: false };
}
