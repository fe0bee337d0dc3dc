//! What a consumer asks for, checked against the queue that it asks.

use std::sync::Arc;

use ferrymq_access::TopicAcl;
use ferrymq_message::{Nesting, Refusal, RefusalKind, Selector, Table, TableBuf, Timestamp};

use crate::arguments::CONSUMER_TIMEOUT;
use crate::queue_type::QueueType;
use crate::spec::QueueIdentity;
use crate::stats::Stat;
use crate::stream::reader::{ReaderOptions, Start, StreamFilter};

const PRIORITY: &str = "x-priority";

#[derive(Debug, Clone, Copy, Default)]
pub struct ConsumerSpec {
    /// Whether the consumer acknowledges. If not, a message leaves the queue as it is collected.
    pub acknowledges: bool,
    /// The most messages that the consumer may hold unacknowledged. Zero is no limit.
    pub prefetch: u32,
    pub exclusive: bool,
    /// While the consumer's client is not reading and this many messages wait, the queue drops new
    /// ones. Zero is never.
    pub drop_when_stalled_above: u32,
    /// Whether the consumer is exempt from the consumer timeout.
    pub has_no_timeout: bool,
    /// Whether the queue stands for a subscription, which lasts only while the user could make it.
    pub is_topic_subscriber: bool,
    /// The consumer's channel, or zero in a protocol that has none.
    pub channel: u16,
    /// Whether an operator takes messages through the API. One that comes back has not failed.
    pub is_for_operator: bool,
}

impl ConsumerSpec {
    /// Whether a consumer timeout applies to it.
    #[inline]
    pub fn is_timed(&self) -> bool {
        self.acknowledges && !self.has_no_timeout
    }

    /// What a delivery to this consumer counts as.
    pub fn delivery_stat(&self, is_get: bool) -> Stat {
        match (is_get, self.acknowledges) {
            (false, true) => Stat::Delivered,
            (false, false) => Stat::DeliveredAutoAck,
            (true, true) => Stat::Fetched,
            (true, false) => Stat::FetchedAutoAck,
        }
    }
}

/// How operators know a consumer.
#[derive(Default)]
pub struct ConsumerMetadata {
    /// The serial number of its connection, unless it serves a request over HTTP.
    pub connection: Option<u64>,
    pub tag: Box<[u8]>,
    pub arguments: TableBuf,
    /// Whether this stands in for a consumer on some node, which lists it itself.
    pub is_proxy: bool,
}

pub struct ConsumerOptions {
    pub spec: ConsumerSpec,
    pub metadata: ConsumerMetadata,
    /// About how many bytes its connection may hold unsettled.
    pub max_unacked_size: usize,
    /// What the subscriber may read, if that is not every topic. The rest is left for other
    /// consumers.
    pub acl: Option<Arc<TopicAcl>>,
    /// Whether the consumer wants one message, or to hear that there is none.
    pub is_get: bool,
    pub(crate) priority: i64,
    pub(crate) selector: Option<Selector>,
    /// This is set only for the consumer of a stream.
    pub(crate) reader: Option<ReaderOptions>,
}

impl ConsumerOptions {
    pub fn get(queue: &QueueIdentity, spec: ConsumerSpec) -> Result<Self, Refusal> {
        queue.refuse_if_stream("basic.get")?;
        Ok(Self {
            spec,
            metadata: ConsumerMetadata::default(),
            max_unacked_size: usize::MAX,
            acl: None,
            is_get: true,
            priority: i64::MAX,
            selector: None,
            reader: None,
        })
    }

    pub fn consume(
        queue: &QueueIdentity,
        tag: &[u8],
        spec: ConsumerSpec,
        arguments: Table,
        now: Timestamp,
        nesting: Nesting,
    ) -> Result<Self, Refusal> {
        let resource = queue.resource();
        let priority = arguments.get(PRIORITY).map_or(Some(0), |it| it.as_integer());
        let priority =
            priority.ok_or_else(|| resource.invalid_argument(PRIORITY, "it must be an integer"))?;
        if let Some(timeout) = arguments.get(CONSUMER_TIMEOUT.name) {
            let refuse = |problem| resource.invalid_argument(CONSUMER_TIMEOUT.name, problem);
            CONSUMER_TIMEOUT.check(timeout).map_err(refuse)?;
        }
        let mut reader = None;
        if queue.spec.queue_type() == QueueType::Stream {
            // A stream has no end, so only credit keeps a reader from being sent all of it.
            if spec.prefetch == 0 {
                return Err(RefusalKind::PreconditionFailed.because(format_args!(
                    "consumer prefetch count is not set for stream {resource}"
                )));
            } else if !spec.acknowledges {
                queue.refuse_if_stream("automatic acknowledgement")?;
            }
            reader = Some(ReaderOptions {
                start: Start::from_arguments(arguments, resource, now)?,
                filter: StreamFilter::from_arguments(arguments, resource)?,
            });
        }
        Ok(Self {
            spec,
            metadata: ConsumerMetadata {
                tag: tag.into(),
                arguments: arguments.into(),
                ..ConsumerMetadata::default()
            },
            max_unacked_size: usize::MAX,
            acl: None,
            is_get: false,
            priority,
            selector: Selector::from_arguments(arguments, resource, nesting)?,
            reader,
        })
    }
}
