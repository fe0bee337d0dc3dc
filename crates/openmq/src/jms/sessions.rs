//! Sessions and their consumers: starting and stopping, credit, acknowledgement and redelivery.

use std::collections::HashMap;

use ferrymq_broker::Gateway;
use ferrymq_message::codec::{Cursor, Malformed};
use ferrymq_net::Output;
use ferrymq_queue::{ConsumerId, Inbox, Outcome};

use super::message;
use super::packet::{Packet, flag, kind};
use super::reply::{Answer, Reply};
use crate::client::Client;
use crate::consumers::{Consumers, JmsTransaction};
use crate::destination::Domain;
use crate::envelope::fingerprint;
use crate::error::{OpenMqError, Status};
use crate::message_id::MessageId;
use crate::subscription::SubscribeOptions;

const MAX_SESSIONS: usize = 65_536;
const NO_ACKNOWLEDGE: i64 = 32_768;
/// This is Open MQ's value, so that one consumer's buffer does not take all that the others could share.
const SHARED_WINDOW: usize = 5;
/// The values of `JMQAckType`, and one of `JMQDeadReason`.
const UNDELIVERABLE: i64 = 1;
const DEAD: i64 = 2;
const EXPIRED: i64 = 1;

pub(super) struct Sessions {
    numbering: Numbering,
    pub consumers: Consumers<MessageId, Flow>,
    /// This has an entry for each session.
    is_session_started: HashMap<u64, bool>,
    /// Whether the connection as a whole is started.
    is_started: bool,
}

/// Where a connection's consumer ids start. A client that reconnects replaces its old ids one by one
/// in a single table, so a new id that equals an old one would cost it a consumer.
#[derive(Clone, Copy)]
struct Numbering(u64);

impl Numbering {
    fn id_of(self, consumer: ConsumerId) -> u64 {
        self.0 + u64::from(consumer)
    }

    fn consumer(self, id: u64) -> ConsumerId {
        id.wrapping_sub(self.0).into()
    }

    /// The messages that an acknowledgement or a redelivery names.
    fn blocks(self, body: &[u8]) -> Result<Vec<(ConsumerId, MessageId)>, Malformed> {
        let block = |block| {
            let mut block = Cursor::new(block);
            Ok((self.consumer(block.u64()?), MessageId(block.array()?)))
        };
        body.chunks(40).map(block).collect()
    }
}

/// What decides whether a consumer is sent a message.
pub(super) struct Flow {
    session: Option<u64>,
    /// How many more messages the client has room for. `None` is any number.
    credit: Option<usize>,
}

impl Sessions {
    pub(super) fn new(connection: u64) -> Self {
        Self {
            numbering: Numbering(fingerprint(&connection.to_be_bytes()) >> 2),
            consumers: Consumers::default(),
            is_session_started: HashMap::new(),
            is_started: false,
        }
    }

    pub(super) fn create(&mut self, client: &Client) -> Answer {
        if self.is_session_started.len() == MAX_SESSIONS {
            return Err(
                Status::Full.because(format_args!("a connection may have {MAX_SESSIONS} sessions"))
            );
        }
        let id = client.service.new_id();
        self.is_session_started.insert(id, true);
        Ok(Reply::ok().long("JMQSessionID", id))
    }

    pub(super) fn destroy(&mut self, session: u64, gateway: &mut Gateway) {
        self.is_session_started.remove(&session);
        let of_session = self.consumers.iter().filter(|(_, it)| it.front.session == Some(session));
        for consumer in of_session.map(|(consumer, _)| consumer).collect::<Vec<_>>() {
            self.consumers.close(gateway, consumer, 0, Outcome::Requeue);
        }
    }

    /// Handles START and STOP, of one session or of the whole connection.
    pub(super) fn start_or_stop(&mut self, packet: &Packet, gateway: &mut Gateway) -> Reply {
        let is_started = packet.kind == kind::START;
        match packet.id_of("JMQSessionID") {
            Some(session) => {
                _ = self.is_session_started.entry(session).and_modify(|it| *it = is_started)
            }
            None => self.is_started = is_started,
        }
        gateway.resume_consumers();
        Reply::ok()
    }

    /// The client's number replaces the credit.
    pub(super) fn resume_flow(&mut self, packet: &Packet, gateway: &mut Gateway) -> Reply {
        if let Some(id) = packet.id_of("JMQConsumerID")
            && let Some(entry) = self.consumers.get(self.numbering.consumer(id))
        {
            entry.front.credit = window(packet);
            gateway.resume_consumers();
        }
        Reply::ok()
    }

    pub(super) async fn add_consumer(
        &mut self,
        packet: &Packet<'_>,
        client: &mut Client,
    ) -> Answer {
        let destination = packet.destination()?;
        let durable_name = packet.text("JMQDurableName");
        // The instances of a clustered container share each subscription of their client id.
        let is_clustered = packet.is_true("JMQShare") && destination.domain == Domain::Topic;
        let own_name = destination.name.clone();
        let options = SubscribeOptions {
            selector: packet.text("JMQSelector"),
            no_local: packet.is_true("JMQNoLocal"),
            name: durable_name
                .or(packet.text("JMQSharedSubscriptionName"))
                .or(is_clustered.then_some(&own_name)),
            is_durable: durable_name.is_some(),
            is_shared: packet.is_true("JMQJMSShare") || is_clustered,
            acknowledges: packet.number("JMQAckMode") != Some(NO_ACKNOWLEDGE),
        };
        let source = client.subscribe(destination, options.name.unwrap_or("jms"), &options).await?;
        let credit = if options.is_shared {
            Some(window(packet).unwrap_or(usize::MAX).min(SHARED_WINDOW))
        } else {
            window(packet)
        };
        let flow = Flow { session: packet.id_of("JMQSessionID"), credit };
        let id = self.numbering.id_of(self.consumers.add(source, &options, flow));
        let size = credit.map_or(-1, |it| it as i32);
        Ok(Reply::ok().long("JMQConsumerID", id).int("JMQSize", size))
    }

    /// The body names the last message that the application saw. Those after it were only in the
    /// client's buffer, and go back as if they had never left.
    pub(super) async fn delete_consumer(
        &mut self,
        packet: &Packet<'_>,
        client: &mut Client,
    ) -> Answer {
        let Some(id) = packet.id_of("JMQConsumerID") else {
            client.unsubscribe(packet.text("JMQDurableName").unwrap_or_default()).await?;
            return Ok(Reply::ok());
        };
        let consumer = self.numbering.consumer(id);
        let last_seen =
            packet.body.first_chunk().and_then(|id| self.serial(consumer, MessageId(*id)));
        let first_unseen = last_seen.map_or(0, |serial| serial + 1);
        self.consumers.close(&mut client.gateway, consumer, first_unseen, Outcome::PutBack);
        Ok(Reply::ok().long("JMQConsumerID", id))
    }

    /// Settles the messages that `packet` names. One that is not held any more is passed over.
    pub(super) fn settle(
        &mut self,
        packet: &Packet,
        outcome: Outcome,
        gateway: &mut Gateway,
    ) -> Answer {
        for (consumer, id) in self.numbering.blocks(packet.body)? {
            let serial = self.serial(consumer, id);
            self.consumers.settle(gateway, consumer, serial.as_slice(), outcome);
        }
        Ok(Reply::ok())
    }

    pub(super) fn acknowledge_in(
        &mut self,
        transaction: &mut JmsTransaction,
        packet: &Packet,
    ) -> Answer {
        for (consumer, id) in self.numbering.blocks(packet.body)? {
            let serial = self.serial(consumer, id);
            self.consumers.acknowledge_in(transaction, consumer, serial.as_slice());
        }
        Ok(Reply::ok())
    }

    pub(super) fn deliver(
        &mut self,
        client: &mut Client,
        inbox: &Inbox,
        out: &mut Output,
    ) -> Result<(), OpenMqError> {
        while out.has_room()
            && let Some(id) = inbox.next_ready()
        {
            let Some(Flow { session, credit }) = self.consumers.get(id).map(|it| &it.front) else {
                continue;
            };
            let is_started = self.is_started
                && session.is_none_or(|it| self.is_session_started.get(&it) != Some(&false));
            let limit = if is_started { credit.unwrap_or(usize::MAX) } else { 0 };
            let is_active = self.consumers.deliver(client, id, limit, |flow, outgoing| {
                flow.credit = flow.credit.map(|credit| credit - 1);
                // The client asks for more only after a delivery that says so.
                let flags = if flow.credit == Some(0) { flag::PAUSED } else { 0 };
                message::write(outgoing, self.numbering.id_of(id), flags, out);
                outgoing.envelope.id
            });
            if !is_active {
                return Err(
                    Status::NotFound.because("the destination of a consumer has been deleted")
                );
            }
        }
        Ok(())
    }

    fn serial(&mut self, consumer: ConsumerId, message: MessageId) -> Option<u64> {
        self.consumers.get(consumer)?.find(&message)
    }
}

/// What an ACKNOWLEDGE or a REDELIVER does with the messages that it names.
pub(super) fn outcome(packet: &Packet) -> Outcome {
    if packet.kind == kind::REDELIVER {
        return if packet.is_true("JMQSetRedelivered") {
            Outcome::Requeue
        } else {
            Outcome::PutBack
        };
    }
    match (packet.number("JMQAckType"), packet.number("JMQDeadReason")) {
        (Some(UNDELIVERABLE), _) => Outcome::Requeue,
        // The message expired in the client's buffer, and goes where the queue sends what expires.
        (Some(DEAD), Some(EXPIRED)) => Outcome::Reject,
        (Some(DEAD), _) => Outcome::RejectToDeadMessageQueue,
        _ => Outcome::Acknowledge,
    }
}

/// Returns the credit that a packet grants, or `None` for no limit.
fn window(packet: &Packet) -> Option<usize> {
    packet.number("JMQSize").filter(|size| *size > 0).map(|size| size.min(i32::MAX.into()) as usize)
}
