//! Reading a bridge's two sessions, each as far as the other has room.

use std::mem;
use std::pin::pin;
use std::time::Duration;

use ferrymq_api::LinkState;
use ferrymq_message::Qos;
use ferrymq_mqtt::client::{Client, Event, Granted, PROBE, Publication, Subscription};
use tokio::time::sleep;

use super::far_side::FarSide;
use super::flow::{Flow, receipt};
use super::refused::{self, Refused};
use super::spec::BridgeSpec;
use super::topics::Direction;
use crate::failure::{Failure, THIS_BROKER};
use crate::link::Link;
use crate::pair::exchange_both;

/// During an alarm, so much is read past the first message that has to wait. The acknowledgements
/// among it may be what ends the alarm.
const MAX_HELD_BYTES: usize = 16 << 20;
const ALARM_CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// A far side that does not read is no longer read after so many answers to it.
const MAX_UNSENT_ANSWERS: usize = 1 << 16;

pub(super) enum Ending {
    Stopped,
    /// The far side has turned out to be a FerryMQ.
    OwnKind,
}

pub(super) struct Relay<'a> {
    local: Client,
    far: Client,
    flow: Flow<'a>,
}

impl<'a> Relay<'a> {
    pub(super) fn new(
        link: &'a Link,
        spec: &'a BridgeSpec,
        (local, here): (Client, Granted),
        FarSide { client: mut far, granted, address, needs_probe }: FarSide,
    ) -> Self {
        far.limit_packet_size(spec.max_packet_size);
        let flow = Flow::new(link, spec, address, [here, granted]);
        let mut this = Self { local, far, flow };
        if needs_probe {
            this.unsubscribe(PROBE);
        }
        this
    }

    pub(super) fn subscribe(&mut self, filter: &str, qos: Qos) {
        let id = self.flow.requests.next_id();
        self.flow.requests.subscriptions.insert(id, filter.to_owned());
        self.far.subscribe(id, &Subscription { filter, qos, is_for_bridge: true });
    }

    pub(super) fn unsubscribe(&mut self, filter: &str) {
        self.flow.requests.unsubscriptions += 1;
        self.far.unsubscribe(self.flow.requests.next_id(), filter);
    }

    pub(super) fn is_refused(&self, filter: &str) -> bool {
        self.flow.refused_filters.iter().any(|it| it == filter)
    }

    /// Tells the far side of the bridge's state.
    pub(super) fn notify(&mut self, topic: &str, payload: &[u8]) {
        let (id, qos) =
            (self.flow.requests.next_id(), Qos::AtLeastOnce.min(self.flow.granted.max_qos));
        let retain = self.flow.may_retain();
        let publication = Publication { topic, qos, retain, id, payload, ..Publication::default() };
        let is_sent = self.far.publish(&publication, None);
        self.flow.requests.notification = (is_sent && qos > Qos::AtMostOnce).then_some(id);
    }

    /// Returns once the far side has answered the requests so far. It takes messages meanwhile.
    pub(super) async fn open(&mut self) -> Result<Option<Ending>, Failure> {
        while !self.flow.requests.are_answered() {
            self.wait_for_news().await?;
            if let Some(ending) = self.take_from_far_side()? {
                return Ok(Some(ending));
            }
            self.keep_refused().await?;
        }
        Ok(None)
    }

    /// After `stop` it takes no more messages, and finishes those that it has.
    pub(super) async fn run(&mut self, stop: impl Future<Output = ()>) -> Result<Ending, Failure> {
        let mut stop = pin!(stop);
        loop {
            self.take_from_here()?;
            if let Some(ending) = self.take_from_far_side()? {
                return Ok(ending);
            }
            self.keep_refused().await?;
            let Flow { link, forwarded, outgoing, incoming, is_stopping, .. } = &mut self.flow;
            let (pending, is_stopping) = (outgoing.len() + incoming.len(), *is_stopping);
            link.count(mem::take(forwarded), pending);
            if is_stopping && pending == 0 {
                return Ok(Ending::Stopped);
            }
            tokio::select! {
                news = self.wait_for_news() => news?,
                () = &mut stop, if !is_stopping => self.flow.is_stopping = true,
            }
        }
    }

    pub(super) async fn close(mut self) {
        tokio::join!(self.far.close(), self.local.close());
    }

    /// Lets this broker have the acknowledgements that the far side has sent before it failed.
    pub(super) async fn close_here(mut self) {
        self.local.close().await;
    }

    async fn keep_refused(&mut self) -> Result<(), Failure> {
        if self.flow.refused.is_empty() {
            return Ok(());
        }
        let kept = refused::keep(self.flow.link, mem::take(&mut self.flow.refused)).await?;
        for Refused { direction, receipt: (kind, id), .. } in kept {
            match direction {
                Direction::Out => self.local.acknowledge(kind, id),
                Direction::In => {
                    self.far.acknowledge(kind, id);
                    self.flow.unsent_answers += 1;
                }
            }
        }
        Ok(())
    }

    fn reads_here(&self) -> bool {
        self.far.stream.has_room() && self.flow.requests.are_answered()
    }

    fn reads_far_side(&self) -> bool {
        self.local.stream.has_room()
            && self.flow.held.len() < MAX_HELD_BYTES
            && self.flow.unsent_answers < MAX_UNSENT_ANSWERS
    }

    /// An end is read from only once all its whole packets are taken, which its room may prevent.
    async fn wait_for_news(&mut self) -> Result<(), Failure> {
        let (reads_here, reads_far_side) = (self.reads_here(), self.reads_far_side());
        let streams =
            [(&mut self.local.stream, reads_here), (&mut self.far.stream, reads_far_side)];
        tokio::select! {
            errors = exchange_both(streams) => match errors {
                [Some(error), _] => Err(Failure::of(THIS_BROKER, error)),
                [_, Some(error)] => Err(self.flow.explain(error)),
                [None, None] => Ok(()),
            },
            () = sleep(ALARM_CHECK_INTERVAL), if !self.flow.held.is_empty() => Ok(()),
        }
    }

    fn take_from_here(&mut self) -> Result<(), Failure> {
        while self.reads_here() {
            let Self { local, far, flow } = self;
            let answer =
                match local.next_event().map_err(|error| Failure::of(THIS_BROKER, error))? {
                    None => break,
                    Some(Event::Publish(publication)) => flow.send_out(publication, far),
                    Some(Event::Ack { kind, id, reason }) => {
                        flow.on_ack_from_here(kind, id, reason, far)?
                    }
                    Some(_) => None,
                };
            if let Some((kind, id)) = answer {
                local.acknowledge(kind, id);
            }
        }
        Ok(())
    }

    fn take_from_far_side(&mut self) -> Result<Option<Ending>, Failure> {
        if self.far.stream.has_room() {
            self.flow.unsent_answers = 0;
        }
        let link = self.flow.link;
        if !self.flow.held.is_empty() && link.broker().alarms.admit_message().is_ok() {
            self.local.stream.output.extend(mem::take(&mut self.flow.held));
            link.set_state(LinkState::Running);
        }
        while self.reads_far_side() {
            let Self { local, far, flow } = self;
            let answer =
                match far.next_event().map_err(|error| Failure::of(&flow.address, error))? {
                    None => break,
                    Some(Event::Publish(it))
                        if it.topic == PROBE && flow.granted.broker_id.is_none() =>
                    {
                        if !flow.requests.are_answered() {
                            return Ok(Some(Ending::OwnKind));
                        }
                        receipt(&it)
                    }
                    Some(Event::Publish(publication)) => flow.take_in(publication, local),
                    Some(Event::TooLarge { qos }) => {
                        flow.note_too_large(qos);
                        None
                    }
                    Some(Event::Ack { kind, id, reason }) => {
                        flow.on_ack_from_far_side(kind, id, reason, local)?;
                        None
                    }
                    Some(Event::SubAck { id, reason }) => {
                        flow.on_suback(id, reason);
                        None
                    }
                    Some(Event::UnsubAck) => {
                        flow.requests.unsubscriptions =
                            flow.requests.unsubscriptions.saturating_sub(1);
                        None
                    }
                    Some(Event::PingResp) => None,
                };
            if let Some((kind, id)) = answer {
                far.acknowledge(kind, id);
                flow.unsent_answers += 1;
            }
        }
        Ok(None)
    }
}
