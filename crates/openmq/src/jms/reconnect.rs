//! Which connections there are, so that a client that reconnects can end the one it has lost.
//!
//! Until the broker notices the loss, the lost connection holds its client id, its subscriptions,
//! its temporary destinations and its messages, and the client's recovery would fail on them.

use std::collections::HashMap;
use std::sync::Arc;

use ferrymq_access::Principal;
use ferrymq_broker::Broker;
use ferrymq_queue::{CloseReason, Inbox};
use ferrymq_replication::{RemotePrincipal, Rpc};
use parking_lot::Mutex;
use tokio::sync::watch;

/// Ends the connection of that id and user. The answer comes once it has gone, and says whether it
/// was there.
const END: Rpc<(u64, RemotePrincipal), bool> = Rpc::new("jms-reconnect");

/// This node's JMS connections, by their ids.
#[derive(Default)]
pub(crate) struct Connections(Mutex<HashMap<u64, Entry>>);

struct Entry {
    user: Principal,
    inbox: Arc<Inbox>,
    /// Those who wait for the connection's end hear when this is dropped.
    alive: watch::Sender<()>,
}

/// A connection drops this after everything else that it holds.
pub(super) struct Registration {
    connections: Arc<Connections>,
    id: u64,
}

impl Connections {
    /// Answers the other nodes of a cluster.
    pub(crate) fn register_rpcs(self: &Arc<Self>, broker: &Broker) {
        END.register(broker, self, |connections, (id, user)| async move {
            connections.end_local(id, &user.into_principal()).await
        });
    }

    pub(super) fn register(
        self: &Arc<Self>,
        id: u64,
        user: Principal,
        inbox: Arc<Inbox>,
    ) -> Registration {
        self.0.lock().insert(id, Entry { user, inbox, alive: watch::Sender::new(()) });
        Registration { connections: self.clone(), id }
    }

    /// Closes a connection of `user` on any node, and waits until it has gone.
    pub(super) async fn end(&self, broker: &Broker, id: u64, user: &Principal) {
        if !self.end_local(id, user).await {
            let mut answers = END.call_others(broker, &(id, RemotePrincipal::new(user)));
            answers.find(|was_there| *was_there).await;
        }
    }

    /// Returns whether this node had the connection.
    async fn end_local(&self, id: u64, user: &Principal) -> bool {
        let is_own = |it: &&Entry| it.user.is_same_user(user);
        let alive = self.0.lock().get(&id).filter(is_own).map(|lost| {
            lost.inbox.close(CloseReason::TakenOver);
            lost.alive.subscribe()
        });
        let Some(mut alive) = alive else { return false };
        _ = alive.changed().await;
        true
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.connections.0.lock().remove(&self.id);
    }
}
