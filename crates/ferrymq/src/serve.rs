//! `ferrymq serve`: recover, listen, run, and stop cleanly.

use std::collections::BTreeMap;
use std::future::pending;
use std::io;
use std::pin::pin;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use ferrymq_broker::{Broker, BrokerSetup};
use ferrymq_ctl::DataDir;
use ferrymq_ctl::store::{ADVICE, with_advice};
use ferrymq_links::Links;
use ferrymq_nats::NatsNode;
use ferrymq_openmq::Stop;
use ferrymq_queue::Discard;
use ferrymq_replication::ClusterNode;
use ferrymq_store::disk::RealDisk;
use ferrymq_store::{Opened, Store};
use ferrymq_supervisor::spawn_critical;
use ferrymq_task::SystemClock;
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};

use crate::backup::Backups;
use crate::cluster_node::StartOver;
use crate::config::{Config, ConfigFile, OpenMqSources};
use crate::control::ControlSocket;
use crate::definitions::Definitions;
use crate::listeners::Plan;
use crate::mosquitto::process::{self, PidFile};
use crate::mosquitto::{realms, reload, start};
use crate::node::{Node, Setup};
use crate::plugins::PluginFile;
use crate::service::{BindOptions, Enabled, Service};
use crate::{announce, cluster_node, logging, restart, runtime, timers};

#[derive(clap::Args, Default)]
pub(crate) struct Options {
    #[command(flatten)]
    config: ConfigFile,
    #[command(flatten)]
    pub open_mq: OpenMqSources,
    #[command(flatten)]
    bind_options: BindOptions,
}

impl Options {
    pub(crate) fn new(config: ConfigFile, bind_options: BindOptions) -> Self {
        Self { config, bind_options, ..Self::default() }
    }

    pub(crate) fn run(self, data_dir: &DataDir) -> Result<()> {
        let is_restarted_by_parent = self.open_mq.is_managed || self.open_mq.reads_stdin;
        let outcome = self.serve(data_dir);
        logging::flush();
        match outcome? {
            Stop::ShutDown => Ok(()),
            Stop::Restart if is_restarted_by_parent => restart::ask_parent(),
            Stop::Restart => Err(restart::replace_process()),
        }
    }

    fn serve(self, data_dir: &DataDir) -> Result<Stop> {
        logging::catch_signals().context("cannot catch signals")?;
        // All that can be wrong with the settings shows before recovery, which may take a while.
        let environment = self.config.environment()?;
        let (mut config, mut warnings) = Config::load(&self.config, &self.open_mq, &environment)?;
        let data_dir = process::enter(&config.mosquitto, data_dir, &mut warnings)?;
        config.broker.realms = realms::read(&config, None)?;
        let plugin_file = PluginFile::find(&self.config, &environment, &data_dir);
        let plugins = plugin_file.at_start()?;
        let services = plugins.services(&config);
        config.management.metrics_were_requested = config.mentions(Service::Prometheus)
            || services.get(&Service::Prometheus) == Some(&Enabled::OnRequest);
        let plan = Plan::new(&config, config.endpoints(&services, self.bind_options)?)?;
        let definitions = Definitions::read(&config.definitions)?;

        let disk = RealDisk::lock(&data_dir)
            .map_err(|error| anyhow!("{error}; choose another folder with --data-dir"))?;
        let disk = Arc::new(disk);
        ferrymq_store::check_format(disk.clone())?;
        let control = ControlSocket::bind(&data_dir)?;
        let runtime = runtime::start().context("cannot start the runtime")?;
        config.log.start(&data_dir, &runtime)?;
        warnings.into_iter().chain(plugins.warnings()).for_each(|it| tracing::warn!("{it}"));
        let _pid_file = PidFile::write(&config.mosquitto);
        let hangups = runtime.block_on(async { signal(SignalKind::hangup()) })?;
        if let Err(error) = plugin_file.remember(&data_dir) {
            tracing::warn!(
                "`ferrymq plugins` will need --config while the broker is stopped: {error}"
            );
        }

        let Opened { store, mut replay, workers } =
            Store::open(disk, ferrymq_store::Settings::default()).map_err(with_advice)?;
        let mut secret = [0; 32];
        getrandom::fill(&mut secret)
            .map_err(|error| anyhow!("cannot get random bytes: {error}"))?;
        let broker_setup = BrokerSetup {
            settings: config.broker.clone(),
            log: store.clone(),
            clock: Arc::new(SystemClock),
            secret,
        };
        let mut signalled = pin!(stop_signal(&runtime)?);
        let connected = runtime.block_on(async {
            tokio::select! {
                connected = cluster_node::connect(&config.cluster, &data_dir, &mut replay) => connected.map(Some),
                () = &mut signalled => Ok(None),
                stopped = control.answer_while_joining() => stopped.map(|()| None),
            }
        });
        let connected = match connected.map_err(anyhow::Error::downcast) {
            Ok(Some(connected)) => connected,
            Ok(None) => return Ok(Stop::ShutDown),
            Err(Ok(StartOver(cause))) => return Ok(start_over(&cause)),
            Err(Err(error)) => return Err(error),
        };
        let (broker, nats) = match connected {
            Some((mut nats, membership, replay)) => {
                let cores = std::thread::available_parallelism()?;
                let (node, dispatchers) =
                    runtime.block_on(ClusterNode::join(broker_setup, replay, membership, cores))?;
                timers::start(runtime.handle(), &node.broker);
                nats.serve(&node, dispatchers).context("cannot start the cluster's threads")?;
                (node.broker, Some(nats))
            }
            None => {
                let opened = Broker::open(broker_setup, replay);
                let (broker, _) = opened.map_err(|error| anyhow!("{error}; {ADVICE}"))?;
                timers::start(runtime.handle(), &broker);
                (broker, None)
            }
        };
        let threads = workers
            .spawn(|name, work| spawn_critical(name, || work().map_err(explain_stop)))
            .context("cannot start the store's threads")?;

        let logs = nats.as_ref().map(NatsNode::logs);
        let backups = Backups::new(&broker, store.clone(), logs, runtime.handle());
        let setup = Setup {
            backups,
            config,
            bind_options: self.bind_options,
            data_dir,
            plugin_file,
            store: store.clone(),
        };
        let outcome = runtime.block_on(async {
            definitions.import(&broker).await?;
            start::prepare(&setup.config, &broker).await?;
            let mut lost = pin!(async {
                match &nats {
                    Some(nats) => nats.halted().await,
                    None => pending().await,
                }
            });
            tokio::select! {
                biased;
                cause = &mut lost => return Ok(start_over(&cause)),
                is_synced = broker.sync() => ensure!(is_synced, "the store closed during recovery"),
            }
            if let Some(tail) = store.torn_tail() {
                broker.context.discards.note(Discard::CutTail, 1, &format_args!("{tail}"));
            }
            broker.measure_backlogs().await;
            let links = Links::start(&broker, setup.config.links.clone()).await;
            let (node, management) =
                Node::start(setup, plugins, plan, broker.clone(), links.clone())?;
            let commands_ended = control.serve(management)?;
            log_sources(&node.setup, &services);
            announce::ready(&node, &broker);
            let (stop, is_lost) = tokio::select! {
                () = signalled => (Stop::ShutDown, false),
                stop = node.asked_to_stop() => (stop, false),
                cause = lost => (start_over(&cause), true),
                never = reload::on_each(hangups, self.config, &node, &broker) => never,
            };
            if !is_lost {
                announce::stopping();
                links.shut_down().await;
                if let Some(nats) = &nats {
                    nats.prepare_to_leave();
                }
            }
            tokio::join!(node.shut_down(), commands_ended);

            anyhow::Ok(stop)
        });
        if let Some(nats) = nats {
            runtime.block_on(nats.leave());
        }
        drop(runtime);
        broker.close();
        threads.close();
        // This must happen while `store` still locks the folder, or it might remove a successor's socket.
        drop(control);
        outcome
    }
}

/// A node that has lost its place needs a new run, which holds nothing that the cluster has since
/// changed.
fn start_over(cause: &ferrymq_nats::Error) -> Stop {
    tracing::warn!("{cause}; starting over");
    Stop::Restart
}

fn log_sources(Setup { config, plugin_file, .. }: &Setup, services: &BTreeMap<Service, Enabled>) {
    for file in &config.files {
        tracing::info!(?file, "read the settings");
    }
    if let Some(realms) = &config.broker.realms {
        tracing::info!(files = ?realms::describe(realms), "read passwords and rules");
    }
    if let Some(source) = plugin_file.source() {
        tracing::info!(source, "read the list of plugins");
    }
    if config.services.is_plain_amqp_off() && services.values().any(|it| *it == Enabled::ByDefault)
    {
        tracing::info!(
            "with listeners.tcp = none, another service has a plain listener only if a setting \
             places it or its plugin is enabled by name"
        );
    }
}

/// The future ends at the first SIGTERM or SIGINT after this call.
fn stop_signal(runtime: &Runtime) -> io::Result<impl Future<Output = ()> + use<>> {
    let _within = runtime.enter();
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// After a failed sync nobody knows what is on the disk. Only recovery can find out.
fn explain_stop(error: ferrymq_store::Error) -> String {
    format!(
        "{}; stopping, so that nothing is acknowledged that may not be stored",
        with_advice(error)
    )
}
