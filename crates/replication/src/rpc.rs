//! Typed calls between nodes, for what only one node knows or can do.
//!
//! Requests and responses travel in postcard's encoding, so a change to their types raises the
//! [`PROTOCOL_VERSION`](crate::PROTOCOL_VERSION).

use std::any::type_name;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_broker::Core;
use ferrymq_task::{Pending, Timers, Uptime, ready};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::cluster::Cluster;
use crate::placement::Placement;
use crate::responder::Responder;
use crate::wire::{Request, Response};

/// A frozen node counts as running for much longer than anybody would wait for a list.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3);

/// A node, and its encoded response if it has given one.
type NodeResponse = (Arc<str>, Option<Vec<u8>>);

/// One kind of call, with requests of type `Q` and responses of type `A`. On a single machine
/// nothing is registered, and there is nobody to ask.
pub struct Rpc<Q, A> {
    name: &'static str,
    timeout: Duration,
    types: PhantomData<fn(Q) -> A>,
}

/// The responses of several nodes, in the order in which they arrive. A node that takes too long is
/// left out.
pub struct Responses<A> {
    arriving: FuturesUnordered<Pending<NodeResponse>>,
    timers: Timers,
    deadline: Uptime,
    silent: Vec<Arc<str>>,
    types: PhantomData<fn() -> A>,
}

impl<Q, A> Rpc<Q, A>
where
    Q: Serialize + DeserializeOwned + Send + 'static,
    A: Serialize + DeserializeOwned + Send + 'static,
{
    pub const fn new(name: &'static str) -> Self {
        Self { name, timeout: DEFAULT_TIMEOUT, types: PhantomData }
    }

    pub const fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Makes this node answer for as long as `state` lives. `handler` runs as a background task of
    /// the core, which a clean stop waits for.
    pub fn register<T, F>(&self, core: &Core, state: &Arc<T>, handler: fn(Arc<T>, Q) -> F)
    where
        T: Send + Sync + 'static,
        F: Future<Output = A> + Send + 'static,
    {
        let timers = core.timers.clone();
        self.register_on(move |task| timers.spawn_later(task), core, state, handler);
    }

    /// Like [`register`](Self::register), for a handler that may take long, and so is given to
    /// `spawn`.
    pub fn register_on<T, F>(
        &self,
        spawn: impl Fn(Pending<()>) + Send + Sync + 'static,
        core: &Core,
        state: &Arc<T>,
        handler: fn(Arc<T>, Q) -> F,
    ) where
        T: Send + Sync + 'static,
        F: Future<Output = A> + Send + 'static,
    {
        self.add_handler(core, state, move |state, request, responder| {
            spawn(Box::pin(async move {
                let Some(request) = decode(&request) else { return };
                responder.respond(encode(&handler(state, request).await));
            }));
        });
    }

    /// Like [`register`](Self::register), for a handler that computes much or writes a file, and so
    /// runs on the blocking pool. It must not wait for another node.
    pub fn register_blocking<T: Send + Sync + 'static>(
        &self,
        core: &Core,
        state: &Arc<T>,
        handler: fn(Arc<T>, Q) -> A,
    ) {
        let timers = core.timers.clone();
        self.add_handler(core, state, move |state, request, responder| {
            timers.spawn_blocking(move || {
                let Some(request) = decode(&request) else { return };
                responder.respond(encode(&handler(state, request)));
            });
        });
    }

    /// The request leaves at once. The caller limits the wait, and gets `None` if the node goes.
    pub fn call(
        &self,
        cluster: &Cluster,
        node: &str,
        request: &Q,
    ) -> impl Future<Output = Option<A>> + use<Q, A> {
        let response = self.send(cluster, node, request);
        async { decode(&response.await?) }
    }

    /// Asks every other node that runs. The requests leave at once.
    pub fn call_others(&self, core: &Core, request: &Q) -> Responses<A> {
        self.call_each(core, other_nodes(core).into_iter().map(|node| (node, request)))
    }

    pub(crate) fn call_each<'a>(
        &self,
        core: &Core,
        requests: impl IntoIterator<Item = (Arc<str>, &'a Q)>,
    ) -> Responses<A> {
        let arriving = FuturesUnordered::<Pending<_>>::new();
        let mut silent = Vec::new();
        if let Some(cluster) = Cluster::of(core) {
            for (node, request) in requests {
                let response = self.send(cluster, &node, request);
                silent.push(node.clone());
                arriving.push(Box::pin(async { (node, response.await) }));
            }
        }
        let deadline = core.uptime() + self.timeout;
        Responses { arriving, timers: core.timers.clone(), deadline, silent, types: PhantomData }
    }

    fn send(&self, cluster: &Cluster, node: &str, request: &Q) -> Pending<Option<Vec<u8>>> {
        let location = cluster.members.locate(&Placement::Node(node.into()));
        let (Some(location), Some(request)) = (location, encode(request)) else {
            return ready(None);
        };
        let response =
            cluster.calls.call(location, Request::Rpc { name: self.name.to_owned(), request });
        Box::pin(async {
            match response.await {
                Some(Response::Bytes(response)) => Some(response),
                _ => None,
            }
        })
    }

    /// `start` is called by the dispatcher, and must not wait.
    fn add_handler<T: Send + Sync + 'static>(
        &self,
        core: &Core,
        state: &Arc<T>,
        start: impl Fn(Arc<T>, Vec<u8>, Responder) + Send + Sync + 'static,
    ) {
        let Some(cluster) = Cluster::of(core) else { return };
        let state = Arc::downgrade(state);
        let handler = move |request, responder| {
            if let Some(state) = state.upgrade() {
                start(state, request, responder);
            }
        };
        cluster.rpc_handlers.write().insert(self.name, Arc::new(handler));
    }
}

impl<A: DeserializeOwned> Responses<A> {
    /// The next response, with its node. It is `None` once all are in, or the time is up.
    pub async fn next(&mut self) -> Option<(Arc<str>, A)> {
        loop {
            let (node, bytes) = self.next_encoded().await?;
            if let Some(response) = decode(&bytes) {
                self.silent.retain(|it| *it != node);
                return Some((node, response));
            }
        }
    }

    /// Waits for all the responses that come in time.
    pub async fn all(&mut self) -> Vec<(Arc<str>, A)> {
        let mut all = Vec::new();
        while let Some(response) = self.next().await {
            all.push(response);
        }
        all
    }

    /// Waits only until a response is the wanted one.
    pub async fn find(&mut self, is_wanted: impl Fn(&A) -> bool) -> Option<A> {
        loop {
            let (_, response) = self.next().await?;
            if is_wanted(&response) {
                return Some(response);
            }
        }
    }

    /// The nodes that were asked, and have given no response so far.
    pub fn unresponsive_nodes(&self) -> &[Arc<str>] {
        &self.silent
    }

    /// This serves a caller that [decodes](decode) a large response on another thread.
    pub(crate) async fn next_encoded(&mut self) -> Option<(Arc<str>, Vec<u8>)> {
        loop {
            let arrival = self.timers.timeout_at(self.deadline, self.arriving.next()).await??;
            if let (node, Some(bytes)) = arrival {
                return Some((node, bytes));
            }
        }
    }
}

/// The other nodes that run.
pub(crate) fn other_nodes(core: &Core) -> Vec<Arc<str>> {
    let Some(cluster) = Cluster::of(core) else { return Vec::new() };
    let running = cluster.nodes().into_iter().filter(|it| it.is_running);
    running.map(|it| it.name).filter(|name| name != cluster.name()).collect()
}

fn encode<T: Serialize>(value: &T) -> Option<Vec<u8>> {
    let report = |error: &postcard::Error| {
        tracing::error!("cannot encode a {} for another node: {error}", type_name::<T>());
    };
    postcard::to_stdvec(value).inspect_err(report).ok()
}

/// A node whose response cannot be read counts as one that has given none.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let report = |error: &postcard::Error| {
        tracing::error!("cannot read a {} from another node: {error}", type_name::<T>());
    };
    postcard::from_bytes(bytes).inspect_err(report).ok()
}
