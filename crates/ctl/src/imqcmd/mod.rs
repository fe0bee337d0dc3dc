//! `imqcmd`, with the arguments and the messages of Open MQ's tool.

mod tables;

use std::collections::BTreeMap;
use std::io;
use std::net::{ToSocketAddrs, UdpSocket};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use ferrymq_api::{
    BrokerSummary, DestinationInfo, DestinationKind, DurableInfo, DurableName, ListenerInfo,
};

use crate::http::path;
use crate::output::{print, remark};
use crate::{Control, DataDir, Error};

const USUAL_PORT: u16 = 7676;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Verb {
    List,
    Query,
    Create,
    Purge,
    Destroy,
    Shutdown,
    Restart,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Subject {
    /// Destinations
    Dst,
    /// Durable subscriptions
    Dur,
    /// The broker
    Bkr,
}

/// Operates FerryMQ with the arguments of Open MQ's tool. Options take one dash or two.
#[derive(clap::Parser)]
#[command(name = "imqcmd", version, disable_version_flag = true)]
pub struct Imqcmd {
    /// `ferrymq help` lists the commands for everything else
    verb: Verb,
    subject: Subject,
    /// The port mapper of a broker on this machine [default: :7676]
    #[arg(short, value_name = "HOST:PORT")]
    broker: Option<String>,
    /// A queue or a topic
    #[arg(short = 't', value_parser = ["q", "t"], value_name = "TYPE")]
    domain: Option<String>,
    /// The name of the destination, or of the durable subscription
    #[arg(short)]
    name: Option<String>,
    /// The client id of the durable subscription
    #[arg(short, default_value = "")]
    client_id: String,
    /// Only the durable subscriptions to this topic
    #[arg(short = 'd', value_name = "TOPIC")]
    topic: Option<String>,
    /// An attribute of a new queue, such as maxNumMsgs=1000
    #[arg(short = 'o', value_name = "NAME=VALUE")]
    attributes: Vec<String>,
    /// Asks no questions
    #[arg(short)]
    force: bool,
    /// Temporary destinations too
    #[arg(long)]
    tmp: bool,
    /// Prints nothing
    #[arg(short, long)]
    silent: bool,
    /// How long to wait for the broker
    #[arg(long, value_name = "SECONDS", default_value_t = 10)]
    rtm: u32,
    /// Prints the version
    #[arg(short, long, action = clap::ArgAction::Version)]
    version: (),
    #[command(flatten)]
    data_dir: DataDir,
    // The control socket needs no login, no TLS and no Java.
    #[arg(long, short = 'u', aliases = ["javahome", "rtr"], hide = true)]
    passfile: Vec<String>,
    #[arg(long, hide = true)]
    secure: bool,
}

impl Imqcmd {
    pub fn run(self) -> Result<()> {
        let (host, port) = address(self.broker.as_deref().unwrap_or_default())?;
        let broker = self.find_broker(port)?;
        let place = tables::broker(host, port);
        let report = match (self.verb, self.subject) {
            (Verb::List, Subject::Dst) => self.list_destinations(&broker, &place)?,
            (Verb::Query, Subject::Dst) => {
                let table = tables::destination(&broker.read(&self.destination_path()?)?);
                format!("{table}\nSuccessfully queried the destination.")
            }
            (Verb::Create, Subject::Dst) => {
                broker.put(&self.destination_path()?, &self.parse_attributes()?)?;
                "Successfully created the destination.".to_owned()
            }
            (Verb::List, Subject::Dur) => self.list_durables(&broker, &place)?,
            _ => self.change(&broker)?,
        };
        if self.silent { Ok(()) } else { format!("{report}\n\n").lines().try_for_each(print) }
    }

    fn list_destinations(&self, broker: &Control, place: &str) -> Result<String> {
        let kind = self.kind();
        let mut all: Vec<DestinationInfo> = broker.read("/control/destinations")?;
        all.retain(|it| kind.is_none_or(|kind| it.kind == kind) && (self.tmp || !it.temporary));
        let adjective = kind.map_or(String::new(), |it| format!("{} ", it.name()));
        let table = tables::destinations(&all, kind == Some(DestinationKind::Queue));
        Ok(format!(
            "Listing all the {adjective}destinations on the broker specified by:\n\n{place}\n{table}\n\
             Successfully listed destinations."
        ))
    }

    fn list_durables(&self, broker: &Control, place: &str) -> Result<String> {
        let all: Vec<DurableInfo> = match &self.topic {
            Some(topic) => broker.read(path!("/control/durables?topic={}", topic))?,
            None => broker.read("/control/durables")?,
        };
        let table = tables::durables(&all);
        Ok(format!(
            "Listing the durable subscriptions on the broker specified by:\n\n{place}\n{table}\n\
             Successfully listed subscriptions."
        ))
    }

    /// Carries out a command that cannot be undone, once the user has agreed.
    fn change(&self, broker: &Control) -> Result<String> {
        let (asked, done) = match (self.verb, self.subject) {
            (Verb::Purge, Subject::Dst) => ("purge this destination", "purged the destination"),
            (Verb::Destroy, Subject::Dst) => {
                ("destroy this destination", "destroyed the destination")
            }
            (Verb::Purge, Subject::Dur) => {
                ("purge this subscription", "purged the durable subscription")
            }
            (Verb::Destroy, Subject::Dur) => {
                ("destroy this subscription", "destroyed the durable subscription")
            }
            (Verb::Shutdown, Subject::Bkr) => ("shut this broker down", "shutdown the broker"),
            (Verb::Restart, Subject::Bkr) => ("restart this broker", "asked the broker to restart"),
            _ => bail!("FerryMQ's imqcmd does not have this command; see `ferrymq help`"),
        };
        if !self.force {
            remark(format_args!("Are you sure you want to {asked}? (y/n)[n]"));
            let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
            if !["y", "yes"].contains(&&*answer.trim().to_lowercase()) {
                return Ok("Nothing was done.".to_owned());
            }
        }
        let durable = || {
            anyhow::Ok(DurableName {
                client_id: self.client_id.clone(),
                name: self.name()?.to_owned(),
            })
        };
        match (self.verb, self.subject) {
            (Verb::Purge, Subject::Dst) => {
                _ = broker.delete(&format!("{}/contents", self.destination_path()?))?
            }
            (_, Subject::Dst) => _ = broker.delete(&self.destination_path()?)?,
            (Verb::Purge, Subject::Dur) => {
                _ = broker.post("/control/durables/purge", &durable()?)?
            }
            (_, Subject::Dur) => _ = broker.post("/control/durables/destroy", &durable()?)?,
            (Verb::Restart, Subject::Bkr) => _ = broker.post("/control/restart", &())?,
            (_, Subject::Bkr) => {
                broker.post("/control/stop", &())?;
                broker.wait_until_stopped()?;
            }
        }
        Ok(format!("Successfully {done}."))
    }

    fn kind(&self) -> Option<DestinationKind> {
        let is_queue = self.domain.as_ref()? == "q";
        Some(if is_queue { DestinationKind::Queue } else { DestinationKind::Topic })
    }

    fn name(&self) -> Result<&str> {
        self.name.as_deref().context("give the name with -n")
    }

    fn destination_path(&self) -> Result<String> {
        let kind = self.kind().context("give the type of the destination: -t q or -t t")?;
        Ok(path!("/control/destinations/{}/{}", kind.name(), self.name()?).clone())
    }

    fn parse_attributes(&self) -> Result<BTreeMap<&str, &str>> {
        let pairs = self.attributes.iter().map(|it| it.split_once('='));
        pairs.collect::<Option<_>>().context("-o must be followed by name=value")
    }

    /// Brokers are reached through their data folders, so this asks each where it listens.
    fn find_broker(&self, port: u16) -> Result<Control> {
        let is_mapper = |it: &ListenerInfo| {
            it.port == port && ["jms", "portmapper"].contains(&it.protocol.as_str())
        };
        let mut notes = String::new();
        for folder in self.data_dir.candidates() {
            let broker =
                Control { timeout: Duration::from_secs(self.rtm.into()), ..Control::new(&folder) };
            match broker.read::<BrokerSummary>("/api/overview") {
                Ok(overview) if overview.own_listeners().any(is_mapper) => {
                    return Ok(broker);
                }
                Ok(_) => notes += &format!("\nThe broker in {} has not.", folder.display()),
                Err(Error::NotRunning(_)) => {}
                Err(error) => notes += &format!("\n{error}"),
            }
        }
        bail!(
            "no broker was found that has its port mapper on port {port}; if one runs, name its \
             folder with --data-dir, or set IMQ_VARHOME as for imqbrokerd{notes}"
        )
    }
}

fn address(given: &str) -> Result<(&str, u16)> {
    let (host, port) =
        given.rsplit_once(':').filter(|_| !given.ends_with(']')).unwrap_or((given, ""));
    let port = if port.is_empty() { Ok(USUAL_PORT) } else { port.parse() };
    let port =
        port.ok().context("-b must be a host and a port, such as localhost:7676 or :7676")?;
    if host.is_empty() {
        return Ok(("localhost", port));
    }
    // Only an address of this machine can be bound.
    let mut addresses = (host.trim_matches(['[', ']']), 0).to_socket_addrs().into_iter().flatten();
    ensure!(
        addresses.any(|address| UdpSocket::bind(address).is_ok()),
        "{host} is not this machine; run imqcmd where the broker runs, or use its HTTP API"
    );
    Ok((host, port))
}
