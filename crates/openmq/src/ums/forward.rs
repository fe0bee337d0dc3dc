//! In a cluster a sid names the node that holds its session, and other nodes send its commands there.
//!
//! The owner acknowledges a received message only when the other node says that its caller is
//! still there. So neither a caller who hangs up nor a node that dies during a wait loses one.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::*;
use ferrymq_access::WebRequest;
use ferrymq_broker::Broker;
use ferrymq_login::Peer;
use ferrymq_net::http::Response;
use ferrymq_queue::CloseReason;
use ferrymq_replication::{Cluster, Rpc};

use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::sync::{Notify, oneshot, watch};

use tokio::time::timeout;

use super::api::Api;
use super::command::{Command, Fields, Reply, Verb};
use super::running::RunningCommand;
use super::session::{SYNC_TIME, node_suffix};
use super::{Caller, Ums, UmsSettings};
use crate::blocking::run_blocking;

use crate::error::{OpenMqError, Status};

const FORWARD_TIME: Duration = UmsSettings::MAX_RECEIVE_TIME.saturating_add(SYNC_TIME);
/// After this a message that the other node has not taken goes back to its queue.
const HANDOVER_TIME: Duration = Duration::from_secs(10);

/// The answer has any message in base64, or else the cause of a failure.
const RUN: Rpc<ForwardedCommand, Result<Option<String>, String>> = Rpc::new("ums-order");
/// Ends the forwarded command of that id. The answer is whether it was still under way.
const FINISH: Rpc<(u64, Finish), bool> = Rpc::new("ums-conclude");

/// How a forwarded command ends. The order of the variants is part of the protocol between nodes.
#[derive(Serialize, Deserialize)]
enum Finish {
    Cancelled,
    /// The caller takes the message.
    Taken,
}

#[derive(Serialize, Deserialize)]
struct ForwardedCommand {
    id: u64,
    api: Api,
    fields: Vec<(String, String)>,
    /// The body is in base64.
    message: String,
    addresses: [SocketAddr; 2],
    is_loopback: bool,
    request: Option<Arc<WebRequest>>,
}

/// Takes a command off the list of those running, however it ends.
struct Entry {
    ums: Arc<Ums>,
    id: u64,
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.ums.running.lock().remove(&self.id);
    }
}

/// Dropping this while it has an id cancels the forwarded command, as when the caller hangs up.
struct CancelOnDrop<'a> {
    cluster: &'a Cluster,
    owner: &'a str,
    id: Option<u64>,
}

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            drop(FINISH.call(self.cluster, self.owner, &(id, Finish::Cancelled)));
        }
    }
}

/// The cluster and the node, if another one that runs holds the command's sid.
fn owner<'a>(broker: &'a Broker, command: &Command) -> Option<(&'a Cluster, Arc<str>)> {
    let cluster = Cluster::of(broker).filter(|_| command.verb != Verb::Login)?;
    let sid = command.fields.get("sid").filter(|it| !it.ends_with(&node_suffix(cluster.name())))?;
    let mut nodes = cluster.nodes().into_iter();
    Some((cluster, nodes.find(|it| it.is_running && sid.ends_with(&node_suffix(&it.name)))?.name))
}

impl Ums {
    /// Runs a command here, or on the node that has its sid.
    pub(super) async fn dispatch(
        &self,
        command: Command,
        api: Api,
        caller: Caller,
    ) -> Result<Response, OpenMqError> {
        self.trace(command.verb, &command.fields, &caller.peer);
        match owner(&self.service.broker, &command) {
            Some(owner) => self.forward(owner, command, api, caller).await,
            None => self.perform(command, api, caller, |reply| api.write(reply)).await,
        }
    }

    pub(super) fn register_rpcs(self: &Arc<Self>) {
        let runtime = Handle::current();
        let spawn = move |task| _ = runtime.spawn(task);
        RUN.register_on(spawn, &self.service.broker, self, Self::run_forwarded);
        FINISH.register(&self.service.broker, self, |ums, (id, finish)| async move {
            let Some(command) = ums.running.lock().remove(&id) else { return false };
            match finish {
                Finish::Taken => command.taken.notify_one(),
                Finish::Cancelled => command.task.abort(),
            }
            true
        });
    }

    async fn forward(
        &self,
        (cluster, owner): (&Cluster, Arc<str>),
        Command { verb, fields, destination, message }: Command,
        api: Api,
        Caller { peer, mut listener }: Caller,
    ) -> Result<Response, OpenMqError> {
        let id = self.service.new_id();
        let forwarded = ForwardedCommand {
            id,
            api,
            fields: fields.0,
            message: run_blocking(move || BASE64_STANDARD.encode(message)).await?,
            addresses: [peer.address, peer.local],
            is_loopback: peer.is_loopback,
            request: peer.request,
        };
        let lost = || {
            Status::Error
                .because("the node that holds the sid does not answer; the outcome is unknown")
        };
        let mut cancel = CancelOnDrop { cluster, owner: &owner, id: Some(id) };
        let answer = tokio::select! {
            answer = timeout(FORWARD_TIME, RUN.call(cluster, &owner, &forwarded)) => answer,
            _ = listener.changed(), if verb == Verb::Receive => {
                return Err(Status::Error.because(CloseReason::Shutdown));
            }
        };
        let answer = answer.ok().flatten().ok_or_else(lost)?;
        cancel.id = cancel.id.filter(|_| matches!(answer, Ok(Some(_))));
        let mut reply = Reply::new(verb, destination);
        let Some(message) = answer.map_err(|reason| Status::Error.because(reason))? else {
            return api.write(reply).await;
        };
        let message = run_blocking(move || BASE64_STANDARD.decode(message)).await?;
        reply.message = Some(message.map_err(|_| lost())?.into());
        let response = api.write(reply).await?;
        cancel.id = None;
        let taken =
            timeout(HANDOVER_TIME, FINISH.call(cluster, &owner, &(id, Finish::Taken))).await;
        // With no answer it may be acknowledged, and is better given twice than never.
        if taken == Ok(Some(false)) { Err(lost()) } else { Ok(response) }
    }

    async fn run_forwarded(
        self: Arc<Self>,
        forwarded: ForwardedCommand,
    ) -> Result<Option<String>, String> {
        let id = forwarded.id;
        let entry = Entry { ums: self.clone(), id };
        let taken = Arc::new(Notify::new());
        let is_taken = taken.clone();
        let (tell, told) = oneshot::channel();
        let hand_over = move |reply: Reply| async move {
            let has_message = reply.message.is_some();
            _ = tell.send(reply.message);
            if has_message && timeout(HANDOVER_TIME, is_taken.notified()).await.is_err() {
                return Err(Status::Error.because("nobody has taken the message"));
            }
            Ok(())
        };
        let task = {
            // The lock comes first, or the task might end before it is on the list.
            let mut running = self.running.lock();
            let task = tokio::spawn(async move {
                let entry = entry;
                let api = forwarded.api;
                let (_listening, listener) = watch::channel(());
                let (command, peer) = run_blocking(|| forwarded.unpack()).await??;
                entry.ums.perform(command, api, Caller { peer, listener }, hand_over).await
            });
            running.insert(id, RunningCommand { task: task.abort_handle(), taken });
            task
        };
        let outcome = match told.await {
            Ok(message) => run_blocking(|| message.map(|it| BASE64_STANDARD.encode(it)))
                .await
                .map_err(OpenMqError::from),
            Err(_) => task.await.map_err(|error| error.to_string())?.map(|()| None),
        };
        outcome.map_err(|error| error.reason)
    }
}

impl ForwardedCommand {
    fn unpack(self) -> Result<(Command, Peer), OpenMqError> {
        let fields = Fields(self.fields);
        let [address, local] = self.addresses;
        let verb_and_message = Verb::of(&fields).zip(BASE64_STANDARD.decode(self.message).ok());
        let (verb, message) = verb_and_message
            .ok_or_else(|| Status::Error.because("the sid's node cannot read the request"))?;
        let peer = Peer {
            is_loopback: self.is_loopback,
            request: self.request,
            ..Peer::direct(address, local)
        };
        Ok((Command::new(verb, fields, message.into())?, peer))
    }
}
