//! A connection that has logged in: which packet does what, and which packets may have to wait.

use std::sync::Arc;

use ferrymq_broker::{Inbox, Outcome, Ticket, Value};
use ferrymq_net::{Output, Peer};

use super::browsing::{Browsing, reply_if_missing};
use super::message::{self, TRANSACTION};
use super::packet::{Packet, flag, kind};
use super::reconnect::Registration;
use super::reply::{Answer, Reply, Request};
use super::sessions::{self, Sessions};
use super::transactions::Transactions;
use crate::client::{Client, Sent};
use crate::client_id::Sharing;
use crate::destination::Destination;
use crate::envelope::BodyKind;
use crate::fault::{Fault, Status};
use crate::subscription::selector_arguments;

pub(super) struct Connected {
    pub client: Client,
    inbox: Arc<Inbox>,
    sessions: Sessions,
    transactions: Transactions,
    browsing: Browsing,
    /// The client's GOODBYE, and what must be safe before it is answered.
    goodbye: Option<(Request, Ticket)>,
    has_logged_refusal: bool,
    _registration: Registration,
}

pub(super) enum Handled {
    Reply(Reply),
    /// The reply comes later, or there is none.
    NoReply,
    /// The packet is one for [`Connected::perform`].
    MayWait,
}

impl Connected {
    pub(super) fn new(client: Client, inbox: Arc<Inbox>) -> Self {
        let user = client.link.principal().clone();
        Self {
            _registration: client.service.jms_connections.register(client.id, user, inbox.clone()),
            sessions: Sessions::new(client.id),
            client,
            inbox,
            transactions: Transactions::default(),
            browsing: Browsing::default(),
            goodbye: None,
            has_logged_refusal: false,
        }
    }

    /// Whether the next packet has to wait for the last one's answer.
    pub(super) fn is_waiting(&self) -> bool {
        self.goodbye.is_some() || self.browsing.is_reading()
    }

    /// Returns the client's GOODBYE, once all that came before it is safe.
    pub(super) fn safe_goodbye(&self) -> Option<Request> {
        let (request, ticket) = self.goodbye?;
        (ticket <= self.client.link.last_safe()).then_some(request)
    }

    /// Handles the packets that need not wait.
    pub(super) fn handle(&mut self, packet: &Packet) -> Result<Handled, Fault> {
        let Self { client, inbox, sessions, transactions, browsing, .. } = self;
        let reply = match packet.kind {
            number if let Some(kind) = BodyKind::from_number(number) => {
                let sent = self.try_send(packet, kind);
                if matches!(sent, Ok(Sent::NeedsDestination)) {
                    return Ok(Handled::MayWait);
                }
                self.finish_send(packet, sent.map(drop))?
            }
            kind::ACKNOWLEDGE | kind::REDELIVER => {
                match (sessions::outcome(packet), packet.item_number(TRANSACTION)) {
                    (Outcome::Acknowledge, Some(id)) => {
                        sessions.acknowledge_in(&mut transactions.open(id)?.transaction, packet)?
                    }
                    (outcome, _) => sessions.settle(packet, outcome, &mut client.link)?,
                }
            }
            kind::RESUME_FLOW => sessions.resume_flow(packet, &mut client.link),
            kind::START | kind::STOP => sessions.start_or_stop(packet, &mut client.link),
            kind::CREATE_SESSION => sessions.create(client)?,
            kind::DESTROY_SESSION => {
                if let Some(session) = packet.id_of("JMQSessionID") {
                    transactions.roll_back_session(
                        session,
                        &mut client.link,
                        &mut sessions.consumers,
                    );
                    sessions.destroy(session, &mut client.link);
                }
                Reply::ok()
            }
            kind::DELETE_PRODUCER | kind::PING => Reply::ok(),
            kind::VERIFY_DESTINATION => {
                selector_arguments(packet.text("JMQSelector"))?;
                reply_if_missing(client, &packet.destination()?).unwrap_or_else(Reply::ok)
            }
            kind::BROWSE => {
                return Ok(browsing
                    .list(packet, client, inbox)?
                    .map_or(Handled::NoReply, Handled::Reply));
            }
            kind::DELIVER => {
                return browsing.fetch(packet, client, inbox).map(|()| Handled::NoReply);
            }
            kind::START_TRANSACTION => transactions.start(packet, &client.service)?,
            kind::END_TRANSACTION => transactions.end(packet)?,
            kind::GENERATE_UID => {
                Reply::ok().int("JMQQuantity", 1).body(client.service.new_id().to_be_bytes().into())
            }
            kind::GET_LICENSE => Reply::ok().with("imq.enable_failover", Value::text("true")),
            kind::PING_REPLY => return Ok(Handled::NoReply),
            _ => return Ok(Handled::MayWait),
        };
        Ok(Handled::Reply(reply))
    }

    /// Handles all other packets. Returns `None` if the reply comes later.
    pub(super) async fn perform(&mut self, packet: &Packet<'_>) -> Result<Option<Reply>, Fault> {
        let Self { client, sessions, transactions, .. } = self;
        client.link.flush();
        let consumers = &mut sessions.consumers;
        let reply = match packet.kind {
            number if let Some(kind) = BodyKind::from_number(number) => {
                let sent = self.create_and_send(packet, kind).await;
                self.finish_send(packet, sent)?
            }
            kind::ADD_CONSUMER => sessions.add_consumer(packet, client).await?,
            kind::DELETE_CONSUMER => sessions.delete_consumer(packet, client).await?,
            // A message says where it goes, so nothing is kept for a producer.
            kind::ADD_PRODUCER => {
                let id = client.service.new_id();
                client.check_producer(&packet.destination()?).await?;
                Reply::ok().long("JMQProducerID", id)
            }
            kind::CREATE_DESTINATION => self.create_destination(&packet.destination()?).await?,
            kind::DESTROY_DESTINATION => {
                client.delete_temporary(&packet.destination()?).await?;
                Reply::ok()
            }
            kind::PREPARE_TRANSACTION => {
                transactions.prepare(packet, &mut client.link, consumers).await?
            }
            kind::COMMIT_TRANSACTION => {
                transactions.commit(packet, &mut client.link, consumers).await?
            }
            kind::ROLLBACK_TRANSACTION => {
                transactions.roll_back(packet, &mut client.link, consumers).await?
            }
            kind::RECOVER_TRANSACTION => Transactions::recover(packet, &mut client.link).await,
            kind::SET_CLIENT_ID => self.set_client_id(packet).await?,
            kind::GOODBYE => {
                transactions.detach_ended_branches(&mut client.link, consumers);
                sessions.stop_all();
                self.goodbye = Some((packet.into(), client.link.barrier()));
                return Ok(None);
            }
            other => {
                return Err(Status::NotImplemented
                    .because(format_args!("FerryMQ has no packet of type {other}")));
            }
        };
        Ok(Some(reply))
    }

    pub(super) fn deliver(&mut self, out: &mut Output) -> Result<(), Fault> {
        self.browsing.advance(&self.inbox, self.client.link.now(), out);
        self.sessions.deliver(&mut self.client, &self.inbox, out)
    }

    /// A send that is not persistent asks for no reply, so only the log can say that it failed.
    pub(super) fn log_first_refusal(&mut self, fault: &Fault, peer: &Peer) {
        if !std::mem::replace(&mut self.has_logged_refusal, true) {
            tracing::warn!(peer = %peer.address, cause = ?fault.reason, "refused a JMS request that wants no reply");
        }
    }

    fn try_send(&mut self, packet: &Packet, kind: BodyKind) -> Result<Sent, Fault> {
        let transaction = self.transactions.named_by_message(packet)?;
        let max_body = self.client.service.broker.max_message_size();
        let (to, mut envelope) = message::decode(packet, kind, max_body)?;
        self.client.try_send(&to, &mut envelope, transaction.map(|it| &mut it.transaction.staged))
    }

    async fn create_and_send(&mut self, packet: &Packet<'_>, kind: BodyKind) -> Result<(), Fault> {
        let transaction = self.transactions.named_by_message(packet)?;
        let max_body = self.client.service.broker.max_message_size();
        let (to, mut envelope) = message::decode(packet, kind, max_body)?;
        self.client
            .create_and_send(&to, &mut envelope, transaction.map(|it| &mut it.transaction.staged))
            .await
    }

    fn finish_send(&mut self, packet: &Packet, sent: Result<(), Fault>) -> Answer {
        let wants_reply = packet.has(flag::WANTS_REPLY);
        match (&sent, self.transactions.named_by_message(packet)?) {
            (Ok(()), None) if wants_reply => _ = self.client.link.confirmation(),
            // The sender does not hear of the failure, and so must not be able to commit without it.
            (Err(fault), Some(open)) if !wants_reply => open.mark_rollback_only(&fault.reason),
            _ => {}
        }
        sent.map(|()| Reply::ok())
    }

    async fn create_destination(&mut self, destination: &Destination) -> Answer {
        if destination.is_temporary() {
            self.client.create_temporary(destination).await?;
        } else {
            self.client.ensure_exists(destination).await?;
        }
        // Another connection may have made it a moment ago, and the reply speaks for that too.
        self.client.link.topology(|_| ());
        Ok(Reply::ok())
    }

    async fn set_client_id(&mut self, packet: &Packet<'_>) -> Answer {
        self.client.set_client_id(None);
        if let Some(name) = packet.text("JMQClientID") {
            let sharing =
                if packet.is_true("JMQShare") { Sharing::Shared } else { Sharing::Exclusive };
            let service = &self.client.service;
            let client_id = service.client_ids.claim(&service.broker, name, sharing).await?;
            self.client.set_client_id(Some(client_id));
        }
        Ok(Reply::ok())
    }
}

impl Drop for Connected {
    fn drop(&mut self) {
        self.transactions
            .detach_ended_branches(&mut self.client.link, &mut self.sessions.consumers);
    }
}
