//! The running process: which services listen, and the request to stop.

use std::collections::BTreeMap;
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};

use anyhow::{Context, Result};
use ferrymq_broker::Broker;
use ferrymq_links::Links;
use ferrymq_management::{Listener, Management, Resources};
use ferrymq_net::LoadedCertificate;
use ferrymq_openmq::Stop;
use ferrymq_replication::Cluster;
use ferrymq_store::Store;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use sysinfo::System;
use tokio::sync::{SetOnce, mpsc};
use tokio::task::{JoinSet, spawn_blocking};

use crate::backup::Backups;
use crate::config::Config;
use crate::listeners::{BoundListeners, Plan, RunningService};
use crate::logging;
use crate::plugins::{PluginFile, Plugins};
use crate::resources::MachineMonitor;
use crate::service::{BindOptions, Endpoint, Group};

/// What a node is started from.
pub(crate) struct Setup {
    pub config: Config,
    pub bind_options: BindOptions,
    pub data_dir: PathBuf,
    pub plugin_file: PluginFile,
    pub store: Arc<Store>,
    pub backups: Backups,
}

pub(crate) struct Node {
    pub setup: Setup,
    name: Arc<str>,
    broker: Arc<Broker>,
    /// One service stands behind all of Open MQ's listeners, so that a client id is unique among them.
    open_mq: Arc<ferrymq_openmq::Service>,
    management: OnceLock<Weak<Management>>,
    resources: Arc<MachineMonitor>,
    state: Mutex<State>,
    /// This is held for a whole change of plugins, which waits for connections and for the disk. It says
    /// whether the node has been shut down.
    changing: tokio::sync::Mutex<bool>,
    stop: SetOnce<Stop>,
}

struct State {
    plugins: Plugins,
    open: BTreeMap<Group, RunningService>,
}

impl Node {
    /// Opens the listeners of `plan`, which is that of `plugins`.
    pub(crate) fn start(
        setup: Setup,
        plugins: Plugins,
        plan: Plan,
        broker: Arc<Broker>,
        links: Arc<Links>,
    ) -> Result<(Arc<Self>, Arc<Management>)> {
        let bound = plan.bind(&setup.config)?;
        let open_mq =
            ferrymq_openmq::Service::new(broker.clone(), setup.config.open_mq.settings.clone());
        let limits = &setup.config.resource_limits;
        let resources = MachineMonitor::start(&broker, &setup.store, &setup.data_dir, limits);
        let node = Arc::new(Self {
            setup,
            name: node_name(&broker),
            broker: broker.clone(),
            open_mq,
            management: OnceLock::new(),
            resources,
            state: Mutex::new(State { plugins, open: BTreeMap::new() }),
            changing: tokio::sync::Mutex::new(false),
            stop: SetOnce::new(),
        });
        let management =
            Management::new(broker, links, node.clone(), node.setup.config.management.clone());
        node.management.get_or_init(|| Arc::downgrade(&management));
        node.serve(bound, &management);
        Ok((node, management))
    }

    pub(crate) fn endpoints(&self) -> Vec<Endpoint> {
        self.state.lock().open.values().flat_map(|open| open.endpoints.clone()).collect()
    }

    pub(crate) async fn asked_to_stop(&self) -> Stop {
        tokio::select! {
            stop = self.stop.wait() => *stop,
            stop = self.open_mq.asked_to_stop() => stop,
        }
    }

    pub(crate) async fn shut_down(&self) {
        *self.changing.lock().await = true;
        let open = mem::take(&mut self.state.lock().open);
        close(open.into_values()).await;
    }

    fn serve(&self, bound: BoundListeners, management: &Arc<Management>) {
        let mut state = self.state.lock();
        state.open.extend(bound.serve(&self.setup.config, &self.broker, management, &self.open_mq));
    }

    async fn change_plugins(self: Arc<Self>, names: Vec<String>, enabled: bool) -> Result<()> {
        let is_shut_down = self.changing.lock().await;
        let management = self.management.get().and_then(Weak::upgrade).filter(|_| !*is_shut_down);
        let management = management.context("the broker is stopping")?;
        let node = self.clone();
        let changed = names.clone();
        let closing = spawn_blocking(move || node.switch_plugins(&changed, enabled, &management));
        close(closing.await??).await;
        tracing::info!(?names, enabled, "changed the plugins");
        Ok(())
    }

    /// Opens the new services, and returns those that are to be closed. If a port cannot be had, or
    /// the file cannot be written, nothing changes.
    fn switch_plugins(
        &self,
        names: &[String],
        enabled: bool,
        management: &Arc<Management>,
    ) -> Result<Vec<RunningService>> {
        let Setup { config, bind_options, plugin_file, .. } = &self.setup;
        let running = self.state.lock().plugins.clone();
        let plugins = running.changed(names, enabled)?;
        let before = config.endpoints(&running.services(config), *bind_options)?;
        let after = config.endpoints(&plugins.services(config), *bind_options)?;
        let bound = Plan::new(config, of_other_services(&after, &before))?.bind(config)?;
        // The file may have been edited for the next start, and that must not be lost.
        let filed = plugin_file.read_or(running)?;
        plugin_file.write(&filed.changed(names, enabled)?)?;
        self.serve(bound, management);
        let mut state = self.state.lock();
        state.plugins = plugins;
        let gone = of_other_services(&before, &after);
        Ok(gone.iter().filter_map(|endpoint| state.open.remove(&endpoint.group())).collect())
    }
}

fn node_name(broker: &Broker) -> Arc<str> {
    if let Some(cluster) = Cluster::of(broker) {
        return cluster.name().clone();
    }
    let host = System::host_name().unwrap_or_else(|_| "localhost".to_owned());
    format!("ferrymq@{host}").into()
}

/// Those of `endpoints` whose group has none among `others`.
fn of_other_services(endpoints: &[Endpoint], others: &[Endpoint]) -> Vec<Endpoint> {
    let is_absent = |endpoint: &Endpoint| others.iter().all(|it| it.group() != endpoint.group());
    endpoints.iter().copied().filter(is_absent).collect()
}

async fn close(services: impl IntoIterator<Item = RunningService>) {
    let closing: JoinSet<_> = services.into_iter().map(|open| open.server.shut_down()).collect();
    closing.join_all().await;
}

impl ferrymq_management::Node for Node {
    fn name(&self) -> &Arc<str> {
        &self.name
    }

    fn data_dir(&self) -> &Path {
        &self.setup.data_dir
    }

    fn config_files(&self) -> &[PathBuf] {
        &self.setup.config.files
    }

    fn log_file(&self) -> Option<PathBuf> {
        self.setup.config.log.file_path(&self.setup.data_dir)
    }

    fn listeners(&self) -> Vec<Listener> {
        let mut listeners = Vec::new();
        for RunningService { server, endpoints, .. } in self.state.lock().open.values() {
            listeners.extend(endpoints.iter().map(|endpoint| Listener {
                protocol: endpoint.service.info().protocol.get(endpoint.is_tls),
                service: endpoint.service.info().name,
                address: endpoint.address(),
                is_tls: endpoint.is_tls,
                path: endpoint.path(&self.setup.config).unwrap_or_default(),
                is_full: server.is_full(),
                is_in_realm: endpoint.mosquitto.is_some(),
            }));
        }
        listeners
    }

    fn certificates(&self) -> Vec<LoadedCertificate> {
        let servers: Vec<_> =
            self.state.lock().open.values().flat_map(|it| it.tls.clone()).collect();
        servers.iter().flat_map(|it| it.certificates()).collect()
    }

    fn change_setting(&self, key: &str, value: &str) -> Result<(), String> {
        let config = Config::with_one(key, value).map_err(|error| error.to_string())?;
        match key.split('.').next() {
            Some("vm_memory_high_watermark") => {
                self.resources.set_memory_limit(config.resource_limits.memory);
            }
            Some("disk_free_limit") => {
                self.resources.set_disk_free_limit(config.resource_limits.disk_free);
            }
            _ if key == "log.default.level" => logging::set_level(config.log.level),
            _ => return Err(format!("{key} changes only at a start")),
        }
        self.broker.alarms.read_monitor();
        tracing::info!(?key, ?value, "changed a setting until the next start");
        Ok(())
    }

    fn stomp_topic_exchange(&self) -> &str {
        &self.setup.config.stomp.topic_exchange
    }

    fn plugins(&self) -> Vec<(String, bool)> {
        self.state.lock().plugins.switches()
    }

    fn set_plugins(
        self: Arc<Self>,
        names: Vec<String>,
        enabled: bool,
    ) -> BoxFuture<'static, Result<(), String>> {
        let change = self.change_plugins(names, enabled);
        Box::pin(async { change.await.map_err(|error| format!("{error:#}")) })
    }

    fn back_up(
        self: Arc<Self>,
        pieces: mpsc::Sender<Vec<u8>>,
    ) -> BoxFuture<'static, Result<(), String>> {
        Box::pin(async move {
            self.setup.backups.send(pieces).await.map_err(|error| format!("{error:#}"))
        })
    }

    fn resources(&self) -> Resources {
        self.resources.report()
    }

    fn memory_and_free_disk(&self) -> (u64, Option<u64>) {
        (self.resources.memory(), self.resources.disk_free().ok())
    }

    fn stop(&self, stop: Stop) {
        _ = self.stop.set(stop);
    }
}
