//! The commands that this node is running for other nodes.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::AbortHandle;

/// The commands by the ids that the other nodes gave them.
pub(super) type RunningCommands = Mutex<HashMap<u64, RunningCommand>>;

pub(super) struct RunningCommand {
    pub task: AbortHandle,
    /// This tells the task that the caller has taken its message.
    pub taken: Arc<Notify>,
}
