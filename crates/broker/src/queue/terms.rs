//! What a consumer asks for, checked against the queue that it asks.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::stream::{Filter, Start};
use super::{Identity, QueueType};
use crate::access::ReadFilter;
use crate::selector::Selector;
use crate::{Broker, Member, Refusal, RefusalKind, Table, TableBuf};

const PRIORITY: &str = "x-priority";

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct ConsumerSpec {
    /// If not, a message leaves the queue as it is collected.
    pub acknowledges: bool,
    /// The most messages that it may hold unacknowledged. Zero is no limit.
    pub prefetch: u32,
    pub exclusive: bool,
    /// While its client is not reading and this many messages wait, the queue drops new ones.
    /// Zero is never.
    pub shed_above: u32,
    /// Whether it is exempt from the consumer timeout.
    pub is_patient: bool,
    /// Whether the queue stands for a subscription, which lasts only while the user could make it.
    pub is_subscription: bool,
    /// Zero in a protocol that has none.
    pub channel: u16,
}

/// How operators know a consumer.
#[derive(Default)]
pub(crate) struct Label {
    pub member: Option<Arc<Member>>,
    pub tag: Box<[u8]>,
    pub arguments: TableBuf,
    /// Whether it stands for a consumer that another handle lists.
    pub is_envoy: bool,
}

pub(crate) struct Terms {
    pub spec: ConsumerSpec,
    pub label: Label,
    /// See [`Settings::max_unacked_size`](crate::Settings::max_unacked_size).
    pub max_unacked_size: usize,
    /// For a subscriber who may not read every topic. The rest is left for other consumers.
    pub filter: Option<Arc<ReadFilter>>,
    /// It wants one message, or to hear that there is none.
    pub(super) is_get: bool,
    pub(super) priority: i64,
    pub(super) selector: Option<Selector>,
    /// Only for a stream.
    pub(super) reading: Option<(Start, Option<Filter>)>,
}

impl Terms {
    pub(crate) fn get(queue: &Identity, spec: ConsumerSpec) -> Result<Self, Refusal> {
        queue.refuse_if_stream("basic.get")?;
        Ok(Self {
            spec,
            label: Label::default(),
            max_unacked_size: usize::MAX,
            filter: None,
            is_get: true,
            priority: i64::MAX,
            selector: None,
            reading: None,
        })
    }

    pub(crate) fn subscription(
        queue: &Identity,
        tag: &[u8],
        spec: ConsumerSpec,
        arguments: Table,
        broker: &Broker,
    ) -> Result<Self, Refusal> {
        let resource = queue.resource();
        let priority = arguments.get(PRIORITY).map_or(Some(0), |it| it.as_integer());
        let priority =
            priority.ok_or_else(|| resource.invalid_argument(PRIORITY, "it must be an integer"))?;
        let mut reading = None;
        if queue.spec.queue_type() == QueueType::Stream {
            // A stream has no end, so only credit keeps a reader from being sent all of it.
            if spec.prefetch == 0 {
                return Err(RefusalKind::PreconditionFailed.because(format_args!(
                    "consumer prefetch count is not set for stream {resource}"
                )));
            } else if !spec.acknowledges {
                queue.refuse_if_stream("automatic acknowledgement")?;
            }
            reading = Some((
                Start::among(arguments, resource, broker.now())?,
                Filter::among(arguments, resource)?,
            ));
        }
        Ok(Self {
            spec,
            label: Label { tag: tag.into(), arguments: arguments.into(), ..Label::default() },
            max_unacked_size: usize::MAX,
            filter: None,
            is_get: false,
            priority,
            selector: Selector::among(arguments, resource, broker.limits().nesting)?,
            reading,
        })
    }
}
