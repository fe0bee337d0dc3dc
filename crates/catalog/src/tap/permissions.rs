//! What a tap may see: only what its user could have consumed.

use ferrymq_access::{Right, Role, TopicSubject};
use ferrymq_message::{Refusal, RefusalKind, RoutingKey};

use crate::definitions::Definitions;
use crate::exchange::Exchange;
use crate::names::EVENT_EXCHANGE;
use crate::tap::Tap;
use crate::vhost::Vhost;

impl Vhost {
    /// Whether `tap` asks for a message that passes `exchange`, and its user could have consumed
    /// it.
    pub(crate) fn is_tapped_by(
        &self,
        tap: &Tap,
        definitions: &Definitions,
        exchange: &Exchange,
        routing_key: RoutingKey,
    ) -> bool {
        let user = &tap.principal;
        let name = &*exchange.name;
        let mut is_wanted = false;
        if tap.is_on(name) || (tap.exchange.is_none() && name != EVENT_EXCHANGE) {
            tap.patterns.matches(routing_key, |_| is_wanted = true);
        }
        if !is_wanted {
            return false;
        }
        if !name.is_empty() {
            return self.authorize_exchange(user, Right::Read, name).is_ok()
                && self
                    .authorize_key(
                        TopicSubject { principal: user, client_id: None },
                        Right::Read,
                        name,
                        routing_key,
                    )
                    .is_ok();
        }
        // Nothing can be bound to the default exchange, so the queue's own rules decide.
        let is_private =
            self.queues.get(routing_key.dotted).is_some_and(|queue| queue.owner.is_some());
        self.authorize_queue(user, Right::Read, routing_key.dotted).is_ok()
            && (!is_private || definitions.has_role(user, Role::Administrator))
    }

    /// Whether there is anything here that `tap` may watch.
    pub fn authorize_tap(&self, tap: &Tap) -> Result<(), Refusal> {
        let user = &tap.principal;
        if !self.is_accessible_to(user) {
            return Err(RefusalKind::AccessRefused.because(format_args!(
                "access to vhost '{}' refused for user '{}'",
                self.name, user.name
            )));
        }
        match tap.exchange.as_deref() {
            None | Some("") => Ok(()),
            Some(name) => {
                self.authorize_exchange(user, Right::Read, name)?;
                self.exchange(name).map(drop)
            }
        }
    }
}
