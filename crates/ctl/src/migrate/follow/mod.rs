//! `--follow`: both brokers serve, while clients move one at a time.
//!
//! A message is routed on the broker that it is published to, so both keep the same bindings. Shovels
//! of this broker then take it to where its queue has consumers. A queue that only one broker has gets
//! a mirror on the other, with its bindings. Each round starts from what the brokers have, so the
//! command can be run again after a crash.

mod brokers;
mod shovels;
mod topology;
mod vhost;

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use self::brokers::Brokers;
use self::topology::OWN_PREFIX;
pub(super) use self::topology::is_own;
use self::vhost::{Left, Phase, Vhost};
use super::address::Address;
use super::amqp::CONNECTION_NAME;
use super::interrupt;
use super::source::{Source, Unreachable};
use crate::Control;
use crate::http::{items, text};
use crate::output::{print, remark};

/// A new binding gets the other broker's messages only from the next round on, so rounds follow each
/// other closely. The pause is as long as the last round, which leaves the source's API half idle.
const MIN_PAUSE: Duration = Duration::from_millis(20);
/// How often what is left is printed, and how long a first or last round that has failed waits.
const REPORT_INTERVAL: Duration = Duration::from_secs(1);
/// How long the mirrors get to run empty at the end.
const ENDING_TIME: Duration = Duration::from_secs(60);

/// Returns after Ctrl-C, once all that it has made is gone. It fails if the source still has consumers.
pub(super) fn run(
    source: &Source,
    amqp: &Address,
    here: &Control,
    vhost: Option<&str>,
) -> Result<()> {
    let brokers = Brokers { source, amqp, here };
    let mut vhosts = open_vhosts(brokers, vhost)?;
    interrupt::listen()?;
    let first = sound_round(&mut vhosts, Phase::Following).and_then(|it| describe(source, &it));
    let mut last_line = first.inspect_err(|_| _ = end(&mut vhosts))?;
    _ = print("Both brokers are live. Move the clients one at a time, and press Ctrl-C to end.");
    _ = print(&last_line);
    while !interrupt::is_requested() {
        // Either broker may be restarting, and the shovels see that through.
        let outcome = follow_until_report(&mut vhosts).and_then(|it| describe(source, &it));
        let line =
            outcome.as_ref().map_or_else(|error| format!("Warning: {error:#}"), String::clone);
        match outcome {
            _ if line == last_line => {}
            Ok(_) => _ = print(&line),
            Err(_) => remark(&line),
        }
        last_line = line;
    }
    let left = end(&mut vhosts).context("cannot end; run this again")?;
    interrupt::forget();
    ensure!(
        left.consumers == 0,
        "the brokers are apart again, and the source still has {} consumer(s); its messages stay there",
        left.consumers
    );
    Ok(())
}

/// Takes down what a command that was killed has left.
pub(super) fn clean_up(
    source: &Source,
    amqp: &Address,
    here: &Control,
    vhost: Option<&str>,
) -> Result<()> {
    let shovels = here.get("/api/parameters/shovel")?;
    if items(&shovels).iter().any(|it| is_own(text(&it["name"]))) {
        end(&mut open_vhosts(Brokers { source, amqp, here }, vhost)?)?;
    }
    Ok(())
}

/// One that the user may not enter is named, and left out.
fn open_vhosts<'a>(brokers: Brokers<'a>, chosen: Option<&str>) -> Result<Vec<Vhost<'a>>> {
    let mut vhosts = Vec::new();
    for name in brokers.source.vhosts(chosen)? {
        match brokers.source.open(brokers.amqp, &name) {
            Ok(connection) => vhosts.push(Vhost::new(brokers, name, connection)),
            Err(error) if chosen.is_some() || error.is::<Unreachable>() => return Err(error),
            Err(error) => {
                remark(format_args!("Warning: the virtual host {name} is left out: {error:#}"))
            }
        }
    }
    Ok(vhosts)
}

fn round(vhosts: &mut [Vhost], phase: Phase) -> Result<Left> {
    let mut left = Left::default();
    let outcomes: Vec<_> = vhosts.iter_mut().map(|it| it.align(phase, &mut left)).collect();
    outcomes.into_iter().collect::<Result<()>>().map(|()| left)
}

/// Returns the outcome of the last round.
fn follow_until_report(vhosts: &mut [Vhost]) -> Result<Left> {
    let report_time = Instant::now() + REPORT_INTERVAL;
    loop {
        let start = Instant::now();
        let outcome = round(vhosts, Phase::Following);
        thread::sleep(start.elapsed().clamp(MIN_PAUSE, REPORT_INTERVAL));
        if Instant::now() >= report_time || interrupt::is_requested() {
            return outcome;
        }
    }
}

/// A round fails if a client deletes something just then, so it gets several tries.
fn sound_round(vhosts: &mut [Vhost], phase: Phase) -> Result<Left> {
    const TRIES: usize = 5;
    for _ in 1..TRIES {
        if let Ok(left) = round(vhosts, phase) {
            return Ok(left);
        }
        thread::sleep(REPORT_INTERVAL);
    }
    round(vhosts, phase)
}

fn end(vhosts: &mut [Vhost]) -> Result<Left> {
    let deadline = Instant::now() + ENDING_TIME;
    loop {
        let left = sound_round(vhosts, Phase::Ending)?;
        if !left.has_own_objects {
            return Ok(left);
        }
        ensure!(Instant::now() < deadline, "messages still wait in the queues {OWN_PREFIX}*");
        thread::sleep(REPORT_INTERVAL / 4);
    }
}

fn describe(source: &Source, Left { messages, queues, .. }: &Left) -> Result<String> {
    const MAX_NAMED: usize = 5;
    let connections =
        source.get("/api/connections?columns=user,peer_host,protocol,client_properties")?;
    let is_client = |it: &&Value| {
        let name = text(&it["client_properties"]["connection_name"]);
        name != CONNECTION_NAME
            && !name.contains(OWN_PREFIX)
            && !text(&it["protocol"]).starts_with("Direct")
    };
    let name = |it: &Value| format!("{} from {}", text(&it["user"]), text(&it["peer_host"]));
    let mut clients: Vec<_> = items(&connections).iter().filter(is_client).map(name).collect();
    let count = clients.len();
    clients.sort();
    clients.dedup();
    let more = if clients.len() > MAX_NAMED { ", …" } else { "" };
    clients.truncate(MAX_NAMED);
    let named = if count == 0 { String::new() } else { format!(" ({}{more})", clients.join(", ")) };
    Ok(format!(
        "Left at the source: {count} connection(s){named}, and {messages} message(s) in {queues} queue(s)."
    ))
}
