//! All the links of a node, which are kept in line with the catalogue.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_broker::Broker;
use ferrymq_net::Server;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use crate::bridge::session;
use crate::bridge::state::BridgeState;
use crate::catalog_watch::CatalogWatch;
use crate::describe::LinkHandle;
use crate::key::{LinkKey, LinkKind};
use crate::link::{Cleanup, Link, Shared};
use crate::memory::Remembered;
use crate::plan::{self, Plan, Planned};
use crate::{Component, Settings, runner};

/// The longest wait for links to follow a change, or to stop with the broker.
const SETTLING_TIME: Duration = Duration::from_secs(5);
/// Planning rests so many times as long as it took, however often the catalogue changes.
const REST_FACTOR: u32 = 4;

pub struct Links {
    pub(crate) shared: Arc<Shared>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    current: BTreeMap<LinkKey, LinkHandle>,
    /// For each key, the last link that was asked to stop.
    stopping: BTreeMap<LinkKey, Arc<Link>>,
    /// See [`Plan::incomplete`].
    incomplete: BTreeSet<Arc<str>>,
    is_shut_down: bool,
}

/// What has become of the link with some key.
pub(crate) enum Standing {
    Current(LinkHandle),
    Deleted,
    /// It does not run, although it may not have been deleted.
    LeftOut,
}

impl Links {
    pub(crate) fn new(broker: &Arc<Broker>, settings: Settings) -> Self {
        let watch = Arc::new(CatalogWatch::new());
        _ = broker.observer.set(watch.clone());
        let server = Server::new(usize::MAX, broker.client_history.clone());
        let shared = Arc::new(Shared {
            broker: broker.clone(),
            server,
            watch,
            settings,
            sweep_wanted: Notify::new(),
        });
        Self { shared, state: Mutex::default() }
    }

    /// The links of a virtual host in their order, wherever they run.
    pub fn of_vhost(&self, vhost: &str) -> Vec<LinkHandle> {
        let state = self.state.lock();
        state.current.values().filter(|it| *it.link.key.vhost == *vhost).cloned().collect()
    }

    pub fn has_bridge_of_file(&self, vhost: &str, name: &str) -> bool {
        vhost == self.shared.settings.bridge_vhost
            && self.shared.settings.bridges.contains_key(name)
    }

    /// The link connects anew, and keeps what waits for it.
    pub fn restart(&self, handle: &LinkHandle) {
        let (state, key) = (&mut *self.state.lock(), &handle.link.key);
        if let Some(current) = state.current.remove(key) {
            state.stop(&current, Cleanup::Keep);
            self.spawn(state, key.clone(), current.planned);
        }
    }

    /// Waits a while for the changes so far: for old links to be gone, and new ones to be prepared.
    pub async fn settled(&self) {
        let settling = async {
            self.shared.watch.caught_up().await;
            self.stopped().await;
            let is_new = |it: &&LinkHandle| !it.link.prepared.initialized();
            let new: Vec<_> = self.state.lock().current.values().filter(is_new).cloned().collect();
            for handle in new {
                handle.link.prepared.wait().await;
            }
        };
        _ = timeout(SETTLING_TIME, settling).await;
    }

    /// Lets the links finish the messages that they have.
    pub async fn shut_down(&self) {
        {
            let state = &mut *self.state.lock();
            state.is_shut_down = true;
            for handle in mem::take(&mut state.current).values() {
                state.stop(handle, Cleanup::Keep);
            }
        }
        let stopping = async {
            self.stopped().await;
            self.shared.server.close_connections().await;
        };
        _ = timeout(SETTLING_TIME, stopping).await;
    }

    pub(crate) fn standing(&self, key: &LinkKey) -> Standing {
        let state = self.state.lock();
        match state.current.get(key) {
            Some(handle) => Standing::Current(handle.clone()),
            None if state.is_shut_down || state.incomplete.contains(&key.vhost) => {
                Standing::LeftOut
            }
            None => Standing::Deleted,
        }
    }

    async fn stopped(&self) {
        let stopping: Vec<_> = self.state.lock().stopping.values().cloned().collect();
        for link in stopping {
            link.stopped.wait().await;
        }
    }

    pub(crate) async fn follow_catalog(self: &Arc<Self>) {
        let watch = &self.shared.watch;
        let mut changes = watch.changes.subscribe();
        loop {
            let (count, started) = (*changes.borrow_and_update(), Instant::now());
            let this = self.clone();
            let Ok(plan) =
                spawn_blocking(move || plan::make(&this.shared.broker, &this.shared.settings))
                    .await
            else {
                return;
            };
            self.apply(plan);
            watch.forget_ended_watches();
            watch.handled.send_replace(count);
            sleep(started.elapsed() * REST_FACTOR).await;
            if changes.changed().await.is_err() {
                return;
            }
        }
    }

    fn apply(&self, mut plan: Plan) {
        let state = &mut *self.state.lock();
        if state.is_shut_down {
            return;
        }
        state.stopping.retain(|_, link| !link.stopped.initialized());
        for (key, handle) in mem::take(&mut state.current) {
            match plan.links.get(&key) {
                Some(next) if *next == *handle.planned => {
                    plan.links.remove(&key);
                    state.current.insert(key, handle);
                }
                Some(_) => state.stop(&handle, Cleanup::Keep),
                None if plan.incomplete.contains(&key.vhost) => state.stop(&handle, Cleanup::Keep),
                None => state.stop(&handle, Cleanup::Delete),
            }
        }
        for (key, planned) in plan.links {
            self.spawn(state, key, planned.into());
        }
        state.incomplete = plan.incomplete;
    }

    fn spawn(&self, state: &mut State, key: LinkKey, planned: Arc<Planned>) {
        let predecessor = state.stopping.get(&key).cloned();
        let maker = planned.terms.maker.principal().clone();
        let link = Arc::new(Link::new(self.shared.clone(), key.clone(), maker));
        tokio::spawn(runner::serve(link.clone(), planned.clone(), predecessor));
        state.current.insert(key, LinkHandle { link, planned });
    }

    /// Their sessions would otherwise fill the disk.
    pub(crate) async fn retire_former_bridges(&self) {
        let catalog = &self.shared.broker.catalog;
        for vhost in catalog.vhosts().into_iter().map(|it| it.name) {
            for parameter in catalog.link_parameters(&vhost) {
                let name = parameter.name.clone();
                let is_former = *parameter.component == *BridgeState::COMPONENT
                    && !self.has_bridge_of_file(&vhost, &name)
                    && catalog.link_parameter(&vhost, Component::Bridge.name(), &name).is_none();
                if is_former {
                    let key = LinkKey {
                        vhost: vhost.clone(),
                        name,
                        kind: LinkKind::Bridge,
                        upstream: None,
                    };
                    let link = Link::for_cleanup(&self.shared, &key);
                    let retiring = timeout(SETTLING_TIME, session::retire_without_bridge(&link));
                    if let Ok(Err(failure)) = retiring.await {
                        link.note_error(&failure);
                    }
                }
            }
        }
    }
}

impl State {
    fn stop(&mut self, LinkHandle { link, .. }: &LinkHandle, cleanup: Cleanup) {
        _ = link.stop.set(cleanup);
        self.stopping.insert(link.key.clone(), link.clone());
    }
}
