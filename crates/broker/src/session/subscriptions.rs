//! A session's subscriptions, and what they ask of each message.

use std::num::NonZeroU32;
use std::sync::Arc;

use bytes::BufMut;

use super::Publication;
use crate::codec::{Cursor, Malformed};
use crate::few::Few;
use crate::routing::{Subject, TopicIndex};
use crate::{Limits, Message, Qos, Refusal, RefusalKind, topic};

/// Of all a session's filters, where each level counts as [`LEVEL_WEIGHT`] bytes more.
const MAX_WEIGHT: usize = 64 << 20;
const LEVEL_WEIGHT: usize = 64;
/// No more of the subscriptions that match one message are named in it.
const MAX_IDENTIFIERS: usize = 256;

fn weight(filter: &str) -> usize {
    filter.len() + LEVEL_WEIGHT * topic::levels(filter)
}

/// A valid topic filter, which may name a group to share its messages with.
#[derive(Debug, Clone, Copy)]
pub struct Filter<'a> {
    pub(super) as_written: &'a str,
    pub(super) group: Option<&'a str>,
    /// What follows the group.
    pub(super) topics: &'a str,
}

impl<'a> Filter<'a> {
    pub fn parse(as_written: &'a str) -> Option<Self> {
        let (group, topics) = match as_written.strip_prefix("$share/") {
            Some(rest) => rest.split_once('/').map(|(group, topics)| (Some(group), topics))?,
            None => (None, as_written),
        };
        let is_valid = group.is_none_or(topic::is_valid) && topic::is_valid_filter(topics);
        is_valid.then_some(Self { as_written, group, topics })
    }

    pub fn is_shared(&self) -> bool {
        self.group.is_some()
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Options {
    pub qos: Qos,
    /// The client is not sent what it publishes itself.
    pub no_local: bool,
    pub retain_as_published: bool,
    pub identifier: Option<NonZeroU32>,
}

/// Whether subscribing brings the retained messages that match.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SendRetained {
    Always,
    IfNew,
    Never,
}

impl Options {
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut out = vec![self.qos as u8, self.no_local.into(), self.retain_as_published.into()];
        out.put_u32(self.identifier.map_or(0, NonZeroU32::get));
        out
    }

    pub(super) fn decode(input: &mut Cursor) -> Result<Self, Malformed> {
        Ok(Self {
            qos: Qos::from_level(input.u8()?).ok_or(Malformed)?,
            no_local: input.u8()? != 0,
            retain_as_published: input.u8()? != 0,
            identifier: NonZeroU32::new(input.u32()?),
        })
    }

    /// Which of the session's two queues takes its messages.
    pub(super) fn lane(&self) -> usize {
        (self.qos > Qos::AtMostOnce).into()
    }

    /// `message` as this subscription alone would have it.
    #[inline]
    pub(super) fn apply(&self, message: Message) -> Publication {
        Publication {
            qos: self.qos.min(message.qos()),
            retain: self.retain_as_published && message.is_retained(),
            subscription_ids: self.identifier.map_or_else(Vec::new, |id| vec![id]),
            message,
        }
    }
}

#[derive(Default)]
pub(super) struct Subscriptions {
    by_filter: Few<Arc<str>, Options>,
    /// How many have an identifier.
    identified: usize,
    weight: usize,
    /// The highest that any has had.
    highest_qos: Qos,
    /// Made when a message first needs it, which most sessions never see.
    index: Option<Box<TopicIndex<Arc<str>>>>,
}

impl Subscriptions {
    pub(super) fn check_room_for(&self, filter: Filter, limits: &Limits) -> Result<(), Refusal> {
        limits.check_levels(filter.as_written)?;
        let max = limits.subscriptions;
        if self.by_filter.len() >= max || self.weight + weight(filter.as_written) > MAX_WEIGHT {
            return Err(RefusalKind::PreconditionFailed.because(format_args!(
                "a session may have {max} subscriptions, which may take {} MiB",
                MAX_WEIGHT >> 20
            )));
        }
        Ok(())
    }

    pub(super) fn get(&self, filter: &str) -> Option<Options> {
        self.by_filter.get(filter).copied()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&Arc<str>, Options)> {
        self.by_filter.iter().map(|(filter, options)| (filter, *options))
    }

    pub(super) fn shared(&self) -> impl Iterator<Item = Filter<'_>> {
        self.by_filter.keys().filter_map(|filter| Filter::parse(filter)).filter(Filter::is_shared)
    }

    pub(super) fn insert(&mut self, filter: Arc<str>, options: Options) {
        self.remove(&filter);
        self.identified += usize::from(options.identifier.is_some());
        self.weight += weight(&filter);
        self.highest_qos = self.highest_qos.max(options.qos);
        if let Some(index) = &mut self.index {
            index.insert(&filter);
        }
        self.by_filter.insert(filter, options);
    }

    pub(super) fn remove(&mut self, filter: &str) {
        let Some((filter, options)) = self.by_filter.remove_entry(filter) else { return };
        self.identified -= usize::from(options.identifier.is_some());
        self.weight -= weight(&filter);
        if let Some(index) = &mut self.index {
            index.remove(&filter);
        }
    }

    /// Whether `message` goes to the subscriptions at QoS 0 as it is, whichever of them match.
    #[inline]
    pub(super) fn leave_plain(&self, message: &Message) -> bool {
        self.identified == 0 && !message.is_retained()
    }

    /// `message` as all the matching subscriptions of one lane together would have it.
    #[inline]
    pub(super) fn apply(&mut self, lane: usize, message: Message) -> Publication {
        let lane_qos = if lane == 0 { Qos::AtMostOnce } else { Qos::AtLeastOnce };
        let options_matter =
            self.identified > 0 || message.is_retained() || message.qos() > Qos::AtLeastOnce;
        let mut publication = Options { qos: lane_qos, ..Options::default() }.apply(message);
        if options_matter {
            self.add_matches(lane, &mut publication);
        }
        publication
    }

    fn add_matches(&mut self, lane: usize, publication: &mut Publication) {
        let index = self.index.get_or_insert_with(|| {
            let mut index = Box::<TopicIndex<_>>::default();
            self.by_filter.keys().for_each(|filter| index.insert(filter));
            index
        });
        let Publication { message, qos, retain, subscription_ids } = publication;
        let topic = message.mqtt_topic().map(String::from_utf8_lossy);
        let key = match &topic {
            Some(topic) => topic::to_key(topic).into(),
            None => String::from_utf8_lossy(message.routing_key()),
        };
        let mut is_wanted = false;
        index.matches(Subject { key: &key, topic: topic.as_deref() }, |filter| {
            let options = self.by_filter.get(filter).copied().unwrap_or_default();
            if options.lane() == lane && !filter.starts_with("$share/") {
                *qos = options.qos.min(message.qos()).max(*qos);
                *retain |= options.retain_as_published && message.is_retained();
                subscription_ids.extend(options.identifier);
                is_wanted = true;
            }
        });
        subscription_ids.truncate(MAX_IDENTIFIERS);
        // Its subscription has gone since it was queued, and may have been at QoS 2.
        if !is_wanted && lane > 0 {
            *qos = self.highest_qos.min(message.qos()).max(*qos);
        }
    }
}
