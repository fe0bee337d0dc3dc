//! What operators see of a link that runs.

use std::sync::atomic::AtomicU64;

use ferrymq_api::LinkState;
use ferrymq_message::Timestamp;
use ferrymq_queue::SharedMeter;
use parking_lot::Mutex;

#[derive(Default)]
pub(crate) struct Status {
    /// This is `None` unless the link runs on this node.
    pub report: Mutex<Option<Report>>,
    /// The messages that the destination has taken.
    pub forwarded: SharedMeter<1>,
    /// The messages that it has yet to confirm.
    pub pending: AtomicU64,
}

#[derive(Clone)]
pub(crate) struct Report {
    pub state: LinkState,
    pub since: Timestamp,
    /// The last error stays while the link runs again.
    pub last_error: Option<(Timestamp, String)>,
    /// The addresses in use, with no login. A bridge has only the second.
    pub source: Option<String>,
    pub destination: Option<String>,
    /// How many more messages a shovel moves before it deletes itself.
    pub remaining: Option<u64>,
}

impl Report {
    pub(crate) fn new(state: LinkState, since: Timestamp) -> Self {
        Self { state, since, last_error: None, source: None, destination: None, remaining: None }
    }
}
