//! One incarnation of a node on NATS: finding the cluster, serving it, and leaving.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_nats::Subscriber;
use ferrymq_catalog::NodeId;
use ferrymq_replication::{ClusterNode, Dispatcher, JoinParams};
use ferrymq_supervisor::spawn_critical;
use tokio::runtime::Builder;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};

use crate::batch_log::BatchLog;
use crate::checks::Checks;
use crate::connection::Nats;
use crate::direct::Direct;
use crate::failure_detector::FailureDetector;
use crate::metadata::{ClusterMetadata, new_cluster_id};
use crate::part::ReadError;
use crate::random::random;
use crate::stream::JetStream;
use crate::subjects::{HEARTBEAT_SUBJECT, node_subject};
use crate::transport::{NatsTransport, Outgoing};
use crate::{Error, Logs, Settings, channel, shard, upgrade};

/// How long a clean stop waits for other nodes and for NATS.
const LEAVING_TIME: Duration = Duration::from_secs(5);

const QUORUM_CHECK_INTERVAL: Duration = Duration::from_millis(200);
/// So many packets from direct connections wait for their channels.
const DIRECT_PACKETS: usize = 64;

pub type CatalogEntries = BTreeMap<Vec<u8>, Vec<u8>>;

pub struct NatsNode {
    transport: Arc<NatsTransport>,
    metadata: ClusterMetadata,
    /// The packets from other nodes and the frames for them wait here until it serves.
    unread: Option<(Subscriber, mpsc::UnboundedReceiver<Outgoing>)>,
    direct: Option<Arc<Direct>>,
    is_leaving: Arc<AtomicBool>,
}

impl NatsNode {
    /// Waits for NATS, and then for the catalogue's lease, which it keeps until it [serves](Self::serve).
    /// `cluster` is the one that this node has been in before.
    pub fn connect(
        settings: Settings,
        name: String,
        cluster: Option<String>,
    ) -> io::Result<impl Future<Output = Result<(Self, JoinParams, CatalogEntries), Error>>> {
        let runtime = Builder::new_multi_thread().thread_name("cluster").enable_all().build()?;
        let connecting =
            runtime.spawn(async move { Self::start(&settings, &name, cluster.as_deref()).await });
        // The broker's threads may call on it to the very end.
        std::mem::forget(runtime);
        Ok(async { connecting.await.unwrap_or(Err(Error::Panicked)) })
    }

    pub fn cluster_id(&self) -> &str {
        &self.metadata.id
    }

    pub fn logs(&self) -> Logs {
        Logs { nats: self.transport.detector.nats.clone(), shards: self.metadata.shards }
    }

    /// `node` has joined with this node's membership. Only the first call counts.
    pub fn serve(&mut self, node: &ClusterNode, dispatchers: Vec<Dispatcher>) -> io::Result<()> {
        let Some((packets, frames)) = self.unread.take() else { return Ok(()) };
        let transport = &self.transport;
        transport.catalog.start_applying_edits(node.clone());
        for dispatcher in dispatchers {
            // Without one its shards would not answer, and yet no other node would take them over.
            spawn_critical("dispatcher", || {
                dispatcher.run();
                Ok::<_, Infallible>(())
            })?;
        }
        self.run_assigned_shards(node);
        transport.spawn(async |it| {
            let is_member = || !it.detector.has_departed(it.id);
            it.membership.run(&it.detector, &it.catalog, is_member).await;
        });
        // A node where nobody publishes names its own largest queues too.
        let mut shortages = transport.detector.nats.storage.shortages();
        let broker = node.broker.clone();
        transport.spawn(async move |_| {
            while shortages.changed().await.is_ok() {
                broker.alarms.start_reading();
            }
        });
        let cluster = node.cluster.clone();
        transport.spawn(async move |it| {
            loop {
                cluster.note_quorum(it.detector.has_quorum());
                sleep(QUORUM_CHECK_INTERVAL).await;
            }
        });
        let (incoming, direct_packets) = mpsc::channel(DIRECT_PACKETS);
        if let Some(direct) = self.direct.clone() {
            transport.spawn(async move |it| {
                if let Err(error) = direct.accept(&it.detector, incoming).await {
                    tracing::error!("cannot take direct connections from other nodes: {error}");
                }
            });
        }
        let (cluster, direct) = (node.cluster.clone(), self.direct.clone());
        transport.spawn(async move |it| {
            channel::run(&cluster, &it.detector, direct.as_deref(), direct_packets, packets, frames)
                .await
        });
        Ok(())
    }

    /// Ends when the node has lost its place. It then does nothing more, and has to start over.
    pub async fn halted(&self) -> Error {
        self.transport.halted().await
    }

    /// Call this before its clients are closed. Without a quorum that would never end, so the node
    /// halts in a while.
    pub fn prepare_to_leave(&self) {
        self.is_leaving.store(true, Ordering::Relaxed);
        self.transport.spawn(async |it| {
            sleep(LEAVING_TIME).await;
            it.halt(Error::NoQuorum);
        });
    }

    /// Once its clients are gone: has the others take over at once. The broker's timers must run.
    pub async fn leave(self) {
        let transport = self.transport;
        let Some(node) = transport.catalog.node.get() else { return };
        let leave = async {
            node.broker.timers.when_idle().await;
            node.cluster.forwarded_committed().await;
            node.expel(transport.id).await;
            _ = timeout(LEAVING_TIME / 2, node.broker.sync()).await;
        };
        tokio::select! {
            biased;
            _ = transport.halted() => {}
            _ = timeout(LEAVING_TIME, leave) => {}
        }
        // Whatever came of that, nothing may be delivered after the broker has noted what was.
        transport.halt(Error::Expelled);
    }

    async fn start(
        settings: &Settings,
        name: &str,
        cluster: Option<&str>,
    ) -> Result<(Self, JoinParams, CatalogEntries), Error> {
        let nats = Nats::connect(settings, name).await?;
        let (metadata, checks) = find_cluster(&nats, settings, cluster).await?;
        let id = NodeId(random());
        let subscribe = async |subject| {
            nats.client.subscribe(subject).await.map_err(|it| Error::Refused(it.to_string()))
        };
        let packets = subscribe(node_subject(id)).await?;
        let heartbeats = subscribe(HEARTBEAT_SUBJECT.to_owned()).await?;
        let batch_log = loop {
            match BatchLog::open(JetStream::catalog(&nats), settings.node_timeout.purge_grace())
                .await
            {
                Err(ReadError::Purged) => {}
                outcome => break outcome?,
            }
        };
        nats.note_stored();
        let index = batch_log.index.clone();
        let (frames, unsent) = mpsc::unbounded_channel();
        let unavailable = |error: io::Error| Error::Listen(error.to_string());
        let direct = if settings.is_direct {
            Some(Arc::new(Direct::listen(settings).await.map_err(unavailable)?))
        } else {
            None
        };
        let contact = direct.as_ref().map(|it| it.contact()).transpose().map_err(unavailable)?;
        if let Some(contact) = &contact {
            tracing::info!(address = %contact.address, "listening for other nodes");
        }
        let detector = FailureDetector::new(id, nats, settings.node_timeout, contact);
        let transport = Arc::new(NatsTransport::new(id, detector, frames));
        let shards = metadata.shards;
        transport.spawn(async move |it| it.halt(checks.watch(shards).await));
        transport.spawn(async |it| it.detector.send_heartbeats().await);
        transport.spawn(async |it| it.detector.probe_quorum().await);
        transport.spawn(async move |it| {
            let announce = || it.catalog.announce_revisions();
            if let Err(error) = it.detector.listen(heartbeats, announce).await {
                it.halt(error);
            }
        });
        transport.spawn(async |it| {
            it.halt(it.detector.expel_gone_members(|member| expel(&it, member)).await)
        });
        transport.spawn(async move |it| it.halt(it.catalog.run(batch_log).await));
        tokio::select! {
            () = transport.catalog.catch_up() => {}
            error = transport.halted() => return Err(error),
        }
        let entries = index.lock().entries(&[]).collect();
        let revision = transport.catalog.revision();
        let params =
            JoinParams { name: name.into(), id, shards, transport: transport.clone(), revision };
        let node = Self {
            transport,
            metadata,
            unread: Some((packets, unsent)),
            direct,
            is_leaving: Arc::default(),
        };
        Ok((node, params, entries))
    }

    /// Runs each shard whenever it is this node's, and halts the node if it is expelled.
    fn run_assigned_shards(&self, node: &ClusterNode) {
        let assigned = watch::Sender::new(vec![false; self.metadata.shards.into()]);
        for number in 0..self.metadata.shards {
            let stream = JetStream::shard(&self.transport.detector.nats, number);
            let cluster = node.cluster.clone();
            let assigned = assigned.subscribe();
            self.transport.spawn(async move |it| {
                shard::run_when_assigned(number, stream, &cluster, &it.catalog, assigned).await
            });
        }
        let cluster = node.cluster.clone();
        let is_leaving = self.is_leaving.clone();
        self.transport.spawn(async move |it| {
            while is_leaving.load(Ordering::Relaxed) || !it.detector.has_departed(it.id) {
                assigned.send_replace(cluster.assigned_shards());
                it.has_new_members.notified().await;
            }
            it.halt(Error::Expelled);
        });
    }
}

/// Finds or founds the cluster, once NATS has passed its checks.
async fn find_cluster(
    nats: &Nats,
    settings: &Settings,
    own: Option<&str>,
) -> Result<(ClusterMetadata, Checks), Error> {
    let proposed =
        ClusterMetadata { id: new_cluster_id(), shards: settings.shards, has_old_format: false };
    let mut checks = Checks::new(nats, settings)?;
    checks.check_servers().await?;
    let metadata = ClusterMetadata::find(nats, own, proposed).await?;
    // That may have waited for servers which were down.
    checks.check_servers().await?;
    checks.check_streams(metadata.shards).await?;
    // This comes last, so that a node which the checks refuse leaves the streams to the older version.
    if metadata.has_old_format {
        upgrade::raise_format(nats).await;
    }
    Ok((metadata, checks))
}

/// Starts expelling `member`. Returns false if this node has not joined yet, and so cannot.
fn expel(transport: &Arc<NatsTransport>, member: NodeId) -> bool {
    let Some(node) = transport.catalog.node.get().cloned() else { return false };
    transport.spawn(async move |_| node.expel(member).await);
    true
}
