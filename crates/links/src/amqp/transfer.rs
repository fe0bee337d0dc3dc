//! Moving messages from a queue at one end to the other end, in order.

use std::future::pending;
use std::pin::Pin;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ferrymq_amqp::client::{Delivery, Event, answers_no_request, out_of_turn};
use ferrymq_amqp::codec::{Binding, Consume, Method, Publish};
use ferrymq_api::LinkState;
use ferrymq_message::Table;
use ferrymq_net::ClientError;
use tokio::time::{Instant, sleep, timeout};

use super::end::AmqpEnd;
use super::unconfirmed::Unconfirmed;
use crate::backoff::Backoff;
use crate::failure::Failure;
use crate::fields::Fields;
use crate::link::Link;
use crate::pair::exchange_both;

const USUAL_PREFETCH: u16 = 1000;
/// A full queue mostly has room again soon.
const AFTER_NACK: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_secs(1));
/// For this long after a refusal, a message is sent only once the last is confirmed. A queue that is
/// nearly full could otherwise refuse one, and take the next.
const LOCKSTEP_TIME: Duration = Duration::from_secs(10);
/// How often the demand is looked at: soon after messages have come, and then less and less.
const DEMAND_CHECKS: Backoff = Backoff::new(Duration::from_millis(2), Duration::from_millis(200));
/// How long the two ends get to close after a failure.
const CLOSING_TIME: Duration = Duration::from_secs(1);
/// The code with which a broker closes its connections as it stops.
const CONNECTION_FORCED: u16 = 320;
/// An exchange that is deleted and made again has lost the binding, and nothing tells the link.
const REBIND_INTERVAL: Duration = Duration::from_secs(5);

/// When a message is acknowledged at its source.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum AckMode {
    OnConfirm,
    OnPublish,
    NoAck,
}

/// The keys that shovels and upstreams have in common.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct TransferSpec {
    pub ack_mode: AckMode,
    pub prefetch: u16,
    /// Whether the user has said how many messages may be on their way.
    pub has_own_prefetch: bool,
    /// This is `None` for a link that does not connect again.
    pub reconnect: Option<Backoff>,
    /// Whether a message for a queue by its name is dropped, and not held, if that queue is missing.
    pub drops_unroutable: bool,
}

impl TransferSpec {
    /// A prefetch of zero is as much as there may be.
    pub(crate) fn read(fields: &mut Fields, prefetch_key: &str) -> Result<Self, String> {
        let modes = [
            ("on-confirm", AckMode::OnConfirm),
            ("on-publish", AckMode::OnPublish),
            ("no-ack", AckMode::NoAck),
        ];
        let prefetch = fields.number(prefetch_key, 0..=u16::MAX)?;
        Ok(Self {
            ack_mode: fields.choice("ack-mode", &modes)?.unwrap_or(AckMode::OnConfirm),
            prefetch: match prefetch {
                None => USUAL_PREFETCH,
                Some(0) => u16::MAX,
                Some(count) => count,
            },
            has_own_prefetch: prefetch.is_some(),
            reconnect: Backoff::starting_at(fields.number("reconnect-delay", 0..=u32::MAX)?),
            drops_unroutable: false,
        })
    }
}

pub(crate) type BoxFuture<'a> = Pin<Box<dyn Future<Output = ()> + Send + 'a>>;

/// What a kind of link does with each message.
pub(crate) trait Forwarding: Send {
    /// Whether [`has_demand`](Self::has_demand) can change.
    const FOLLOWS_DEMAND: bool = false;

    /// Connects to the destination again, and declares what it needs.
    fn reopen_destination(&mut self) -> impl Future<Output = Result<AmqpEnd, Failure>> + Send;

    /// Makes what the destination needs for this message, if anything is missing.
    fn prepare(&mut self, _delivery: &Delivery) -> Option<BoxFuture<'_>> {
        None
    }

    /// The message as the destination is to get it, if it is to get it.
    fn rewrite<'a>(&'a mut self, delivery: Delivery<'a>) -> Option<Delivery<'a>>;

    /// So many more of the messages are acknowledged at the source.
    fn note_acknowledged(&mut self, _count: u64) {}

    /// Whether messages are to be taken from the source now.
    fn has_demand(&self) -> Result<bool, Failure> {
        Ok(true)
    }
}

/// The link's consumer at the source.
pub(crate) struct Consumer<'a> {
    pub queue: &'a str,
    pub tag: &'a str,
    pub arguments: Table<'a>,
    /// The exchange and the key by which the link's own queue is fed.
    pub binding: Option<[&'a str; 2]>,
}

pub(crate) struct Transfer<'a, F> {
    link: &'a Link,
    spec: TransferSpec,
    consumer: Consumer<'a>,
    forwarding: F,
    source: AmqpEnd,
    destination: AmqpEnd,
    unconfirmed: Unconfirmed,
    /// How many more messages are to be acknowledged, if there is an end to that.
    pub remaining: Option<u64>,
    is_consuming: bool,
    is_stopping: bool,
    /// The next message is too large. Hanging up would count against the delivery limit of all that
    /// have been sent, so the link stays connected.
    is_held_up: bool,
    next_rebind: Instant,
    lockstep_until: Option<Instant>,
    /// These two start again with each message that is forwarded.
    after_nack: Backoff,
    after_loss: Option<Backoff>,
}

/// What has interrupted the flow.
enum Interruption {
    OfSource(Failure),
    OfDestination(Failure),
    /// The destination has refused a message, and has answered all that it was sent.
    Nack,
}

impl<'a, F: Forwarding> Transfer<'a, F> {
    /// Connect to the destination first. A link that cannot deliver then takes nothing.
    pub(crate) fn new(
        link: &'a Link,
        spec: TransferSpec,
        consumer: Consumer<'a>,
        forwarding: F,
        [source, destination]: [AmqpEnd; 2],
    ) -> Self {
        Self {
            link,
            spec,
            consumer,
            forwarding,
            source,
            destination,
            unconfirmed: Unconfirmed::default(),
            remaining: None,
            is_consuming: false,
            is_stopping: false,
            is_held_up: false,
            next_rebind: Instant::now() + REBIND_INTERVAL,
            lockstep_until: None,
            after_nack: AFTER_NACK,
            after_loss: spec.reconnect,
        }
    }

    /// Succeeds once the link has been asked to stop, or nothing is remaining.
    pub(crate) async fn run(&mut self) -> Result<(), Failure> {
        let outcome = self.run_until_closing().await;
        let closing =
            async { tokio::join!(self.destination.client.close(), self.source.client.close()) };
        if outcome.is_ok() {
            _ = closing.await;
        } else {
            _ = timeout(CLOSING_TIME, closing).await;
        }
        self.link.count(0, 0);
        outcome
    }

    async fn run_until_closing(&mut self) -> Result<(), Failure> {
        self.start_destination().await?;
        self.start_source().await?;
        self.link.note_running();
        loop {
            match self.flow().await {
                Ok(()) => return Ok(()),
                Err(Interruption::OfSource(failure)) => return Err(failure),
                Err(_) if self.is_stopping => return Ok(()),
                Err(Interruption::OfDestination(failure)) => {
                    self.replace_destination(failure).await?
                }
                Err(Interruption::Nack) => {
                    let name = &self.destination.name;
                    self.note_refusal(&Failure::new(format_args!(
                        "{name} refuses a message, as a full queue does"
                    )));
                    let wait = self.after_nack.next_wait();
                    self.wait_at_source(wait).await?;
                    // This lets a FerryMQ take messages again, which has refused all since the first.
                    self.destination.client.send(&Method::ConfirmSelect { no_wait: true });
                    self.unconfirmed.rewind();
                }
            }
        }
    }

    async fn start_destination(&mut self) -> Result<(), Failure> {
        self.link.report(|it| it.destination = Some(self.destination.uri.to_string()));
        if self.spec.ack_mode == AckMode::OnConfirm {
            self.destination.call(&Method::ConfirmSelect { no_wait: false }).await?;
            if self.needs_lockstep() {
                tracing::info!(
                    link = ?self.link.to_string(),
                    "a shovel sends one message at a time, which keeps their order at a full queue \
                     of another kind of broker; src-prefetch-count lets it send more"
                );
            }
        }
        Ok(())
    }

    /// Nothing tells whether a queue of another kind of broker has a limit, and a full one may refuse
    /// a message and take the next. Only waiting for each confirm keeps the order there.
    fn needs_lockstep(&self) -> bool {
        !self.destination.client.server_refuses_in_order && !self.spec.has_own_prefetch
    }

    async fn start_source(&mut self) -> Result<(), Failure> {
        self.link.report(|it| it.source = Some(self.source.uri.to_string()));
        let most = self.remaining.and_then(|it| u16::try_from(it).ok()).unwrap_or(u16::MAX);
        let prefetch_count = self.spec.prefetch.min(most);
        self.source
            .call(&Method::BasicQos { prefetch_size: 0, prefetch_count, global: false })
            .await?;
        if self.wants_messages()? {
            self.source.call(&consume(&self.consumer, self.spec.ack_mode, false)).await?;
            self.is_consuming = true;
        }
        Ok(())
    }

    /// The source keeps its connection, so that nothing counts as delivered twice there.
    async fn replace_destination(&mut self, failure: Failure) -> Result<(), Failure> {
        self.acknowledge();
        // The messages that are held have been rewritten already, so the link starts anew.
        if failure.is_about_user_id() && !self.link.moves_user_id.swap(true, Ordering::Relaxed) {
            return Err(failure);
        }
        let keeps_messages = self.spec.ack_mode == AckMode::OnConfirm;
        let Some(backoff) = self.after_loss.as_mut().filter(|_| keeps_messages) else {
            return Err(failure);
        };
        let wait = backoff.next_wait();
        if failure.code.is_some_and(|code| code != CONNECTION_FORCED) {
            self.note_refusal(&failure);
        } else {
            self.link.note_error(&failure);
            self.link.set_state(LinkState::Down);
        }
        _ = timeout(CLOSING_TIME, self.destination.client.close()).await;
        self.wait_at_source(wait).await?;
        if self.link.stop.initialized() {
            return Err(failure);
        }
        self.destination = tokio::select! {
            opened = self.forwarding.reopen_destination() => opened?,
            error = self.source.client.stream.idle() => return Err(Failure::of(&self.source.name, error)),
        };
        self.unconfirmed.start_over();
        self.start_destination().await?;
        if self.link.state() == Some(LinkState::Down) {
            self.link.note_running();
        }
        Ok(())
    }

    fn note_refusal(&mut self, failure: &Failure) {
        self.link.note_error(failure);
        self.link.set_state(LinkState::Blocked);
        self.lockstep_until = Some(Instant::now() + LOCKSTEP_TIME);
    }

    async fn wait_at_source(&mut self, wait: Duration) -> Result<(), Failure> {
        tokio::select! {
            () = sleep(wait) => Ok(()),
            _ = self.link.stop.wait() => Ok(()),
            error = self.source.client.stream.idle() => Err(Failure::of(&self.source.name, error)),
        }
    }

    async fn flow(&mut self) -> Result<(), Interruption> {
        let mut demand_checks = DEMAND_CHECKS;
        loop {
            self.is_stopping = self.link.stop.initialized();
            self.take_confirms().map_err(Interruption::OfDestination)?;
            loop {
                self.send();
                self.acknowledge();
                if !self.take_deliveries().await.map_err(Interruption::OfSource)? {
                    break;
                }
                demand_checks.reset();
            }
            self.follow_demand().map_err(Interruption::OfSource)?;
            if self.unconfirmed.has_refused() && !self.unconfirmed.has_in_flight() {
                return Err(Interruption::Nack);
            }
            if self.unconfirmed.len() == 0 && (self.is_stopping || self.remaining == Some(0)) {
                return Ok(());
            }
            let demand_check = F::FOLLOWS_DEMAND.then(|| demand_checks.next_wait());
            let rebind = self.rebind_if_due();
            self.wait_for_news(demand_check.or(rebind)).await?;
        }
    }

    /// Returns how long it is until the next time.
    fn rebind_if_due(&mut self) -> Option<Duration> {
        let ([exchange, key], now) = (self.consumer.binding?, Instant::now());
        if self.next_rebind <= now {
            self.next_rebind = now + REBIND_INTERVAL;
            if self.source.client.stream.has_room() {
                let (destination, source, arguments) =
                    (self.consumer.queue.into(), exchange.into(), Table::default());
                self.source.client.send(&Method::QueueBind(Binding {
                    destination,
                    source,
                    key,
                    no_wait: true,
                    arguments,
                }));
            }
        }
        Some(self.next_rebind - now)
    }

    async fn wait_for_news(&mut self, at_most: Option<Duration>) -> Result<(), Interruption> {
        let reads_source = self.takes_deliveries();
        let (source, destination) = (&mut self.source, &mut self.destination);
        let streams =
            [(&mut source.client.stream, reads_source), (&mut destination.client.stream, true)];
        let timer = async {
            match at_most {
                Some(wait) => sleep(wait).await,
                None => pending().await,
            }
        };
        tokio::select! {
            biased;
            errors = exchange_both(streams) => match errors {
                [Some(error), _] => Err(Interruption::OfSource(Failure::of(&source.name, error))),
                [_, Some(error)] => Err(Interruption::OfDestination(Failure::of(&destination.name, error))),
                [None, None] => Ok(()),
            },
            _ = self.link.stop.wait(), if !self.is_stopping => Ok(()),
            () = timer => Ok(()),
        }
    }

    /// A source may ignore the prefetch, so the link keeps to that by itself too. With nothing held it
    /// always reads, and so sees heartbeats and a hang-up.
    fn takes_deliveries(&self) -> bool {
        let held = self.unconfirmed.len();
        !self.is_stopping
            && !self.is_held_up
            && held < self.spec.prefetch.into()
            && self.remaining.is_none_or(|it| (held as u64) < it)
            && self.unconfirmed.has_room()
            && self.source.client.stream.has_room()
    }

    /// Returns whether there were any.
    async fn take_deliveries(&mut self) -> Result<bool, Failure> {
        let mut has_taken = false;
        while self.takes_deliveries() {
            let AmqpEnd { client, name, .. } = &mut self.source;
            let event = match client.next_event() {
                Err(error @ ClientError::TooLarge { .. }) => {
                    self.link.note_error(&Failure::of(name, error));
                    self.link.set_state(LinkState::Blocked);
                    self.is_held_up = true;
                    break;
                }
                event => event.map_err(|error| Failure::of(name, error))?,
            };
            match event {
                None => break,
                Some(Event::Delivery(delivery)) => {
                    if let Some(preparing) = self.forwarding.prepare(&delivery) {
                        preparing.await;
                    }
                    self.unconfirmed.push(delivery.tag, self.forwarding.rewrite(delivery));
                    has_taken = true;
                }
                Some(Event::Method(Method::BasicCancel { .. })) => {
                    let queue = self.consumer.queue;
                    return Err(Failure::new(format_args!(
                        "{name} no longer serves the queue '{queue}'"
                    )));
                }
                Some(Event::Method(_) | Event::Returned | Event::Nothing) => {}
            }
        }
        Ok(has_taken)
    }

    fn take_confirms(&mut self) -> Result<(), Failure> {
        let AmqpEnd { client, name, .. } = &mut self.destination;
        while let Some(event) = client.next_event().map_err(|error| Failure::of(name, error))? {
            match event {
                Event::Method(Method::BasicAck { tag, multiple }) => {
                    self.unconfirmed.confirm(tag, multiple, true);
                }
                Event::Method(Method::BasicNack { tag, multiple, .. }) => {
                    self.unconfirmed.confirm(tag, multiple, false);
                }
                Event::Method(Method::ConnectionBlocked { reason }) => {
                    self.link.note_error(&format_args!("{name} holds publishers back: {reason}"));
                    self.link.set_state(LinkState::Blocked);
                }
                Event::Method(Method::ConnectionUnblocked) => {
                    self.link.set_state(LinkState::Running)
                }
                // A return comes before its confirm, and does not say which message it is.
                Event::Returned => return Err(Failure::no_queue_at(name)),
                Event::Method(method) if answers_no_request(&method) => {}
                Event::Method(method) => return Err(Failure::of(name, out_of_turn(&method))),
                Event::Delivery(_) | Event::Nothing => {}
            }
        }
        Ok(())
    }

    fn send(&mut self) {
        let is_confirmed = self.spec.ack_mode == AckMode::OnConfirm;
        self.lockstep_until.take_if(|until| *until < Instant::now());
        let is_in_lockstep = self.lockstep_until.is_some() || self.needs_lockstep();
        let client = &mut self.destination.client;
        while client.stream.has_room()
            && !self.unconfirmed.has_refused()
            && !(is_in_lockstep && self.unconfirmed.has_in_flight())
            && let Some([exchange, key, properties, body]) =
                self.unconfirmed.next_to_send(is_confirmed)
        {
            // A message for a queue by its name is lost if that queue has gone.
            let mandatory = exchange.is_empty() && !self.spec.drops_unroutable;
            client.publish(
                Publish { exchange, key, mandatory, immediate: false },
                properties,
                body,
            );
        }
    }

    fn acknowledge(&mut self) {
        let finished = self.unconfirmed.take_finished();
        self.link.count(finished.forwarded, self.unconfirmed.len());
        if finished.count == 0 {
            return;
        }
        if let Some(remaining) = &mut self.remaining {
            *remaining -= finished.count;
            self.link.report(|it| it.remaining = Some(*remaining));
        }
        if self.spec.ack_mode != AckMode::NoAck {
            self.source.client.send(&Method::BasicAck { tag: finished.last_tag, multiple: true });
        }
        self.after_nack.reset();
        self.after_loss = self.spec.reconnect;
        self.forwarding.note_acknowledged(finished.count);
        if !self.is_held_up {
            self.link.set_state(LinkState::Running);
        }
    }

    fn wants_messages(&self) -> Result<bool, Failure> {
        let has_all = self.remaining.is_some_and(|it| it <= self.unconfirmed.len() as u64);
        Ok(!(has_all || self.is_stopping) && self.forwarding.has_demand()?)
    }

    fn follow_demand(&mut self) -> Result<(), Failure> {
        let wants_messages = self.wants_messages()?;
        if wants_messages != self.is_consuming && self.source.client.stream.has_room() {
            self.is_consuming = wants_messages;
            self.source.client.send(&if wants_messages {
                consume(&self.consumer, self.spec.ack_mode, true)
            } else {
                Method::BasicCancel { tag: self.consumer.tag.as_bytes(), no_wait: true }
            });
        }
        Ok(())
    }
}

fn consume<'a>(consumer: &Consumer<'a>, ack_mode: AckMode, no_wait: bool) -> Method<'a> {
    Method::BasicConsume(Consume {
        queue: consumer.queue.into(),
        tag: consumer.tag.as_bytes(),
        no_ack: ack_mode == AckMode::NoAck,
        no_wait,
        arguments: consumer.arguments,
        ..Consume::default()
    })
}
