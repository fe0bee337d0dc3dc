//! What passes on the other nodes of a cluster. Each keeps a feed for the reader for as long as the
//! reader's node goes on asking for that.

use std::collections::{BTreeSet, HashMap};
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_broker::{Broker, Gateway, TapSpec};
use ferrymq_queue::Inbox;
use ferrymq_replication::{Cluster, RemotePrincipal, Rpc};
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::feed::{Feed, Form, TICK};
use crate::runtime::task_spawner;

/// The answer has no lines if the feed is new, or nothing has passed within a tick.
const NEXT_LINES: Rpc<Watch, String> = Rpc::new("tail");
const KEEP: Rpc<String, ()> = Rpc::new("tail-keep");
const CLOSE: Rpc<String, ()> = Rpc::new("tail-close");
/// A feed is closed if the reader's node has said nothing of it for so long.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
pub(super) struct Watch {
    id: String,
    user: RemotePrincipal,
    vhost: String,
    exchange: Option<String>,
    pattern: String,
    form: Form,
}

/// The feeds that this node keeps for others, each with when it was last asked for.
pub(crate) struct Feeds {
    broker: Arc<Broker>,
    by_id: Mutex<HashMap<String, (Arc<Feed>, Instant)>>,
}

pub(super) struct OtherNodes {
    broker: Arc<Broker>,
    watch: Watch,
    asked: BTreeSet<Arc<str>>,
    answers: FuturesUnordered<BoxFuture<'static, (Arc<str>, String)>>,
    /// This task keeps the feeds open while the reader pauses.
    _keeping: JoinSet<()>,
}

impl Watch {
    pub(super) fn new(gateway: &Gateway, spec: TapSpec, form: Form) -> Self {
        Self {
            id: gateway.core().ids.unique_name(),
            user: RemotePrincipal::new(gateway.principal()),
            vhost: gateway.vhost().to_owned(),
            exchange: spec.exchange.map(str::to_owned),
            pattern: spec.pattern.to_owned(),
            form,
        }
    }
}

impl OtherNodes {
    /// Returns once the nodes that answer are watching.
    pub(super) async fn watch(broker: &Arc<Broker>, watch: Watch) -> Self {
        NEXT_LINES.call_others(broker, &watch).all().await;
        let (mut keeping, core, id) = (JoinSet::new(), broker.clone(), watch.id.clone());
        keeping.spawn(async move {
            loop {
                sleep(PATIENCE / 3).await;
                KEEP.call_others(&core, &id);
            }
        });
        Self {
            _keeping: keeping,
            broker: broker.clone(),
            watch,
            asked: BTreeSet::new(),
            answers: FuturesUnordered::new(),
        }
    }

    /// Nothing is lost if this is dropped unfinished.
    pub(super) async fn next(&mut self) -> String {
        let Some(cluster) = Cluster::of(&self.broker) else { return pending().await };
        loop {
            for node in cluster.nodes().into_iter().filter(|it| it.is_running).map(|it| it.name) {
                if node != *cluster.name() && self.asked.insert(node.clone()) {
                    let answer = timeout(PATIENCE, NEXT_LINES.call(cluster, &node, &self.watch));
                    self.answers.push(Box::pin(async move {
                        let Ok(Some(lines)) = answer.await else {
                            sleep(TICK).await;
                            return (node, String::new());
                        };
                        (node, lines)
                    }));
                }
            }
            let Some((node, lines)) = self.answers.next().await else { return pending().await };
            self.asked.remove(&node);
            if !lines.is_empty() {
                return lines;
            }
        }
    }
}

impl Drop for OtherNodes {
    fn drop(&mut self) {
        CLOSE.call_others(&self.broker, &self.watch.id);
    }
}

/// This node answers for as long as the result is kept.
pub(crate) fn register_rpcs(broker: &Arc<Broker>) -> Arc<Feeds> {
    let feeds = Arc::new(Feeds { broker: broker.clone(), by_id: Mutex::default() });
    NEXT_LINES.register_on(task_spawner(), broker, &feeds, Feeds::next_lines);
    KEEP.register(broker, &feeds, |feeds, id| async move { _ = feeds.find(&id) });
    CLOSE.register(broker, &feeds, |feeds, id| async move { feeds.close(&id) });
    feeds
}

impl Feeds {
    fn find(&self, id: &str) -> Option<Arc<Feed>> {
        self.by_id.lock().get_mut(id).map(|(feed, asked_at)| {
            *asked_at = Instant::now();
            feed.clone()
        })
    }

    async fn next_lines(self: Arc<Self>, watch: Watch) -> String {
        match self.find(&watch.id) {
            Some(feed) => {
                feed.wait_for_news().await;
                feed.next_here().await.unwrap_or_default()
            }
            None => {
                // The reader's own node finds the same cause, and ends the body.
                if self.open(watch).is_none() {
                    sleep(TICK).await;
                }
                String::new()
            }
        }
    }

    fn open(
        self: Arc<Self>,
        Watch { id, user, vhost, exchange, pattern, form }: Watch,
    ) -> Option<()> {
        let (broker, principal, inbox) =
            (self.broker.clone(), user.into_principal(), Arc::<Inbox>::default());
        let gateway =
            Gateway::for_request(&broker, principal.clone(), &vhost, "http", inbox.clone()).ok()?;
        let spec = TapSpec { exchange: exchange.as_deref(), pattern: &pattern, mode: form.mode() };
        let feed =
            Feed { reader: gateway.tap(spec).ok()?, broker, principal, session: None, inbox, form };
        let _replaced = self.by_id.lock().insert(id.clone(), (feed.into(), Instant::now()));
        tokio::spawn(async move {
            while self
                .by_id
                .lock()
                .get(&id)
                .is_some_and(|(_, asked_at)| asked_at.elapsed() < PATIENCE)
            {
                sleep(PATIENCE / 2).await;
            }
            self.close(&id);
        });
        Some(())
    }

    fn close(&self, id: &str) {
        let _feed = self.by_id.lock().remove(id);
    }
}
