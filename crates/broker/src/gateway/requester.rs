//! On whose behalf a gateway acts.

use std::sync::Arc;

use ferrymq_access::{Principal, Right, TopicSubject};
use ferrymq_catalog::Vhost;
use ferrymq_message::Refusal;
use ferrymq_store::Id;

use crate::core::Core;

pub(crate) struct Requester {
    pub core: Arc<Core>,
    pub principal: Principal,
    pub vhost: Arc<str>,
    /// What the gateway's exclusive queues name as their owner.
    pub id: Id,
    /// The MQTT client id, for subscriptions that leave out the client's own messages.
    pub client_id: Option<Arc<str>>,
    /// Whether published messages carry that id, so that the session can tell them from others'.
    pub adds_client_id: bool,
    /// Whether an MQTT session makes the requests, and so names only its own queues.
    pub is_session: bool,
}

impl Requester {
    pub(super) fn authorize_queue(
        &self,
        vhost: &Vhost,
        right: Right,
        name: &str,
    ) -> Result<(), Refusal> {
        if !self.is_session && vhost.realms.is_some() {
            vhost.authorize_use_by_name(vhost.topic_access(self.topic_subject()), name)?;
        }
        vhost.authorize_queue(&self.principal, right, name)
    }

    pub(super) fn topic_subject(&self) -> TopicSubject<'_> {
        TopicSubject { principal: &self.principal, client_id: self.client_id.as_deref() }
    }
}
