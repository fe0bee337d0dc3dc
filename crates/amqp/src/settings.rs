//! What operators can set.

use std::sync::Arc;

use crate::Mechanism;

#[derive(Debug, Clone)]
pub struct Settings {
    /// What `connection.tune` offers. The heartbeat is in seconds.
    pub heartbeat: u16,
    pub frame_max: u32,
    pub channel_max: u16,
    /// Whatever is negotiated afterwards, a login may need this much for its token.
    pub initial_frame_max: u32,
    /// They are offered in this order.
    pub mechanisms: Vec<Mechanism>,
    /// If a link sets this, its messages go into that queue, under whatever exchange and key they
    /// are published with.
    pub sole_queue: Option<Arc<str>>,
}

impl Default for Settings {
    fn default() -> Self {
        let mechanisms = vec![Mechanism::Plain, Mechanism::AmqPlain, Mechanism::Anonymous];
        Self {
            heartbeat: 60,
            frame_max: 128 << 10,
            channel_max: 2047,
            initial_frame_max: 128 << 10,
            mechanisms,
            sole_queue: None,
        }
    }
}
