//! Counting the connections of a user and of a virtual host on the other nodes, for their limits.

use std::sync::Arc;

use ferrymq_broker::Core;
use ferrymq_task::Pending;

use crate::rpc::Rpc;

const COUNT: Rpc<(String, String), [u32; 2]> = Rpc::new("count-connections");

pub(crate) fn register(core: &Arc<Core>) {
    COUNT.register(core, core, |core, (user, vhost)| async move {
        core.connections.count_of(&user, &vhost)
    });
}

pub(crate) fn count_elsewhere(core: &Core, user: &str, vhost: &str) -> Pending<[u32; 2]> {
    let mut responses = COUNT.call_others(core, &(user.to_owned(), vhost.to_owned()));
    let add = |sum: [u32; 2], (_, counts): (_, [u32; 2])| [sum[0] + counts[0], sum[1] + counts[1]];
    Box::pin(async move { responses.all().await.into_iter().fold([0; 2], add) })
}
