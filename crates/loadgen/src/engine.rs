//! The event loop: one thread that keeps publishers sending and subscribers receiving.

use std::io::ErrorKind;
use std::mem;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use mio::{Events, Poll, Token};

use crate::ledger::Ledger;
use crate::schedule::Schedule;
use crate::wire::{Client, Event, Publisher};

/// A publisher writes this fraction of its window at a time, whatever the broker's speed.
pub const BATCHES_PER_WINDOW: u64 = 10;
const LONGEST_POLL: Duration = Duration::from_millis(10);
/// What has not arrived after this much silence is lost.
const SILENCE_LIMIT: Duration = Duration::from_secs(5);

/// How much the publishers send, as far as their windows allow.
pub enum Pace {
    /// As fast as possible, up to this many messages each.
    UpTo(u64),
    /// On one schedule, in which they take turns. The loop spins, since a timer would add its own
    /// error to the latency.
    Fixed(Schedule),
}

impl Pace {
    pub const FLOOD: Self = Self::UpTo(u64::MAX);
    pub const STOPPED: Self = Self::UpTo(0);
}

pub struct Engine {
    poll: Poll,
    events: Events,
    /// Tokens number the publishers first, then the subscribers.
    publishers: Vec<Publisher>,
    /// Each subscriber comes with its place in the ledger.
    subscribers: Vec<(Client, usize)>,
    /// How many messages one publisher may have undelivered or unconfirmed.
    window: u64,
    /// How many messages of a schedule have been sent.
    turns_taken: u64,
    pub pace: Pace,
    pub ledger: Ledger,
    /// Messages the broker refused to take responsibility for.
    pub rejected: u64,
}

impl Engine {
    /// Shares `window` among the publishers, and sends nothing until `pace` is set.
    pub fn new(mut publishers: Vec<Publisher>, window: u64, size: usize) -> Result<Self> {
        let poll = Poll::new()?;
        for (index, publisher) in publishers.iter_mut().enumerate() {
            publisher.template.set_publisher(index);
            publisher.client.link.register(poll.registry(), Token(index))?;
        }
        Ok(Self {
            poll,
            events: Events::with_capacity(1024),
            window: (window / publishers.len() as u64).max(1),
            ledger: Ledger::new(publishers.len(), size),
            publishers,
            subscribers: Vec::new(),
            turns_taken: 0,
            pace: Pace::STOPPED,
            rejected: 0,
        })
    }

    /// `clients` are to receive every message once between them.
    pub fn add_subscriber(&mut self, clients: impl IntoIterator<Item = Client>) -> Result<()> {
        let place = self.ledger.add_subscriber();
        clients.into_iter().try_for_each(|client| self.add_client(client, place))
    }

    fn add_client(&mut self, client: Client, place: usize) -> Result<()> {
        let index = self.subscribers.len();
        client.link.register(self.poll.registry(), Token(self.publishers.len() + index))?;
        self.subscribers.push((client, place));
        // Deliveries may have been read together with the end of the handshake.
        self.serve_subscriber(index)
    }

    pub fn run_until(&mut self, end: Instant) -> Result<()> {
        self.run(|_, now| now >= end)
    }

    /// Runs until all that `pace` asks for is sent, confirmed and delivered, or nothing moves any
    /// more, or `end`.
    pub fn finish(&mut self, end: Instant) -> Result<()> {
        let mut last_change = (self.progress(), Instant::now());
        self.run(|engine, now| {
            if engine.progress() != last_change.0 {
                last_change = (engine.progress(), now);
            }
            engine.is_finished() || now >= end || now >= last_change.1 + SILENCE_LIMIT
        })
    }

    /// Expects no confirms, since another run has sent the messages.
    pub fn forget_confirms(&mut self) {
        self.publishers.iter_mut().for_each(|publisher| publisher.confirmed = None);
    }

    /// Messages still waiting for the broker's confirmation.
    pub fn unconfirmed(&self) -> u64 {
        let waiting = |(index, publisher): (usize, &Publisher)| {
            Some(self.ledger.sent_by(index).saturating_sub(publisher.confirmed?))
        };
        self.publishers.iter().enumerate().filter_map(waiting).sum()
    }

    fn progress(&self) -> [u64; 3] {
        [self.ledger.sent(), self.ledger.missing(), self.unconfirmed()]
    }

    fn is_finished(&self) -> bool {
        let is_all_sent = match &self.pace {
            Pace::UpTo(limit) => {
                (0..self.publishers.len()).all(|index| self.ledger.sent_by(index) >= *limit)
            }
            Pace::Fixed(schedule) => self.turns_taken == schedule.total(),
        };
        is_all_sent && self.ledger.missing() == 0 && self.unconfirmed() == 0
    }

    fn run(&mut self, mut stop: impl FnMut(&Self, Instant) -> bool) -> Result<()> {
        let timeout = match self.pace {
            Pace::UpTo(_) => LONGEST_POLL,
            Pace::Fixed(_) => Duration::ZERO,
        };
        while let now = Instant::now()
            && !stop(self, now)
        {
            self.step(now, timeout)?;
        }
        Ok(())
    }

    /// Sends what is due, waits up to `timeout` for anything to arrive, and handles that.
    pub fn step(&mut self, now: Instant, timeout: Duration) -> Result<()> {
        match self.pace {
            Pace::UpTo(limit) => {
                for index in 0..self.publishers.len() {
                    self.publish(index, limit)?;
                }
            }
            Pace::Fixed(ref schedule) => self.take_turns(schedule.due(now))?,
        }
        let mut events = mem::replace(&mut self.events, Events::with_capacity(0));
        match self.poll.poll(&mut events, Some(timeout)) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            result => result?,
        }
        for event in &events {
            let Token(token) = event.token();
            match token.checked_sub(self.publishers.len()) {
                Some(index) => self.serve_subscriber(index)?,
                None => self.serve_publisher(token)?,
            }
            ensure!(!event.is_read_closed(), "the broker closed the connection");
        }
        self.events = events;
        Ok(())
    }

    /// Sends until `due` messages are sent in all, or the publisher whose turn it is has to wait.
    fn take_turns(&mut self, due: u64) -> Result<()> {
        let count = self.publishers.len() as u64;
        while self.turns_taken < due {
            let index = self.turns_taken % count;
            self.publish(index as usize, (due - index).div_ceil(count))?;
            if self.ledger.sent_by(index as usize) <= self.turns_taken / count {
                break;
            }
            self.turns_taken += 1;
        }
        Ok(())
    }

    /// Writes batches until `due` messages are sent, or the window or the socket is full.
    fn publish(&mut self, index: usize, due: u64) -> Result<()> {
        let Publisher { client, template, confirmed } = &mut self.publishers[index];
        let batch = self.window.div_ceil(BATCHES_PER_WINDOW);
        let settled = self.ledger.reached_all(index).min(confirmed.unwrap_or(u64::MAX));
        while client.link.is_flushed() {
            let first = self.ledger.sent_by(index);
            let end = due.min(first + batch);
            if end <= first || end > settled + self.window {
                break;
            }
            template.append(first..end, client.link.output());
            self.ledger.record_sent(index, end - first);
            client.link.flush()?;
        }
        Ok(())
    }

    fn serve_publisher(&mut self, index: usize) -> Result<()> {
        let Publisher { client, confirmed, .. } = &mut self.publishers[index];
        client.pump(&mut |event| {
            if let (Event::Confirmed { count, rejected }, Some(total)) = (event, &mut *confirmed) {
                *total += count;
                self.rejected += if rejected { count } else { 0 };
            }
        })
    }

    fn serve_subscriber(&mut self, index: usize) -> Result<()> {
        let (client, place) = &mut self.subscribers[index];
        client.pump(&mut |event| {
            if let Event::Message(body) = event
                && let Some(stamp) = self.ledger.record_received(*place, body)
                && let Pace::Fixed(schedule) = &mut self.pace
            {
                let turn = stamp.sequence * self.publishers.len() as u64 + stamp.publisher as u64;
                schedule.record_arrival(turn, Instant::now());
            }
        })
    }
}
