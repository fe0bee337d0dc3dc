//! Which links the catalogue and the settings ask for.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferrymq_access::{Grantee, Principal};
use ferrymq_broker::Broker;
use ferrymq_catalog::LinkParameter;
use ferrymq_queue::{Policies, PolicyKind, QueueHandle, QueueType, Upstreams};
use serde_json::Value;

use crate::Settings;
use crate::amqp::end::PURPOSE;
use crate::bridge::spec::BridgeSpec;
use crate::federation::spec::{SetMember, UpstreamSpec};
use crate::key::{LinkKey, LinkKind};
use crate::shovel::spec::ShovelSpec;
use crate::spec::{ALL_UPSTREAMS, Component};

const MAX_LINKS: usize = 10_000;

pub(crate) type Plan = BTreeMap<LinkKey, Planned>;

/// A link is started anew whenever this changes.
#[derive(PartialEq)]
pub(crate) struct Planned {
    pub work: Work,
    pub maker: Grantee,
    pub is_paused: bool,
}

pub(crate) enum Work {
    /// The text is the value of its parameter.
    Shovel(Box<ShovelSpec>, Arc<str>),
    Exchange(Arc<UpstreamSpec>),
    Queue(Arc<UpstreamSpec>, QueueHandle),
    Bridge(Arc<BridgeSpec>),
    /// A bridge of `mosquitto.conf`, with the name of this host.
    BridgeOfFile(Arc<BridgeSpec>, Arc<str>),
}

impl PartialEq for Work {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Shovel(_, one), Self::Shovel(_, other)) => one == other,
            (Self::Exchange(one), Self::Exchange(other)) => one == other,
            (Self::Queue(one, its), Self::Queue(other, others)) => {
                one == other && its.id == others.id
            }
            (Self::Bridge(one), Self::Bridge(other))
            | (Self::BridgeOfFile(one, _), Self::BridgeOfFile(other, _)) => one == other,
            _ => false,
        }
    }
}

/// An upstream as a policy gets it, by itself or through a set.
#[derive(Clone)]
struct Upstream {
    name: Arc<str>,
    spec: Arc<UpstreamSpec>,
    maker: Grantee,
    is_paused: bool,
}

struct Planner<'a> {
    broker: &'a Broker,
    settings: &'a Settings,
    vhost: &'a Arc<str>,
    plan: &'a mut Plan,
}

/// This goes through every queue of a virtual host that federates any.
pub(crate) fn make(broker: &Broker, settings: &Settings) -> Plan {
    let mut plan = Plan::new();
    let vhosts: Vec<_> = broker.catalog.read().vhosts.keys().cloned().collect();
    for vhost in &vhosts {
        Planner { broker, settings, vhost, plan: &mut plan }.add_all();
    }
    plan
}

impl Planner<'_> {
    fn add_all(&mut self) {
        let parameters = self.broker.catalog.link_parameters(self.vhost);
        let of = |component: Component| {
            let of_kind = parameters.iter().filter(move |it| *it.component == *component.name());
            of_kind.map(|it| (&**it, serde_json::from_str(&it.value).unwrap_or(Value::Null)))
        };
        let tls = &self.settings.amqp_tls;
        for (parameter, value) in of(Component::Shovel) {
            let work = ShovelSpec::parse(&value, tls)
                .map(|it| Work::Shovel(it.into(), parameter.value.clone()));
            self.add_parameter(LinkKind::Shovel, parameter, work);
        }
        for (parameter, value) in of(Component::Bridge) {
            let work = BridgeSpec::parse(&value).map(|it| Work::Bridge(it.into()));
            self.add_parameter(LinkKind::Bridge, parameter, work);
        }
        if **self.vhost == self.settings.bridge_vhost {
            self.add_bridges_of_file();
        }
        let upstreams: BTreeMap<_, _> =
            of(Component::Upstream).map(|it| (&*it.0.name, it)).collect();
        if !upstreams.is_empty() {
            let sets = of(Component::UpstreamSet).map(|it| (&*it.0.name, it)).collect();
            self.add_federation(&upstreams, &sets);
        }
    }

    fn add_parameter(
        &mut self,
        kind: LinkKind,
        parameter: &LinkParameter,
        work: Result<Work, String>,
    ) {
        let LinkParameter { name, maker, is_paused, .. } = parameter;
        if let Some(work) = self.valid(name, work) {
            self.add(
                kind,
                name,
                None,
                Planned { work, maker: maker.clone(), is_paused: *is_paused },
            );
        }
    }

    fn add_bridges_of_file(&mut self) {
        for (name, spec) in &self.settings.bridges {
            let work = Work::BridgeOfFile(spec.clone(), self.settings.host_name.as_str().into());
            let maker = Grantee::new(&Principal::operator(), None, |_| false);
            self.add(
                LinkKind::Bridge,
                &name.as_str().into(),
                None,
                Planned { work, maker, is_paused: false },
            );
        }
    }

    fn add_federation(&mut self, upstreams: &ByName, sets: &ByName) {
        let catalog = &self.broker.catalog;
        let mut policies = Policies::default();
        let mut chosen = BTreeMap::new();
        for policy in catalog.policies(self.vhost) {
            if let Some(wanted) = &policy.upstreams {
                chosen.insert(policy.name.clone(), self.choose(wanted, upstreams, sets));
            }
            policies.insert(policy);
        }
        if chosen.is_empty() {
            return;
        }
        let upstreams_of = |name: &str, queue: Option<QueueType>| {
            let policy = policies.applying(PolicyKind::Ordinary, name, queue);
            policy.and_then(|it| chosen.get(&it.name)).into_iter().flatten()
        };
        for exchange in catalog.exchanges(self.vhost) {
            if !exchange.name.is_empty() && !exchange.spec.internal {
                for upstream in upstreams_of(&exchange.name, None) {
                    let (there, work) =
                        (&upstream.spec.exchange, Work::Exchange(upstream.spec.clone()));
                    self.add_federated(
                        LinkKind::FederatedExchange,
                        &exchange.name,
                        upstream,
                        there,
                        work,
                    );
                }
            }
        }
        for queue in catalog.queue_handles(self.vhost).filter(can_be_federated) {
            for upstream in upstreams_of(&queue.name, Some(queue.spec.queue_type())) {
                let (there, work) =
                    (&upstream.spec.queue, Work::Queue(upstream.spec.clone(), queue.clone()));
                self.add_federated(LinkKind::FederatedQueue, &queue.name, upstream, there, work);
            }
        }
    }

    fn choose(&self, wanted: &Upstreams, upstreams: &ByName, sets: &ByName) -> Vec<Upstream> {
        let is_wanted = |name: &str| match wanted {
            Upstreams::One(one) => **one == *name,
            Upstreams::Set(set) => **set == *ALL_UPSTREAMS,
            Upstreams::Matching(pattern) => pattern.matches(name),
        };
        if let Upstreams::Set(name) = wanted
            && let Some((set, value)) = sets.get(&**name)
        {
            let members = self.valid(name, SetMember::parse_set(value)).unwrap_or_default();
            let of_member = |member: SetMember| {
                let (upstream, value) = upstreams.get(&*member.upstream)?;
                // Whoever gives the address answers for it.
                let maker = if member.fields.contains_key("uri") { set } else { upstream };
                self.upstream(upstream, &member.applied_to(value), &maker.maker)
            };
            return members.into_iter().filter_map(of_member).collect();
        }
        let wanted = upstreams.iter().filter(|(name, _)| is_wanted(name));
        wanted.filter_map(|(_, (it, value))| self.upstream(it, value, &it.maker)).collect()
    }

    fn upstream(
        &self,
        parameter: &LinkParameter,
        value: &Value,
        maker: &Grantee,
    ) -> Option<Upstream> {
        let LinkParameter { name, is_paused, .. } = parameter;
        let spec =
            self.valid(name, UpstreamSpec::parse(value, self.vhost, &self.settings.amqp_tls))?;
        Some(Upstream {
            name: name.clone(),
            spec: spec.into(),
            maker: maker.clone(),
            is_paused: *is_paused,
        })
    }

    fn add_federated(
        &mut self,
        kind: LinkKind,
        name: &Arc<str>,
        upstream: &Upstream,
        name_there: &Option<Arc<str>>,
        work: Work,
    ) {
        let names = [upstream.name.clone(), name_there.as_ref().unwrap_or(name).clone()];
        let planned =
            Planned { work, maker: upstream.maker.clone(), is_paused: upstream.is_paused };
        self.add(kind, name, Some(names), planned);
    }

    fn add(
        &mut self,
        kind: LinkKind,
        name: &Arc<str>,
        upstream: Option<[Arc<str>; 2]>,
        planned: Planned,
    ) {
        let key = LinkKey { vhost: self.vhost.clone(), name: name.clone(), kind, upstream };
        if self.plan.len() < MAX_LINKS {
            self.plan.insert(key, planned);
        } else {
            let event = format_args!("a link is not started, since there may be {MAX_LINKS}");
            self.broker.context.warnings.warn(event, 1, key);
        }
    }

    /// Each value has been checked as it was set, but perhaps by another release.
    fn valid<T>(&self, name: &str, parsed: Result<T, String>) -> Option<T> {
        let warn = |cause: &String| {
            let place = format!("'{name}' in vhost '{}': {cause}", self.vhost);
            self.broker.context.warnings.warn(
                format_args!("a parameter cannot be used"),
                1,
                &place,
            );
        };
        parsed.inspect_err(warn).ok()
    }
}

type ByName<'a> = BTreeMap<&'a str, (&'a LinkParameter, Value)>;

/// No queue upstream could have the name of one that the broker has named.
fn can_be_federated(queue: &QueueHandle) -> bool {
    !queue.spec.exclusive
        && !queue.name.starts_with("amq.")
        && queue.spec.queue_type() != QueueType::Stream
        && queue.spec.arguments.as_table().get(PURPOSE).is_none()
}
