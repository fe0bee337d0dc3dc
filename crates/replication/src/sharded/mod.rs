//! The queues and bindings of MQTT sessions, where they are kept in shards and not in the catalogue's log.
//!
//! A session's shard has its [definitions](stored), and so decides between two nodes that edit them at once.
//! It sends each binding on as a *route*, through its outbox, to the shard of the binding's topics. A node
//! [watches](watches) the partitions that it needs, and a shard tells its [watchers] of each change. An edit
//! is [answered](rounds) once all of them have it. So no work and no memory is needed on any other node.

pub(crate) mod all_edits;
pub(crate) mod entry;
pub(crate) mod materialize;
pub(crate) mod rounds;
pub(crate) mod stored;
pub(crate) mod unloading;
pub(crate) mod updates;
pub(crate) mod watchers;
pub(crate) mod watches;
