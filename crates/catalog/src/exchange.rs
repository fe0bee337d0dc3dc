//! An exchange as the catalogue holds it.

use std::sync::Arc;

use ferrymq_message::exchange_name;
use ferrymq_queue::{ALTERNATE_EXCHANGE, ExchangeMeter, Policies, Policy, PolicyKind};

use crate::binding::Binding;
use crate::exchange_spec::{ExchangeKind, ExchangeSpec};
use crate::names::EVENT_EXCHANGE;
use crate::router::Router;

pub struct Exchange {
    pub name: Arc<str>,
    pub spec: ExchangeSpec,
    pub(crate) router: Router,
    pub is_delayed: bool,
    /// The alternate exchange, from the argument or else from the policy.
    pub alternate: Option<Box<str>>,
    /// How many bindings start here.
    pub bindings: usize,
    pub policy: Option<Arc<Policy>>,
    pub meter: Arc<ExchangeMeter>,
}

impl Exchange {
    /// The bindings that start here.
    pub fn all_bindings(&self) -> Vec<Arc<Binding>> {
        self.router.bindings()
    }

    /// What every virtual host has from the start. These are not stored and cannot be deleted.
    pub(crate) fn standard() -> impl Iterator<Item = Self> {
        let kinds = [
            ("", ExchangeKind::Direct),
            ("amq.direct", ExchangeKind::Direct),
            ("amq.fanout", ExchangeKind::Fanout),
            ("amq.topic", ExchangeKind::Topic),
            ("amq.headers", ExchangeKind::Headers),
            ("amq.match", ExchangeKind::Headers),
            (EVENT_EXCHANGE, ExchangeKind::Topic),
        ];
        kinds.into_iter().map(|(name, kind)| {
            let spec =
                ExchangeSpec { internal: name == EVENT_EXCHANGE, ..ExchangeSpec::durable(kind) };
            Self::new(name.into(), spec, &Policies::default())
        })
    }

    pub(crate) fn new(name: Arc<str>, spec: ExchangeSpec, policies: &Policies) -> Self {
        let mut exchange = Self {
            router: Router::new(&spec),
            is_delayed: spec.kind == ExchangeKind::Delayed,
            name,
            spec,
            alternate: None,
            bindings: 0,
            policy: None,
            meter: Arc::default(),
        };
        exchange.apply_policies(policies);
        exchange
    }

    pub fn routes_by_topic(&self) -> bool {
        matches!(self.router, Router::Topic(_))
    }

    /// Applies the policy that matches. None applies to the default exchange.
    pub(crate) fn apply_policies(&mut self, policies: &Policies) {
        self.policy = policies
            .applying(PolicyKind::Ordinary, &self.name, None)
            .filter(|_| !self.name.is_empty());
        let by_policy = self
            .policy
            .as_ref()
            .and_then(|it| it.definition.as_table().get(ALTERNATE_EXCHANGE)?.as_str());
        self.alternate = self.spec.alternate().or(by_policy).map(exchange_name).map(Into::into);
    }
}
