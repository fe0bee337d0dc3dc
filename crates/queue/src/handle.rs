//! A reference to a queue, here or on another node.

use std::cmp::Ordering;
use std::ops::Deref;
use std::sync::Arc;

use crate::local::LocalQueue;
use crate::operations::QueueOperations;
use crate::spec::QueueIdentity;

/// Handles sort by id, which is also the order in which queues are locked.
#[derive(Clone)]
pub enum QueueHandle {
    Local(LocalQueue),
    Remote(Arc<dyn QueueOperations>),
}

impl QueueHandle {
    #[inline]
    pub fn operations(&self) -> &dyn QueueOperations {
        match self {
            Self::Local(queue) => queue,
            Self::Remote(queue) => &**queue,
        }
    }

    #[inline]
    pub fn as_local(&self) -> Option<&LocalQueue> {
        match self {
            Self::Local(queue) => Some(queue),
            Self::Remote(_) => None,
        }
    }
}

impl Deref for QueueHandle {
    type Target = QueueIdentity;

    #[inline]
    fn deref(&self) -> &QueueIdentity {
        match self {
            Self::Local(queue) => queue,
            Self::Remote(queue) => queue.identity(),
        }
    }
}

impl PartialEq for QueueHandle {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for QueueHandle {}

impl PartialOrd for QueueHandle {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for QueueHandle {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        self.id.cmp(&other.id)
    }
}

/// The queues that a message goes to, sorted and each there once.
#[derive(Clone)]
pub struct Queues {
    pub(crate) handles: Arc<[QueueHandle]>,
    /// Whether one of the queues turns messages away when it is full.
    pub may_refuse: bool,
}

impl Queues {
    pub fn new(handles: Vec<QueueHandle>) -> Self {
        Self::sharing(handles, None)
    }

    /// Keeps the list of `other` if that is the same.
    pub fn sharing(mut handles: Vec<QueueHandle>, other: Option<Self>) -> Self {
        handles.sort_unstable();
        handles.dedup();
        let may_refuse = handles.iter().any(|it| it.operations().may_refuse());
        let same = other.filter(|it| *it.handles == *handles);
        Self { may_refuse, handles: same.map_or_else(|| handles.into(), |it| it.handles) }
    }

    pub fn handles(&self) -> &[QueueHandle] {
        &self.handles
    }

    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.handles.iter().map(|queue| &*queue.name)
    }

    pub fn that_may_refuse(&self) -> impl Iterator<Item = &QueueHandle> {
        self.handles.iter().filter(|queue| queue.operations().may_refuse())
    }

    pub fn weight(&self) -> usize {
        size_of_val(&*self.handles)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.handles.is_empty()
    }
}
