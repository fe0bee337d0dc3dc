//! The broker as a process: whether it runs, and stopping it.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use ferrymq_api::{BrokerSummary, ClusterInfo};
use hyper::Request;
use serde_json::{Value, json};

use super::{Context, cluster, doctor, status};
use crate::Error;
use crate::http::{if_found, path};
use crate::invocation::Exit;
use crate::output::{Formatter, print, print_json};

pub(super) const CHECK_TIMEOUT: Duration = Duration::from_secs(5);
/// The status with which a node answers while it waits for NATS.
const TOO_EARLY: u16 = 425;
const STARTUP_POLL: Duration = Duration::from_millis(50);

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub(super) enum Verb {
    /// Shows the broker's version, memory, disk, totals and listeners
    Status,
    /// Shows the nodes of the cluster, their shards, and whether there is a quorum
    ClusterStatus,
    /// Removes a node that has stopped for good from the cluster's list
    ForgetClusterNode { node: String },
    /// Succeeds if the broker is healthy
    #[command(alias = "node_health_check")]
    Health,
    /// Says what is wrong and what to do about it, and succeeds if nothing is
    Doctor,
    /// Succeeds if the broker answers, healthy or not
    Ping,
    /// Waits until the broker answers
    #[command(alias = "wait")]
    AwaitStartup {
        #[arg(hide = true)]
        pid_file: Option<String>,
        #[arg(short = 'P', long, hide = true)]
        pid: Option<u32>,
    },
    /// Waits until so many nodes of the cluster run
    AwaitOnlineNodes { count: usize },
    /// Stops the broker, and waits until it has let go of its data folder
    #[command(visible_alias = "shutdown")]
    Stop {
        /// Returns once the broker has been told
        #[arg(long = "no-wait")]
        no_wait: bool,
        #[arg(long, hide = true, overrides_with = "no_wait")]
        wait: bool,
        #[arg(hide = true)]
        pid_file: Option<String>,
    },
    /// Prints the version. As rabbitmqctl, that is the RabbitMQ release that the broker stands in for
    Version,
}

impl Verb {
    pub(super) fn run(self, cx: &mut Context) -> Result<()> {
        match self {
            Self::Status => status::print_status(cx),
            Self::ClusterStatus => cluster::print_status(cx),
            Self::ForgetClusterNode { node } => {
                cx.announce(format_args!("Removing node {node} from the cluster ..."));
                let request = Request::delete(path!("/api/nodes/{}", &node));
                let answer = if_found(cx.broker.call(request, Vec::new()))?;
                answer.map(drop).with_context(|| format!("the cluster has no node {node}"))
            }
            Self::Health => {
                cx.broker.timeout = cx.timeout.unwrap_or(CHECK_TIMEOUT);
                cx.broker.get("/control/health").context("Health check failed")?;
                cx.result("Health check passed")
            }
            Self::Doctor => doctor::print_findings(cx),
            Self::Ping => {
                cx.broker.timeout = cx.timeout.unwrap_or(CHECK_TIMEOUT);
                cx.preface(format_args!(
                    "Will ping the broker on {}",
                    cx.broker.data_dir.display()
                ));
                ping(cx)?;
                cx.result("Ping succeeded")
            }
            Self::AwaitStartup { .. } => await_startup(cx),
            Self::AwaitOnlineNodes { count } => await_online_nodes(cx, count),
            Self::Stop { no_wait, .. } => stop(cx, no_wait),
            Self::Version => {
                let version = if cx.is_rabbitmqctl {
                    cx.broker.read::<BrokerSummary>("/api/overview")?.rabbitmq_version
                } else {
                    env!("CARGO_PKG_VERSION").to_owned()
                };
                match cx.formatter {
                    Formatter::Json => print_json(&json!({ "version": version })),
                    _ => print(version),
                }
            }
        }
    }
}

fn ping(cx: &Context) -> Result<(), Error> {
    match cx.broker.get("/control/health") {
        Ok(_) | Err(Error::Refused { status: 500.., .. }) => Ok(()),
        Err(error) => Err(error),
    }
}

fn await_startup(cx: &Context) -> Result<()> {
    let deadline = Instant::now() + cx.broker.timeout;
    loop {
        match ping(cx) {
            Err(Error::NotRunning(_) | Error::Refused { status: TOO_EARLY, .. })
                if Instant::now() < deadline =>
            {
                thread::sleep(STARTUP_POLL)
            }
            outcome => return Ok(outcome?),
        }
    }
}

fn await_online_nodes(cx: &Context, count: usize) -> Result<()> {
    let timeout = cx.broker.timeout;
    let deadline = Instant::now() + timeout;
    await_startup(cx)?;
    let cluster = || cx.broker.read::<ClusterInfo>("/api/cluster");
    cx.announce(format_args!(
        "Will wait for at least {count} nodes to join the cluster of {}. Timeout: {} seconds.",
        cluster()?.node,
        timeout.as_secs()
    ));
    loop {
        let running = cluster()?.nodes.iter().filter(|it| it.running).count();
        if running >= count {
            return Ok(());
        } else if Instant::now() >= deadline {
            return Err(Exit::Software.because(format!("Timed out with {running} running")));
        }
        thread::sleep(STARTUP_POLL);
    }
}

fn stop(cx: &Context, no_wait: bool) -> Result<()> {
    let data_dir = &cx.broker.data_dir;
    cx.announce(format_args!("Stopping the broker on {} ...", data_dir.display()));
    cx.broker.post("/control/stop", &Value::Null)?;
    if no_wait { Ok(()) } else { cx.broker.wait_until_stopped() }
}
