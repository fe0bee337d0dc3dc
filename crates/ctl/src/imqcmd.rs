//! `imqcmd`, with the arguments and the table of Open MQ's tool.

use std::net::{ToSocketAddrs, UdpSocket};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ferrymq_api::{BrokerSummary, DestinationInfo, DestinationKind, ListenerInfo};
use unicode_width::UnicodeWidthStr;

use crate::output::{Printable, print};
use crate::{Control, DataDir, Error};

const USUAL_PORT: u16 = 7676;

/// Operates FerryMQ with the arguments of Open MQ's tool. Options take one dash or two.
#[derive(clap::Parser)]
#[command(name = "imqcmd", version, disable_version_flag = true)]
pub struct Imqcmd {
    /// `ferrymq help` lists the commands for everything else
    #[arg(value_parser = ["list"])]
    verb: String,
    /// Destinations
    #[arg(value_parser = ["dst"])]
    subject: String,
    /// The port mapper of a broker on this machine [default: :7676]
    #[arg(short, value_name = "HOST:PORT")]
    broker: Option<String>,
    /// Only queues, or only topics
    #[arg(short = 't', value_parser = ["q", "t"], value_name = "TYPE")]
    domain: Option<String>,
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
    #[arg(long = "secure", short = 'f', hide = true, action = clap::ArgAction::Count)]
    force: u8,
}

impl Imqcmd {
    pub fn run(self) -> Result<()> {
        let (host, port) = address(self.broker.as_deref().unwrap_or_default())?;
        let destinations: Vec<DestinationInfo> =
            self.find_broker(port)?.read("/control/destinations")?;
        if self.silent {
            return Ok(());
        }
        let (kind, adjective) = match self.domain.as_deref() {
            None => (None, ""),
            Some("q") => (Some(DestinationKind::Queue), "queue "),
            Some(_) => (Some(DestinationKind::Topic), "topic "),
        };
        let is_wanted = |it: &&DestinationInfo| {
            kind.is_none_or(|kind| it.kind == kind) && (self.tmp || !it.temporary)
        };
        let is_for_queues = kind == Some(DestinationKind::Queue);
        let rows = destinations.iter().filter(is_wanted).map(|it| row(it, is_for_queues));
        let report = format!(
            "Listing all the {adjective}destinations on the broker specified by:\n\n{}\n{}\n\
             Successfully listed destinations.\n\n",
            table(
                &[("", &["Host"]), ("", &["Primary Port"])],
                4,
                vec![vec![host.to_owned(), port.to_string()]]
            ),
            table(&headings(is_for_queues), 2, rows.collect()),
        );
        report.lines().try_for_each(print)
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

/// A heading, above those of its columns.
type Group<'a> = (&'a str, &'a [&'a str]);

fn headings(is_for_queues: bool) -> [Group<'static>; 6] {
    let both: &[_] = &["Total", "Wildcard"];
    let (producers, consumers): (&[_], &[_]) =
        if is_for_queues { (&[""], &["Active", "Backup"]) } else { (both, both) };
    [
        ("Name", &[""]),
        ("Type", &[""]),
        ("State", &[""]),
        ("Producers", producers),
        ("Consumers", consumers),
        ("Msgs", &["Count", "Remote", "UnAck", "InDelay", "Avg Size"]),
    ]
}

/// A dash stands for what FerryMQ does not count.
fn row(destination: &DestinationInfo, is_for_queues: bool) -> Vec<String> {
    let DestinationInfo { name, kind, temporary, consumers, messages, unacknowledged, bytes } =
        destination;
    let kind = if *kind == DestinationKind::Queue { "Queue" } else { "Topic" };
    let suffix = if *temporary { " (temporary)" } else { "" };
    let name = Printable(name).to_string();
    let mut row = vec![name, format!("{kind}{suffix}"), "RUNNING".to_owned(), "-".to_owned()];
    if is_for_queues {
        row.extend([consumers.to_string(), "0".to_owned()]);
    } else {
        row.extend(["-".to_owned(), consumers.to_string(), "-".to_owned()]);
    }
    row.extend([messages.to_string(), "0".to_owned(), unacknowledged.to_string(), "-".to_owned()]);
    row.push(format!("{:.1}", *bytes as f64 / (*messages).max(1) as f64));
    row
}

fn table(groups: &[Group], gap: usize, rows: Vec<Vec<String>>) -> String {
    let mut upper = Vec::new();
    let mut lower = Vec::new();
    for (heading, columns) in groups {
        for (at, column) in columns.iter().enumerate() {
            upper.push(if at == 0 { *heading } else { "" }.to_owned());
            lower.push((*column).to_owned());
        }
    }
    let titles: Vec<_> = [upper, lower].into_iter().filter(|it| !it.concat().is_empty()).collect();
    let width =
        |at: usize| titles.iter().chain(&rows).map(|row| row[at].width()).max().unwrap_or(0);
    let widths: Vec<_> = (0..titles[0].len()).map(width).collect();
    let lines = |rows: &[Vec<String>]| -> String {
        let cell = |(text, width): (&String, &usize)| {
            text.clone() + &" ".repeat(width + gap - text.width())
        };
        let line = |row: &Vec<String>| row.iter().zip(&widths).map(cell).collect::<String>();
        rows.iter().map(|row| format!("{}\n", line(row).trim_end())).collect()
    };
    let rule = "-".repeat(widths.iter().map(|width| width + gap).sum::<usize>() - gap);
    format!("{rule}\n{}{rule}\n{}", lines(&titles), lines(&rows))
}
