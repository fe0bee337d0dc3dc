//! A connection that has logged in: which packet does what, and which packets may have to wait.

use std::sync::Arc;

use ferrymq_broker::PublishOutcome;
use ferrymq_message::Value;
use ferrymq_net::Output;
use ferrymq_queue::{Inbox, Outcome};
use ferrymq_task::Timers;

use super::admin_service;
use super::browsing::{Browsing, reply_if_missing};
use super::message::{self, TRANSACTION};
use super::offer::Offer;
use super::open_branches::{BranchRequest, BranchRequests};
use super::packet::{Packet, flag, kind};
use super::reconnect::Registration;
use super::reply::{Answer, Reply};
use super::sessions::{self, Sessions};
use super::transactions::Transactions;
use crate::client::{Client, UnfinishedSend};
use crate::client_id::Sharing;
use crate::destination::Destination;
use crate::envelope::BodyKind;
use crate::error::{OpenMqError, Status};
use crate::shut_down::ShutDown;
use crate::subscription::selector_arguments;

pub(super) struct Connected {
    pub client: Client,
    inbox: Arc<Inbox>,
    sessions: Sessions,
    transactions: Transactions,
    browsing: Browsing,
    offer: Offer,
    /// This is `None` once the connection has shut down.
    registration: Option<Registration>,
}

pub(super) enum Handled {
    Reply(Reply),
    /// The reply comes later, or there is none.
    NoReply,
    /// The packet is one for [`Connected::perform`].
    Await(Continuation),
    /// Nothing has been done. The packet is handled again once what it needs has been fetched.
    NeedsFetch,
}

/// What remains to be done for a packet that may have to wait.
pub(super) enum Continuation {
    Send(BodyKind, UnfinishedSend),
    Request,
    AdminRequest,
}

impl Connected {
    pub(super) fn new(client: Client, inbox: Arc<Inbox>, offer: Offer) -> Self {
        let user = client.gateway.principal().clone();
        Self {
            registration: Some(client.service.jms_connections.register(
                client.id,
                user,
                inbox.clone(),
            )),
            sessions: Sessions::new(client.id),
            client,
            transactions: Transactions::new(BranchRequests::new(inbox.clone())),
            inbox,
            browsing: Browsing::default(),
            offer,
        }
    }

    /// Whether the next packet has to wait for the last one's answer.
    pub(super) fn is_waiting(&self) -> bool {
        self.browsing.is_reading()
    }

    /// Whether the client has said goodbye. It closes the socket itself.
    pub(super) fn is_closed(&self) -> bool {
        self.registration.is_none()
    }

    /// Handles the packets that need not wait.
    pub(super) fn handle(&mut self, packet: &Packet) -> Result<Handled, OpenMqError> {
        let Self { client, sessions, transactions, browsing, .. } = self;
        let reply = match packet.kind {
            _ if admin_service::is_request(packet) => {
                self.check_admin_service()?;
                return Ok(Handled::Await(Continuation::AdminRequest));
            }
            number if let Some(kind) = BodyKind::from_number(number) => {
                match self.try_send(packet, kind) {
                    Ok(Some(unfinished)) => {
                        return Ok(Handled::Await(Continuation::Send(kind, unfinished)));
                    }
                    sent => self.answer_send(packet, sent.map(drop))?,
                }
            }
            kind::ACKNOWLEDGE | kind::REDELIVER => {
                match (sessions::outcome(packet), packet.item_number(TRANSACTION)) {
                    (Outcome::Acknowledge, Some(id)) => {
                        sessions.acknowledge_in(&mut transactions.open(id)?.transaction, packet)?
                    }
                    (outcome, _) => sessions.settle(packet, outcome, &mut client.gateway)?,
                }
            }
            kind::RESUME_FLOW => sessions.resume_flow(packet, &mut client.gateway),
            kind::START | kind::STOP => sessions.start_or_stop(packet, &mut client.gateway),
            kind::CREATE_SESSION => sessions.create(client)?,
            kind::DESTROY_SESSION => {
                if let Some(session) = packet.id_of("JMQSessionID") {
                    transactions.roll_back_session(
                        session,
                        &mut client.gateway,
                        &mut sessions.consumers,
                    );
                    sessions.destroy(session, &mut client.gateway);
                }
                Reply::ok()
            }
            kind::DELETE_PRODUCER | kind::PING => Reply::ok(),
            kind::VERIFY_DESTINATION => {
                selector_arguments(packet.text("JMQSelector"))?;
                reply_if_missing(client, &packet.destination()?).unwrap_or_else(Reply::ok)
            }
            kind::BROWSE | kind::DELIVER if browsing.must_fetch_missing(packet, client) => {
                return Ok(Handled::NeedsFetch);
            }
            kind::BROWSE => {
                return Ok(browsing.list(packet, client)?.map_or(Handled::NoReply, Handled::Reply));
            }
            kind::DELIVER => {
                return browsing.fetch(packet, client).map(|()| Handled::NoReply);
            }
            kind::START_TRANSACTION => transactions.start(packet, client)?,
            kind::END_TRANSACTION => transactions.end(packet)?,
            kind::GENERATE_UID => {
                Reply::ok().int("JMQQuantity", 1).body(client.service.new_id().to_be_bytes().into())
            }
            kind::GET_LICENSE => Reply::ok().with("imq.enable_failover", Value::text("true")),
            kind::PING_REPLY => return Ok(Handled::NoReply),
            _ => return Ok(Handled::Await(Continuation::Request)),
        };
        Ok(Handled::Reply(reply))
    }

    pub(super) async fn perform(
        &mut self,
        packet: &Packet<'_>,
        continuation: Continuation,
    ) -> Answer {
        self.client.gateway.flush();
        match continuation {
            Continuation::Send(kind, unfinished) => {
                let sent = self.finish_send(packet, kind, unfinished).await;
                self.answer_send(packet, sent)
            }
            Continuation::Request => self.perform_request(packet).await,
            Continuation::AdminRequest => {
                admin_service::serve(&mut self.client, packet).await.map(|()| Reply::ok())
            }
        }
    }

    pub(super) fn next_branch_request(&self) -> Option<BranchRequest> {
        self.transactions.next_request()
    }

    /// Does what another connection asks of one of this connection's XA branches.
    pub(super) async fn act_on_branch(
        &mut self,
        BranchRequest { xid, action, answer }: BranchRequest,
    ) {
        let gateway = &mut self.client.gateway;
        let outcome = self.transactions.act_on(&xid, action, gateway, &mut self.sessions.consumers);
        _ = answer.send(outcome.await);
    }

    fn check_admin_service(&self) -> Result<(), OpenMqError> {
        if !self.offer.admin {
            return Err(Status::Forbidden.because("this port does not have the admin service"));
        }
        admin_service::authorize(&self.client.service.broker, self.client.gateway.principal())
    }

    async fn perform_request(&mut self, packet: &Packet<'_>) -> Answer {
        let Self { client, sessions, transactions, .. } = self;
        let consumers = &mut sessions.consumers;
        let reply = match packet.kind {
            kind::ADD_CONSUMER => sessions.add_consumer(packet, client).await?,
            kind::DELETE_CONSUMER => sessions.delete_consumer(packet, client).await?,
            // A message says where it goes, so nothing is kept for a producer.
            kind::ADD_PRODUCER => {
                let id = client.service.new_id();
                match packet.destination()? {
                    queue if admin_service::is_admin_queue(&queue) => self.check_admin_service()?,
                    destination => client.check_producer(&destination).await?,
                }
                Reply::ok().long("JMQProducerID", id)
            }
            kind::CREATE_DESTINATION => self.create_destination(&packet.destination()?).await?,
            kind::DESTROY_DESTINATION => {
                client.delete_temporary(&packet.destination()?).await?;
                Reply::ok()
            }
            kind::PREPARE_TRANSACTION => transactions.prepare(packet, client, consumers).await?,
            kind::COMMIT_TRANSACTION => transactions.commit(packet, client, consumers).await?,
            kind::ROLLBACK_TRANSACTION => transactions.roll_back(packet, client, consumers).await?,
            kind::RECOVER_TRANSACTION => Transactions::recover(packet, &mut client.gateway).await?,
            kind::SET_CLIENT_ID => self.set_client_id(packet).await?,
            // What the reply tells the client must be so by then: its client id is free again.
            kind::GOODBYE => {
                self.client.gateway.note_goodbye();
                self.shut_down().await;
                Reply::ok()
            }
            other => {
                return Err(Status::NotImplemented
                    .because(format_args!("FerryMQ has no packet of type {other}")));
            }
        };
        Ok(reply)
    }

    pub(super) fn deliver(&mut self, out: &mut Output) -> Result<(), OpenMqError> {
        self.browsing.advance(&self.inbox, self.client.gateway.now(), out);
        self.sessions.deliver(&mut self.client, &self.inbox, out)
    }

    fn try_send(
        &mut self,
        packet: &Packet,
        kind: BodyKind,
    ) -> Result<Option<UnfinishedSend>, OpenMqError> {
        let transaction = self.transactions.named_by_message(packet)?;
        let max_body = self.client.service.broker.settings.max_message_size as usize;
        let (to, mut envelope) = message::decode(packet, kind, max_body)?;
        self.client.try_send(&to, &mut envelope, transaction.map(|it| &mut it.transaction.staged))
    }

    async fn finish_send(
        &mut self,
        packet: &Packet<'_>,
        kind: BodyKind,
        unfinished: UnfinishedSend,
    ) -> Result<(), OpenMqError> {
        let transaction = self.transactions.named_by_message(packet)?;
        let max_body = self.client.service.broker.settings.max_message_size as usize;
        let (to, mut envelope) = message::decode(packet, kind, max_body)?;
        self.client
            .finish_send(
                unfinished,
                &to,
                &mut envelope,
                transaction.map(|it| &mut it.transaction.staged),
            )
            .await
    }

    fn answer_send(&mut self, packet: &Packet, sent: Result<(), OpenMqError>) -> Answer {
        let wants_reply = packet.has(flag::WANTS_REPLY);
        match (&sent, self.transactions.named_by_message(packet)?) {
            (Ok(()), None) if wants_reply => {
                self.client.gateway.confirm_ticket(&PublishOutcome::Routed);
            }
            // The sender does not hear of the failure, and so must not be able to commit without it.
            (Err(error), Some(open)) if !wants_reply => open.mark_rollback_only(&error.reason),
            _ => {}
        }
        sent.map(|()| Reply::ok())
    }

    async fn create_destination(&mut self, destination: &Destination) -> Answer {
        if admin_service::is_admin_queue(destination) {
            self.check_admin_service()?;
        } else if destination.is_temporary() {
            self.client.create_temporary(destination).await?;
        } else {
            self.client.ensure_exists(destination).await?;
        }
        // Another connection may have made it a moment ago, and the reply speaks for that too.
        self.client.gateway.view_topology(|_| ()).await;
        Ok(Reply::ok())
    }

    async fn set_client_id(&mut self, packet: &Packet<'_>) -> Answer {
        self.client.release_client_id().await;
        if let Some(name) = packet.text("JMQClientID") {
            let sharing =
                if packet.is_true("JMQShare") { Sharing::Shared } else { Sharing::Exclusive };
            let service = &self.client.service;
            let client_id = service.client_ids.claim(&service.broker, name, sharing).await?;
            self.client.set_client_id(client_id);
        }
        Ok(Reply::ok())
    }
}

impl ShutDown for Connected {
    async fn shut_down(&mut self) {
        self.transactions
            .detach_ended_branches(&mut self.client.gateway, &mut self.sessions.consumers)
            .await;
        self.client.shut_down().await;
        self.registration = None;
    }

    fn timers(&self) -> &Timers {
        &self.client.service.broker.timers
    }
}
