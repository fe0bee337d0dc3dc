//! The broker as a whole: putting its parts together on a log, and closing it.

use std::ops::Deref;
use std::sync::{Arc, OnceLock, Weak};

use ferrymq_catalog::{Catalog, CatalogSettings, IdSource};
use ferrymq_login::{ClientHistory, Logins};
use ferrymq_queue::{LocalQueue, QueueContext, QueueHandle, StoredQueues};
use ferrymq_store::{EntryKind, Error, LocalLog, Position, Records, Replay, StoredEntries};
use ferrymq_task::{Clock, Timers};
use parking_lot::Mutex;

use crate::alarms::Alarms;
use crate::connections::Connections;
use crate::core::Core;
use crate::dead_letter::held::HeldDeadLetters;
use crate::delayed::DelayedMessages;
use crate::delayed::due::due_router;
use crate::message_cache::MessageCache;
use crate::prepared::PreparedTransactions;
use crate::replication::{Replication, WriteLease};
use crate::retained::RetainedMessages;
use crate::session::ownership::SessionOwnership;
use crate::session::pool::PoolingLog;
use crate::session::registry::Sessions;
use crate::settings::Settings;
use crate::standalone::Standalone;
use crate::system_topics::measure::measure;
use crate::system_topics::watch::SystemTopics;
use crate::unroutable::UnroutableSamples;

/// The memory for pooled messages that have been read in order to be sent again.
const POOLED_CACHE_BYTES: usize = 4 << 20;

/// The [`Core`], and the MQTT sessions that are built on it.
pub struct Broker {
    core: Arc<Core>,
    pub sessions: Arc<Sessions>,
    pub(crate) pool: Arc<PoolingLog>,
}

/// What a broker is made from.
pub struct BrokerSetup {
    pub settings: Settings,
    /// This node's own store.
    pub log: Arc<dyn LocalLog>,
    pub clock: Arc<dyn Clock>,
    /// A random secret, new at each start. Every id, salt and generated name follows from it.
    pub secret: [u8; 32],
}

impl Broker {
    /// Rebuilds a broker on one machine from what its log held. Serve nobody until the returned
    /// position commits.
    pub fn open(
        setup: BrokerSetup,
        replay: Replay<StoredEntries>,
    ) -> Result<(Arc<Self>, Position), Error> {
        let standalone = Arc::new(Standalone { log: setup.log.clone() });
        let timers = Timers::new(setup.clock.clone());
        let broker = Self::new(setup, timers, standalone.clone(), standalone);
        let lease = WriteLease::default();
        let is_new = replay.entries.is_empty();
        broker.recover(replay)?;
        if is_new {
            broker.seed(&lease);
        }
        let position = broker.finish_start(&lease);
        Ok((Arc::new(broker), position))
    }

    /// An empty broker. [`open`](Self::open) shows the steps that follow.
    pub fn new(
        setup: BrokerSetup,
        timers: Timers,
        replication: Arc<dyn Replication>,
        ownership: Arc<dyn SessionOwnership>,
    ) -> Self {
        let settings = Arc::new(setup.settings);
        let ids = Arc::new(IdSource::new(setup.secret));
        let pool = Arc::new(PoolingLog::new(setup.log.clone()));
        let catalog_settings = CatalogSettings {
            consumer_timeout: settings.consumer_timeout,
            mqtt_exchange: settings.mqtt_exchange.as_str().into(),
            cluster_name: settings.cluster_name.clone(),
            realms: settings.realms.clone(),
        };
        let catalog = Arc::new(Catalog::new(catalog_settings, timers.clone()));
        let connections = Arc::new(Connections::new(ids.boot_id(), timers.clone()));
        let client_history = Arc::new(ClientHistory::new(timers.clone()));
        let core = Arc::new_cyclic(|this: &Weak<Core>| {
            let context = Arc::new(QueueContext::new(pool.clone(), timers.clone(), this.clone()));
            Core {
                retained: RetainedMessages::new(
                    &settings,
                    setup.log,
                    context.clone(),
                    catalog.clone(),
                    replication.clone(),
                ),
                delayed: DelayedMessages::new(context.clone(), due_router(this.clone())),
                logins: Logins::new(
                    settings.login.clone(),
                    catalog.clone(),
                    ids.clone(),
                    client_history.clone(),
                    timers.clone(),
                ),
                client_history,
                observer: OnceLock::new(),
                unroutable: UnroutableSamples::default(),
                alarms: Arc::new(Alarms::new(connections.clone(), timers.clone())),
                system_topics: SystemTopics::new(settings.sys_interval, timers.clone()),
                layout: replication.layout(),
                prepared: PreparedTransactions::default(),
                pooled_messages: Mutex::new(MessageCache::new(POOLED_CACHE_BYTES)),
                last_sharding: Mutex::default(),
                held_dead_letters: HeldDeadLetters::default(),
                this: this.clone(),
                settings,
                ids,
                timers,
                context,
                catalog,
                connections,
                replication,
            }
        });
        let sessions = Arc::new(Sessions::new(core.clone(), ownership));
        let (weak_core, weak_sessions) = (Arc::downgrade(&core), Arc::downgrade(&sessions));
        let started = core.uptime();
        core.system_topics.measure_with(Arc::new(move |vhost| {
            measure(&*weak_core.upgrade()?, &*weak_sessions.upgrade()?, vhost, started)
        }));
        Self { sessions, core, pool }
    }

    /// Ends a clean stop, once every gateway is gone and [no task is left](Timers::when_idle). It
    /// notes which messages were never delivered, so that they do not come back marked as
    /// redelivered.
    pub fn close(&self) {
        let mut records = Records::default();
        records.put(&EntryKind::Delivered.key(&[]), &delivered_marks(&self.catalog));
        self.log().append(&records);
        self.context.warnings.flush();
    }
}

impl Deref for Broker {
    type Target = Core;

    #[inline]
    fn deref(&self) -> &Core {
        &self.core
    }
}

/// Timers and tasks own parts of the broker, and would keep them for ever.
impl Drop for Broker {
    fn drop(&mut self) {
        self.timers.stop();
    }
}

/// The value of [`EntryKind::Delivered`].
fn delivered_marks(catalog: &Catalog) -> Vec<u8> {
    let definitions = catalog.read();
    let queues = definitions.queues.values().filter_map(QueueHandle::as_local);
    StoredQueues::write_delivered_marks(
        queues.filter(|it| it.survives_restart()).flat_map(LocalQueue::first_undelivered_by_lane),
    )
}
