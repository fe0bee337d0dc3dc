//! What a tap may see: only what its user could have consumed.

use ferrymq_access::{Right, Role, TopicSubject};
use ferrymq_message::{Refusal, RefusalKind, RoutingKey};

use crate::definitions::Definitions;
use crate::exchange::Exchange;
use crate::names::EVENT_EXCHANGE;
use crate::tap::Tap;
use crate::vhost::Vhost;

impl Tap {
    fn watches(&self, exchange: &str) -> bool {
        self.is_on(exchange) || (self.exchange.is_none() && exchange != EVENT_EXCHANGE)
    }
}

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
        let name = &*exchange.name;
        if !(tap.watches(name) && tap.matches(routing_key)) {
            return false;
        }
        if !name.is_empty() {
            return self.may_tap_exchange(tap, name, routing_key);
        }
        // Nothing can be bound to the default exchange, so the queue's own rules decide.
        let user = &tap.principal;
        let is_private =
            self.queues.get(routing_key.dotted).is_some_and(|queue| queue.owner.is_some());
        self.authorize_queue(user, Right::Read, routing_key.dotted).is_ok()
            && (!is_private || definitions.has_role(user, Role::Administrator))
    }

    /// Makes each check that a message may need which passes the exchanges and queues of today, so
    /// that a back end can be asked beforehand.
    pub fn check_all_for_tap(&self, tap: &Tap) {
        for name in self.exchanges.keys().filter(|it| !it.is_empty() && tap.watches(it)) {
            self.may_tap_exchange(tap, name, RoutingKey::from(&*tap.key));
        }
        if tap.watches("") {
            for queue in self.queues.values().filter(|it| tap.matches((&*it.name).into())) {
                _ = self.authorize_queue(&tap.principal, Right::Read, &queue.name);
            }
        }
    }

    fn may_tap_exchange(&self, tap: &Tap, name: &str, routing_key: RoutingKey) -> bool {
        let principal = &tap.principal;
        // A back end is asked about the pattern, as it would be for a binding.
        let key = if principal.is_external() { (&*tap.key).into() } else { routing_key };
        let subject = TopicSubject { principal, client_id: None };
        let acl = self.acl_on(self.topic_access(subject), name);
        self.authorize_exchange(principal, Right::Read, name).is_ok()
            && acl.is_none_or(|it| it.allows(Right::Read, key))
            && self.authorize_key(subject, Right::Read, name, key).is_ok()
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
                if user.is_external() {
                    let subject = TopicSubject { principal: user, client_id: None };
                    self.authorize_key(subject, Right::Read, name, &*tap.key)?;
                }
                self.exchange(name).map(drop)
            }
        }
    }
}
