//! A session's subscriptions, and what they ask of each message.

use std::num::{NonZeroU32, NonZeroU64};
use std::sync::Arc;

use bytes::BufMut;
use ferrymq_catalog::{Binding, SessionQueue, group_queue_name};
use ferrymq_message::codec::{Cursor, Malformed};
use ferrymq_message::{
    Limits, Message, Qos, Refusal, RefusalKind, RoutingKey, SmallMap, Timestamp, TopicIndex, topic,
    with_routing_keys,
};
use smallvec::SmallVec;

use crate::session::in_flight::OutgoingPublish;

/// The most that all of a session's filters may take, where each level counts as [`LEVEL_WEIGHT`]
/// bytes more.
const MAX_WEIGHT: u32 = 64 << 20;
const LEVEL_WEIGHT: usize = 64;
/// No more of the subscriptions that match one message are named in it.
const MAX_IDENTIFIERS: usize = 256;

/// A binding keeps a subscription's identifier in its low 28 bits, and these above.
const IDENTIFIER_BITS: u32 = (1 << 28) - 1;
const EXACTLY_ONCE_BIT: u32 = 1 << 28;
const RETAIN_AS_PUBLISHED_BIT: u32 = 1 << 29;
const DOWNGRADED_BIT: u32 = 1 << 30;

/// A filter has at most 64 KiB.
fn weight(filter: &str) -> u32 {
    (filter.len() + LEVEL_WEIGHT * topic::levels(filter)) as u32
}

/// A valid topic filter, which may name a group to share its messages with.
#[derive(Debug, Clone, Copy)]
pub struct TopicFilter<'a> {
    pub(super) as_written: &'a str,
    pub(super) group: Option<&'a str>,
    /// What follows the group.
    pub(super) topics: &'a str,
}

impl<'a> TopicFilter<'a> {
    pub fn parse(as_written: &'a str) -> Option<Self> {
        let (group, topics) = match as_written.strip_prefix("$share/") {
            Some(rest) => rest.split_once('/').map(|(group, topics)| (Some(group), topics))?,
            None => (None, as_written),
        };
        let is_valid = group.is_none_or(topic::is_valid) && topic::is_valid_filter(topics);
        is_valid.then_some(Self { as_written, group, topics })
    }

    pub fn as_written(&self) -> &'a str {
        self.as_written
    }

    /// The filter without its group.
    pub fn topics(&self) -> &'a str {
        self.topics
    }

    pub fn is_shared(&self) -> bool {
        self.group.is_some()
    }

    /// The name of its group's queue, if it is shared.
    pub(super) fn group_queue(self) -> Option<String> {
        self.group.map(|group| group_queue_name(group, self.topics))
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct SubscriptionOptions {
    pub qos: Qos,
    /// The client is not sent what it publishes itself.
    pub no_local: bool,
    pub retain_as_published: bool,
    pub identifier: Option<NonZeroU32>,
    /// When the client lowered its QoS to 0, as the session has noted. It stays with the queue that
    /// it had, so that no message overtakes those that wait there. This is a [`Timestamp`], in a
    /// form that takes half the room.
    pub downgraded_at: Option<NonZeroU64>,
}

/// Whether subscribing brings the retained messages that match.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SendRetained {
    Always,
    IfNew,
    Never,
}

impl SubscriptionOptions {
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut out = vec![self.qos as u8, self.no_local.into(), self.retain_as_published.into()];
        out.put_u32(self.identifier.map_or(0, NonZeroU32::get));
        if let Some(time) = self.downgraded_at {
            out.put_u64(time.get());
        }
        out
    }

    pub(super) fn decode(input: &mut Cursor) -> Result<Self, Malformed> {
        Ok(Self {
            qos: Qos::from_level(input.u8()?).ok_or(Malformed)?,
            no_local: input.u8()? != 0,
            retain_as_published: input.u8()? != 0,
            identifier: NonZeroU32::new(input.u32()?),
            downgraded_at: input.u64().ok().and_then(NonZeroU64::new),
        })
    }

    /// What neither the queue nor the arguments of the subscription's binding say.
    pub(super) fn bits_for_binding(&self) -> u32 {
        let flags = [
            (self.qos == Qos::ExactlyOnce, EXACTLY_ONCE_BIT),
            (self.retain_as_published, RETAIN_AS_PUBLISHED_BIT),
            (self.downgraded_at.is_some(), DOWNGRADED_BIT),
        ];
        let flags: u32 = flags.into_iter().filter(|(is_set, _)| *is_set).map(|(_, bit)| bit).sum();
        flags | self.identifier.map_or(0, NonZeroU32::get)
    }

    /// The options of the subscription that a binding to `queue` stands for.
    pub(super) fn of_binding(binding: &Binding, queue: SessionQueue, now: Timestamp) -> Self {
        let bits = binding.subscription_options();
        let is_downgraded = bits & DOWNGRADED_BIT != 0;
        Self {
            qos: match queue.qos() {
                _ if is_downgraded => Qos::AtMostOnce,
                _ if bits & EXACTLY_ONCE_BIT != 0 => Qos::ExactlyOnce,
                qos => qos,
            },
            no_local: binding.is_no_local(),
            retain_as_published: bits & RETAIN_AS_PUBLISHED_BIT != 0,
            identifier: NonZeroU32::new(bits & IDENTIFIER_BITS),
            downgraded_at: NonZeroU64::new(now.0).filter(|_| is_downgraded),
        }
    }

    /// These options in the place of `previous`, for a subscription that is not shared.
    pub(super) fn replacing(self, previous: Self, now: Timestamp) -> Self {
        let stays = self.qos == Qos::AtMostOnce && previous.queue() == SessionQueue::Qos1;
        // A message that is already waiting may be of this very millisecond.
        let next = NonZeroU64::MIN.saturating_add(now.0);
        Self { downgraded_at: stays.then(|| previous.downgraded_at.unwrap_or(next)), ..self }
    }

    /// Which of the session's two queues takes its messages.
    pub(super) fn queue(&self) -> SessionQueue {
        if self.qos > Qos::AtMostOnce || self.downgraded_at.is_some() {
            SessionQueue::Qos1
        } else {
            SessionQueue::Qos0
        }
    }

    /// `message` as this subscription alone would have it.
    #[inline]
    pub(super) fn apply(&self, message: Message) -> OutgoingPublish {
        OutgoingPublish {
            qos: self.qos_for(&message),
            retain: self.retain_as_published && message.is_retained(),
            subscription_ids: self.identifier.map_or_else(Vec::new, |id| vec![id]),
            topic: None,
            message,
        }
    }

    /// What was waiting when the QoS was lowered is still acknowledged.
    #[inline]
    fn qos_for(&self, message: &Message) -> Qos {
        let was_waiting =
            self.downgraded_at.is_some_and(|time| message.published() < Timestamp(time.get()));
        message.qos().min(if was_waiting { Qos::AtLeastOnce } else { self.qos })
    }

    /// Whether a message's queue alone does not tell how it is to be sent.
    fn affect_every_message(&self) -> bool {
        self.identifier.is_some() || self.downgraded_at.is_some()
    }
}

/// Whether `message` may have come by a filter that its own topic does not match. `has_dots` says
/// whether a filter has any.
#[inline]
pub(super) fn may_need_another_topic(message: &Message, has_dots: bool) -> bool {
    message.mqtt_topic().is_none() && (has_dots || has_slash_or_more_keys(message))
}

/// This stands apart so that the test for a message from MQTT stays small enough to be inlined.
#[inline(never)]
fn has_slash_or_more_keys(message: &Message) -> bool {
    message.routing_key().contains(&b'/')
        || message.properties().cc_keys().chain(message.bcc_keys()).next().is_some()
}

/// The topic under which `filter` brings a message that it has matched by `routing_key`, unless
/// that is the message's own.
fn topic_under(filter: &str, routing_key: RoutingKey, message: &Message) -> Option<Box<str>> {
    let topic =
        routing_key.topic.is_none().then(|| topic::from_key_under(filter, routing_key.dotted))?;
    (topic != message.topic()).then(|| topic.into())
}

/// As [`topic_under`], for a shared subscription, whose queue has only this one filter.
pub(super) fn topic_in_group(filter: TopicFilter, message: &Message) -> Option<Box<str>> {
    if !may_need_another_topic(message, filter.topics.contains('.')) {
        return None;
    }
    let mut index = TopicIndex::default();
    let mut topics = Vec::new();
    index.insert(&Arc::<str>::from(filter.topics));
    with_routing_keys(message, |routing_keys, _| {
        for routing_key in routing_keys {
            index.matches(*routing_key, |it| topics.push(topic_under(it, *routing_key, message)));
        }
    });
    topics.into_iter().min().flatten()
}

#[derive(Default)]
pub(super) struct Subscriptions {
    by_filter: SmallMap<Arc<str>, SubscriptionOptions>,
    weight: u32,
    /// The highest QoS that any subscription has had.
    highest_qos: Qos,
    matching: Option<Box<Matching>>,
}

/// What it takes to tell which subscriptions a message is for. Most sessions never need to.
#[derive(Default)]
struct Matching {
    /// How many subscriptions have options that affect every message.
    with_per_message_options: u32,
    no_local: u32,
    /// How many subscriptions have a dot in their filter.
    dotted: u32,
    /// The index is made when a message first needs it.
    index: Option<Box<TopicIndex<Arc<str>>>>,
}

impl Subscriptions {
    pub(super) fn check_room_for(
        &self,
        filter: TopicFilter,
        limits: &Limits,
    ) -> Result<(), Refusal> {
        limits.check_levels(filter.as_written)?;
        let max = limits.subscriptions;
        if self.by_filter.len() >= max || self.weight > MAX_WEIGHT - weight(filter.as_written) {
            return Err(RefusalKind::PreconditionFailed.because(format_args!(
                "a session may have {max} subscriptions, which may take {} MiB",
                MAX_WEIGHT >> 20
            )));
        }
        Ok(())
    }

    pub(super) fn get(&self, filter: &str) -> Option<SubscriptionOptions> {
        self.by_filter.get(filter).copied()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&Arc<str>, SubscriptionOptions)> {
        self.by_filter.iter().map(|(filter, options)| (filter, *options))
    }

    pub(super) fn shared(&self) -> impl Iterator<Item = TopicFilter<'_>> {
        self.by_filter
            .keys()
            .filter_map(|filter| TopicFilter::parse(filter))
            .filter(TopicFilter::is_shared)
    }

    pub(super) fn insert(&mut self, filter: Arc<str>, options: SubscriptionOptions) {
        self.remove(&filter);
        self.weight = self.weight.saturating_add(weight(&filter));
        self.highest_qos = self.highest_qos.max(options.qos);
        let is_dotted = filter.contains('.');
        let is_counted = options.affect_every_message() || options.no_local || is_dotted;
        if is_counted || self.matching.is_some() {
            let matching = self.matching.get_or_insert_default();
            matching.with_per_message_options += u32::from(options.affect_every_message());
            matching.no_local += u32::from(options.no_local);
            matching.dotted += u32::from(is_dotted);
            if let Some(index) = &mut matching.index {
                index.insert(&filter);
            }
        }
        self.by_filter.insert(filter, options);
    }

    pub(super) fn remove(&mut self, filter: &str) {
        let Some((filter, options)) = self.by_filter.remove_entry(filter) else { return };
        self.weight = self.weight.saturating_sub(weight(&filter));
        let Some(matching) = &mut self.matching else { return };
        matching.with_per_message_options -= u32::from(options.affect_every_message());
        matching.no_local -= u32::from(options.no_local);
        matching.dotted -= u32::from(filter.contains('.'));
        if let Some(index) = &mut matching.index {
            index.remove(&filter);
        }
    }

    pub(super) fn drop_index(&mut self) {
        self.matching
            .take_if(|it| (it.with_per_message_options, it.no_local, it.dotted) == (0, 0, 0));
        if let Some(matching) = &mut self.matching {
            matching.index = None;
        }
    }

    /// Whether a client's own message can reach it although one subscription leaves that out.
    pub(super) fn has_mixed_no_local(&self) -> bool {
        let no_local = self.matching.as_ref().map_or(0, |it| it.no_local);
        (1..self.by_filter.len()).contains(&(no_local as usize))
    }

    /// Whether `message` goes out as its queue implies, whichever subscriptions match.
    #[inline(always)]
    pub(super) fn is_plain_delivery(&self, message: &Message) -> bool {
        let matching = self.matching.as_deref();
        matching.is_none_or(|it| it.with_per_message_options == 0)
            && !message.is_retained()
            && !may_need_another_topic(message, matching.is_some_and(|it| it.dotted > 0))
    }

    /// `message` as all the matching subscriptions of one queue together would have it.
    #[inline]
    pub(super) fn apply(
        &mut self,
        queue: SessionQueue,
        message: Message,
        client_id: &str,
    ) -> OutgoingPublish {
        let options_matter = !self.is_plain_delivery(&message) || message.qos() > Qos::AtLeastOnce;
        let mut publication =
            SubscriptionOptions { qos: queue.qos(), ..SubscriptionOptions::default() }
                .apply(message);
        if options_matter {
            self.add_matches(queue, &mut publication, client_id);
        }
        publication
    }

    fn add_matches(
        &mut self,
        queue: SessionQueue,
        publication: &mut OutgoingPublish,
        client_id: &str,
    ) {
        let OutgoingPublish { message, topic, qos, retain, subscription_ids } = publication;
        let mut matches = self.matches(queue, message, client_id);
        // The message's own topic sorts first, and so is kept if any subscription matches it.
        let Some(chosen) = matches.iter().map(|(topic, _)| topic).min().cloned() else {
            // The subscription has gone since the message was queued, and may have been at QoS 2.
            if queue == SessionQueue::Qos1 {
                *qos = self.highest_qos.min(message.qos()).max(*qos);
            }
            return;
        };
        matches.retain(|(topic, _)| *topic == chosen);
        *topic = chosen;
        *qos = Qos::AtMostOnce;
        for (_, options) in matches {
            *qos = options.qos_for(message).max(*qos);
            *retain |= options.retain_as_published && message.is_retained();
            subscription_ids.extend(options.identifier);
        }
        subscription_ids.truncate(MAX_IDENTIFIERS);
    }

    /// The subscriptions of one queue that want `message`, each with the topic that it needs.
    fn matches(&mut self, queue: SessionQueue, message: &Message, client_id: &str) -> Matches {
        let matching = self.matching.get_or_insert_default();
        let index = matching.index.get_or_insert_with(|| {
            let mut index = Box::<TopicIndex<_>>::default();
            for filter in self.by_filter.keys() {
                index.insert(filter);
            }
            index
        });
        let is_own = matching.no_local > 0 && message.mqtt_publisher() == client_id.as_bytes();
        let mut matches = Matches::new();
        with_routing_keys(message, |routing_keys, _| {
            for routing_key in routing_keys {
                index.matches(*routing_key, |filter| {
                    let options = self.by_filter.get(filter).copied().unwrap_or_default();
                    let is_left_out = filter.starts_with("$share/") || (is_own && options.no_local);
                    if options.queue() == queue && !is_left_out {
                        matches.push((topic_under(filter, *routing_key, message), options));
                    }
                });
            }
        });
        matches
    }
}

type Matches = SmallVec<[(Option<Box<str>>, SubscriptionOptions); 2]>;
