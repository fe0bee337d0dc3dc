//! The broker as a whole: opening it on a log, closing it, and its timers.

use std::mem;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak, mpsc};
use std::task::Waker;
use std::time::Duration;

use base64::prelude::*;
use ferrymq_store::{Fenced, Id, Log, OnCommit, Position, Records, Replay};
use sha2::{Digest, Sha256};

use crate::access::Gate;
use crate::alarm::Alarms;
use crate::catalog::{Catalog, Definition, Recovery};
use crate::cluster::{Admission, Cluster, Dispatcher, Promise};
use crate::codec::Malformed;
use crate::entry::{Entry, Kind};
use crate::link::Prepared;
use crate::queue::Shard;
use crate::roster::Roster;
use crate::schedule::Schedule;
use crate::session::Sessions;
use crate::{
    Clock, Discard, Limits, Permissions, Refusal, RefusalKind, Settings, Timestamp,
    UnreadableEntry, Uptime, User, VhostSpec,
};

pub struct Broker {
    pub(crate) settings: Settings,
    pub(crate) shard: Arc<Shard>,
    pub(crate) catalog: Catalog,
    pub(crate) sessions: Sessions,
    pub(crate) schedule: Schedule,
    pub(crate) roster: Roster,
    pub(crate) gate: Gate,
    pub(crate) prepared: Prepared,
    pub(crate) alarms: Alarms,
    /// `None` on a single machine.
    pub(crate) cluster: Option<Arc<Cluster>>,
    secret: [u8; 32],
    boot: u64,
    serial: AtomicU64,
}

impl Broker {
    /// Rebuilds the broker from what `log` held. Serve nobody until the returned position commits.
    ///
    /// `secret` must be random, and new at each start. Every id, salt and generated name follows
    /// from it, so a simulation that fixes it repeats itself.
    pub fn open(
        settings: Settings,
        log: Arc<dyn Log>,
        replay: Replay,
        clock: Arc<dyn Clock>,
        secret: [u8; 32],
    ) -> Result<(Arc<Self>, Position), UnreadableEntry> {
        let broker = Self::new(settings, log, clock, secret, |_| None);
        let position = broker.restore(replay)?;
        Ok((broker, position))
    }

    /// As [`open`](Self::open), and joins a cluster. `log` is the node's own store. The fabric must
    /// have the pen meanwhile, and nothing works until the dispatcher runs.
    pub fn open_node(
        settings: Settings,
        log: Arc<dyn Log>,
        mut replay: Replay,
        clock: Arc<dyn Clock>,
        secret: [u8; 32],
        mut admission: Admission,
    ) -> Result<(Arc<Self>, Dispatcher), UnreadableEntry> {
        replay.entries.append(&mut mem::take(&mut admission.entries));
        let (sender, events) = mpsc::channel();
        let cluster = |broker: &Weak<Self>| Some(Cluster::new(&admission, broker.clone(), sender));
        let broker = Self::new(settings, log, clock, secret, cluster);
        broker.restore(replay)?;
        broker.join();
        let cluster = broker.cluster.clone().expect("it was made with one");
        Ok((broker.clone(), Dispatcher::new(broker, cluster, events)))
    }

    fn new(
        settings: Settings,
        log: Arc<dyn Log>,
        clock: Arc<dyn Clock>,
        secret: [u8; 32],
        cluster: impl FnOnce(&Weak<Self>) -> Option<Cluster>,
    ) -> Arc<Self> {
        Arc::new_cyclic(|broker| {
            let cluster = cluster(broker).map(Arc::new);
            Self {
                shard: Arc::new(Shard::new(log, clock, broker.clone())),
                catalog: Catalog::new(&settings, cluster.is_some()),
                settings,
                cluster,
                sessions: Sessions::default(),
                schedule: Schedule::default(),
                roster: Roster::default(),
                gate: Gate::default(),
                prepared: Prepared::default(),
                alarms: Alarms::default(),
                secret,
                // The low numbers are the schedule's.
                boot: u64::from_be_bytes(derive(&secret, 0)) | 1 << 63,
                serial: AtomicU64::new(1),
            }
        })
    }

    fn restore(&self, mut replay: Replay) -> Result<Position, UnreadableEntry> {
        self.schedule.recover(&mut replay.backlogs, self);
        let is_new = match self.cluster {
            Some(_) => !replay.entries.contains_key(&Kind::Seeded.key(&[])),
            None => replay.entries.is_empty(),
        };
        let mut recovery = Recovery::new(self, replay.backlogs);
        for (key, value) in replay.entries {
            let recovered = self.recover(&mut recovery, &key, &value);
            recovered.map_err(|Malformed| UnreadableEntry { key })?;
        }
        if is_new {
            self.seed();
        }
        // The marks go stale with the first delivery, so a crash must not find them.
        let mut records = Records::default();
        records.delete(&Kind::Delivered.key(&[]));
        if self.cluster.is_some() {
            recovery.discard_the_rest(&mut records);
        }
        self.sessions.resume_after_restart(self, &mut records);
        Ok(self.log().append(&records).position)
    }

    pub(crate) fn recover(
        &self,
        recovery: &mut Recovery,
        key: &[u8],
        value: &[u8],
    ) -> Result<(), Malformed> {
        let entry = Entry::new(key, value)?;
        match entry.kind {
            Kind::Seeded | Kind::Progress => Ok(()),
            Kind::Delivered => recovery.read_delivered_marks(entry.value),
            Kind::Lifetimes | Kind::Attempts => recovery.read_queue_state(entry),
            Kind::Node
            | Kind::Claim
            | Kind::Parameter
            | Kind::User
            | Kind::Vhost
            | Kind::Permissions
            | Kind::TopicPermissions
            | Kind::Policy
            | Kind::Exchange
            | Kind::Topic
            | Kind::Queue
            | Kind::ExpiryHold
            | Kind::Declarer
            | Kind::Binding => recovery.define(entry),
            Kind::Prepared => self.prepared.recover(entry),
            Kind::Retained => self.recover_retained(entry),
            Kind::Session
            | Kind::Subscription
            | Kind::Received
            | Kind::Flight
            | Kind::Will
            | Kind::Owed => self.sessions.recover(entry),
        }
    }

    fn seed(&self) {
        let settings = &self.settings;
        let [name, vhost] =
            [&settings.default_user, &settings.default_vhost].map(|it| Arc::<str>::from(&**it));
        let password = self.hash_password(settings.default_password.as_bytes());
        let user = User { password, tags: settings.default_tags.clone(), ..User::default() };
        let spec =
            VhostSpec { description: "Default virtual host".to_owned(), ..VhostSpec::default() };
        let permissions = Permissions::new(settings.default_permissions.each_ref().map(|it| &**it));
        self.edit(|edit| {
            edit.records.put(&Kind::Seeded.key(&[]), &[]);
            if settings.seeds_defaults {
                edit.define(Definition::User { name: name.clone(), user });
                edit.define(Definition::Vhost { name: vhost.clone(), spec, created: self.now() });
                match permissions {
                    Ok(permissions) => {
                        edit.define(Definition::Permissions { vhost, user: name, permissions })
                    }
                    Err(refusal) => {
                        tracing::error!("the default user has no permissions: {refusal}")
                    }
                }
            }
        });
    }

    /// For a clean stop, once every link is gone: notes which messages were never delivered, so
    /// that they do not come back marked as redelivered.
    pub fn close(&self) {
        let mut records = Records::default();
        records.put(&Kind::Delivered.key(&[]), &Recovery::delivered_marks(self));
        self.log().append(&records);
        self.shard.warnings.flush();
    }

    /// Calls `done` once all that has been done so far would survive a power cut.
    pub fn sync(&self, done: OnCommit) {
        let position = self.log().append(&Records::default()).position;
        let Some(cluster) = self.cluster() else { return self.log().on_commit(position, done) };
        let both = Promise::all(vec![Promise::of_commit(self.log(), position), cluster.settled()]);
        both.then(|is_kept| done(is_kept.then_some(()).ok_or(Fenced)));
    }

    #[inline]
    pub fn cluster(&self) -> Option<&Cluster> {
        self.cluster.as_deref()
    }

    /// For work under a lock whose holder may be waiting for another node.
    pub(crate) fn patiently<T>(&self, work: impl FnOnce() -> T) -> T {
        match self.cluster() {
            Some(cluster) => cluster.step_aside(work),
            None => work(),
        }
    }

    /// Does the next piece of timed work, and says whether any was due.
    pub fn run_timer(self: &Arc<Self>) -> bool {
        self.shard.timers.take_due().map(|task| task(self)).is_some()
    }

    /// How long it is until [`run_timer`](Self::run_timer) has work. `waker` hears if that comes nearer.
    pub fn time_to_next_timer(&self, waker: &Waker) -> Option<Duration> {
        self.shard.timers.time_to_next(waker)
    }

    pub fn now(&self) -> Timestamp {
        self.shard.clock.now()
    }

    pub fn uptime(&self) -> Uptime {
        self.shard.clock.uptime()
    }

    /// How many messages have been dropped for that reason since the start.
    pub fn discarded(&self, reason: Discard) -> u64 {
        self.shard.discards.total(reason)
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    #[inline]
    pub fn limits(&self) -> &Limits {
        &self.settings.limits
    }

    pub fn max_message_size(&self) -> usize {
        self.settings.max_message_size as usize
    }

    /// Lets a protocol refuse a body by its declared size, before any of it has come.
    #[inline]
    pub fn check_message_size(&self, size: u64) -> Result<(), Refusal> {
        let max = self.settings.max_message_size;
        if size > max.into() {
            return Err(RefusalKind::PreconditionFailed.because(format_args!(
                "message size {size} is larger than configured max size {max}"
            )));
        }
        Ok(())
    }

    /// 22 URL-safe characters that nobody can guess.
    pub fn unique_name(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(self.unguessable::<16>())
    }

    pub(crate) fn new_id(&self) -> Id {
        Id { boot: self.boot, serial: self.serial.fetch_add(1, Ordering::Relaxed) }
    }

    #[inline]
    pub(crate) fn log(&self) -> &dyn Log {
        &*self.shard.log
    }

    pub(crate) fn unguessable<const N: usize>(&self) -> [u8; N] {
        derive(&self.secret, self.new_id().serial)
    }
}

fn derive<const N: usize>(secret: &[u8], serial: u64) -> [u8; N] {
    let digest = Sha256::new().chain_update(secret).chain_update(serial.to_be_bytes()).finalize();
    *digest.first_chunk().expect("no more than a digest is asked for")
}
