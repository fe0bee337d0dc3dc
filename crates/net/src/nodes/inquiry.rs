//! A kind of question between nodes, with its kind of answer. Both travel as JSON.

use std::any::type_name;
use std::marker::PhantomData;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use ferrymq_broker::Broker;
use ferrymq_broker::cluster::Cluster;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::{block_in_place, spawn_blocking};

/// A frozen node counts as running for much longer than anybody would wait for a list.
const PATIENCE: Duration = Duration::from_secs(3);

pub struct Inquiry<Q, A> {
    name: &'static str,
    patience: Duration,
    kinds: PhantomData<fn(Q) -> A>,
}

/// Each with its node, as they come. It blocks, and leaves out a node that takes too long.
pub struct Answers<A> {
    arriving: mpsc::Receiver<(Arc<str>, Option<Vec<u8>>)>,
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
        Self { name, patience: PATIENCE, kinds: PhantomData }
    }

    pub(super) const fn within(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Has this node answer for as long as `owner` lives. On a single machine it does nothing.
    pub fn offer<T, F>(&self, broker: &Broker, owner: &Arc<T>, answer: fn(Arc<T>, Q) -> F)
    where
        T: Send + Sync + 'static,
        F: Future<Output = A> + Send + 'static,
    {
        self.serve(broker, owner, move |owner, question| async move {
            tokio::spawn(answer(owner, question)).await.ok()
        });
    }

    /// The same, for an answer that blocks.
    pub fn offer_blocking<T>(&self, broker: &Broker, owner: &Arc<T>, answer: fn(Arc<T>, Q) -> A)
    where
        T: Send + Sync + 'static,
    {
        self.serve(broker, owner, move |owner, question| async move {
            spawn_blocking(move || answer(owner, question)).await.ok()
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
        async move { decode(&answer.await.ok()??) }
    }

    /// Asks every other node that runs, which on a single machine is none.
    pub fn ask_others(&self, broker: &Broker, question: &Q) -> Answers<A> {
        self.ask_each(broker, others(broker).into_iter().map(|node| (node, question)))
    }

    pub(super) fn ask_each<'a>(
        &self,
        broker: &Broker,
        questions: impl IntoIterator<Item = (Arc<str>, &'a Q)>,
    ) -> Answers<A> {
        let ((done, arriving), mut silent) = (mpsc::channel(), Vec::new());
        for (node, question) in questions {
            let Some(cluster) = broker.cluster() else { break };
            let (done, name) = (done.clone(), node.clone());
            cluster.ask(&node, self.name, &encode(question), move |it| _ = done.send((name, it)));
            silent.push(node);
        }
        Answers { arriving, deadline: Instant::now() + self.patience, silent, kind: PhantomData }
    }

    fn serve<T, F>(
        &self,
        broker: &Broker,
        owner: &Arc<T>,
        answer: impl Fn(Arc<T>, Q) -> F + Copy + Send + Sync + 'static,
    ) where
        T: Send + Sync + 'static,
        F: Future<Output = Option<A>> + Send + 'static,
    {
        let Some(cluster) = broker.cluster() else { return };
        let (runtime, owner) = (Handle::current(), Arc::downgrade(owner));
        cluster.offer(self.name, move |question, reply| {
            let owner = owner.clone();
            runtime.spawn(async move {
                let answer = async { answer(owner.upgrade()?, decode(&question)?).await }.await;
                // No bytes are no JSON, so the asker hears at once that there is no answer.
                reply(answer.as_ref().map(encode).unwrap_or_default());
            });
        });
    }
}

impl<A> Answers<A> {
    /// The nodes that were asked, and have given no answer so far.
    pub fn silent(&self) -> &[Arc<str>] {
        &self.silent
    }
}

impl<A: DeserializeOwned> Iterator for Answers<A> {
    type Item = (Arc<str>, A);

    fn next(&mut self) -> Option<Self::Item> {
        while !self.silent.is_empty() {
            let left = self.deadline.saturating_duration_since(Instant::now());
            let (node, answer) = block_in_place(|| self.arriving.recv_timeout(left)).ok()?;
            if let Some(answer) = answer.as_deref().and_then(decode) {
                self.silent.retain(|it| *it != node);
                return Some((node, answer));
            }
        }
        None
    }
}

/// The other nodes that run.
pub(super) fn others(broker: &Broker) -> Vec<Arc<str>> {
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
