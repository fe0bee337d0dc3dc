//! Retained messages: the last one for each topic of the MQTT exchange.
//!
//! One machine has them all in one [store](store). In a cluster each belongs to a [shard](shard), and a
//! node has only those of the shards that it runs. A batch then carries each [change](change) there.

pub(crate) mod change;
pub(crate) mod index;
pub(crate) mod key;
pub(crate) mod message;
pub(crate) mod query;
pub(crate) mod read;
pub(crate) mod scan;
pub(crate) mod shard;
mod shard_scan;
pub(crate) mod state;
pub(crate) mod store;
mod store_scan;

use std::collections::BTreeMap;
use std::sync::Arc;

use ferrymq_catalog::Catalog;
use ferrymq_message::Message;
use ferrymq_queue::QueueContext;
use ferrymq_store::LocalLog;
use parking_lot::Mutex;

use crate::batch::Batch;
use crate::replication::{Replication, StorageKind};
use crate::retained::change::RetainedChange;
use crate::retained::key::RetainedKey;
use crate::retained::message::{Origin, RetainedMessage};
use crate::retained::shard::ShardRetained;
use crate::retained::store::RetainedStore;
use crate::settings::Settings;

pub struct RetainedMessages {
    /// In a cluster this stays empty.
    pub(crate) own: Arc<RetainedStore>,
    shards: Mutex<BTreeMap<u16, Arc<ShardRetained>>>,
    mqtt_exchange: Box<[u8]>,
    catalog: Arc<Catalog>,
    replication: Arc<dyn Replication>,
}

impl RetainedMessages {
    pub(crate) fn new(
        settings: &Settings,
        log: Arc<dyn LocalLog>,
        context: Arc<QueueContext>,
        catalog: Arc<Catalog>,
        replication: Arc<dyn Replication>,
    ) -> Self {
        Self {
            own: Arc::new(RetainedStore::new(context, Some(log))),
            shards: Mutex::default(),
            mqtt_exchange: settings.mqtt_exchange.as_bytes().into(),
            catalog,
            replication,
        }
    }

    pub fn open_shard(&self, number: u16, shard: Arc<ShardRetained>) {
        self.shards.lock().insert(number, shard);
    }

    pub fn close_shard(&self, number: u16) {
        let closed = self.shards.lock().remove(&number);
        closed.inspect(|it| it.store.stop_sweeping());
    }

    /// Keeps `message` for its topic, to be logged with `batch`. One with no body clears the topic.
    /// Route it after this, so that whoever subscribes meanwhile gets it one way or the other.
    pub(crate) fn retain_if_asked(
        &self,
        vhost: &Arc<str>,
        message: &Message,
        author: Option<&Arc<str>>,
        batch: &mut Batch,
    ) {
        if !message.is_retained() || message.exchange() != &*self.mqtt_exchange {
            return;
        }
        let key = RetainedKey { vhost: vhost.clone(), topic: message.topic().into_owned() };
        let has_body = !message.body().is_empty();
        self.change(
            key,
            has_body.then(|| RetainedMessage::new(message.clone(), author.cloned())),
            batch,
        );
    }

    /// Clears a topic, to be logged with `batch`.
    pub(crate) fn remove(&self, key: RetainedKey, batch: &mut Batch) {
        self.change(key, None, batch);
    }

    /// Removes the messages of a virtual host that has been deleted, as far as this node has them.
    pub(crate) fn remove_all(&self, vhost: &str) {
        self.own.remove_all(vhost);
    }

    /// Removes from the shards here the messages of all virtual hosts that have been deleted.
    pub(crate) fn remove_orphans(&self) {
        let shards: Vec<_> = self.shards.lock().values().cloned().collect();
        shards.iter().for_each(|it| it.remove_orphans());
    }

    /// The size of the messages that this node has in that storage, by virtual host. A virtual host may
    /// be there several times. This looks at every topic.
    pub(crate) fn bytes(&self, storage: StorageKind) -> Vec<(Arc<str>, u64)> {
        self.stores(storage).iter().flat_map(|it| it.bytes()).collect()
    }

    /// How many messages of a virtual host this node has, and the size of their bodies. This looks at
    /// each topic.
    pub fn volume(&self, vhost: &str) -> (u64, u64) {
        let stores =
            [StorageKind::DataFolder, StorageKind::ReplicatedLog].map(|it| self.stores(it));
        let volumes = stores.iter().flatten().map(|it| it.volume(vhost));
        volumes.fold((0, 0), |(count, bytes), more| (count + more.0, bytes + more.1))
    }

    fn stores(&self, storage: StorageKind) -> Vec<Arc<RetainedStore>> {
        match storage {
            StorageKind::DataFolder => vec![self.own.clone()],
            StorageKind::ReplicatedLog => {
                self.shards.lock().values().map(|it| it.store.clone()).collect()
            }
        }
    }

    fn change(&self, key: RetainedKey, retained: Option<RetainedMessage>, batch: &mut Batch) {
        let Some(shared) = self.replication.shared_retained() else {
            self.own.set(&key, retained);
            return batch.retained.push(key);
        };
        // Under this lock no edit is half done, so any later route has all of the revision.
        let definitions = self.catalog.read();
        let Ok(vhost) = definitions.vhost(&key.vhost) else { return };
        let (vhost_created, in_flight) = (vhost.created, shared.start_change(&key));
        drop(definitions);
        let origin = Origin { vhost_created, revision: in_flight.revision };
        let value = retained.map(|it| it.encode_for_shard(origin));
        batch.retained_changes.push(RetainedChange { key, value, in_flight });
    }
}
