//! A connection's way into one virtual host, on behalf of one user.
//!
//! Publications and settlements gather in a batch until [`Gateway::flush`], which a protocol calls
//! once for each read. Every other operation flushes first, so all take effect in the order made.

pub(crate) mod backpressure;
pub(crate) mod connection;
pub(crate) mod consume;
pub(crate) mod declare;
pub(crate) mod enqueue;
pub(crate) mod expiry_hold;
pub(crate) mod explain;
pub(crate) mod flush;
pub(crate) mod jms;
pub(crate) mod outcome;
pub(crate) mod permissions;
pub(crate) mod prefetch;
pub(crate) mod publish;
pub(crate) mod publish_options;
pub(crate) mod requester;
pub(crate) mod retained;
pub(crate) mod route_cache;
pub(crate) mod routes;
pub(crate) mod settlements;
pub(crate) mod stats;
pub(crate) mod ticket_tracker;
pub(crate) mod tickets;
pub(crate) mod topology;
pub(crate) mod topology_view;
pub(crate) mod transaction;
pub(crate) mod two_phase;

use std::sync::Arc;

use ferrymq_access::Principal;
use ferrymq_catalog::{TapWriter, Vhost};
use ferrymq_message::{SmallMap, Timestamp};
use ferrymq_queue::{ConsumerId, Inbox};
use ferrymq_store::Records;

use crate::batch::Batch;
use crate::connections::info::ConnectionInfo;
use crate::core::Core;
use crate::gateway::requester::Requester;
use crate::gateway::route_cache::Routes;
use crate::gateway::settlements::{AttachedConsumer, Settlements};
use crate::gateway::stats::{GatewayStats, Meters};
use crate::gateway::ticket_tracker::TicketTracker;

/// Dropping a gateway requeues what its consumers hold, and deletes its exclusive queues.
pub struct Gateway {
    pub(crate) requester: Requester,
    pub(crate) inbox: Arc<Inbox>,
    /// The catalogue's generation of permissions when the gateway was made.
    permissions_generation: u64,
    stats: GatewayStats,
    tap_writer: TapWriter,
    routes: Routes,
    /// Between two flushes there is no batch, so that an idle connection is small.
    batch: Option<Box<Batch>>,
    settlements: Settlements,
    /// The clock is read once for each batch.
    now: Option<Timestamp>,
    pub(crate) tickets: TicketTracker,
    alarm_state: AlarmState,
    consumers: SmallMap<ConsumerId, AttachedConsumer>,
    consumers_made: u64,
    awaiting_credit: Option<Box<AwaitingCredit>>,
    /// This is above the serial of every delivery so far.
    next_serial: u64,
    /// The weight of the gateway's open transactions.
    staged_weight: usize,
    owns_queues: bool,
    has_logged_unacked_limit: bool,
}

/// Consumers that wait for a window to open.
#[derive(Default)]
struct AwaitingCredit {
    /// Those that got nothing last time. They go first.
    unserved: Vec<ConsumerId>,
    served: Vec<ConsumerId>,
}

/// Whether an alarm blocks the connection.
#[derive(Default)]
struct AlarmState {
    /// Whether its next message waits for an alarm to end.
    has_message_waiting: bool,
    /// Whether the rest of its input is taken all the same. This is decided once, when its client
    /// has hung up during an alarm.
    passes_alarm: Option<bool>,
}

impl Gateway {
    fn new(
        core: &Core,
        principal: Principal,
        vhost: &Vhost,
        label: &'static str,
        inbox: Arc<Inbox>,
    ) -> Self {
        Self {
            permissions_generation: core.catalog.permissions_generation(),
            requester: Requester {
                core: core.shared(),
                principal,
                vhost: vhost.name.clone(),
                id: core.ids.new_id(),
                client_id: None,
                adds_client_id: false,
                is_session: false,
            },
            inbox,
            stats: GatewayStats::new(Meters {
                vhost: vhost.meter.clone(),
                protocol: core.connections.protocol_meter(label),
                connection: None,
            }),
            tap_writer: TapWriter::new(label),
            routes: Routes::default(),
            batch: None,
            settlements: Settlements::default(),
            now: None,
            tickets: TicketTracker::default(),
            alarm_state: AlarmState::default(),
            consumers: SmallMap::None,
            consumers_made: 0,
            awaiting_credit: None,
            next_serial: 1,
            staged_weight: 0,
            owns_queues: false,
            has_logged_unacked_limit: false,
        }
    }

    #[inline]
    pub fn core(&self) -> &Arc<Core> {
        &self.requester.core
    }

    /// The connection that the gateway serves, if it serves one.
    #[inline]
    pub(crate) fn connection(&self) -> Option<&Arc<ConnectionInfo>> {
        self.stats.meters.connection.as_ref()
    }

    /// How often the gateway has had to look for a route in the catalogue.
    pub fn route_cache_misses(&self) -> u64 {
        self.routes.misses()
    }

    pub fn vhost(&self) -> &str {
        &self.requester.vhost
    }

    pub fn principal(&self) -> &Principal {
        &self.requester.principal
    }

    #[inline]
    pub fn now(&mut self) -> Timestamp {
        *self.now.get_or_insert_with(|| self.requester.core.now())
    }

    /// Entries to change together with what is in the batch.
    pub(crate) fn records(&mut self) -> &mut Records {
        &mut self.batch().queues.records
    }

    #[inline]
    fn batch(&mut self) -> &mut Batch {
        self.batch.get_or_insert_default()
    }
}
