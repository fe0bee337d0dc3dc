//! The samples of every kind of object, and reading those of one.

use std::sync::Arc;

use ferrymq_api::Samples;
use ferrymq_catalog::session_of_queue;
use ferrymq_message::Timestamp;
use ferrymq_queue::QueueHandle;
use ferrymq_store::Id;
use parking_lot::Mutex;

use super::table::Series::{Level, Rate};
use super::table::{Series, Table, slot_of};

const OF_MESSAGES: [Series; 5] = [
    Level("messages_ready"),
    Level("messages_unacknowledged"),
    Rate("publish"),
    Rate("deliver_get"),
    Rate("ack"),
];

pub(crate) struct Charts {
    pub(super) vhosts: Mutex<Table<Arc<str>, 5>>,
    pub(super) protocols: Mutex<Table<&'static str, 2>>,
    pub(super) queues: Mutex<Table<Id, 5>>,
    /// These stand apart, so that a fleet leaves room for the other queues.
    pub(super) session_queues: Mutex<Table<Id, 5>>,
    pub(super) exchanges: Mutex<Table<(Arc<str>, Arc<str>), 2>>,
    pub(super) connections: Mutex<Table<u64, 2>>,
    pub(super) node: Mutex<Table<(), 2>>,
}

impl Default for Charts {
    fn default() -> Self {
        Self {
            vhosts: Table::new(OF_MESSAGES).into(),
            protocols: Table::new([Rate("publish"), Rate("deliver_get")]).into(),
            queues: Table::new(OF_MESSAGES).into(),
            session_queues: Table::new(OF_MESSAGES).into(),
            exchanges: Table::new([Rate("publish_in"), Rate("publish_out")]).into(),
            connections: Table::new([Rate("recv_oct"), Rate("send_oct")]).into(),
            node: Table::new([Level("mem_used"), Level("disk_free")]).into(),
        }
    }
}

/// Each of these adds one object's figures up to `now` to `samples`.
impl Charts {
    pub(crate) fn read_vhost(&self, name: &Arc<str>, now: Timestamp, samples: &mut Samples) {
        self.vhosts.lock().read(name, slot_of(now), "", samples);
    }

    /// The name of each figure ends in a dot and its protocol's label.
    pub(crate) fn read_protocols(&self, now: Timestamp, samples: &mut Samples) {
        let protocols = self.protocols.lock();
        for label in protocols.keys() {
            protocols.read(label, slot_of(now), &format!(".{label}"), samples);
        }
    }

    /// Only the node that runs a queue has samples of it.
    pub(crate) fn read_queue(&self, queue: &QueueHandle, now: Timestamp, samples: &mut Samples) {
        if queue.operations().summary().is_some() {
            self.table_of(queue).lock().read(&queue.id, slot_of(now), "", samples);
        }
    }

    pub(crate) fn read_exchange(
        &self,
        vhost: &str,
        name: &str,
        now: Timestamp,
        samples: &mut Samples,
    ) {
        self.exchanges.lock().read(&(vhost.into(), name.into()), slot_of(now), "", samples);
    }

    pub(crate) fn read_connection(&self, serial: u64, now: Timestamp, samples: &mut Samples) {
        self.connections.lock().read(&serial, slot_of(now), "", samples);
    }

    pub(crate) fn read_node(&self, now: Timestamp, samples: &mut Samples) {
        self.node.lock().read(&(), slot_of(now), "", samples);
    }

    pub(super) fn table_of(&self, queue: &QueueHandle) -> &Mutex<Table<Id, 5>> {
        if session_of_queue(&queue.name).is_some() { &self.session_queues } else { &self.queues }
    }
}
