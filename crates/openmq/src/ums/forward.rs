//! In a cluster a sid names the node that holds its session, and other nodes send its orders there.
//!
//! The holder acknowledges a received message only when the other node says that its caller is
//! still there. So neither a caller who hangs up nor a node that dies during a wait loses one.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::*;
use ferrymq_broker::cluster::Cluster;
use ferrymq_broker::{Broker, Closure, Peer, WebRequest};
use ferrymq_net::http::Response;
use ferrymq_net::nodes::Inquiry;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, oneshot, watch};
use tokio::task::AbortHandle;
use tokio::time::timeout;

use super::http::{Api, aside};
use super::order::{Fields, Order, Reply, Verb};
use super::session::SYNC_TIME;
use super::{Caller, Ums, UmsSettings};
use crate::envelope::fingerprint;
use crate::fault::{Fault, Status};

const FORWARD_TIME: Duration = UmsSettings::MAX_RECEIVE_TIME.saturating_add(SYNC_TIME);
/// After this a message that the other node has not taken goes back to its queue.
const HANDOVER_TIME: Duration = Duration::from_secs(10);

/// The answer has any message in base64, or else the cause of a failure.
const ORDER: Inquiry<Errand, Result<Option<String>, String>> = Inquiry::new("ums-order");
/// Ends the errand of that id, with whether its caller takes the message. The answer is whether it
/// was still under way.
const CONCLUDE: Inquiry<(u64, bool), bool> = Inquiry::new("ums-conclude");

#[derive(Serialize, Deserialize)]
struct Errand {
    id: u64,
    api: Api,
    fields: Vec<(String, String)>,
    /// In base64.
    message: String,
    addresses: [SocketAddr; 2],
    is_loopback: bool,
    request: Option<Arc<WebRequest>>,
}

/// Those that this node is carrying out for others, each with what tells it that its message is taken.
#[derive(Default)]
pub(super) struct Errands(Mutex<HashMap<u64, (AbortHandle, Arc<Notify>)>>);

/// Holds an errand's place, however it ends.
struct Entry(Arc<Ums>, u64);

impl Drop for Entry {
    fn drop(&mut self) {
        self.0.errands.0.lock().remove(&self.1);
    }
}

/// Calls an errand off if it is dropped with its id, as it is when the caller hangs up.
struct Recall<'a> {
    cluster: &'a Cluster,
    holder: &'a str,
    id: Option<u64>,
}

impl Drop for Recall<'_> {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            drop(CONCLUDE.ask(self.cluster, self.holder, &(id, false)));
        }
    }
}

/// How the sids of a node end. Its name would not fit their form, and tells more than a caller needs.
pub(super) fn mark(node: &str) -> String {
    format!("-{:016x}", fingerprint(node))
}

/// The cluster and the node, if another one that runs holds the order's sid.
pub(super) fn holder<'a>(broker: &'a Broker, order: &Order) -> Option<(&'a Cluster, Arc<str>)> {
    let cluster = broker.cluster().filter(|_| order.verb != Verb::Login)?;
    let sid = order.fields.get("sid").filter(|it| !it.ends_with(&mark(cluster.name())))?;
    let mut nodes = cluster.nodes().into_iter();
    Some((cluster, nodes.find(|it| it.is_running && sid.ends_with(&mark(&it.name)))?.name))
}

impl Ums {
    pub(super) fn offer(self: &Arc<Self>) {
        ORDER.offer(&self.service.broker, self, Self::run_errand);
        CONCLUDE.offer(&self.service.broker, self, |ums, (id, is_taken)| async move {
            let errand = ums.errands.0.lock().remove(&id);
            errand
                .map(|(task, taken)| if is_taken { taken.notify_one() } else { task.abort() })
                .is_some()
        });
    }

    pub(super) async fn forward(
        &self,
        (cluster, holder): (&Cluster, Arc<str>),
        Order { verb, fields, destination, message }: Order,
        api: Api,
        Caller { peer, mut listener }: Caller,
    ) -> Result<Response, Fault> {
        let id = self.service.new_id();
        let errand = Errand {
            id,
            api,
            fields: fields.0,
            message: aside(move || BASE64_STANDARD.encode(message)).await?,
            addresses: [peer.address, peer.local],
            is_loopback: peer.is_loopback,
            request: peer.request,
        };
        let lost = || {
            Status::Error
                .because("the node that holds the sid does not answer; the outcome is unknown")
        };
        let mut recall = Recall { cluster, holder: &holder, id: Some(id) };
        let answer = tokio::select! {
            answer = timeout(FORWARD_TIME, ORDER.ask(cluster, &holder, &errand)) => answer,
            _ = listener.changed(), if verb == Verb::Receive => {
                return Err(Status::Error.because(Closure::Shutdown));
            }
        };
        let answer = answer.ok().flatten().ok_or_else(lost)?;
        recall.id = recall.id.filter(|_| matches!(answer, Ok(Some(_))));
        let mut reply = Reply::new(verb, destination);
        let Some(message) = answer.map_err(|reason| Status::Error.because(reason))? else {
            return api.write(reply).await;
        };
        let message = aside(move || BASE64_STANDARD.decode(message)).await?;
        reply.message = Some(message.map_err(|_| lost())?.into());
        let response = api.write(reply).await?;
        recall.id = None;
        let taken = timeout(HANDOVER_TIME, CONCLUDE.ask(cluster, &holder, &(id, true))).await;
        // With no answer it may be acknowledged, and is better given twice than never.
        if taken == Ok(Some(false)) { Err(lost()) } else { Ok(response) }
    }

    async fn run_errand(self: Arc<Self>, errand: Errand) -> Result<Option<String>, String> {
        let (id, taken, (tell, told)) = (errand.id, Arc::new(Notify::new()), oneshot::channel());
        let (entry, is_taken) = (Entry(self.clone(), id), taken.clone());
        let hand_over = move |reply: Reply| async move {
            let has_message = reply.message.is_some();
            _ = tell.send(reply.message);
            if has_message && timeout(HANDOVER_TIME, is_taken.notified()).await.is_err() {
                return Err(Status::Error.because("nobody has taken the message"));
            }
            Ok(())
        };
        let task = {
            // Locked first, or the task might leave before it has been entered.
            let mut errands = self.errands.0.lock();
            let task = tokio::spawn(async move {
                let entry = entry;
                let (api, (_listening, listener)) = (errand.api, watch::channel(()));
                let (order, peer) = aside(|| errand.unpack()).await??;
                entry.0.perform(order, api, Caller { peer, listener }, hand_over).await
            });
            errands.insert(id, (task.abort_handle(), taken));
            task
        };
        let outcome = match told.await {
            Ok(message) => aside(|| message.map(|it| BASE64_STANDARD.encode(it))).await,
            Err(_) => task.await.map_err(|error| error.to_string())?.map(|()| None),
        };
        outcome.map_err(|fault| fault.reason)
    }
}

impl Errand {
    fn unpack(self) -> Result<(Order, Peer), Fault> {
        let (fields, [address, local]) = (Fields(self.fields), self.addresses);
        let verb_and_message = Verb::of(&fields).zip(BASE64_STANDARD.decode(self.message).ok());
        let (verb, message) = verb_and_message
            .ok_or_else(|| Status::Error.because("the sid's node cannot read the request"))?;
        let peer = Peer {
            is_loopback: self.is_loopback,
            request: self.request,
            ..Peer::direct(address, local)
        };
        Ok((Order::new(verb, fields, message.into())?, peer))
    }
}
