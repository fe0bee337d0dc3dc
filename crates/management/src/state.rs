//! What all requests share.

use std::sync::Arc;
use std::time::Instant;

use ferrymq_broker::Broker;
use ferrymq_links::Links;
use tokio::runtime::Handle;

use crate::charts::Charts;
use crate::findings::Stalls;
use crate::login::ConsoleSessions;
use crate::{Node, Settings};

pub(crate) struct State {
    pub broker: Arc<Broker>,
    pub links: Arc<Links>,
    pub node: Arc<dyn Node>,
    pub settings: Settings,
    pub sessions: Arc<ConsoleSessions>,
    pub charts: Charts,
    pub stalls: Stalls,
    pub started: Instant,
    /// The runtime that serves the connections.
    pub runtime: Handle,
}
