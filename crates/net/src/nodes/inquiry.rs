//! A kind of question between nodes, with its kind of answer. Both travel as JSON.

use std::any::type_name;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_broker::Broker;
use ferrymq_broker::cluster::Cluster;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout_at};

/// A frozen node counts as running for much longer than anybody would wait for a list.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3);
/// A larger answer is decoded on the blocking pool, so that it delays no connection.
const MAX_INLINE_BYTES: usize = 64 << 10;

pub struct Inquiry<Q, A> {
    name: &'static str,
    timeout: Duration,
    kinds: PhantomData<fn(Q) -> A>,
}

/// The answers of several nodes, in the order in which they arrive. A node that takes too long is
/// left out. If no node was asked, nothing waits, and no runtime is needed.
pub struct Answers<A> {
    arriving: mpsc::UnboundedReceiver<(Arc<str>, Option<Vec<u8>>)>,
    deadline: Instant,
    silent: Vec<Arc<str>>,
    kind: PhantomData<fn() -> A>,
}

impl<Q, A> Inquiry<Q, A>
where
    Q: Serialize + DeserializeOwned + Send + 'static,
    A: Serialize + DeserializeOwned + Send + 'static,
{
    pub const fn new(name: &'static str) -> Self {
        Self { name, timeout: DEFAULT_TIMEOUT, kinds: PhantomData }
    }

    pub(super) const fn within(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Has this node answer for as long as `owner` lives. On a single machine it does nothing.
    pub fn offer<T, F>(&self, broker: &Broker, owner: &Arc<T>, answer: fn(Arc<T>, Q) -> F)
    where
        T: Send + Sync + 'static,
        F: Future<Output = A> + Send + 'static,
    {
        self.serve(broker, owner, move |owner, question| async move {
            let answer = tokio::spawn(answer(owner, decode(&question)?)).await.ok()?;
            Some(encode(&answer))
        });
    }

    /// Like [`offer`](Self::offer), for an answer that computes much or writes a file. It runs on
    /// the blocking pool, and must not wait for another node.
    pub fn offer_blocking<T>(&self, broker: &Broker, owner: &Arc<T>, answer: fn(Arc<T>, Q) -> A)
    where
        T: Send + Sync + 'static,
    {
        self.serve(broker, owner, move |owner, question| async move {
            let work = move || Some(encode(&answer(owner, decode(&question)?)));
            spawn_blocking(work).await.ok()?
        });
    }

    /// The question leaves at once. The caller limits the wait, and gets `None` if the node goes.
    pub fn ask(
        &self,
        cluster: &Cluster,
        node: &str,
        question: &Q,
    ) -> impl Future<Output = Option<A>> + use<Q, A> {
        let (done, answer) = oneshot::channel();
        cluster.ask(node, self.name, &encode(question), move |it| _ = done.send(it));
        async move { decode_answer(answer.await.ok()??).await }
    }

    /// Asks every other node that runs, which on a single machine is none. The question leaves at
    /// once.
    pub fn ask_others(&self, broker: &Broker, question: &Q) -> Answers<A> {
        self.ask_each(broker, other_nodes(broker).into_iter().map(|node| (node, question)))
    }

    pub(super) fn ask_each<'a>(
        &self,
        broker: &Broker,
        questions: impl IntoIterator<Item = (Arc<str>, &'a Q)>,
    ) -> Answers<A> {
        let (done, arriving) = mpsc::unbounded_channel();
        let mut silent = Vec::new();
        for (node, question) in questions {
            let Some(cluster) = broker.cluster() else { break };
            let (done, name) = (done.clone(), node.clone());
            cluster.ask(&node, self.name, &encode(question), move |it| _ = done.send((name, it)));
            silent.push(node);
        }
        Answers { arriving, deadline: Instant::now() + self.timeout, silent, kind: PhantomData }
    }

    /// `answer` turns an encoded question into an encoded answer.
    fn serve<T, F>(
        &self,
        broker: &Broker,
        owner: &Arc<T>,
        answer: impl Fn(Arc<T>, Vec<u8>) -> F + Send + Sync + 'static,
    ) where
        T: Send + Sync + 'static,
        F: Future<Output = Option<Vec<u8>>> + Send + 'static,
    {
        let Some(cluster) = broker.cluster() else { return };
        let runtime = Handle::current();
        let owner = Arc::downgrade(owner);
        cluster.offer(self.name, move |question, reply| {
            let answer = owner.upgrade().map(|owner| answer(owner, question));
            runtime.spawn(async move {
                // No bytes are no JSON, so the asker hears at once that there is no answer.
                reply(async { answer?.await }.await.unwrap_or_default());
            });
        });
    }
}

impl<A: DeserializeOwned + Send + 'static> Answers<A> {
    /// The next answer, with its node. It is `None` once all are in, or the time is up.
    pub async fn next(&mut self) -> Option<(Arc<str>, A)> {
        while !self.silent.is_empty() {
            let (node, bytes) = timeout_at(self.deadline, self.arriving.recv()).await.ok()??;
            if let Some(answer) = decode_answer(bytes.unwrap_or_default()).await {
                self.silent.retain(|it| *it != node);
                return Some((node, answer));
            }
        }
        None
    }

    /// Waits for all the answers that come in time.
    pub async fn all(&mut self) -> Vec<(Arc<str>, A)> {
        let mut all = Vec::new();
        while let Some(answer) = self.next().await {
            all.push(answer);
        }
        all
    }

    /// Waits only until an answer is the wanted one.
    pub async fn find(&mut self, is_wanted: impl Fn(&A) -> bool) -> Option<A> {
        loop {
            let (_, answer) = self.next().await?;
            if is_wanted(&answer) {
                return Some(answer);
            }
        }
    }

    /// The nodes that were asked, and have given no answer so far.
    pub fn silent(&self) -> &[Arc<str>] {
        &self.silent
    }
}

/// The other nodes that run.
pub(super) fn other_nodes(broker: &Broker) -> Vec<Arc<str>> {
    let Some(cluster) = broker.cluster() else { return Vec::new() };
    let running = cluster.nodes().into_iter().filter(|it| it.is_running);
    running.map(|it| it.name).filter(|name| name != cluster.name()).collect()
}

/// What cannot be encoded travels as no bytes, which stand for no answer.
fn encode<T: Serialize>(value: &T) -> Vec<u8> {
    serde_json::to_vec(value).unwrap_or_else(|error| {
        tracing::error!("cannot encode a {} for another node: {error}", type_name::<T>());
        Vec::new()
    })
}

async fn decode_answer<A: DeserializeOwned + Send + 'static>(bytes: Vec<u8>) -> Option<A> {
    if bytes.len() <= MAX_INLINE_BYTES {
        return decode(&bytes);
    }
    spawn_blocking(move || decode(&bytes)).await.ok()?
}

/// A node whose answer cannot be read counts as one that has given none.
fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    if bytes.is_empty() {
        return None;
    }
    // The error's own text may quote the bytes, and those may hold a secret.
    let report = |error: &serde_json::Error| {
        let (kind, at) = (type_name::<T>(), error.column());
        tracing::error!("cannot read a {kind} from another node, at byte {at}");
    };
    serde_json::from_slice(bytes).inspect_err(report).ok()
}
