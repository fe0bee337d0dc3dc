//! What a list needs to know of its items.

use std::cmp::Ordering;

use ferrymq_broker::Broker;
use ferrymq_queue::QueueHandle;
use ferrymq_replication::remote_stats::RemoteQueueStats;
use serde::Serialize;
use serde_json::Value;

use crate::call::ApiCall;

/// What filtering and sorting need.
pub(crate) trait Listed: Send + 'static {
    /// The [quick columns](Self::quick_column) that `search` looks into, as well as the name.
    const SEARCHED: &[&str] = &[];

    /// What the query's `name` and `search` are matched with.
    fn name(&self) -> String {
        String::new()
    }

    /// Gives some columns without describing the whole item, which makes sorting by them quick.
    fn quick_column(&self, _call: &ApiCall, _column: &str) -> Option<Value> {
        None
    }

    /// The order where the query gives none. Items that are equal stay as they were gathered.
    fn compare(&self, _other: &Self) -> Ordering {
        Ordering::Equal
    }
}

pub(crate) trait Item: Listed {
    /// The type that the API shows it as.
    type Info: Serialize;

    fn describe(&self, call: &ApiCall) -> Self::Info;
}

/// A small stand-in for an item that shows the stats of queues. It has the item's name, its order
/// and its column `vhost`.
pub(crate) trait Handle: Listed {
    type Item: Item;

    fn queues(&self, broker: &Broker) -> Vec<QueueHandle>;

    fn load(self, broker: &Broker, remote: &RemoteQueueStats) -> Self::Item;
}
