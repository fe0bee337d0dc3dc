//! Copying a stream. Reading removes nothing from it, so a bookmark in this broker says how far an
//! earlier run came.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use ferrymq_api::GlobalParameter;
use ferrymq_message::{Properties, TableBuf, Value};
use serde_json::json;

use super::amqp::{Connection, Delivery};
use super::batch::Batch;
use super::interrupt;
use super::queue::WINDOW;
use super::target::queue_with_counts;
use crate::Control;
use crate::http::{if_found, path};

const OFFSET: &str = "x-stream-offset";
/// AMQP tells where a stream's last chunk starts, but not where it ends. Silence does.
const QUIET: Duration = Duration::from_secs(2);
/// The time for the last chunk, after which what still comes is new.
const LAST_CHUNK: Duration = Duration::from_secs(30);
const BOOKMARKS: &str = "/api/global-parameters/migrated_streams";

/// The source's offset of the last message that was copied.
pub(super) struct Bookmark<'a> {
    pub broker: &'a Control,
    pub vhost: &'a str,
    pub stream: &'a str,
}

impl Bookmark<'_> {
    fn all(&self) -> Result<serde_json::Value> {
        let parameter: Option<GlobalParameter> = if_found(self.broker.read(BOOKMARKS))?;
        Ok(parameter.map(|it| it.value).filter(|it| it.is_object()).unwrap_or(json!({})))
    }

    fn key(&self) -> String {
        path!("{}/{}", self.vhost, self.stream).clone()
    }

    /// The bookmark does not count if the stream here is empty, as when it was deleted to start again.
    fn read(&self) -> Result<Option<i64>> {
        let here = queue_with_counts(self.broker, self.vhost, self.stream)?;
        Ok(self.all()?[self.key()].as_i64().filter(|_| here.depths.messages != 0))
    }

    fn write(&self, offset: i64) -> Result<()> {
        let mut all = self.all()?;
        all[self.key()] = offset.into();
        self.broker.put(BOOKMARKS, &json!({ "value": all }))?;
        Ok(())
    }
}

/// Where the last chunk starts, unless the stream is empty. It leaves `source` consuming.
pub(super) fn find_end(source: &mut Connection, stream: &str) -> Result<Option<i64>> {
    // RabbitMQ's count is some seconds old, so 0 proves nothing.
    let is_known_to_hold_some = source.depth(stream)?.ready > 0;
    consume(source, stream, 1, Value::text("last"))?;
    if !is_known_to_hold_some && !source.has_more_within(QUIET)? {
        return Ok(None);
    }
    next(source).map(|(offset, _)| Some(offset))
}

/// Copies from the bookmark until the stream falls silent past `end`. It leaves `source` consuming.
pub(super) fn copy(
    source: &mut Connection,
    end: i64,
    bookmark: &Bookmark,
    batch: &mut Batch,
) -> Result<()> {
    let copied = bookmark.read()?;
    let start = copied.map_or(Value::text("first"), |last| Value::Integer(last.saturating_add(1)));
    consume(source, bookmark.stream, WINDOW, start)?;
    let mut reached_end = copied.filter(|last| *last >= end).map(|_| Instant::now());
    while !interrupt::is_requested() {
        let mut offsets = Vec::new();
        let mut fill = || {
            while offsets.len() < WINDOW.into() {
                if reached_end.is_some() && !source.has_more_within(QUIET)? {
                    break;
                }
                let (offset, delivery) = next(source)?;
                offsets.push((delivery.tag, offset));
                batch.push(delivery)?;
                reached_end = reached_end.or_else(|| (offset >= end).then(Instant::now));
                if reached_end.is_some_and(|time| time.elapsed() > LAST_CHUNK) {
                    batch.flush()?;
                    bail!("publishers are still adding to it");
                }
            }
            Ok(batch.flush()?)
        };
        let outcome = fill();
        let confirmed = batch.confirmed_tag.take();
        if let Some((tag, offset)) = offsets.iter().find(|(tag, _)| Some(*tag) == confirmed) {
            bookmark.write(*offset)?;
            source.acknowledge_up_to(*tag)?;
        }
        outcome?;
        if offsets.len() < WINDOW.into() {
            break;
        }
    }
    Ok(())
}

fn consume(source: &mut Connection, stream: &str, prefetch: u16, start: Value) -> Result<()> {
    let mut arguments = TableBuf::default();
    arguments.push(OFFSET, start);
    source.consume(stream, prefetch, arguments.as_table())
}

/// A message and its offset, without the header that the source added to tell it.
fn next(source: &mut Connection) -> Result<(i64, Delivery)> {
    let mut delivery = source.next()?.context("the source cancelled the consumer")?;
    let properties = Properties::decode(&delivery.properties).unwrap_or_default();
    let offset = properties.header(OFFSET).and_then(Value::as_integer);
    let offset = offset.context("the source sent a message without its offset")?;
    let headers = properties.headers.unwrap_or_default().filter(|name| name != OFFSET.as_bytes());
    let headers = (!headers.is_empty()).then(|| headers.as_table());
    delivery.properties = Properties { headers, ..properties }.to_vec();
    Ok((offset, delivery))
}
