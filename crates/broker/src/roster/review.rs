//! Holding open connections to rights that have changed.
//!
//! What a connection does next is checked anyway. Only what is already flowing to it needs a look.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use ferrymq_store::Id;

use super::{Member, VhostError, admitting};
use crate::access::ReadFilter;
use crate::catalog::{Definitions, Vhost};
use crate::queue::QueueHandle;
use crate::{Broker, Closure, Link, Principal, Refusal, RefusalKind};

impl Broker {
    pub(crate) fn review_users(&self, users: BTreeSet<Arc<str>>) {
        let present = self.roster.present.lock();
        let of_users = users.iter().filter_map(|user| present.by_user.get(user));
        let members: Vec<_> = of_users.flat_map(|it| it.members.values()).cloned().collect();
        drop(present);
        let definitions = self.catalog.read();
        let (mut admitted, mut vhosts) = (Admitted::new(), BTreeMap::new());
        for member in members {
            if let Some((principal, vhost)) = readmit(&definitions, &member) {
                admitted.insert(member.id, principal);
                vhosts.insert(&vhost.name, vhost);
            }
        }
        for vhost in vhosts.into_values() {
            vhost.queues.values().for_each(|queue| review_consumers(vhost, queue, &admitted));
        }
    }
}

/// The members under review that may stay in their virtual hosts.
type Admitted = BTreeMap<Id, Principal>;

/// Closes a member that may not.
fn readmit<'a>(definitions: &'a Definitions, member: &Member) -> Option<(Principal, &'a Vhost)> {
    let principal = member.principal();
    match admitting(definitions, &principal, &member.vhost) {
        Ok(vhost) => return Some((principal, vhost)),
        Err(_) if principal.is_account() && definitions.account(&principal).is_none() => {
            member.close(&format!("user '{}' is deleted", member.user));
        }
        Err(VhostError::NotFound { vhost }) => member.close(&format!("vhost '{vhost}' is deleted")),
        Err(error) => member.peer.inbox.close(Closure::Unauthorized(error.to_string().into())),
    }
    None
}

/// Closes the connection of a consumer that may not go on, and gives a subscription that may
/// the filter of its new rights.
fn review_consumers(vhost: &Vhost, queue: &QueueHandle, admitted: &Admitted) {
    for consumer in queue.consumers().into_iter().filter(|it| it.is_supplied) {
        let Some(member) = &consumer.member else { continue };
        let Some(principal) = admitted.get(&member.id) else { continue };
        let caller = (principal, member.introduction.client_id.as_deref());
        let is_subscription = consumer.spec.is_subscription;
        if let Err(refusal) = vhost.allow_consumer(caller, queue, is_subscription) {
            member.peer.inbox.close(Closure::Unauthorized(refusal.detail));
        } else if is_subscription {
            let filter = ReadFilter::for_queue(vhost, caller, queue);
            queue.restrict(&member.peer.inbox, filter);
        }
    }
}

impl Link {
    /// Goes on under a newer token of the same user, with that token's rights and lifetime.
    pub fn renew(&mut self, principal: Principal) -> Result<(), Refusal> {
        if principal.name != self.actor.principal.name || !principal.has_token() {
            return Err(RefusalKind::AccessRefused.because(format_args!(
                "the new secret is not a token of user '{}'",
                self.actor.principal.name
            )));
        }
        self.flush();
        self.act_as(principal.clone());
        if let Some(member) = &self.member {
            let mut standing = member.standing.lock();
            let channels = mem::take(&mut standing.channels);
            *standing = self.broker().standing(principal, &member.peer, channels);
            drop(standing);
            // Its own queues alone, since a whole fleet renews within each token's lifetime.
            if let Some((principal, vhost)) = readmit(&self.broker().catalog.read(), member) {
                let admitted = Admitted::from([(member.id, principal)]);
                self.consumed_queues().for_each(|queue| review_consumers(vhost, queue, &admitted));
            }
        }
        self.renew_bindings();
        Ok(())
    }
}
