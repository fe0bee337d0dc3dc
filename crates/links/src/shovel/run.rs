//! A shovel's connections, and the queues that it needs.

use ferrymq_amqp::client::{ACCESS_REFUSED, Delivery, PRECONDITION_FAILED};
use ferrymq_message::TableBuf;
use ferrymq_queue::QueueSpec;

use super::position::{OFFSET, Offsets, Position, Progress};
use super::rewrite::Rewriter;
use super::spec::{DeleteAfter, Destination, Queue, ShovelSpec, Source};
use crate::amqp::end::AmqpEnd;
use crate::amqp::own_queue::{OwnQueue, own_queue_arguments, own_queue_name};
use crate::amqp::transfer::{BoxFuture, Consumer, Forwarding, Transfer};
use crate::amqp::uri::AmqpUri;
use crate::failure::Failure;
use crate::link::Link;
use crate::memory::Remembered;
use crate::subscriptions::Subscription;

struct Shovelling<'a> {
    link: &'a Link,
    spec: &'a ShovelSpec,
    source_uri: AmqpUri,
    rewriter: Rewriter<'a>,
    offsets: Offsets<'a>,
}

/// From here on, what is published to a source exchange of this broker waits for the shovel.
pub(crate) async fn prepare(link: &Link, spec: &ShovelSpec) -> Result<(), Failure> {
    let is_here = spec.source_uris.iter().all(|it| it.remote.is_none());
    if is_here && matches!(spec.source, Source::Exchange { .. }) {
        _ = open_source(link, spec).await?.0.client.close().await;
    }
    Ok(())
}

/// Succeeds once the link has been asked to stop, or has moved all that it is to. `remaining` is how
/// many more messages that are, and outlasts a connection.
pub(crate) async fn run(
    link: &Link,
    spec: &ShovelSpec,
    progress: &Progress<'_>,
    remaining: &mut Option<u64>,
) -> Result<(), Failure> {
    let mut outcome = connect_and_shovel(link, spec, progress, remaining).await;
    let refuses_offset =
        |it: &Failure| it.code == Some(PRECONDITION_FAILED) && it.to_string().contains(OFFSET);
    if progress.resuming(spec).is_some() && outcome.as_ref().is_err_and(refuses_offset) {
        progress.note_no_stream();
        outcome = connect_and_shovel(link, spec, progress, remaining).await;
    }
    progress.save().await?;
    outcome
}

async fn connect_and_shovel(
    link: &Link,
    spec: &ShovelSpec,
    progress: &Progress<'_>,
    remaining: &mut Option<u64>,
) -> Result<(), Failure> {
    let (source, queue, destination) = match open_destination(link, spec).await {
        Ok(destination) => {
            let (source, queue) = open_source(link, spec).await?;
            (source, queue, destination)
        }
        Err(failure) => {
            // What is published to the exchange meanwhile has to wait somewhere.
            if matches!(spec.source, Source::Exchange { .. })
                && let Ok((mut source, _)) = open_source(link, spec).await
            {
                _ = source.client.close().await;
            }
            return Err(failure);
        }
    };
    shovel(link, spec, [source, destination], &queue, progress, remaining).await
}

async fn shovel(
    link: &Link,
    spec: &ShovelSpec,
    [mut source, destination]: [AmqpEnd; 2],
    queue: &str,
    progress: &Progress<'_>,
    remaining: &mut Option<u64>,
) -> Result<(), Failure> {
    *remaining = match (*remaining, spec.delete_after) {
        (Some(count), _) | (None, DeleteAfter::Count(count)) => Some(count),
        (None, DeleteAfter::QueueLength) => Some(source.queue_depth(queue).await?.ready.into()),
        (None, DeleteAfter::Never) => None,
    };
    link.report(|it| it.remaining = *remaining);
    let tag = &format!("shovel-{}", link.id);

    let resuming = progress.resuming(spec);
    let arguments = resuming.as_ref().unwrap_or(&spec.consumer_arguments).as_table();
    let consumer = Consumer { queue, tag, arguments, binding: spec.source.binding() };
    let rewriter = Rewriter::new(link, spec, &source.uri, &destination.uri);
    let shovelling = Shovelling {
        link,
        spec,
        source_uri: source.uri.clone(),
        rewriter,
        offsets: progress.offsets(),
    };
    let ends = [source, destination];
    let mut transfer = Transfer::new(link, spec.transfer, consumer, shovelling, ends);
    transfer.remaining = *remaining;
    let outcome = tokio::select! {
        outcome = transfer.run() => outcome,
        failure = progress.keep_saving() => Err(failure),
    };
    *remaining = transfer.remaining;
    outcome
}

pub(crate) async fn clean_up(link: &Link) -> Result<(), Failure> {
    Ok(Position::forget(link).await?)
}

/// Also returns the queue to consume from.
async fn open_source(link: &Link, spec: &ShovelSpec) -> Result<(AmqpEnd, String), Failure> {
    let mut source = AmqpEnd::connect(link, &spec.source_uris).await?;
    let queue = match &spec.source {
        Source::Queue(queue) => ensure(&mut source, queue).await.map(|()| queue.name.clone())?,
        Source::Exchange { name, key } => subscribe(link, &mut source, name, key).await?,
    };
    Ok((source, queue))
}

/// The queue is durable, so that nothing is lost while the shovel is down. RabbitMQ's shovel has a
/// temporary one, and so its user may have no right to any other.
async fn subscribe(
    link: &Link,
    source: &mut AmqpEnd,
    exchange: &str,
    key: &str,
) -> Result<String, Failure> {
    let mut queue = own_queue_name(link, "shovel", exchange, key);
    match source.ensure_queue(&queue, &durable(own_queue_arguments("shovel"))).await {
        Err(failure) if failure.code == Some(ACCESS_REFUSED) => {
            queue = source
                .declare_queue("", &QueueSpec { exclusive: true, ..QueueSpec::default() })
                .await?;
            link.note_error(&format_args!(
                "{failure}, so messages wait only while the shovel is connected"
            ));
        }
        Err(failure) => return Err(failure),
        Ok(()) => {
            let mut own_queue = OwnQueue::new(&source.uri, &queue);
            own_queue.binding = Some([exchange, key].map(str::to_owned));
            Subscription::Queue(own_queue).remember(link).await?;
        }
    }
    source.bind_queue(&queue, exchange, key).await.map(|()| queue)
}

async fn open_destination(link: &Link, spec: &ShovelSpec) -> Result<AmqpEnd, Failure> {
    let uris = &spec.destination_uris;
    if let Destination::QueueWithAddress(queue) = &spec.destination {
        let sole_queue = Some(queue.as_str().into());
        let settings = ferrymq_amqp::Settings { sole_queue, ..Default::default() };
        return AmqpEnd::connect_here(link, &uris[0], settings).await;
    }
    let mut destination = AmqpEnd::connect(link, uris).await?;
    if let Destination::Queue(queue) = &spec.destination {
        ensure(&mut destination, queue).await?;
    }
    Ok(destination)
}

async fn ensure(end: &mut AmqpEnd, Queue { name, arguments }: &Queue) -> Result<(), Failure> {
    match arguments {
        Some(arguments) => end.ensure_queue(name, &durable(arguments.clone())).await,
        None => end.queue_depth(name).await.map(drop),
    }
}

fn durable(arguments: TableBuf) -> QueueSpec {
    QueueSpec { durable: true, arguments, ..QueueSpec::default() }
}

impl Forwarding for Shovelling<'_> {
    async fn reopen_destination(&mut self) -> Result<AmqpEnd, Failure> {
        let destination = open_destination(self.link, self.spec).await?;
        self.rewriter = Rewriter::new(self.link, self.spec, &self.source_uri, &destination.uri);
        Ok(destination)
    }

    #[inline]
    fn prepare(&mut self, delivery: &Delivery) -> Option<BoxFuture<'_>> {
        let replies = self.rewriter.replies.as_mut()?;
        let queue = replies.unchecked(delivery.properties)?;
        Some(Box::pin(replies.check(queue)))
    }

    #[inline]
    fn rewrite<'a>(&'a mut self, delivery: Delivery<'a>) -> Option<Delivery<'a>> {
        self.offsets.note_delivery(&delivery);
        Some(self.rewriter.rewrite(delivery))
    }

    fn note_acknowledged(&mut self, count: u64) {
        self.offsets.note_acknowledged(count);
    }
}
