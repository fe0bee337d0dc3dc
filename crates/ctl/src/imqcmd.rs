//! `imqcmd`, with the arguments and the table of Open MQ's tool.

use std::net::{ToSocketAddrs, UdpSocket};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use crate::http::{items, own_listeners, text};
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
        let destinations = self.find_broker(port)?.get("/control/destinations")?;
        if self.silent {
            return Ok(());
        }
        let domain = self.domain.as_deref().map(|it| if it == "q" { "queue" } else { "topic" });
        let is_wanted = |it: &&Value| {
            domain.is_none_or(|domain| it["type"] == domain)
                && (self.tmp || it["temporary"] != true)
        };
        let is_for_queues = domain == Some("queue");
        let rows = items(&destinations).iter().filter(is_wanted).map(|it| row(it, is_for_queues));
        let report = format!(
            "Listing all the {}destinations on the broker specified by:\n\n{}\n{}\n\
             Successfully listed destinations.\n\n",
            domain.map(|it| format!("{it} ")).unwrap_or_default(),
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
        let is_mapper = |it: &Value| {
            it["port"] == port && ["jms", "portmapper"].contains(&text(&it["protocol"]))
        };
        let mut notes = String::new();
        for folder in self.data_dir.candidates() {
            let broker =
                Control { patience: Duration::from_secs(self.rtm.into()), ..Control::new(&folder) };
            match broker.get("/api/overview") {
                Ok(overview) if own_listeners(&overview).any(is_mapper) => {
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
fn row(destination: &Value, is_for_queues: bool) -> Vec<String> {
    let figure = |name: &str| destination[name].to_string();
    let number = |name: &str| destination[name].as_f64().unwrap_or_default();
    let kind = if destination["type"] == "queue" { "Queue" } else { "Topic" };
    let tenure = if destination["temporary"] == true { " (temporary)" } else { "" };
    let name = Printable(text(&destination["name"])).to_string();
    let mut row = vec![name, format!("{kind}{tenure}"), "RUNNING".to_owned(), "-".to_owned()];
    match is_for_queues {
        true => row.extend([figure("consumers"), "0".to_owned()]),
        false => row.extend(["-".to_owned(), figure("consumers"), "-".to_owned()]),
    }
    row.extend([figure("messages"), "0".to_owned(), figure("unacknowledged"), "-".to_owned()]);
    row.push(format!("{:.1}", number("bytes") / number("messages").max(1.0)));
    row
}

fn table(groups: &[Group], gap: usize, rows: Vec<Vec<String>>) -> String {
    let (mut upper, mut lower) = (Vec::new(), Vec::new());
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
