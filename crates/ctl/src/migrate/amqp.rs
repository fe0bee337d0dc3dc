//! Fetching messages from the source, one exchange at a time.

use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use ferrymq_amqp::client::{Client, Depth, Event, Login, Opening, answers_no_request, out_of_turn};
use ferrymq_amqp::codec::{Consume, MAX_SHORT_STRING, Method};
use ferrymq_message::Table;
use ferrymq_net::{ClientError, answered};
use tokio::time::timeout;

use super::address::Stream;
use crate::wait::RUNTIME;

/// The source's operators see the command's connections under this name.
pub(super) const CONNECTION_NAME: &str = "ferrymq migrate";
/// The most that RabbitMQ can be set to take.
pub(super) const LARGEST_BODY: u64 = 512 << 20;
const CONSUMER_TAG: &[u8] = b"ferrymq-migrate";

pub(super) struct Delivery {
    pub tag: u64,
    pub exchange: String,
    pub key: String,
    /// The flags and properties of the content header.
    pub properties: Vec<u8>,
    pub body: Vec<u8>,
}

/// After an error it is good only for closing.
pub(super) struct Connection(Client);

/// Waits for an exchange with the source.
pub(super) fn wait<T>(exchange: impl Future<Output = Result<T, ClientError>>) -> Result<T> {
    RUNTIME.block_on(answered(exchange)).map_err(of_source)
}

pub(super) fn of_source(error: ClientError) -> anyhow::Error {
    anyhow!("the source {error}")
}

impl Connection {
    pub(super) fn open(
        stream: Box<dyn Stream>,
        user: &str,
        password: &str,
        vhost: &str,
    ) -> Result<Self> {
        let login = Login {
            user_and_password: Some((user, password)),
            vhost: short_string(vhost)?,
            connection_name: CONNECTION_NAME,
            // No heartbeat could be sent while a batch is being stored.
            heartbeat: 0,
        };
        let opening = wait(Opening::start(stream, LARGEST_BODY))?;
        Ok(Self(wait(opening.log_in(&login))?.0))
    }

    /// The answer also shows that the source has read everything that was sent before.
    pub(super) fn depth(&mut self, queue: &str) -> Result<Depth> {
        wait(self.0.queue_depth(short_string(queue)?))
    }

    /// Asks for one message. [`Self::next`] gives the answer.
    pub(super) fn get(&mut self, queue: &str) -> Result<()> {
        self.0.send(&Method::BasicGet { queue: short_string(queue)?.into(), no_ack: false });
        Ok(())
    }

    pub(super) fn consume(&mut self, queue: &str, prefetch: u16, arguments: Table) -> Result<()> {
        let queue = short_string(queue)?.into();
        let limit = Method::BasicQos { prefetch_size: 0, prefetch_count: prefetch, global: false };
        wait(self.0.call(&limit))?;
        let consume = Consume { queue, tag: CONSUMER_TAG, arguments, ..Consume::default() };
        wait(self.0.call(&Method::BasicConsume(consume)))
    }

    /// Deliveries may still come, until [`Self::next`] gives none.
    pub(super) fn cancel(&mut self) {
        self.0.send(&Method::BasicCancel { tag: CONSUMER_TAG, no_wait: false });
    }

    pub(super) fn acknowledge_up_to(&mut self, tag: u64) -> Result<()> {
        self.0.send(&Method::BasicAck { tag, multiple: true });
        wait(self.0.stream.flush())
    }

    /// Whether the source sends anything within `limit`.
    pub(super) fn has_more_within(&mut self, limit: Duration) -> Result<bool> {
        let stream = &mut self.0.stream;
        let reading = async {
            while stream.input.is_empty() {
                stream.exchange(true).await?;
            }
            Ok(true)
        };
        wait(async { timeout(limit, reading).await.unwrap_or(Ok(false)) })
    }

    /// The next message, or none for a get that found nothing or a consumer that is cancelled.
    pub(super) fn next(&mut self) -> Result<Option<Delivery>> {
        loop {
            match self.0.next_event().map_err(of_source)? {
                None => wait(self.0.stream.exchange(true))?,
                Some(Event::Nothing | Event::Returned) => {}
                Some(Event::Delivery(it)) => {
                    return Ok(Some(Delivery {
                        tag: it.tag,
                        exchange: String::from_utf8_lossy(it.exchange).into_owned(),
                        key: String::from_utf8_lossy(it.key).into_owned(),
                        properties: it.properties.to_vec(),
                        body: it.body.to_vec(),
                    }));
                }
                Some(Event::Method(Method::BasicGetEmpty | Method::BasicCancelOk { .. })) => {
                    return Ok(None);
                }
                Some(Event::Method(Method::BasicCancel { .. })) => {
                    bail!("the queue was deleted at the source")
                }
                Some(Event::Method(other)) if answers_no_request(&other) => {}
                Some(Event::Method(other)) => return Err(of_source(out_of_turn(&other))),
            }
        }
    }

    /// Whatever is not acknowledged by now goes back to its queue.
    pub(super) fn close(mut self) {
        _ = wait(self.0.close());
    }
}

fn short_string(name: &str) -> Result<&str> {
    ensure!(name.len() <= MAX_SHORT_STRING, "the name is too long for AMQP 0-9-1");
    Ok(name)
}
