//! What a list needs to know of its items.

use ferrymq_broker::Broker;
use ferrymq_replication::remote_stats::QueueStatus;
use serde::Serialize;
use serde_json::Value;

use crate::call::ApiCall;

pub(crate) trait Item: Send + 'static {
    /// The type that the API shows it as.
    type Info: Serialize;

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

    fn describe(&self, call: &ApiCall) -> Self::Info;
}

/// An item that shows stats of queues, which may run on other nodes.
pub(crate) trait WithQueues: Item {
    /// This is called once, and only for the items whose stats are needed.
    fn find_queues(&mut self, _broker: &Broker) {}

    fn queues(&mut self) -> &mut [QueueStatus];
}
