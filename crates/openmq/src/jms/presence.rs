//! Which connections there are, so that a client that reconnects can end the one it has lost.
//!
//! Until the broker notices the loss, that one holds its client id, its subscriptions, its temporary
//! destinations and its messages, and the client's recovery would fail on them.

use std::collections::HashMap;
use std::sync::Arc;

use ferrymq_broker::{Broker, Closure, Inbox, Principal};
use ferrymq_net::nodes::{Inquiry, Voucher};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::Service;
use crate::client::Client;

/// Ends a connection of that id and user. The answer comes once it has gone: whether it was there.
const END: Inquiry<(u64, Voucher), bool> = Inquiry::new("jms-reconnect");

/// By connection id.
#[derive(Clone, Default)]
pub(crate) struct Presences(Arc<Mutex<HashMap<u64, Present>>>);

struct Present {
    user: Principal,
    inbox: Arc<Inbox>,
    /// Tells the last connection to have asked for its end.
    on_end: Option<Box<dyn FnOnce() + Send>>,
}

/// To be dropped after all that its connection holds.
pub(super) struct Presence(Presences, u64);

pub(super) fn offer(service: &Arc<Service>) {
    END.offer(&service.broker, service, |service, (id, user)| async move {
        let (tell, gone) = oneshot::channel();
        service.presences.end(id, &user.into_principal(), move || _ = tell.send(()));
        gone.await.is_ok()
    });
}

/// Blocks until it has gone, if another node has it.
pub(super) fn end_elsewhere(broker: &Broker, id: u64, user: &Principal) {
    _ = END.ask_others(broker, &(id, Voucher::new(broker, user))).any(|(_, was_there)| was_there);
}

impl Presences {
    pub(super) fn enter(&self, client: &Client, inbox: Arc<Inbox>) -> Presence {
        let user = client.link.principal().clone();
        self.0.lock().insert(client.id, Present { user, inbox, on_end: None });
        Presence(self.clone(), client.id)
    }

    /// Closes a connection of the same user. Returns whether there is one, in which case `on_end`
    /// is called once it has gone.
    pub(super) fn end(
        &self,
        id: u64,
        user: &Principal,
        on_end: impl FnOnce() + Send + 'static,
    ) -> bool {
        let is_own = |it: &&mut Present| {
            (it.user.name(), it.user.is_account()) == (user.name(), user.is_account())
        };
        let mut all = self.0.lock();
        let Some(lost) = all.get_mut(&id).filter(is_own) else { return false };
        lost.on_end = Some(Box::new(on_end));
        lost.inbox.close(Closure::TakenOver);
        true
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        let Self(Presences(all), id) = self;
        let on_end = all.lock().remove(id).and_then(|it| it.on_end);
        on_end.into_iter().for_each(|tell| tell());
    }
}
