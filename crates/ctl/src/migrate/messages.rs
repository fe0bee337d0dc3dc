//! Going through the source's queues, and reporting what moved and what did not.

use std::collections::HashSet;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::Value;

use super::address::Address;
use super::age::Ages;
use super::amqp::Connection;
use super::batch::Batch;
use super::interrupt;
use super::inventory::{self, Inventory, limit};
use super::queue::{self, Fetch};
use super::source::{Source, Unreachable};
use super::stream::{self, Bookmark};
use crate::http::{if_found, path, text};
use crate::output::{Printable, print};
use crate::{Control, Error};

/// A message can expire into a queue that was emptied a moment ago, so queues are visited again.
const ROUNDS: usize = 3;
const CANCEL_TIMEOUT: Duration = Duration::from_secs(10);
const BAR: &str = "{bar:30} {human_pos}/{human_len} messages, {eta} left  {wide_msg}";

struct Queue {
    vhost: String,
    name: String,
    /// A stream has none, since it is copied.
    fetch: Option<Fetch>,
    /// After how many milliseconds without use the source deletes it.
    expires: Option<u64>,
    ages: Ages,
    moved: u64,
    /// How many messages were ready at the source, when last seen.
    left: u32,
    /// Why it is not visited again.
    skip_reason: Option<String>,
}

impl Queue {
    fn new(listed: &Value) -> Self {
        let fetch = match text(&listed["type"]) {
            "stream" => None,
            "quorum" => Some(Fetch::ByConsumer),
            _ => Some(Fetch::ByGet),
        };
        let [vhost, name] = ["vhost", "name"].map(|key| text(&listed[key]).to_owned());
        let expires = limit(listed, "expires");
        let ages = Ages::default();
        Self { vhost, name, fetch, expires, ages, moved: 0, left: 0, skip_reason: None }
    }

    /// What keeps the queue from being finished, as far as AMQP has shown.
    fn why_unfinished(&self) -> Option<String> {
        match &self.skip_reason {
            Some(skip_reason) => Some(format!("not finished: {skip_reason}")),
            None if self.left > 0 && self.fetch.is_some() => {
                Some(format!("{} still at the source", self.left))
            }
            None => None,
        }
    }
}

struct Migration<'a> {
    source: &'a Source,
    amqp: &'a Address,
    broker: &'a Control,
    progress: &'a ProgressBar,
    /// The open connection, with the name of its virtual host.
    connection: Option<(String, Connection)>,
}

pub(super) fn move_all(
    source: &Source,
    amqp: &Address,
    broker: &Control,
    vhost: Option<&str>,
) -> Result<()> {
    let started = Instant::now();
    let listed = Inventory::take(source, vhost)?.queues;
    let (exclusive, shared): (Vec<_>, Vec<_>) =
        listed.iter().partition(|queue| queue["exclusive"] == true);
    let mut queues: Vec<_> = shared.into_iter().map(Queue::new).collect();
    // With their consumers stopped, the source is about to delete those that expire.
    queues.sort_by_cached_key(|it| {
        (it.expires.unwrap_or(u64::MAX), it.vhost.clone(), it.name.clone())
    });

    interrupt::listen()?;
    let progress = ProgressBar::new(0).with_style(ProgressStyle::with_template(BAR)?);
    let mut migration = Migration { source, amqp, broker, progress: &progress, connection: None };
    let outcome = migration.run(&mut queues);
    migration.disconnect();
    progress.finish_and_clear();

    report(&queues);
    if !exclusive.is_empty() {
        let count = exclusive.len();
        _ = print(format_args!(
            "Passed over {count} exclusive queue(s), which only their owners can read."
        ));
    }
    let moved: u64 = queues.iter().map(|queue| queue.moved).sum();
    let seconds = started.elapsed().as_secs_f64();
    _ = print(format_args!("Moved {moved} message(s) in {seconds:.1} s."));
    outcome?;
    if listed.iter().any(inventory::keeps_dead_letters) {
        inventory::await_fresh_totals();
    }
    check_nothing_stays(source, vhost, &queues)
}

fn report(queues: &[Queue]) {
    for queue @ Queue { vhost, name, fetch, moved, .. } in queues {
        let done = format!("{name} in {vhost}: {moved} {}", fetch.map_or("copied", |_| "moved"));
        // The exit code must tell of the migration, whether or not anyone reads this.
        match queue.why_unfinished() {
            Some(rest) => _ = print(format_args!("{done}, {rest}")),
            None if *moved > 0 => _ = print(done),
            None => {}
        }
    }
}

fn check_nothing_stays(source: &Source, vhost: Option<&str>, queues: &[Queue]) -> Result<()> {
    let mut unfinished = queues.iter().filter(|queue| queue.why_unfinished().is_some()).count();
    let accounted_for: HashSet<_> = queues
        .iter()
        .filter(|queue| queue.why_unfinished().is_some() || queue.fetch.is_none())
        .map(|queue| (queue.vhost.as_str(), queue.name.as_str()))
        .collect();
    if !interrupt::is_requested() {
        for line in inventory::leftovers(source, vhost, &accounted_for)? {
            _ = print(line);
            unfinished += 1;
        }
    }
    if interrupt::is_requested() {
        bail!("interrupted; run this again to move the rest");
    }
    if unfinished > 0 {
        bail!("messages may remain in {unfinished} place(s); see to them, and run this again");
    }
    Ok(())
}

impl Migration<'_> {
    fn run(&mut self, queues: &mut [Queue]) -> Result<()> {
        self.visit(queues, Self::count)?;
        for round in 0..ROUNDS {
            let is_due = |queue: &Queue| match queue.fetch {
                Some(_) => queue.left > 0,
                None => round == 0,
            };
            let due = queues.iter().filter(|queue| queue.skip_reason.is_none() && is_due(queue));
            if due.clone().next().is_none() {
                break;
            }
            let expected: u64 = due.map(|queue| u64::from(queue.left)).sum();
            self.progress.set_length(self.progress.position() + expected);
            self.visit(
                queues,
                |migration, it| if is_due(it) { migration.transfer(it) } else { Ok(()) },
            )?;
            self.visit(queues, Self::count)?;
        }
        Ok(())
    }

    /// What goes wrong with one queue does not hold up the others, unless a broker is gone.
    fn visit(
        &mut self,
        queues: &mut [Queue],
        step: impl Fn(&mut Self, &mut Queue) -> Result<()>,
    ) -> Result<()> {
        for queue in queues.iter_mut().filter(|queue| queue.skip_reason.is_none()) {
            if interrupt::is_requested() {
                break;
            }
            let Err(error) = step(self, queue) else { continue };
            self.disconnect();
            match error.downcast_ref() {
                Some(Error::Refused { reason, .. }) => {
                    queue.skip_reason = Some(format!("this broker refused a message: {reason}"));
                }
                Some(_) => return Err(error.context("lost touch with this broker")),
                None if error.is::<Unreachable>() => return Err(error),
                None => queue.skip_reason = Some(format!("{error:#}")),
            }
        }
        Ok(())
    }

    fn count(&mut self, queue: &mut Queue) -> Result<()> {
        let source = self.connect(&queue.vhost)?;
        let mut depth = source.depth(&queue.name)?;
        let deadline = Instant::now() + CANCEL_TIMEOUT;
        // A quorum queue counts our cancelled consumer until it has synced the acknowledgements.
        while depth.consumers > 0
            && queue.moved > 0
            && queue.fetch.is_some()
            && Instant::now() < deadline
        {
            thread::sleep(CANCEL_TIMEOUT / 1000);
            depth = source.depth(&queue.name)?;
        }
        queue.left = depth.ready;
        // They would share the messages with us, and may give back those that they hold.
        if depth.consumers > 0 && queue.fetch.is_some() {
            queue.skip_reason =
                Some(format!("it has {} consumer(s) at the source", depth.consumers));
        }
        Ok(())
    }

    fn transfer(&mut self, queue: &mut Queue) -> Result<()> {
        let broker = self.broker;
        let vhost = &queue.vhost;
        let name = &queue.name;
        if if_found(broker.get(path!("/api/queues/{}/{}", vhost, name)))?.is_none() {
            bail!("this broker has no such queue");
        }
        self.progress.set_message(Printable(name).to_string());
        let mut batch = Batch::new(broker, vhost, name, self.progress, &mut queue.ages);
        let outcome = match queue.fetch {
            Some(fetch) => queue::drain(self.connect(vhost)?, name, fetch, queue.left, &mut batch),
            None => self.copy_stream(&Bookmark { broker, vhost, stream: name }, &mut batch),
        };
        queue.moved += batch.stored;
        queue.left = queue.left.saturating_sub(batch.stored.try_into().unwrap_or(u32::MAX));
        outcome
    }

    fn copy_stream(&mut self, bookmark: &Bookmark, batch: &mut Batch) -> Result<()> {
        let end = stream::find_end(self.connect(bookmark.vhost)?, bookmark.stream)?;
        self.disconnect();
        if let Some(end) = end {
            stream::copy(self.connect(bookmark.vhost)?, end, bookmark, batch)?;
            self.disconnect();
        }
        Ok(())
    }

    fn connect(&mut self, vhost: &str) -> Result<&mut Connection> {
        let open = match self.connection.take_if(|(open, _)| open == vhost) {
            Some(open) => open,
            None => {
                self.disconnect();
                (vhost.to_owned(), self.source.open(self.amqp, vhost)?)
            }
        };
        Ok(&mut self.connection.insert(open).1)
    }

    fn disconnect(&mut self) {
        if let Some((_, connection)) = self.connection.take() {
            connection.close();
        }
    }
}
