//! Which links the catalogue and the settings ask for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ferrymq_access::{Grantee, Principal};
use ferrymq_broker::Broker;
use ferrymq_catalog::LinkParameter;
use ferrymq_queue::{Policies, PolicyKind, QueueHandle, QueueType, Upstreams};
use serde_json::Value;

use crate::Settings;
use crate::amqp::own_queue::PURPOSE;
use crate::bridge::spec::BridgeSpec;
use crate::federation::spec::{SetMember, UpstreamSpec};
use crate::key::{LinkKey, LinkKind};
use crate::rights::Demands;
use crate::shovel::spec::ShovelSpec;
use crate::spec::{ALL_UPSTREAMS, Component};

/// The limit is for each virtual host, so that no tenant can push another's links out.
const MAX_LINKS: usize = 10_000;

#[derive(Default)]
pub(crate) struct Plan {
    pub links: BTreeMap<LinkKey, Planned>,
    /// The virtual hosts in which a link is left out that nobody has deleted.
    pub incomplete: BTreeSet<Arc<str>>,
}

/// A link is started anew whenever this changes.
#[derive(PartialEq)]
pub(crate) struct Planned {
    pub work: Work,
    pub terms: Terms,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Terms {
    pub maker: Grantee,
    pub is_paused: bool,
    /// Why the maker may no longer have the link.
    pub refusal: Option<String>,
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
struct Upstream {
    name: Arc<str>,
    spec: Arc<UpstreamSpec>,
    terms: Terms,
}

/// The parameters of one component, each with its value.
type ByName = BTreeMap<Arc<str>, (Arc<LinkParameter>, Value)>;

struct Planner<'a> {
    broker: &'a Broker,
    settings: &'a Settings,
    vhost: &'a Arc<str>,
    plan: &'a mut Plan,
    /// How many more links the virtual host may have.
    room: usize,
}

/// This goes through every queue of a virtual host that federates any.
pub(crate) fn make(broker: &Broker, settings: &Settings) -> Plan {
    let mut plan = Plan::default();
    let vhosts: Vec<_> = broker.catalog.read().vhosts.keys().cloned().collect();
    for vhost in &vhosts {
        Planner { broker, settings, vhost, plan: &mut plan, room: MAX_LINKS }.add_all();
    }
    plan
}

impl Planner<'_> {
    fn add_all(&mut self) {
        let parameters = self.broker.catalog.link_parameters(self.vhost);
        let of = |component: Component| -> ByName {
            let value = |it: &LinkParameter| serde_json::from_str(&it.value).unwrap_or(Value::Null);
            let of_kind = parameters.iter().filter(|it| *it.component == *component.name());
            of_kind.map(|it| (it.name.clone(), (it.clone(), value(it)))).collect()
        };
        for (name, (parameter, value)) in of(Component::Shovel) {
            if let Some(spec) =
                self.valid(&name, ShovelSpec::parse(&value, &self.settings.amqp_tls))
            {
                let terms =
                    self.terms(&parameter, &Demands::of_shovel(&spec, parameter.maker.principal()));
                let work = Work::Shovel(spec.into(), parameter.value.clone());
                self.add(LinkKind::Shovel, &name, None, Planned { work, terms });
            }
        }
        for (name, (parameter, value)) in of(Component::Bridge) {
            if let Some(spec) = self.valid(&name, BridgeSpec::parse(&value)) {
                let terms = self.terms(&parameter, &Demands::of_bridge());
                self.add(
                    LinkKind::Bridge,
                    &name,
                    None,
                    Planned { work: Work::Bridge(spec.into()), terms },
                );
            }
        }
        if **self.vhost == self.settings.bridge_vhost {
            self.add_bridges_of_file();
        }
        let upstreams = of(Component::Upstream);
        if !upstreams.is_empty() {
            self.add_federation(&upstreams, &of(Component::UpstreamSet));
        }
    }

    fn add_bridges_of_file(&mut self) {
        for (name, spec) in &self.settings.bridges {
            let work = Work::BridgeOfFile(spec.clone(), self.settings.host_name.as_str().into());
            let maker = Grantee::new(&Principal::operator(), None, |_| false);
            let terms = Terms { maker, is_paused: false, refusal: None };
            self.add(LinkKind::Bridge, &name.as_str().into(), None, Planned { work, terms });
        }
    }

    fn add_federation(&mut self, upstreams: &ByName, sets: &ByName) {
        let (catalog, vhost) = (&self.broker.catalog, self.vhost);
        let mut policies = Policies::default();
        catalog.policies(vhost).into_iter().for_each(|it| _ = policies.insert(it));
        if policies.iter().all(|it| it.upstreams.is_none()) {
            return;
        }
        let exchanges = catalog
            .exchanges(vhost)
            .into_iter()
            .filter(|it| !it.name.is_empty() && !it.spec.internal);
        let queues = catalog.queue_handles(vhost).filter(can_be_federated);
        let all =
            exchanges.map(|it| (it.name, None)).chain(queues.map(|it| (it.name.clone(), Some(it))));
        // A policy's upstreams are read when it first applies, so each makes at least one link.
        let mut by_policy = BTreeMap::new();
        for (name, queue) in all {
            let queue_type = queue.as_ref().map(|it| it.spec.queue_type());
            let Some(policy) = policies.applying(PolicyKind::Ordinary, &name, queue_type) else {
                continue;
            };
            let Some(wanted) = &policy.upstreams else { continue };
            for upstream in by_policy
                .entry(policy.name.clone())
                .or_insert_with(|| self.choose(wanted, upstreams, sets))
            {
                if !self.add_federated(&name, queue.as_ref(), upstream) {
                    return;
                }
            }
        }
    }

    fn choose(&mut self, wanted: &Upstreams, upstreams: &ByName, sets: &ByName) -> Vec<Upstream> {
        if let Upstreams::Set(name) = wanted
            && let Some((set, value)) = sets.get(&**name)
        {
            let members = self.valid(name, SetMember::parse_set(value)).unwrap_or_default();
            let of_member = |member: SetMember| {
                let (upstream, value) = upstreams.get(&*member.upstream)?;
                // Whoever changes an upstream answers for what comes of that.
                let maker = if member.fields.is_empty() { upstream } else { set }.maker.clone();
                self.upstream(
                    &LinkParameter { maker, ..(**upstream).clone() },
                    &member.applied_to(value),
                )
            };
            return members.into_iter().filter_map(of_member).collect();
        }
        let is_wanted = |name: &str| match wanted {
            Upstreams::One(one) => **one == *name,
            Upstreams::Set(set) => **set == *ALL_UPSTREAMS,
            Upstreams::Matching(pattern) => pattern.matches(name),
        };
        let wanted = upstreams.iter().filter(|(name, _)| is_wanted(name));
        wanted.filter_map(|(_, (parameter, value))| self.upstream(parameter, value)).collect()
    }

    fn upstream(&mut self, parameter: &LinkParameter, value: &Value) -> Option<Upstream> {
        let spec = UpstreamSpec::parse(value, self.vhost, &self.settings.amqp_tls);
        let spec = self.valid(&parameter.name, spec)?;
        let terms =
            self.terms(parameter, &Demands::of_uris(&spec.uris, parameter.maker.principal()));
        Some(Upstream { name: parameter.name.clone(), spec: spec.into(), terms })
    }

    fn terms(
        &self,
        LinkParameter { maker, is_paused, .. }: &LinkParameter,
        demands: &Demands,
    ) -> Terms {
        let refusal = demands.authorize(&self.broker.catalog, maker.principal(), self.vhost).err();
        Terms {
            maker: maker.clone(),
            is_paused: *is_paused,
            refusal: refusal.map(|it| it.detail.to_string()),
        }
    }

    fn add_federated(
        &mut self,
        name: &Arc<str>,
        queue: Option<&QueueHandle>,
        upstream: &Upstream,
    ) -> bool {
        let spec = &upstream.spec;
        let (kind, name_there, work) = match queue {
            Some(queue) => {
                (LinkKind::FederatedQueue, &spec.queue, Work::Queue(spec.clone(), queue.clone()))
            }
            None => (LinkKind::FederatedExchange, &spec.exchange, Work::Exchange(spec.clone())),
        };
        let names = [upstream.name.clone(), name_there.as_ref().unwrap_or(name).clone()];
        self.add(kind, name, Some(names), Planned { work, terms: upstream.terms.clone() })
    }

    /// Returns whether there was room.
    fn add(
        &mut self,
        kind: LinkKind,
        name: &Arc<str>,
        upstream: Option<[Arc<str>; 2]>,
        planned: Planned,
    ) -> bool {
        let key = LinkKey { vhost: self.vhost.clone(), name: name.clone(), kind, upstream };
        if self.room == 0 {
            self.leave_out(&format!("{key}, since a vhost may have {MAX_LINKS}"));
            return false;
        }
        self.room -= 1;
        self.plan.links.insert(key, planned);
        true
    }

    /// Each value has been checked as it was set, but perhaps by another release.
    fn valid<T>(&mut self, name: &str, parsed: Result<T, String>) -> Option<T> {
        let vhost = self.vhost;
        parsed
            .inspect_err(|cause| self.leave_out(&format!("'{name}' in vhost '{vhost}': {cause}")))
            .ok()
    }

    fn leave_out(&mut self, what: &str) {
        self.plan.incomplete.insert(self.vhost.clone());
        self.broker.context.warnings.warn(format_args!("a link is not started"), 1, what);
    }
}

/// No queue upstream could have the name of one that the broker has named.
fn can_be_federated(queue: &QueueHandle) -> bool {
    !queue.spec.exclusive
        && !queue.name.starts_with("amq.")
        && queue.spec.queue_type() != QueueType::Stream
        && queue.spec.arguments.as_table().get(PURPOSE).is_none()
}
