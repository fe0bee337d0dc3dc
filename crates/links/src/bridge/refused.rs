//! The queue of the messages that one side of a bridge would never take.
//!
//! Left at their source they would hold all others up, and acknowledged there they would be lost.

use ferrymq_message::{MAX_NAME_LEN, Value};
use ferrymq_mqtt::client::{AckKind, Publication};
use ferrymq_queue::QueueSpec;

use super::session;
use super::topics::Direction;
use crate::amqp::own_queue::own_queue_arguments;
use crate::failure::{Failure, THIS_BROKER};
use crate::link::Link;

/// No more messages get a copy while the copies have this much.
const MAX_COPIED_BYTES: usize = 16 << 20;

pub(super) struct Refused {
    pub direction: Direction,
    pub packet: Vec<u8>,
    /// What its sender is told once the queue has it.
    pub receipt: (AckKind, u16),
}

/// The room for copies of the messages that are on their way, and may yet be refused.
#[derive(Default)]
pub(super) struct Copies {
    bytes: usize,
}

impl Copies {
    pub(super) fn make(&mut self, message: &Publication) -> Option<Vec<u8>> {
        let packet = (self.bytes < MAX_COPIED_BYTES).then(|| message.to_packet())?;
        self.bytes += packet.len();
        Some(packet)
    }

    pub(super) fn take(&mut self, copy: &mut Option<Vec<u8>>) -> Option<Vec<u8>> {
        copy.take().inspect(|it| self.bytes -= it.len())
    }
}

pub(super) fn queue_name(link: &Link) -> String {
    let mut name = format!("mqtt-bridge-refused.{}", link.key.name);
    name.truncate(name.floor_char_boundary(MAX_NAME_LEN));
    name
}

/// Returns those that are now on disk. One that this broker cannot store stays at its source.
pub(super) async fn keep(link: &Link, mut messages: Vec<Refused>) -> Result<Vec<Refused>, Failure> {
    if messages.iter().any(|it| it.direction == Direction::In)
        && let Err(alarm) = link.broker().alarms.admit_message()
    {
        let text = format_args!("{THIS_BROKER} holds publishers back: {alarm}");
        return Err(Failure::new(text).into_refusal());
    }
    let (mut gateway, queue) = (session::gateway(link, link.maker.unlimited())?, queue_name(link));
    let mut arguments = own_queue_arguments("bridge");
    arguments.push("x-queue-type", Value::text("quorum"));
    arguments.push("x-delivery-limit", Value::Integer(-1));
    let spec = QueueSpec { durable: true, arguments, ..QueueSpec::default() };
    if link.broker().catalog.queue(&link.key.vhost, &queue).is_none() {
        gateway.declare_named_queue(&queue, spec).await?;
    }
    messages.retain(|it| {
        let outcome = ferrymq_mqtt::adopt_queued(&mut gateway, &queue, &it.packet);
        let note =
            |cause: &_| link.note_error(&format_args!("a message is left at its source: {cause}"));
        outcome.inspect_err(note).is_ok()
    });
    if !gateway.sync().await {
        return Err(Failure::new(format_args!("the queue '{queue}' is down")));
    }
    Ok(messages)
}
