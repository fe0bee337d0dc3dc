//! Counting the connections of a user and of a virtual host on the other nodes, for their limits.

use std::sync::Arc;

use ferrymq_broker::{ConnectionCounts, Core};
use ferrymq_task::Pending;

use crate::rpc::Rpc;

const COUNT: Rpc<(String, String), [[u32; 2]; 2]> = Rpc::new("count-connections");

pub(crate) fn register(core: &Arc<Core>) {
    COUNT.register(core, core, |core, (user, vhost)| async move {
        let ConnectionCounts { open, undecided } = core.connections.count_of(&user, &vhost);
        [open, undecided]
    });
}

pub(crate) fn count_elsewhere(core: &Core, user: &str, vhost: &str) -> Pending<ConnectionCounts> {
    let mut responses = COUNT.call_others(core, &(user.to_owned(), vhost.to_owned()));
    let add = |sum, (_, [open, undecided]): (_, [_; 2])| sum + ConnectionCounts { open, undecided };
    Box::pin(
        async move { responses.all().await.into_iter().fold(ConnectionCounts::default(), add) },
    )
}
