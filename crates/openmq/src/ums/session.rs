//! What a login stands for: a client of the core, with one consumer and perhaps a transaction.

use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use ferrymq_broker::{
    Closure, ConsumerId, Inbox, Introduction, Link, Outcome, Peer, Principal, Protocol, TableBuf,
    Ticket,
};
use tokio::time::timeout;

use super::forward;
use crate::Service;
use crate::client::Client;
use crate::destination::Destination;
use crate::envelope::{BodyKind, DEFAULT_PRIORITY, Envelope};
use crate::fault::{Fault, Status};
use crate::receivers::{Receivers, Work};
use crate::subscription::Terms;

/// For a disk that has stopped answering.
pub(super) const SYNC_TIME: Duration = Duration::from_secs(30);
/// In one transaction.
const MAX_RECEIVED: usize = 100_000;

/// Dropping it rolls back.
pub(super) struct Session {
    client: Client,
    inbox: Arc<Inbox>,
    /// Messages go by number, counted in `offered`.
    receivers: Receivers<u64, ()>,
    offered: u64,
    /// It is dealt nothing between receives.
    consumer: Option<(Destination, ConsumerId)>,
    /// If it is transacted: the transaction, and how many messages that has received.
    work: Option<(Work, usize)>,
    has_ended: bool,
}

/// A receive under way. Its message goes back to its place unless it is acknowledged.
pub(super) struct Receipt<'a> {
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
        // It is not tied to the connection that it was opened on.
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
            receivers: Receivers::default(),
            offered: 0,
            consumer: None,
            work: is_transacted.then(|| (Work::new(service.new_id()), 0)),
            has_ended: false,
        })
    }

    /// It needs no escaping in a URL, and its second part is 128 bits that nobody can guess.
    pub(super) fn new_sid(&self) -> String {
        let broker = &self.client.service.broker;
        let node = broker.cluster().map(|it| forward::mark(it.name())).unwrap_or_default();
        format!("{}-{}{node}", self.client.id, broker.unique_name())
    }

    pub(super) fn principal(&self) -> &Principal {
        self.client.link.principal()
    }

    /// Waits until it has been closed. Gives the cause, unless a caller has been told of it.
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
        let envelope = Envelope {
            id: self.client.new_message_id(),
            kind,
            is_persistent: true,
            priority: DEFAULT_PRIORITY,
            body: body.into(),
            ..Envelope::default()
        };
        let transaction = self.work.as_mut().map(|(work, _)| &mut work.transaction);
        self.client.send(to, envelope, transaction).inspect_err(|_| self.client.link.flush())?;
        let ticket = self.client.link.ticket();
        self.sync(ticket).await
    }

    pub(super) fn receive(&mut self, from: Destination) -> Result<Receipt<'_>, Fault> {
        if self.work.as_ref().is_some_and(|(_, received)| *received == MAX_RECEIVED) {
            return Err(Status::Full.because(format_args!(
                "a transaction may receive {MAX_RECEIVED} messages; commit sooner"
            )));
        }
        let known = self.consumer.as_ref().filter(|(it, _)| *it == from).map(|(_, it)| *it);
        let consumer = match known.filter(|it| self.pause(*it)) {
            Some(consumer) => consumer,
            None => {
                let terms = Terms { acknowledges: true, ..Terms::default() };
                let source = self.client.subscribe(from.clone(), "ums", &terms)?;
                let consumer = self.receivers.add(source, &terms, ());
                self.close_consumer();
                self.consumer = Some((from, consumer));
                consumer
            }
        };
        Ok(Receipt { session: self, consumer, serial: None })
    }

    pub(super) async fn commit(&mut self) -> Result<(), Fault> {
        let work = self.next_transaction()?;
        let link = &mut self.client.link;
        let committed = self.receivers.conclude(link, work, Link::commit_whole);
        let ticket = link.barrier();
        self.sync(ticket).await?;
        Ok(committed?)
    }

    pub(super) fn roll_back(&mut self) -> Result<(), Fault> {
        let work = self.next_transaction()?;
        self.receivers.roll_back(&mut self.client.link, work, true);
        self.client.link.flush();
        Ok(())
    }

    /// When this returns, nothing that the session has received can come again.
    pub(super) async fn close(&mut self) -> Result<(), Fault> {
        self.has_ended = true;
        if self.work.is_some() {
            self.roll_back()?;
        }
        self.close_consumer();
        let ticket = self.client.link.barrier();
        self.sync(ticket).await
    }

    /// Returns the one before.
    fn next_transaction(&mut self) -> Result<Work, Fault> {
        let work = self.work.as_mut().ok_or_else(|| {
            Status::NotAllowed.because("this sid has no transaction; log in with transacted=true")
        })?;
        Ok(mem::replace(work, (Work::new(self.client.service.new_id()), 0)).0)
    }

    fn close_consumer(&mut self) {
        if let Some((_, consumer)) = self.consumer.take() {
            self.receivers.close(&mut self.client.link, consumer, 0, Outcome::PutBack);
        }
    }

    /// Takes up to `limit` messages, which is 0 or 1, and returns whether its queue is still there.
    fn collect(&mut self, consumer: ConsumerId, limit: usize) -> (Option<Bytes>, bool) {
        let mut body = None;
        let is_supplied = self.receivers.deliver(&mut self.client, consumer, limit, |(), it| {
            body = Some(Bytes::copy_from_slice(&it.envelope.body));
            self.offered += 1;
            self.offered
        });
        (body, is_supplied)
    }

    /// Has the consumer dealt nothing until it next collects. Returns whether it still could.
    fn pause(&mut self, consumer: ConsumerId) -> bool {
        let (_, is_supplied) = self.collect(consumer, 0);
        // The link keeps a note of each pause until it is told this.
        self.client.link.feed_starved();
        is_supplied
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

impl Receipt<'_> {
    /// The body of the next message, if one comes in time.
    pub(super) async fn wait(&mut self, time: Duration) -> Result<Option<Bytes>, Fault> {
        let consumer = self.consumer;
        let next = self.session.until(|session| match session.collect(consumer, 1) {
            (None, true) => None,
            (body, _) => Some(body),
        });
        let Ok(body) = timeout(time, next).await else { return Ok(None) };
        let body = body?.ok_or_else(|| Status::NotFound.because("the queue has been deleted"))?;
        let Session { receivers, offered, .. } = self.session;
        self.serial = receivers.get(consumer).and_then(|it| it.find(offered));
        Ok(Some(body))
    }

    pub(super) fn acknowledge(mut self) {
        let Some(serial) = self.serial.take() else { return };
        let Session { receivers, client, work, .. } = self.session;
        match work {
            Some((work, received)) => {
                receivers.promise(work, self.consumer, &[serial]);
                *received += 1;
            }
            None => {
                receivers.settle(&mut client.link, self.consumer, &[serial], Outcome::Acknowledge)
            }
        }
    }
}

impl Drop for Receipt<'_> {
    fn drop(&mut self) {
        self.session.pause(self.consumer);
        let Session { receivers, client, .. } = self.session;
        receivers.settle(&mut client.link, self.consumer, self.serial.as_slice(), Outcome::PutBack);
        client.link.flush();
    }
}

pub(super) fn too_slow() -> Fault {
    let seconds = SYNC_TIME.as_secs();
    Status::Error.because(format_args!("the disk has not answered for {seconds} seconds"))
}
