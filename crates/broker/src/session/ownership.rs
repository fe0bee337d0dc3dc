//! Which node has a session in its memory.

use ferrymq_message::Refusal;
use ferrymq_task::{KeyGuard, KeyedLock, Pending};

use crate::session::key::SessionKey;

/// While this lasts, nobody else starts, ends or moves the session of its key.
pub type SessionGuard = KeyGuard<SessionKey>;

pub trait SessionOwnership: Send + Sync {
    /// Brings the session into this node's memory, if there is one, and locks its key in `locks`.
    fn acquire(
        &self,
        key: SessionKey,
        locks: KeyedLock<SessionKey>,
    ) -> Pending<Result<SessionGuard, Refusal>>;

    /// The session has ended here. It may have begun again by the time this is acted on.
    fn release(&self, key: &SessionKey);
}
