//! What a login stands for: a client of the core, with one consumer and perhaps a transaction.

use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use ferrymq_broker::{
    Closure, ConsumerId, Inbox, Introduction, Outcome, Peer, Principal, Protocol, TableBuf, Ticket,
};
use tokio::time::timeout;

use crate::Service;
use crate::client::Client;
use crate::consumers::{Consumers, JmsTransaction, Rollback};
use crate::destination::Destination;
use crate::envelope::{BodyKind, DEFAULT_PRIORITY, Envelope, fingerprint};
use crate::fault::{Fault, Status};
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
    pub(super) fn open(
        service: &Arc<Service>,
        principal: Principal,
        mechanism: &'static str,
        peer: &Peer,
        is_transacted: bool,
    ) -> Result<Self, Fault> {
        // A session is not tied to the connection that it was opened on.
        let peer = Peer { inbox: Arc::default(), ..peer.clone() };
        let introduction = Introduction {
            protocol: &Protocol { name: "Open MQ UMS", label: "ums" },
            mechanism,
            client_id: None,
            properties: TableBuf::default(),
            heartbeat: 0,
            frame_max: 0,
            channel_max: 0,
        };
        let link = service.broker.connect(principal, service.vhost(), &peer, introduction)?;
        Ok(Self {
            client: Client::new(link, service.clone(), service.new_id()),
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
        let node = broker.cluster().map(|it| node_suffix(it.name())).unwrap_or_default();
        format!("{}-{}{node}", self.client.id, broker.unique_name())
    }

    pub(super) fn principal(&self) -> &Principal {
        self.client.link.principal()
    }

    /// Waits until the session has been closed. Gives the cause, unless a caller has been told of it.
    pub(super) fn ended(&self) -> impl Future<Output = Option<Closure>> + use<> {
        let inbox = (!self.has_ended).then(|| self.inbox.clone());
        async move { Some(ferrymq_net::closed(&*inbox?).await) }
    }

    pub(super) async fn send(
        &mut self,
        to: &Destination,
        kind: BodyKind,
        body: &[u8],
    ) -> Result<(), Fault> {
        let admitted = self.client.link.broker().admit_message();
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
            .inspect_err(|_| self.client.link.flush())?;
        let ticket = self.client.link.ticket();
        self.sync(ticket).await
    }

    pub(super) async fn receive(&mut self, from: Destination) -> Result<Receive<'_>, Fault> {
        if self.transaction.as_ref().is_some_and(|(_, received)| *received == MAX_RECEIVED) {
            return Err(Status::Full.because(format_args!(
                "a transaction may receive {MAX_RECEIVED} messages; commit sooner"
            )));
        }
        let known = self.consumer.as_ref().filter(|(it, _)| *it == from).map(|(_, it)| *it);
        let consumer = match known.filter(|it| self.pause(*it)) {
            Some(consumer) => consumer,
            None => {
                let options =
                    SubscribeOptions { acknowledges: true, ..SubscribeOptions::default() };
                let source = self.client.subscribe(from.clone(), "ums", &options).await?;
                let consumer = self.consumers.add(source, &options, ());
                self.close_consumer();
                self.consumer = Some((from, consumer));
                consumer
            }
        };
        Ok(Receive { session: self, consumer, serial: None })
    }

    pub(super) async fn commit(&mut self) -> Result<(), Fault> {
        let transaction = self.next_transaction()?;
        let link = &mut self.client.link;
        let committed = self.consumers.commit(link, transaction).await;
        let ticket = link.barrier();
        self.sync(ticket).await?;
        Ok(committed?)
    }

    pub(super) fn roll_back(&mut self) -> Result<(), Fault> {
        let transaction = self.next_transaction()?;
        self.consumers.roll_back(&mut self.client.link, transaction, Rollback::Requeue);
        self.client.link.flush();
        Ok(())
    }

    /// When this returns, nothing that the session has received can come again.
    pub(super) async fn close(&mut self) -> Result<(), Fault> {
        self.has_ended = true;
        if self.transaction.is_some() {
            self.roll_back()?;
        }
        self.close_consumer();
        let ticket = self.client.link.barrier();
        self.sync(ticket).await
    }

    /// Starts a new transaction, and returns the one before.
    fn next_transaction(&mut self) -> Result<JmsTransaction, Fault> {
        let transaction = self.transaction.as_mut().ok_or_else(|| {
            Status::NotAllowed.because("this sid has no transaction; log in with transacted=true")
        })?;
        Ok(mem::replace(transaction, (JmsTransaction::new(self.client.service.new_id()), 0)).0)
    }

    fn close_consumer(&mut self) {
        if let Some((_, consumer)) = self.consumer.take() {
            self.consumers.close(&mut self.client.link, consumer, 0, Outcome::PutBack);
        }
    }

    /// Takes up to `limit` messages, which is 0 or 1, and returns whether its queue is still there.
    fn collect(&mut self, consumer: ConsumerId, limit: usize) -> (Option<Bytes>, bool) {
        let mut body = None;
        let is_active = self.consumers.deliver(&mut self.client, consumer, limit, |(), it| {
            body = Some(Bytes::copy_from_slice(&it.envelope.body));
            self.offered += 1;
            self.offered
        });
        (body, is_active)
    }

    /// The consumer is sent nothing until it next collects. Returns whether its queue is still there.
    fn pause(&mut self, consumer: ConsumerId) -> bool {
        let (_, is_active) = self.collect(consumer, 0);
        // The link keeps a note of each pause until it is told this.
        self.client.link.feed_starved();
        is_active
    }

    async fn sync(&mut self, ticket: Ticket) -> Result<(), Fault> {
        self.client.link.flush();
        let synced = self.until(|Self { client: Client { link, .. }, .. }| {
            (link.last_safe() >= ticket && !link.is_congested()).then_some(())
        });
        timeout(SYNC_TIME, synced).await.map_err(|_| too_slow())?
    }

    /// Tries `attempt` now and whenever the inbox has news, until it gives something.
    async fn until<T>(
        &mut self,
        mut attempt: impl FnMut(&mut Self) -> Option<T>,
    ) -> Result<T, Fault> {
        poll_fn(|cx| {
            loop {
                while self.inbox.next_ready().is_some() {}
                match self.inbox.poll(cx.waker(), true) {
                    Ok(true) => {}
                    Ok(false) => {
                        return attempt(self).map_or(Poll::Pending, |it| Poll::Ready(Ok(it)));
                    }
                    Err(closure) => {
                        self.has_ended = true;
                        return Poll::Ready(Err(Status::Forbidden.because(closure)));
                    }
                }
            }
        })
        .await
    }
}

impl Receive<'_> {
    /// The body of the next message, if one comes in time.
    pub(super) async fn wait(&mut self, time: Duration) -> Result<Option<Bytes>, Fault> {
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
            None => {
                consumers.settle(&mut client.link, self.consumer, &[serial], Outcome::Acknowledge)
            }
        }
    }
}

impl Drop for Receive<'_> {
    fn drop(&mut self) {
        self.session.pause(self.consumer);
        let Session { consumers, client, .. } = self.session;
        consumers.settle(&mut client.link, self.consumer, self.serial.as_slice(), Outcome::PutBack);
        client.link.flush();
    }
}

pub(super) fn too_slow() -> Fault {
    let seconds = SYNC_TIME.as_secs();
    Status::Error.because(format_args!("the disk has not answered for {seconds} seconds"))
}

/// How the sids of a node end. Its name would not fit their form, and tells more than a caller needs.
pub(super) fn node_suffix(node: &str) -> String {
    format!("-{:016x}", fingerprint(node))
}
