//! Where a retained message has been routed, for [routing it again](super::late_routing).

use std::sync::Arc;

use ferrymq_access::Principal;
use ferrymq_message::Message;
use ferrymq_queue::{EnqueueOptions, Queues};

use crate::retained::key::RetainedKey;

pub struct RetainedRoute {
    pub key: RetainedKey,
    pub(crate) message: Message,
    pub(crate) options: EnqueueOptions,
    pub(crate) publisher: Principal,
    pub(crate) client_id: Option<Arc<str>>,
    /// The queues that it has gone to.
    pub(crate) queues: Queues,
}
