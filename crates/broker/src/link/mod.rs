//! A connection's way into one virtual host, on behalf of one user.
//!
//! Publications and settlements gather in a batch until [`Link::flush`], which a protocol calls
//! once for each read. Every other operation flushes first, so all take effect in the order made.

mod commits;
mod consume;
mod deposit;
mod expiry_hold;
mod explain;
mod jms;
mod prepared;
mod publish;
mod retained;
mod rights;
mod routes;
mod tally;
mod topology;
mod transaction;

use std::mem;
use std::sync::Arc;

use ferrymq_store::{Id, Records};

use self::commits::Commits;
pub use self::commits::{Replies, Ticket};
pub use self::consume::{ConsumerId, DIRECT_REPLY_TO};
use self::consume::{Seated, Settlements};
pub use self::explain::{Explanation, Hop, Verdict};
pub use self::jms::{JMS_SHARED, TOPIC_EXCHANGE};
pub(crate) use self::prepared::Prepared;
pub use self::prepared::ROLLED_BACK;
pub use self::publish::Routing;
use self::routes::Routes;
use self::tally::Tally;
pub use self::topology::{BindingSpec, Topology};
pub use self::transaction::Transaction;
use crate::catalog::Vhost;
use crate::few::Few;
use crate::queue::{Batch, Conditions, Settlement};
use crate::tap::Lookout;
use crate::{Broker, Inbox, Member, Principal, Timestamp};

/// Who is acting, and where.
pub(crate) struct Actor {
    pub broker: Arc<Broker>,
    pub principal: Principal,
    pub vhost: Arc<str>,
    /// What its exclusive queues name as their owner.
    pub id: Id,
    /// Its MQTT client id, for subscriptions that leave out the client's own messages.
    pub client_id: Option<Arc<str>>,
    /// Whether its messages carry that id, so that its session can tell them from others'.
    pub signs_messages: bool,
}

impl Actor {
    /// Whose keys are checked.
    fn caller(&self) -> (&Principal, Option<&str>) {
        (&self.principal, self.client_id.as_deref())
    }
}

/// Dropping a link requeues what its consumers hold, and deletes its exclusive queues.
pub struct Link {
    pub(crate) actor: Actor,
    pub(crate) inbox: Arc<Inbox>,
    /// `None` unless it serves a connection.
    pub(crate) member: Option<Arc<Member>>,
    /// As it was when the link was made.
    permissions_generation: u64,
    tally: Tally,
    lookout: Lookout,
    routes: Routes,
    batch: Batch,
    settlements: Settlements,
    /// The clock is read once for each batch.
    now: Option<Timestamp>,
    pub(crate) commits: Commits,
    consumers: Few<ConsumerId, Seated>,
    consumers_made: u64,
    /// Consumers that wait for a window to open: those that got nothing last time, then the rest.
    starved: [Vec<ConsumerId>; 2],
    /// Above the serial of every delivery so far.
    next_serial: u64,
    /// The weight of its open transactions.
    staged: usize,
    owns_queues: bool,
    has_logged_overdraft: bool,
}

impl Link {
    pub(crate) fn new(
        broker: Arc<Broker>,
        principal: Principal,
        vhost: &Vhost,
        label: &'static str,
        inbox: Arc<Inbox>,
    ) -> Self {
        let traffic = [vhost.traffic.clone(), broker.roster.traffic(label)];
        Self {
            permissions_generation: broker.catalog.permissions_generation(),
            actor: Actor {
                id: broker.new_id(),
                broker,
                principal,
                vhost: vhost.name.clone(),
                client_id: None,
                signs_messages: false,
            },
            inbox,
            member: None,
            tally: Tally::new(traffic),
            lookout: Lookout::new(label),
            routes: Routes::default(),
            batch: Batch::default(),
            settlements: Settlements::default(),
            now: None,
            commits: Commits::default(),
            consumers: Few::None,
            consumers_made: 0,
            starved: Default::default(),
            next_serial: 1,
            staged: 0,
            owns_queues: false,
            has_logged_overdraft: false,
        }
    }

    pub fn broker(&self) -> &Arc<Broker> {
        &self.actor.broker
    }

    pub fn principal(&self) -> &Principal {
        &self.actor.principal
    }

    #[inline]
    pub fn now(&mut self) -> Timestamp {
        *self.now.get_or_insert_with(|| self.actor.broker.now())
    }

    pub(crate) fn act_as(&mut self, principal: Principal) {
        (self.actor.principal, self.routes) = (principal, Routes::default());
    }

    /// Entries to change together with what is in the batch.
    pub(crate) fn records(&mut self) -> &mut Records {
        &mut self.batch.records
    }

    /// Hands the batch to the queues and the log.
    pub fn flush(&mut self) {
        self.flush_for_verdict();
    }

    /// Returns whether a queue refused a message.
    fn flush_for_verdict(&mut self) -> bool {
        let has_work = !(self.batch.is_empty() && self.settlements.is_empty());
        let (was_refused, acknowledged) = if has_work { self.apply_batch() } else { (false, 0) };
        let (broker, now) = (&self.actor.broker, self.now.take());
        if let Some(cluster) = broker.cluster().filter(|_| self.tally.has_published()) {
            self.commits.note_routing(cluster);
        }
        self.tally.report(&self.actor, acknowledged, || now.unwrap_or_else(|| broker.now()));
        self.lookout.report();
        self.commits.seal(broker.log(), &self.inbox);
        was_refused
    }

    /// Returns whether a queue refused a message, and how many were acknowledged. It stands apart
    /// because most flushes of a turn find nothing to do.
    #[inline(never)]
    fn apply_batch(&mut self) -> (bool, usize) {
        let now = self.now();
        let settlements = mem::take(&mut self.settlements).into_iter().filter_map(|it| {
            let Seated { queue, seat } = self.consumers.get(&it.consumer)?;
            Some(Settlement { queue, seat: *seat, serials: it.serials, outcome: it.outcome })
        });
        let applied = mem::take(&mut self.batch).apply(settlements, &self.actor.broker, now);
        if let Some((appended, durable)) = applied.appended {
            self.commits.note(appended, durable);
        }
        self.commits.note_settled(applied.consequences);
        self.commits.note_promises(applied.promises.into_iter(), applied.congestion);
        (applied.was_refused, applied.acknowledged)
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.release_all(self.consumers.keys().copied().collect());
        if self.owns_queues {
            let Actor { broker, vhost, id, .. } = &self.actor;
            broker.edit(|edit| {
                let owned = edit.definitions.vhost(vhost).map(|it| it.queues_owned_by(*id));
                for queue in owned.unwrap_or_default() {
                    edit.delete_abandoned_queue(&queue, Conditions::default());
                }
            });
        }
        self.member.iter().for_each(|member| self.actor.broker.dismiss(member));
    }
}
