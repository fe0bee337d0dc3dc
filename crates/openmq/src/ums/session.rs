//! What a login stands for: a client of the core, with one consumer and perhaps a transaction.

use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use ferrymq_access::Principal;
use ferrymq_broker::{ClientInfo, Gateway, Protocol, Ticket};
use ferrymq_login::Peer;
use ferrymq_message::TableBuf;
use ferrymq_queue::{CloseReason, ConsumerId, Inbox, Outcome};
use ferrymq_replication::Cluster;
use tokio::time::timeout;

use crate::Service;
use crate::client::Client;
use crate::consumers::{Consumers, JmsTransaction, Rollback};
use crate::destination::Destination;
use crate::envelope::{BodyKind, DEFAULT_PRIORITY, Envelope, fingerprint};
use crate::error::{OpenMqError, Status};
use crate::subscription::SubscribeOptions;

/// This limits the wait for a disk that has stopped answering.
pub(super) const SYNC_TIME: Duration = Duration::from_secs(30);
/// One transaction may receive this many messages.
const MAX_RECEIVED: usize = 100_000;

/// Dropping a session rolls its transaction back.
pub(super) struct Session {
    client: Client,
    inbox: Arc<Inbox>,
    /// Messages go by number, counted in `offered`.
    consumers: Consumers<u64, ()>,
    offered: u64,
    /// The consumer is sent nothing between receives.
    consumer: Option<(Destination, ConsumerId)>,
    /// A transacted session's transaction, and how many messages that has received.
    transaction: Option<(JmsTransaction, usize)>,
    has_ended: bool,
}

/// A receive under way. Its message goes back to its place unless it is acknowledged.
pub(super) struct Receive<'a> {
    session: &'a mut Session,
    consumer: ConsumerId,
    serial: Option<u64>,
}

impl Session {
    pub(super) async fn open(
        service: &Arc<Service>,
        principal: Principal,
        mechanism: &'static str,
        peer: &Peer,
        is_transacted: bool,
    ) -> Result<Self, OpenMqError> {
        // A session is not tied to the connection that it was opened on.
        let peer = Peer { inbox: Arc::default(), ..peer.clone() };
        let client_info = ClientInfo {
            protocol: &Protocol { name: "Open MQ UMS", label: "ums" },
            mechanism,
            client_id: None,
            properties: TableBuf::default(),
            heartbeat: 0,
            frame_max: 0,
            channel_max: 0,
        };
        let gateway =
            Gateway::connect(&service.broker, principal, service.vhost(), &peer, client_info)
                .await?;
        Ok(Self {
            client: Client::new(gateway, service.clone(), service.new_id()),
            inbox: peer.inbox,
            consumers: Consumers::default(),
            offered: 0,
            consumer: None,
            transaction: is_transacted.then(|| (JmsTransaction::new(service.new_id()), 0)),
            has_ended: false,
        })
    }

    /// A sid needs no escaping in a URL, and its second part is 128 bits that nobody can guess.
    pub(super) fn new_sid(&self) -> String {
        let broker = &self.client.service.broker;
        let node = Cluster::of(broker).map(|it| node_suffix(it.name())).unwrap_or_default();
        format!("{}-{}{node}", self.client.id, broker.ids.unique_name())
    }

    pub(super) fn principal(&self) -> &Principal {
        self.client.gateway.principal()
    }

    /// Waits until the session has been closed. Gives the cause, unless a caller has been told of it.
    pub(super) fn ended(&self) -> impl Future<Output = Option<CloseReason>> + use<> {
        let inbox = (!self.has_ended).then(|| self.inbox.clone());
        async move { Some(ferrymq_net::closed(&*inbox?).await) }
    }

    pub(super) async fn send(
        &mut self,
        to: &Destination,
        kind: BodyKind,
        body: &[u8],
    ) -> Result<(), OpenMqError> {
        let admitted = self.client.gateway.core().alarms.admit_message();
        admitted.map_err(|alarm| Status::Full.because(format_args!("the broker is {alarm}")))?;
        let mut envelope = Envelope {
            id: self.client.new_message_id(),
            kind,
            is_persistent: true,
            priority: DEFAULT_PRIORITY,
            body: body.into(),
            ..Envelope::default()
        };
        let transaction = self.transaction.as_mut().map(|(transaction, _)| &mut transaction.staged);
        self.client
            .send(to, &mut envelope, transaction)
            .await
            .inspect_err(|_| self.client.gateway.flush())?;
        let ticket = self.client.gateway.ticket();
        self.sync(ticket).await
    }

    /// Returns the session's consumer of `from`, which is sent nothing until [`Self::receive`].
    pub(super) async fn consumer_of(
        &mut self,
        from: Destination,
    ) -> Result<ConsumerId, OpenMqError> {
        if self.transaction.as_ref().is_some_and(|(_, received)| *received == MAX_RECEIVED) {
            return Err(Status::Full.because(format_args!(
                "a transaction may receive {MAX_RECEIVED} messages; commit sooner"
            )));
        }
        let known = self.consumer.as_ref().filter(|(it, _)| *it == from).map(|(_, it)| *it);
        if let Some(consumer) = known.filter(|it| self.pause(*it)) {
            return Ok(consumer);
        }
        let options = SubscribeOptions { acknowledges: true, ..SubscribeOptions::default() };
        let source = self.client.subscribe(from.clone(), "ums", &options).await?;
        let consumer = self.consumers.add(source, &options, ());
        self.close_consumer();
        self.consumer = Some((from, consumer));
        self.pause(consumer);
        Ok(consumer)
    }

    pub(super) fn receive(&mut self, consumer: ConsumerId) -> Receive<'_> {
        Receive { session: self, consumer, serial: None }
    }

    /// The caller must [sync](Self::sync_settlements) before it tells anybody of the outcome.
    pub(super) async fn commit(&mut self) -> Result<(), OpenMqError> {
        let transaction = self.next_transaction()?;
        Ok(self.consumers.commit(&mut self.client.gateway, transaction).await?)
    }

    pub(super) async fn sync_settlements(&mut self) -> Result<(), OpenMqError> {
        let ticket = self.client.gateway.barrier();
        self.sync(ticket).await
    }

    pub(super) fn roll_back(&mut self) -> Result<(), OpenMqError> {
        let transaction = self.next_transaction()?;
        self.consumers.roll_back(&mut self.client.gateway, transaction, Rollback::Requeue);
        self.client.gateway.flush();
        Ok(())
    }

    /// When this returns, nothing that the session has received can come again.
    pub(super) async fn close(&mut self) -> Result<(), OpenMqError> {
        self.has_ended = true;
        self.client.gateway.note_goodbye();
        if self.transaction.is_some() {
            self.roll_back()?;
        }
        self.close_consumer();
        self.sync_settlements().await
    }

    /// Starts a new transaction, and returns the one before.
    fn next_transaction(&mut self) -> Result<JmsTransaction, OpenMqError> {
        let transaction = self.transaction.as_mut().ok_or_else(|| {
            Status::NotAllowed.because("this sid has no transaction; log in with transacted=true")
        })?;
        Ok(mem::replace(transaction, (JmsTransaction::new(self.client.service.new_id()), 0)).0)
    }

    fn close_consumer(&mut self) {
        if let Some((_, consumer)) = self.consumer.take() {
            self.consumers.close(&mut self.client.gateway, consumer, 0, Outcome::PutBack);
        }
    }

    /// Takes up to `limit` messages, which is 0 or 1, and returns whether its queue is still there.
    fn collect(&mut self, consumer: ConsumerId, limit: usize) -> (Option<Bytes>, bool) {
        let mut body = None;
        let is_active = self.consumers.deliver(&mut self.client, consumer, limit, |(), it| {
            body = Some(it.message.share(&it.envelope.body));
            self.offered += 1;
            self.offered
        });
        (body, is_active)
    }

    /// The consumer is sent nothing until it next collects. Returns whether its queue is still there.
    fn pause(&mut self, consumer: ConsumerId) -> bool {
        let (_, is_active) = self.collect(consumer, 0);
        // The gateway keeps a note of each pause until it is told this.
        self.client.gateway.resume_consumers();
        is_active
    }

    async fn sync(&mut self, ticket: Ticket) -> Result<(), OpenMqError> {
        self.client.gateway.flush();
        let synced = self.until(|Self { client: Client { gateway, .. }, .. }| {
            (gateway.last_safe() >= ticket && !gateway.is_congested()).then_some(())
        });
        timeout(SYNC_TIME, synced).await.map_err(|_| too_slow())?
    }

    /// Tries `attempt` now and whenever the inbox has news, until it gives something.
    async fn until<T>(
        &mut self,
        mut attempt: impl FnMut(&mut Self) -> Option<T>,
    ) -> Result<T, OpenMqError> {
        poll_fn(|cx| {
            loop {
                while self.inbox.next_ready().is_some() {}
                match self.inbox.poll_with_deliveries(cx.waker()) {
                    Ok(true) => {}
                    Ok(false) => {
                        return attempt(self).map_or(Poll::Pending, |it| Poll::Ready(Ok(it)));
                    }
                    Err(close_reason) => {
                        self.has_ended = true;
                        return Poll::Ready(Err(Status::Forbidden.because(close_reason)));
                    }
                }
            }
        })
        .await
    }
}

impl Receive<'_> {
    /// The body of the next message, if one comes in time.
    pub(super) async fn wait(&mut self, time: Duration) -> Result<Option<Bytes>, OpenMqError> {
        let consumer = self.consumer;
        let next = self.session.until(|session| match session.collect(consumer, 1) {
            (None, true) => None,
            (body, _) => Some(body),
        });
        let Ok(body) = timeout(time, next).await else { return Ok(None) };
        let body = body?.ok_or_else(|| Status::NotFound.because("the queue has been deleted"))?;
        let Session { consumers, offered, .. } = self.session;
        self.serial = consumers.get(consumer).and_then(|it| it.find(offered));
        Ok(Some(body))
    }

    pub(super) fn acknowledge(mut self) {
        let Some(serial) = self.serial.take() else { return };
        let Session { consumers, client, transaction, .. } = self.session;
        match transaction {
            Some((transaction, received)) => {
                consumers.acknowledge_in(transaction, self.consumer, &[serial]);
                *received += 1;
            }
            None => consumers.settle(
                &mut client.gateway,
                self.consumer,
                &[serial],
                Outcome::Acknowledge,
            ),
        }
    }
}

impl Drop for Receive<'_> {
    fn drop(&mut self) {
        self.session.pause(self.consumer);
        let Session { consumers, client, .. } = self.session;
        consumers.settle(
            &mut client.gateway,
            self.consumer,
            self.serial.as_slice(),
            Outcome::PutBack,
        );
        client.gateway.flush();
    }
}

pub(super) fn too_slow() -> OpenMqError {
    let seconds = SYNC_TIME.as_secs();
    Status::Error.because(format_args!("the disk has not answered for {seconds} seconds"))
}

/// How the sids of a node end. Its name would not fit their form, and tells more than a caller needs.
pub(super) fn node_suffix(node: &str) -> String {
    format!("-{:016x}", fingerprint(node))
}
