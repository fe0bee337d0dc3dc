//! What operators can set.

use std::time::Duration;

#[derive(Debug, Clone)]
pub struct UmsSettings {
    /// The origins whose pages may call. With none, any may.
    pub allowed_origins: Vec<String>,
    /// How long a sid lasts without a request.
    pub idle_time: Duration,
    /// The wait of a receive that names no wait, or one out of range.
    pub receive_time: Duration,
    pub max_sids: usize,
}

impl UmsSettings {
    pub const MAX_RECEIVE_TIME: Duration = Duration::from_secs(60);
}

impl Default for UmsSettings {
    fn default() -> Self {
        Self {
            allowed_origins: Vec::new(),
            idle_time: Duration::from_secs(7 * 60),
            receive_time: Duration::from_secs(7),
            max_sids: 100_000,
        }
    }
}
