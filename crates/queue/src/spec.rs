//! What is fixed when a queue is declared: its name, its flags and its arguments.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Weak};

use ferrymq_message::{Refusal, RefusalKind, Resource, TableBuf, Value};
use ferrymq_store::Id;

use crate::arguments::{
    Argument, DEAD_LETTER_EXCHANGE, DEAD_LETTER_KEY, KNOWN, QUEUE_TYPE, SINGLE_ACTIVE,
};
use crate::queue_type::QueueType;

/// So many different declarations are remembered, for later queues to share.
const RECENT_DECLARATIONS: usize = 16;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct QueueSpec {
    pub durable: bool,
    pub exclusive: bool,
    pub auto_delete: bool,
    pub arguments: TableBuf,
}

impl QueueSpec {
    /// The argument that a header stands for, if any, in a protocol whose headers are all text.
    pub fn argument_from_text<'a>(name: &[u8], text: &'a [u8]) -> Option<Value<'a>> {
        KNOWN.iter().find(|known| known.name.as_bytes() == name).map(|known| known.read_text(text))
    }

    pub fn get(&self, argument: &Argument) -> Option<Value<'_>> {
        self.arguments.as_table().get(argument.name)
    }

    pub fn queue_type(&self) -> QueueType {
        let named = self.get(&QUEUE_TYPE).and_then(Value::as_str).and_then(QueueType::from_name);
        named.unwrap_or(QueueType::Classic)
    }

    pub(crate) fn has_single_active_consumer(&self) -> bool {
        self.get(&SINGLE_ACTIVE).is_some_and(Value::is_true)
    }

    /// Gives the queue that type, unless it names one or can only be classic.
    pub fn default_to(&mut self, kind: QueueType, name: &str) {
        if kind != QueueType::Classic
            && self.get(&QUEUE_TYPE).is_none()
            && self.needs_classic(name).is_none()
        {
            self.arguments.push(QUEUE_TYPE.name, Value::text(kind.name()));
        }
    }

    /// The property that no other type of queue can have.
    fn needs_classic(&self, name: &str) -> Option<&'static str> {
        let properties = [
            ("non-durable", !self.durable),
            ("exclusive-owner", self.exclusive),
            ("auto-delete", self.auto_delete),
            ("server-named", name.starts_with("amq.")),
        ];
        properties.into_iter().find(|(_, applies)| *applies).map(|(property, _)| property)
    }

    pub fn validate(&self, queue: Resource) -> Result<(), Refusal> {
        let kind = self.queue_type();
        for (argument, value) in KNOWN.iter().filter_map(|it| Some((it, self.get(it)?))) {
            argument
                .check(value)
                .map_err(|problem| queue.invalid_argument(argument.name, problem))?;
            if !argument.types.contains(&kind) {
                return Err(queue.invalid_argument(
                    argument.name,
                    format_args!("a {kind} queue does not take it"),
                ));
            }
        }
        if self.get(&DEAD_LETTER_KEY).is_some() && self.get(&DEAD_LETTER_EXCHANGE).is_none() {
            return Err(
                queue.invalid_argument(DEAD_LETTER_KEY.name, "it needs x-dead-letter-exchange")
            );
        }
        match self.needs_classic(queue.name).filter(|_| kind != QueueType::Classic) {
            Some(property) => Err(RefusalKind::PreconditionFailed
                .because(format_args!("invalid property '{property}' for {kind} {queue}"))),
            None => Ok(()),
        }
    }

    pub fn expect_same(&self, current: &Self, queue: Resource) -> Result<(), Refusal> {
        queue.expect_same("durable", Some(self.durable), Some(current.durable))?;
        queue.expect_same("auto_delete", Some(self.auto_delete), Some(current.auto_delete))?;
        queue.expect_same(QUEUE_TYPE.name, Some(self.queue_type()), Some(current.queue_type()))?;
        let mut others = KNOWN.iter().filter(|it| it.name != QUEUE_TYPE.name);
        others.try_for_each(|it| queue.expect_same(it.name, self.get(it), current.get(it)))
    }
}

/// What never changes about a queue. It dereferences to its [`Declaration`].
#[derive(Clone)]
pub struct QueueIdentity {
    pub id: Id,
    pub name: Arc<str>,
    /// The gateway that an exclusive queue belongs to.
    pub owner: Option<Id>,
    declaration: Arc<Declaration>,
}

/// Where and how a queue was declared. Very many queues may share one.
#[derive(Clone, PartialEq)]
pub struct Declaration {
    pub vhost: Arc<str>,
    pub spec: QueueSpec,
    /// Whether its definitions are kept in a shard of a cluster, and not in the catalogue's log.
    pub is_sharded: bool,
}

/// The declarations of the last queues that differed from those before them.
#[derive(Default)]
pub(crate) struct RecentDeclarations(VecDeque<Weak<Declaration>>);

impl RecentDeclarations {
    /// Has `queue` share the declaration of an earlier one, if that is equal.
    pub(crate) fn share_with(&mut self, queue: &mut QueueIdentity) {
        match self.0.iter().filter_map(Weak::upgrade).find(|it| *it == queue.declaration) {
            Some(equal) => queue.declaration = equal,
            None => {
                self.0.truncate(RECENT_DECLARATIONS - 1);
                self.0.push_front(Arc::downgrade(&queue.declaration));
            }
        }
    }
}

impl Deref for QueueIdentity {
    type Target = Declaration;

    #[inline]
    fn deref(&self) -> &Declaration {
        &self.declaration
    }
}

impl DerefMut for QueueIdentity {
    fn deref_mut(&mut self) -> &mut Declaration {
        Arc::make_mut(&mut self.declaration)
    }
}

impl QueueIdentity {
    pub fn new(
        id: Id,
        vhost: Arc<str>,
        name: Arc<str>,
        spec: QueueSpec,
        owner: Option<Id>,
    ) -> Self {
        Self {
            id,
            name,
            owner,
            declaration: Arc::new(Declaration { vhost, spec, is_sharded: false }),
        }
    }

    /// Whether the queue survives a restart.
    pub fn survives_restart(&self) -> bool {
        self.spec.durable && self.owner.is_none()
    }

    pub fn resource(&self) -> Resource<'_> {
        Resource::queue(&self.vhost, &self.name)
    }

    pub fn refuse_if_stream(&self, what: &str) -> Result<(), Refusal> {
        if self.spec.queue_type() == QueueType::Stream {
            return Err(RefusalKind::NotImplemented
                .because(format_args!("{what} not supported by stream {}", self.resource())));
        }
        Ok(())
    }
}

/// When a queue may be deleted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct DeleteConditions {
    pub if_unused: bool,
    pub if_empty: bool,
    /// The queue must have gone unused for as long as its rules allow.
    pub if_expired: bool,
}
