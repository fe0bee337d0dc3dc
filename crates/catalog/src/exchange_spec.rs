//! Exchanges as they are declared: their types and arguments.

use ferrymq_message::consistent_hash::{self, HASH_HEADER, HASH_PROPERTY, HashedField};
use ferrymq_message::{Refusal, RefusalKind, Resource, Table, TableBuf, Value, header_match};
use ferrymq_queue::ALTERNATE_EXCHANGE;

const DELAYED_TYPE: &str = "x-delayed-type";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ExchangeKind {
    Direct,
    Fanout,
    Topic,
    Headers,
    ConsistentHash,
    ModulusHash,
    Random,
    LocalRandom,
    /// An exchange that holds a message for its `x-delay`, and then routes it as its
    /// `x-delayed-type` says.
    Delayed,
    /// The exchange through which a federated RabbitMQ takes messages from here.
    FederationUpstream,
}

impl ExchangeKind {
    pub const ALL: [Self; 10] = [
        Self::Direct,
        Self::Fanout,
        Self::Topic,
        Self::Headers,
        Self::ConsistentHash,
        Self::ModulusHash,
        Self::Random,
        Self::LocalRandom,
        Self::Delayed,
        Self::FederationUpstream,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Fanout => "fanout",
            Self::Topic => "topic",
            Self::Headers => "headers",
            Self::ConsistentHash => "x-consistent-hash",
            Self::ModulusHash => "x-modulus-hash",
            Self::Random => "x-random",
            Self::LocalRandom => "x-local-random",
            Self::Delayed => "x-delayed-message",
            Self::FederationUpstream => "x-federation-upstream",
        }
    }

    pub fn description(self) -> &'static str {
        match self {
            Self::Direct => "Follows the bindings that have the message's key",
            Self::Fanout => "Follows every binding",
            Self::Topic => "Follows the bindings whose pattern matches the message's key",
            Self::Headers => "Follows the bindings that match the message's headers",
            Self::ConsistentHash => "Follows one binding, by a hash and the bindings' weights",
            Self::ModulusHash => "Follows one binding, by a hash of the message's key",
            Self::Random => "Follows one binding at random",
            Self::LocalRandom => "Follows one binding at random, to a queue on the same node",
            Self::Delayed => "Holds a message for its x-delay, and then routes it",
            Self::FederationUpstream => "Follows every binding, for a downstream broker",
        }
    }

    pub fn from_name(name: &str) -> Result<Self, Refusal> {
        Self::ALL.into_iter().find(|kind| kind.name() == name).ok_or_else(|| {
            RefusalKind::PreconditionFailed.because(format_args!("unknown exchange type '{name}'"))
        })
    }
}

#[derive(Debug, Clone)]
pub struct ExchangeSpec {
    pub kind: ExchangeKind,
    /// This is only compared at a redeclaration. As in RabbitMQ, every exchange survives a restart.
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: TableBuf,
}

impl ExchangeSpec {
    pub fn durable(kind: ExchangeKind) -> Self {
        let arguments = TableBuf::default();
        Self { kind, durable: true, auto_delete: false, internal: false, arguments }
    }

    pub fn alternate(&self) -> Option<&str> {
        self.arguments.as_table().get(ALTERNATE_EXCHANGE).and_then(Value::as_str)
    }

    /// How the exchange matches. It is [`ExchangeKind::Delayed`] only for a delayed one that does
    /// not say how.
    pub fn routes_as(&self) -> ExchangeKind {
        let inner = self
            .arguments
            .as_table()
            .get(DELAYED_TYPE)
            .and_then(Value::as_str)
            .filter(|_| self.kind == ExchangeKind::Delayed);
        inner.and_then(|name| ExchangeKind::from_name(name).ok()).unwrap_or(self.kind)
    }

    pub fn validate(&self, exchange: Resource) -> Result<(), Refusal> {
        let arguments = self.arguments.as_table();
        let fault = match self.routes_as() {
            _ if arguments.get(ALTERNATE_EXCHANGE).is_some() && self.alternate().is_none() => {
                Some((ALTERNATE_EXCHANGE, "it must be text"))
            }
            ExchangeKind::Delayed => {
                Some((DELAYED_TYPE, "it must be another exchange type, such as direct"))
            }
            ExchangeKind::ConsistentHash => HashedField::from_arguments(arguments).err(),
            _ => None,
        };
        fault.map_or(Ok(()), |(name, problem)| Err(exchange.invalid_argument(name, problem)))
    }

    pub fn validate_binding(
        &self,
        key: &str,
        arguments: Table,
        exchange: Resource,
    ) -> Result<(), Refusal> {
        match self.routes_as() {
            ExchangeKind::Headers if !header_match::has_valid_mode(arguments) => Err(exchange
                .invalid_argument(
                    "x-match",
                    format_args!("it must be one of {}", header_match::MODES.join(", ")),
                )),
            ExchangeKind::ConsistentHash if consistent_hash::weight(key).is_none() => {
                Err(RefusalKind::PreconditionFailed.because(format_args!(
                    "the binding key for {exchange} must be an integer above 0, not '{key}'"
                )))
            }
            _ => Ok(()),
        }
    }

    pub fn expect_same(&self, current: &Self, exchange: Resource) -> Result<(), Refusal> {
        exchange.expect_same("type", Some(self.kind.name()), Some(current.kind.name()))?;
        exchange.expect_same("durable", Some(self.durable), Some(current.durable))?;
        exchange.expect_same("auto_delete", Some(self.auto_delete), Some(current.auto_delete))?;
        exchange.expect_same("internal", Some(self.internal), Some(current.internal))?;
        let [arguments, current] = [self, current].map(|spec| spec.arguments.as_table());
        [ALTERNATE_EXCHANGE, DELAYED_TYPE, HASH_HEADER, HASH_PROPERTY]
            .iter()
            .try_for_each(|name| exchange.expect_same(name, arguments.get(name), current.get(name)))
    }
}
