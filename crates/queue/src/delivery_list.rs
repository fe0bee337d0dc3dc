//! Deliveries in order, in a consumer's buffer or on their way out of it.

use std::borrow::Cow;
use std::mem;
use std::sync::Arc;

use ferrymq_message::Message;

use crate::delivery::Delivery;

#[derive(Debug)]
pub enum DeliveryList {
    Own(Vec<Delivery>),
    /// Counting a reference to each message would be a fifth of the cost of a fan-out.
    Shared(SharedRun),
}

/// First deliveries of messages that follow each other in a lane, and that its log does not have.
#[derive(Debug, Clone)]
pub struct SharedRun {
    /// Every queue of a fan-out has this same list.
    pub(crate) messages: Arc<Vec<Message>>,
    pub(crate) first_seq: u64,
}

impl SharedRun {
    /// Only this lane has such runs, so that one takes no more room than a vector.
    pub(crate) const PRIORITY: u8 = 0;

    fn deliveries(&self) -> impl Iterator<Item = Delivery> {
        let deliver = |(index, message): (usize, &Message)| {
            Delivery::new(message.clone(), Self::PRIORITY, self.first_seq + index as u64)
        };
        self.messages.iter().enumerate().map(deliver)
    }
}

impl Default for DeliveryList {
    #[inline]
    fn default() -> Self {
        Self::Own(Vec::new())
    }
}

impl DeliveryList {
    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::Own(deliveries) => deliveries.len(),
            Self::Shared(run) => run.messages.len(),
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn messages(&self) -> impl Iterator<Item = &Message> {
        let shared = self.shared().map_or(&[][..], |run| &run.messages);
        self.own().iter().map(|it| &it.message).chain(shared)
    }

    #[inline]
    pub fn into_vec(mut self) -> Vec<Delivery> {
        mem::take(self.make_own())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Cow<'_, Delivery>> {
        let shared = self.shared().into_iter().flat_map(SharedRun::deliveries);
        self.own().iter().map(Cow::Borrowed).chain(shared.map(Cow::Owned))
    }

    /// The deliveries, unless they are a shared run.
    #[inline]
    pub(crate) fn own(&self) -> &[Delivery] {
        if let Self::Own(deliveries) = self { deliveries } else { &[] }
    }

    #[inline]
    pub(crate) fn shared(&self) -> Option<&SharedRun> {
        if let Self::Shared(run) = self { Some(run) } else { None }
    }

    #[inline]
    pub(crate) fn make_own(&mut self) -> &mut Vec<Delivery> {
        if let Self::Shared(run) = self {
            *self = Self::Own(run.deliveries().collect());
        }
        let Self::Own(deliveries) = self else { unreachable!("a shared run has been copied") };
        deliveries
    }
}
