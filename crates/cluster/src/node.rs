//! One run of a node: joining, being the broker's fabric, and leaving.

use std::sync::{Arc, OnceLock, mpsc as blocking};
use std::time::Duration;
use std::{io, thread};

use async_nats::Subscriber;
use ferrymq_broker::Broker;
use ferrymq_broker::cluster::{Admission, Dispatcher, Fabric, Job, NodeId};
use ferrymq_store::{OnCommit, Records};
use tokio::runtime::{Builder, Handle};
use tokio::sync::{Notify, mpsc, watch};

use crate::catalogue::Catalogue;
use crate::charter::Charter;
use crate::checks::Checks;
use crate::chronicle::{Chronicle, Gap};
use crate::nats::Nats;
use crate::standing::Standing;
use crate::stream::Stream;
use crate::watch::{BEAT_SUBJECT, Watch};
use crate::{Error, Settings, channel, shard, upgrade};

/// For jobs that wait on the catalogue or a shard. None waits for another of this node's.
const JOB_THREADS: usize = 32;
/// How long a clean stop waits for other nodes and for NATS.
const LEAVING_TIME: Duration = Duration::from_secs(5);

/// A frame, and the node that it is for.
type Outgoing = (NodeId, Vec<u8>);

pub struct Node {
    ties: Arc<Ties>,
    charter: Charter,
    /// Until it serves.
    unread: Option<(Subscriber, mpsc::UnboundedReceiver<Outgoing>)>,
}

struct Ties {
    id: NodeId,
    runtime: Handle,
    watch: Arc<Watch>,
    catalogue: Catalogue,
    standing: Standing,
    frames: mpsc::UnboundedSender<Outgoing>,
    has_new_members: Notify,
    /// Why it has lost its place.
    fate: watch::Sender<Option<Error>>,
    is_leaving: OnceLock<()>,
}

pub(crate) fn random() -> u64 {
    getrandom::u64().expect("the system has given random bytes before")
}

impl Node {
    /// Waits for NATS, and then for the catalogue's pen, which it keeps until it [serves](Self::serve).
    /// `cluster` is the one that this node has been in before.
    pub fn enter(
        settings: Settings,
        name: String,
        cluster: Option<String>,
    ) -> io::Result<impl Future<Output = Result<(Self, Admission), Error>>> {
        let mut builder = Builder::new_multi_thread();
        let runtime = builder
            .thread_name("cluster")
            .max_blocking_threads(JOB_THREADS)
            .enable_all()
            .build()?;
        let entering = runtime
            .spawn(async move { Self::find_place(&settings, &name, cluster.as_deref()).await });
        // The broker's threads may call on it to the very end.
        std::mem::forget(runtime);
        Ok(async { entering.await.unwrap_or(Err(Error::Fault)) })
    }

    async fn find_place(
        settings: &Settings,
        name: &str,
        cluster: Option<&str>,
    ) -> Result<(Self, Admission), Error> {
        let (nats, id) = (Nats::connect(settings, name).await?, NodeId(random()));
        let proposed = Charter {
            id: format!("{:016x}", random()),
            shards: settings.shards,
            has_old_format: false,
        };
        let mut checks = Checks::new(&nats, settings)?;
        checks.check_servers().await?;
        let charter = Charter::find(&nats, cluster, proposed).await?;
        // That may have waited for servers which were down.
        checks.check_servers().await?;
        checks.check_streams(charter.shards).await?;
        // After the checks, so that a node which they refuse leaves the streams to the older version.
        if charter.has_old_format {
            upgrade::raise_format(&nats).await;
        }
        let subscribe = async |subject| {
            nats.client.subscribe(subject).await.map_err(|it| Error::Refused(it.to_string()))
        };
        let (packets, beats) =
            (subscribe(channel::subject(id)).await?, subscribe(BEAT_SUBJECT.to_owned()).await?);
        let purge_grace = settings.node_timeout.purge_grace();
        let chronicle = loop {
            match Chronicle::open(Stream::catalogue(&nats), purge_grace).await {
                Err(Gap::Purged) => {}
                outcome => break outcome?,
            }
        };
        nats.note_stored();
        let watch = Arc::new(Watch::new(id, nats, settings.node_timeout));
        let (frames, unsent) = mpsc::unbounded_channel();
        let index = chronicle.index.clone();
        let ties = Arc::new(Ties {
            id,
            runtime: Handle::current(),
            catalogue: Catalogue::new(id, watch.clone()),
            watch,
            standing: Standing::default(),
            frames,
            has_new_members: Notify::new(),
            fate: watch::Sender::new(None),
            is_leaving: OnceLock::new(),
        });
        let shards = charter.shards;
        ties.start(async move |it| it.halt(checks.watch(shards).await));
        ties.start(async |it| it.watch.beat().await);
        ties.start(async |it| it.watch.renew_lease().await);
        ties.start(async move |it| it.watch.listen(beats, || it.catalogue.spread_news()).await);
        ties.start(async |it| it.halt(it.watch.look_out(|node| it.expel(node)).await));
        ties.start(async move |it| it.halt(it.catalogue.keep(chronicle).await));
        tokio::select! {
            () = ties.catalogue.catch_up() => {}
            error = ties.lost() => return Err(error),
        }
        let (entries, edition) = (index.lock().entries(&[]).collect(), ties.catalogue.edition());
        let admission =
            Admission { name: name.into(), id, shards, fabric: ties.clone(), entries, edition };
        Ok((Self { ties, charter, unread: Some((packets, unsent)) }, admission))
    }

    pub fn cluster_id(&self) -> &str {
        &self.charter.id
    }

    /// With the broker that was opened from its admission. Only the first call counts.
    pub fn serve(&mut self, broker: &Arc<Broker>, dispatcher: Dispatcher) -> io::Result<()> {
        let (ties, Some((packets, frames))) = (&self.ties, self.unread.take()) else {
            return Ok(());
        };
        _ = ties.catalogue.broker.set(broker.clone());
        ties.catalogue.unpin();
        thread::Builder::new().name("dispatcher".into()).spawn(|| {
            // Without it nothing would be answered, and yet no other node would take over.
            if std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| dispatcher.run())).is_err()
            {
                std::process::exit(1);
            }
        })?;
        let due = watch::Sender::new(vec![false; self.charter.shards.into()]);
        for number in 0..self.charter.shards {
            let (stream, due) = (Stream::shard(&ties.watch.nats, number), due.subscribe());
            ties.start(async move |it| {
                shard::keep(number, stream, it.cluster(), &it.catalogue, due).await
            });
        }
        ties.start(async |it| {
            it.standing
                .uphold(&it.watch.nats, &it.catalogue, || !it.watch.has_departed(it.id))
                .await;
        });
        // So that a node where nobody publishes names its own largest queues too.
        let (mut shortages, broker) = (ties.watch.nats.storage.shortages(), broker.clone());
        ties.start(async move |it| {
            while shortages.changed().await.is_ok() {
                let broker = broker.clone();
                it.spawn(Box::new(move || broker.read_gauge()));
            }
        });
        ties.start(async move |it| channel::carry(it.cluster(), &it.watch, packets, frames).await);
        ties.start(async move |it| {
            loop {
                if it.watch.has_departed(it.id) && it.is_leaving.get().is_none() {
                    return it.halt(Error::Expelled);
                }
                due.send_replace(it.cluster().due_shards());
                it.has_new_members.notified().await;
            }
        });
        Ok(())
    }

    /// When it has lost its place. It then does nothing more, and has to start over.
    pub async fn lost(&self) -> Error {
        self.ties.lost().await
    }

    /// Before its clients are closed. Without a quorum that would never end, so it halts in a while.
    pub fn prepare_to_leave(&self) {
        _ = self.ties.is_leaving.set(());
        self.ties.start(async |it| {
            tokio::time::sleep(LEAVING_TIME).await;
            it.halt(Error::NoQuorum);
        });
    }

    /// Once its clients are gone: has the others take over at once.
    pub fn leave(self) {
        let (ties, (sender, receiver)) = (self.ties, blocking::channel());
        let Some(broker) = ties.catalogue.broker.get().filter(|_| ties.fate.borrow().is_none())
        else {
            return;
        };
        ties.cluster().finish_errands();
        broker.expel(ties.id);
        broker.sync(Box::new(move |_| _ = sender.send(())));
        _ = receiver.recv_timeout(LEAVING_TIME / 2);
        // Whatever came of that: nothing may be delivered after the broker has noted what was.
        ties.halt(Error::Expelled);
    }
}

impl Ties {
    /// Runs `task` until the node halts. One that panics halts it.
    fn start<F: Future<Output = ()> + Send + 'static>(
        self: &Arc<Self>,
        task: impl FnOnce(Arc<Self>) -> F,
    ) {
        let (this, mut task) = (self.clone(), self.runtime.spawn(task(self.clone())));
        self.runtime.spawn(async move {
            tokio::select! {
                Err(_) = &mut task => this.halt(Error::Fault),
                _ = this.lost() => task.abort(),
            }
        });
    }

    async fn lost(&self) -> Error {
        let mut fate = self.fate.subscribe();
        fate.wait_for(Option::is_some).await.ok().and_then(|it| it.clone()).unwrap_or(Error::Fault)
    }

    fn halt(&self, cause: Error) {
        self.fate.send_if_modified(|fate| fate.is_none() && fate.replace(cause).is_none());
        self.catalogue.halt();
        self.standing.lose();
        self.catalogue
            .broker
            .get()
            .and_then(|it| it.cluster())
            .into_iter()
            .for_each(|it| it.halt());
    }

    fn cluster(&self) -> &ferrymq_broker::cluster::Cluster {
        self.catalogue.broker.get().and_then(|it| it.cluster()).expect("it serves a node's broker")
    }

    /// On a thread of its own, since all the others may be waiting for that very node.
    fn expel(&self, node: NodeId) -> bool {
        let Some(broker) = self.catalogue.broker.get().cloned() else { return false };
        thread::Builder::new().spawn(move || broker.expel(node)).is_ok()
    }
}

impl Fabric for Ties {
    fn send(&self, to: NodeId, frame: Vec<u8>) {
        if self.fate.borrow().is_none() {
            _ = self.frames.send((to, frame));
        }
    }

    fn take_pen(&self) {
        self.catalogue.take_pen();
    }

    fn lay_down_pen(&self) {
        self.catalogue.lay_down_pen();
    }

    fn share(&self, records: &Records) -> u64 {
        self.catalogue.share(records)
    }

    fn when_everywhere(&self, edition: u64, done: OnCommit) {
        self.catalogue.when_everywhere(edition, done);
    }

    fn note_members(&self, members: Vec<NodeId>) {
        self.watch.note_members(members);
        self.has_new_members.notify_one();
    }

    fn has_quorum(&self) -> bool {
        self.fate.borrow().is_none() && self.watch.has_quorum()
    }

    fn storage_headroom(&self) -> Result<u64, String> {
        let storage = &self.watch.nats.storage;
        storage.want_reading();
        storage.headroom()
    }

    fn is_in_good_standing(&self) -> bool {
        self.standing.is_good(&self.watch.nats)
    }

    fn when_in_good_standing(&self, done: OnCommit) {
        self.standing.when_good(done);
    }

    fn step_aside(&self, work: &mut dyn FnMut()) {
        tokio::task::block_in_place(work);
    }

    fn spawn(&self, job: Job) {
        self.runtime.spawn_blocking(job);
    }
}
