//! Policies: arguments that an operator gives to queues and exchanges by the pattern of their
//! names.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferrymq_access::NamePattern;
use ferrymq_message::{Refusal, RefusalKind, Table, TableBuf, Value};

use crate::arguments::{Argument, KNOWN, Override, RETRY_MAX, RETRY_MIN, RETRY_TYPE, Source};
use crate::federation::{self, Upstreams};
use crate::queue_type::QueueType;

pub const ALTERNATE_EXCHANGE: &str = "alternate-exchange";

/// Keys that tune how RabbitMQ stores or places a queue. They are accepted, and mean nothing here.
const WITHOUT_EFFECT: [&str; 10] = [
    "consumer-disconnected-timeout",
    "initial-cluster-size",
    "max-in-memory-bytes",
    "max-in-memory-length",
    "queue-leader-locator",
    "queue-mode",
    "queue-version",
    "stream-filter-size-bytes",
    "stream-max-segment-size-bytes",
    "target-group-size",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum PolicyKind {
    Ordinary,
    /// An operator policy mostly sets limits, which neither an argument nor an ordinary policy can
    /// raise.
    Operator,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ApplyTo {
    All,
    Exchanges,
    Queues,
    ClassicQueues,
    QuorumQueues,
    Streams,
}

impl ApplyTo {
    pub const ALL: [Self; 6] = [
        Self::All,
        Self::Exchanges,
        Self::Queues,
        Self::ClassicQueues,
        Self::QuorumQueues,
        Self::Streams,
    ];

    pub fn name(self) -> &'static str {
        ["all", "exchanges", "queues", "classic_queues", "quorum_queues", "streams"][self as usize]
    }

    pub fn from_name(name: &str) -> Result<Self, Refusal> {
        Self::ALL.into_iter().find(|it| it.name() == name).ok_or_else(|| {
            let names = Self::ALL.map(Self::name).join(", ");
            RefusalKind::PreconditionFailed
                .because(format_args!("apply-to must be one of {names}, not '{name}'"))
        })
    }

    /// `queue` is `None` for an exchange.
    fn covers(self, queue: Option<QueueType>) -> bool {
        match self {
            Self::All => true,
            Self::Exchanges => queue.is_none(),
            Self::Queues => queue.is_some(),
            Self::ClassicQueues => queue == Some(QueueType::Classic),
            Self::QuorumQueues => queue == Some(QueueType::Quorum),
            Self::Streams => queue == Some(QueueType::Stream),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Policy {
    pub kind: PolicyKind,
    pub name: Arc<str>,
    pattern: NamePattern,
    pub apply_to: ApplyTo,
    pub priority: i64,
    pub definition: TableBuf,
    pub upstreams: Option<Upstreams>,
}

impl Policy {
    /// The keys of `definition` are the names of arguments without their `x-`.
    pub fn new(
        kind: PolicyKind,
        name: &str,
        pattern: &str,
        apply_to: ApplyTo,
        priority: i64,
        definition: Table,
    ) -> Result<Self, Refusal> {
        let refuse = |problem: String| {
            RefusalKind::PreconditionFailed
                .because(format_args!("invalid policy '{name}': {problem}"))
        };
        for (key, value) in definition.iter() {
            let key = String::from_utf8_lossy(key);
            let argument =
                KNOWN.iter().find(|it| it.policy_key() == key && it.source != Source::Declaration);
            match (argument, kind) {
                (Some(argument), _)
                    if kind == PolicyKind::Ordinary || argument.by_operator.is_some() =>
                {
                    argument.check(value)
                }
                (None, PolicyKind::Ordinary) if key == ALTERNATE_EXCHANGE => {
                    value.as_str().map(drop).ok_or_else(|| "it must be text".to_owned())
                }
                (None, PolicyKind::Ordinary) if federation::KEYS.contains(&&*key) => Ok(()),
                (None, _) if WITHOUT_EFFECT.contains(&&*key) => Ok(()),
                _ => Err("it is not a key of such a policy".to_owned()),
            }
            .map_err(|problem| refuse(format!("{key}: {problem}")))?;
        }
        check_retry_delay(definition).map_err(refuse)?;
        let pattern = NamePattern::new(pattern).map_err(|error| refuse(error.detail.into()))?;
        Ok(Self {
            kind,
            name: name.into(),
            pattern,
            apply_to,
            priority,
            definition: definition.into(),
            upstreams: Upstreams::of(definition).map_err(refuse)?,
        })
    }

    pub fn pattern(&self) -> &str {
        self.pattern.as_str()
    }

    /// `queue` is `None` for an exchange.
    pub fn matches(&self, name: &str, queue: Option<QueueType>) -> bool {
        self.apply_to.covers(queue) && self.pattern.matches(name)
    }
}

fn check_retry_delay(definition: Table) -> Result<(), String> {
    let [kind, min, max] = [RETRY_TYPE, RETRY_MIN, RETRY_MAX].map(|it| it.policy_key());
    let number = |key| definition.get(key).and_then(Value::as_integer);
    let is_on = definition.get(kind).and_then(Value::as_str).is_some_and(|it| it != "disabled");
    match (number(min), number(max)) {
        (None, _) if is_on => Err(format!("{kind} needs {min}")),
        (Some(least), Some(most)) if most < least => Err(format!("{max} is below {min}")),
        _ => Ok(()),
    }
}

/// The policies that apply to one queue.
#[derive(Debug, Clone, Default)]
pub struct AppliedPolicies {
    pub ordinary: Option<Arc<Policy>>,
    pub operator: Option<Arc<Policy>>,
}

impl AppliedPolicies {
    /// What the two policies together give an argument.
    pub(crate) fn value(&self, argument: &Argument) -> Option<Value<'_>> {
        let [ordinary, operator] = [&self.ordinary, &self.operator]
            .map(|policy| policy.as_ref()?.definition.as_table().get(argument.policy_key()));
        match (ordinary, operator, argument.by_operator) {
            (Some(one), Some(other), Some(Override::Lowers)) => Some(argument.lower(one, other)),
            (Some(one), Some(other), Some(Override::Raises)) => Some(argument.higher(one, other)),
            _ => operator.or(ordinary),
        }
    }

    /// The keys of both policies, each with the value that counts.
    pub fn definition(&self) -> BTreeMap<&[u8], Value<'_>> {
        let policies = self.ordinary.iter().chain(&self.operator);
        let entries = policies.flat_map(|policy| policy.definition.as_table().iter());
        let merge = |(key, own)| {
            let argument = KNOWN.iter().find(|it| it.policy_key().as_bytes() == key);
            (key, argument.and_then(|it| self.value(it)).unwrap_or(own))
        };
        entries.map(merge).collect()
    }
}

#[derive(Default)]
pub struct Policies(BTreeMap<(PolicyKind, Arc<str>), Arc<Policy>>);

impl Policies {
    /// The one policy of that kind that applies: the match of highest priority.
    pub fn applying(
        &self,
        kind: PolicyKind,
        name: &str,
        queue: Option<QueueType>,
    ) -> Option<Arc<Policy>> {
        let matches = self.iter().filter(|it| it.kind == kind && it.matches(name, queue));
        matches.max_by_key(|it| it.priority).cloned()
    }

    pub fn applying_to_queue(&self, name: &str, queue_type: QueueType) -> AppliedPolicies {
        AppliedPolicies {
            ordinary: self.applying(PolicyKind::Ordinary, name, Some(queue_type)),
            operator: self.applying(PolicyKind::Operator, name, Some(queue_type)),
        }
    }

    pub fn get(&self, kind: PolicyKind, name: &str) -> Option<&Arc<Policy>> {
        self.0.get(&(kind, name.into()))
    }

    /// Returns the policy that it replaces.
    pub fn insert(&mut self, policy: Arc<Policy>) -> Option<Arc<Policy>> {
        self.0.insert((policy.kind, policy.name.clone()), policy)
    }

    pub fn remove(&mut self, policy: &Policy) -> Option<Arc<Policy>> {
        self.0.remove(&(policy.kind, policy.name.clone()))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Policy>> {
        self.0.values()
    }
}
