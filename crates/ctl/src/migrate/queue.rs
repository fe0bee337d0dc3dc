//! Moving a queue's messages, one window at a time: take, store here, acknowledge there.
//!
//! Between windows no message is unacknowledged, so stopping there neither doubles a message nor
//! counts against a quorum queue's delivery limit.

use std::time::Duration;

use anyhow::Result;
use ferrymq_message::Table;

use super::amqp::Connection;
use super::batch::Batch;
use super::interrupt;

/// The most messages that a crash can leave in both brokers.
pub(super) const WINDOW: u16 = 1000;
/// A quorum queue's count includes messages that expire before they can be delivered.
const QUIET: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fetch {
    /// An auto-delete queue would go, messages and all, with its first consumer.
    ByGet,
    /// A quorum queue syncs for each get, and refuses them if it has a single active consumer.
    ByConsumer,
}

/// Moves up to `count` messages, so that it ends even while publishers add more.
pub(super) fn drain(
    source: &mut Connection,
    queue: &str,
    fetch: Fetch,
    count: u32,
    batch: &mut Batch,
) -> Result<()> {
    let mut left = count;
    while left > 0 && !interrupt::is_requested() {
        let window = left.min(WINDOW.into()) as u16;
        let before = batch.stored;
        let outcome = match fetch {
            Fetch::ByGet => get(source, queue, window, batch),
            Fetch::ByConsumer => consume(source, queue, window, batch),
        };
        let outcome = outcome.and_then(|()| Ok(batch.flush()?));
        // Even after a failure, what is stored here must leave the source.
        let acknowledged = batch.confirmed_tag.take().map(|tag| source.acknowledge_up_to(tag));
        outcome.and(acknowledged.unwrap_or(Ok(())))?;
        if batch.stored == before {
            break;
        }
        left -= u32::from(window);
    }
    Ok(())
}

fn get(source: &mut Connection, queue: &str, window: u16, batch: &mut Batch) -> Result<()> {
    (0..window).try_for_each(|_| source.get(queue))?;
    for _ in 0..window {
        if let Some(delivery) = source.next()? {
            batch.push(delivery)?;
        }
    }
    Ok(())
}

/// The consumer is cancelled before anything is acknowledged, which would bring more deliveries.
fn consume(source: &mut Connection, queue: &str, window: u16, batch: &mut Batch) -> Result<()> {
    source.consume(queue, window, Table::default())?;
    let filled = fill(source, window, batch);
    source.cancel();
    filled?;
    while let Some(delivery) = source.next()? {
        batch.push(delivery)?;
    }
    Ok(())
}

fn fill(source: &mut Connection, window: u16, batch: &mut Batch) -> Result<()> {
    for _ in 0..window {
        if !source.has_more_within(QUIET)? {
            break;
        }
        source.next()?.map_or(Ok(()), |delivery| batch.push(delivery))?;
    }
    Ok(())
}
