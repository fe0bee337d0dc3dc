//! Definitions as entries of the log. A later version may add fields at the end of a value.

use std::collections::{BTreeMap, HashMap};
use std::iter;
use std::sync::Arc;

use bytes::BufMut;
use ferrymq_store::{Backlog, Id, Records};

use super::{
    ApplyTo, Binding, Definition, Definitions, ExchangeKind, ExchangeSpec, Policy, PolicyKind,
    Target, Tenure, User, VhostSpec,
};

use crate::access::Grantee;
use crate::cluster::{Home, NodeId};
use crate::codec::{Cursor, Malformed, Put, utf8};
use crate::entry::{Entry, Kind};
use crate::queue::{Identity, QueueHandle, Stored, split_lane_id};
use crate::refusal::Resource;
use crate::schedule::BUCKET_IDS;
use crate::selector::Selector;
use crate::{
    Broker, HashAlgorithm, PasswordHash, Permissions, QueueSpec, QueueType, Table, Timestamp,
    TopicPermissions,
};

const TO_QUEUE: &[u8] = b"q";
const TO_EXCHANGE: &[u8] = b"e";

impl Definition {
    /// `None` for what does not survive a restart, unless other nodes have to know of it.
    pub(super) fn key(&self, is_shared: bool) -> Option<Vec<u8>> {
        Some(match self {
            Self::Node { name, .. } => Kind::Node.key(&[name.as_bytes()]),
            Self::Claim { key, .. } => is_shared.then(|| key.clone())?,
            Self::User { name, .. } => Kind::User.key(&[name.as_bytes()]),
            Self::Parameter { name, .. } => Kind::Parameter.key(&[name.as_bytes()]),
            Self::Vhost { name, .. } => Kind::Vhost.key(&[name.as_bytes()]),
            Self::TopicPermissions { vhost, user, exchange, .. } => {
                Kind::TopicPermissions.key(&[vhost, user, exchange].map(|it| it.as_bytes()))
            }
            Self::Permissions { vhost, user, .. } => {
                Kind::Permissions.key(&[vhost.as_bytes(), user.as_bytes()])
            }
            Self::Policy { vhost, policy } => {
                Kind::Policy.key(&[vhost.as_bytes(), &[policy.kind as u8], policy.name.as_bytes()])
            }
            Self::Exchange { vhost, name, .. } => {
                Kind::Exchange.key(&[vhost.as_bytes(), name.as_bytes()])
            }
            Self::Topic { vhost, name, tenure } if is_shared || *tenure == Tenure::Lasting => {
                Kind::Topic.key(&[vhost.as_bytes(), name.as_bytes()])
            }
            Self::Topic { .. } => return None,
            Self::Queue(queue) | Self::ExpiryHold(queue) if !(is_shared || queue.is_stored()) => {
                return None;
            }
            Self::ExpiryHold(queue) => {
                Kind::ExpiryHold.key(&[queue.vhost.as_bytes(), queue.name.as_bytes()])
            }
            Self::Queue(queue) => Kind::Queue.key(&[queue.vhost.as_bytes(), queue.name.as_bytes()]),
            Self::Declarer { vhost, target, .. } => {
                let (kind, target) = target_parts(target, is_shared)?;
                Kind::Declarer.key(&[vhost.as_bytes(), kind, &target])
            }
            Self::Binding { vhost, binding } => {
                let (kind, target) = target_parts(&binding.target, is_shared)?;
                let (source, key) = (binding.source.as_bytes(), binding.key.as_bytes());
                let arguments = binding.arguments.as_table().as_bytes();
                Kind::Binding.key(&[vhost.as_bytes(), source, kind, &target, key, arguments])
            }
        })
    }

    pub(super) fn value(&self, broker: &Broker) -> Vec<u8> {
        let mut out = Vec::new();
        match self {
            Self::Node { id: node, .. } | Self::Claim { node, .. } => {
                node.iter().for_each(|it| out.put_u64(it.0))
            }
            Self::User { user, .. } => {
                out.put_u8(user.password.algorithm() as u8);
                out.put_varbytes(user.password.as_bytes());
                put_tags(&mut out, &user.tags);
                put_limits(&mut out, [user.max_connections, user.max_channels]);
            }
            Self::Parameter { value, .. } => out.put_varbytes(value.as_table().as_bytes()),
            Self::Vhost { spec, created, .. } => {
                out.put_u64(created.0);
                out.put_varbytes(spec.description.as_bytes());
                put_tags(&mut out, &spec.tags);
                out.put_varbytes(spec.default_queue_type.map_or("", QueueType::name).as_bytes());
                put_limits(&mut out, [spec.max_connections, spec.max_queues]);
            }
            Self::TopicPermissions { permissions, .. } => {
                permissions.patterns().iter().for_each(|it| out.put_varbytes(it.as_bytes()));
            }
            Self::Permissions { permissions, .. } => {
                permissions.patterns().iter().for_each(|it| out.put_varbytes(it.as_bytes()));
            }
            Self::Policy { policy, .. } => {
                out.put_varbytes(policy.pattern().as_bytes());
                out.put_u8(policy.apply_to as u8);
                out.put_i64(policy.priority);
                out.put_varbytes(policy.definition.as_table().as_bytes());
            }
            Self::Exchange { spec, .. } => {
                out.put_varbytes(spec.kind.name().as_bytes());
                out.extend([spec.durable, spec.auto_delete, spec.internal].map(u8::from));
                out.put_varbytes(spec.arguments.as_table().as_bytes());
            }
            Self::Queue(queue) => {
                out.put_slice(&queue.id.to_bytes());
                out.put_u8(queue.spec.auto_delete.into());
                out.put_varbytes(queue.spec.arguments.as_table().as_bytes());
                broker
                    .home(queue)
                    .into_iter()
                    .for_each(|home| put_placement(&mut out, queue, home));
            }
            Self::Declarer { declarer, .. } => declarer.encode(&mut out),
            Self::Binding { binding, .. } if binding.makers.is_empty() => {}
            Self::Binding { binding, .. } => {
                out.put_varint(binding.makers.len() as u64);
                binding.makers.iter().for_each(|maker| maker.encode(&mut out));
            }
            Self::Topic { tenure: Tenure::Lasting, .. } | Self::ExpiryHold(_) => {}
            Self::Topic { tenure, .. } => out.put_u8((*tenure == Tenure::Temporary).into()),
        }
        out
    }
}

/// Two parts of a key. `None` for a queue that has no entry.
fn target_parts(target: &Target, is_shared: bool) -> Option<(&'static [u8], Vec<u8>)> {
    match target {
        Target::Queue(queue) if !(is_shared || queue.is_stored()) => None,
        Target::Queue(queue) => Some((TO_QUEUE, queue.id.to_bytes().to_vec())),
        Target::Exchange(name) => Some((TO_EXCHANGE, name.as_bytes().to_vec())),
    }
}

fn read_makers(value: &mut Cursor) -> Result<Box<[Grantee]>, Malformed> {
    let count = if value.is_empty() { 0 } else { value.varint()? };
    (0..count).map(|_| Grantee::decode(value)).collect()
}

/// What only a cluster records of a queue.
fn put_placement(out: &mut Vec<u8>, queue: &Identity, home: Home) {
    match home {
        Home::Node(name) => out.put_varbytes(name.as_bytes()),
        Home::Shard(number) => {
            out.put_varbytes(&[]);
            out.put_u16(number);
        }
    }
    out.put_u8(queue.spec.durable.into());
    queue.owner.iter().for_each(|owner| out.put_slice(&owner.to_bytes()));
}

fn read_placement(entry: &mut Entry, queue: &mut Identity) -> Result<Home, Malformed> {
    let home = match entry.text()? {
        "" => Home::Shard(entry.value.u16()?),
        name => Home::Node(name.into()),
    };
    queue.spec.durable = entry.flag()?;
    queue.owner = Id::decode(&mut entry.value).ok();
    queue.spec.exclusive = queue.owner.is_some();
    Ok(home)
}

fn put_tags(out: &mut Vec<u8>, tags: &[String]) {
    out.put_sized(|out| tags.iter().for_each(|tag| out.put_varbytes(tag.as_bytes())));
}

fn read_tags(entry: &mut Entry) -> Result<Vec<String>, Malformed> {
    let mut tags = Cursor::new(entry.value.bytes32()?);
    Ok(iter::from_fn(|| tags.bytes().and_then(utf8).ok().map(str::to_owned)).collect())
}

fn put_limits(out: &mut Vec<u8>, limits: [Option<u32>; 2]) {
    limits.iter().for_each(|limit| out.put_u32(limit.unwrap_or(u32::MAX)));
}

fn read_limit(entry: &mut Entry) -> Result<Option<u32>, Malformed> {
    Ok(Some(entry.value.u32()?).filter(|limit| *limit < u32::MAX))
}

/// Rebuilds the catalogue from its entries, which come in key order.
pub(crate) struct Recovery<'a> {
    broker: &'a Broker,
    /// What is known of each queue before its definition comes.
    stored: HashMap<Id, Stored>,
    queues: HashMap<Id, QueueHandle>,
}

impl<'a> Recovery<'a> {
    pub(crate) fn new(broker: &'a Broker, backlogs: BTreeMap<Id, Backlog>) -> Self {
        let mut stored = HashMap::<Id, Stored>::new();
        for (lane, backlog) in backlogs {
            let (queue, priority) = split_lane_id(lane);
            stored.entry(queue).or_default().lanes.push((priority, backlog, None));
        }
        Self { broker, stored, queues: HashMap::new() }
    }

    /// The value of [`Kind::Delivered`].
    pub(crate) fn delivered_marks(broker: &Broker) -> Vec<u8> {
        let mut out = Vec::new();
        let definitions = broker.catalog.read();
        let queues = definitions.vhosts.values().flat_map(|vhost| vhost.queues.values());
        let marks = queues.filter(|queue| queue.is_stored()).flat_map(QueueHandle::delivery_marks);
        for (lane, first_undelivered) in marks.collect::<BTreeMap<_, _>>() {
            out.put_slice(&lane.to_bytes());
            out.put_varint(first_undelivered);
        }
        out
    }

    pub(crate) fn read_delivered_marks(&mut self, mut marks: Cursor) -> Result<(), Malformed> {
        while !marks.is_empty() {
            let ((queue, priority), mark) =
                (split_lane_id(Id::decode(&mut marks)?), marks.varint()?);
            let lanes = self.stored.entry(queue).or_default().lanes.iter_mut();
            lanes.filter(|lane| lane.0 == priority).for_each(|lane| lane.2 = Some(mark));
        }
        Ok(())
    }

    /// Takes an entry of [`Kind::Lifetimes`] or [`Kind::Attempts`].
    pub(crate) fn read_queue_state(&mut self, mut entry: Entry) -> Result<(), Malformed> {
        let (queue, priority) = split_lane_id(Id::decode(&mut Cursor::new(entry.key.bytes()?))?);
        let stored = self.stored.entry(queue).or_default();
        match entry.kind {
            Kind::Lifetimes => stored.has_lifetimes = true,
            _ => stored.attempts.push((
                priority,
                Cursor::new(entry.key.bytes()?).u64()?,
                entry.value.u32()?,
            )),
        }
        Ok(())
    }

    pub(crate) fn define(&mut self, entry: Entry) -> Result<(), Malformed> {
        let mut definitions = self.broker.catalog.definitions.write();
        let definition = self.decode(entry, &definitions)?;
        definitions.insert(definition).ok_or(Malformed)
    }

    pub(crate) fn take_stored(&mut self, queue: Id) -> Stored {
        self.stored.remove(&queue).unwrap_or_default()
    }

    /// In a cluster a queue can be deleted while its messages are out of reach.
    pub(crate) fn discard_the_rest(self, records: &mut Records) {
        self.stored.into_iter().for_each(|(queue, stored)| stored.discard(queue, records));
    }

    /// A queue that is among `known` comes back as the handle that it has there.
    pub(super) fn decode(
        &mut self,
        mut entry: Entry,
        known: &Definitions,
    ) -> Result<Definition, Malformed> {
        // An empty value stands for no node.
        let node = |entry: &mut Entry| {
            (!entry.value.is_empty()).then(|| entry.value.u64().map(NodeId)).transpose()
        };
        if entry.kind == Kind::Claim {
            let key = [&[Kind::Claim as u8], entry.key.rest()].concat();
            return Ok(Definition::Claim { key, node: node(&mut entry)? });
        }
        let scope: Arc<str> = entry.name()?.into();
        Ok(match entry.kind {
            Kind::Node => Definition::Node { name: scope, id: node(&mut entry)? },
            Kind::User => {
                let algorithm =
                    *HashAlgorithm::ALL.get(usize::from(entry.value.u8()?)).ok_or(Malformed)?;
                let user = User {
                    password: PasswordHash::from_stored(algorithm, entry.value.bytes()?),
                    tags: read_tags(&mut entry)?,
                    max_connections: read_limit(&mut entry)?,
                    max_channels: read_limit(&mut entry)?,
                };
                Definition::User { name: scope, user }
            }
            Kind::Parameter => Definition::Parameter {
                name: scope,
                value: Table::parse(entry.value.bytes()?)?.into(),
            },
            Kind::Vhost => {
                let created = Timestamp(entry.value.u64()?);
                let spec = VhostSpec {
                    description: entry.text()?.to_owned(),
                    tags: read_tags(&mut entry)?,
                    default_queue_type: QueueType::from_name(entry.text()?),
                    max_connections: read_limit(&mut entry)?,
                    max_queues: read_limit(&mut entry)?,
                };
                Definition::Vhost { name: scope, spec, created }
            }
            Kind::TopicPermissions => Definition::TopicPermissions {
                vhost: scope,
                user: entry.name()?.into(),
                exchange: entry.name()?.into(),
                permissions: TopicPermissions::new([entry.text()?, entry.text()?])
                    .map_err(|_| Malformed)?,
            },
            Kind::Permissions => {
                let patterns = [entry.text()?, entry.text()?, entry.text()?];
                let permissions = Permissions::new(patterns).map_err(|_| Malformed)?;
                Definition::Permissions { vhost: scope, user: entry.name()?.into(), permissions }
            }
            Kind::Policy => {
                let kind = if entry.key.bytes()? == [0] {
                    PolicyKind::Ordinary
                } else {
                    PolicyKind::Operator
                };
                let (name, pattern) = (entry.name()?, entry.text()?);
                let apply_to =
                    *ApplyTo::ALL.get(usize::from(entry.value.u8()?)).ok_or(Malformed)?;
                let (priority, definition) =
                    (entry.value.u64()?.cast_signed(), Table::parse(entry.value.bytes()?)?);
                let policy = Policy::new(kind, name, pattern, apply_to, priority, definition)
                    .map_err(|_| Malformed)?;
                Definition::Policy { vhost: scope, policy: Arc::new(policy) }
            }
            Kind::Exchange => {
                let spec = ExchangeSpec {
                    kind: ExchangeKind::from_name(entry.text()?).map_err(|_| Malformed)?,
                    durable: entry.flag()?,
                    auto_delete: entry.flag()?,
                    internal: entry.flag()?,
                    arguments: Table::parse(entry.value.bytes()?)?.into(),
                };
                Definition::Exchange { vhost: scope, name: entry.name()?.into(), spec }
            }
            Kind::Topic => Definition::Topic {
                vhost: scope,
                name: entry.name()?.into(),
                tenure: match entry.flag() {
                    Ok(true) => Tenure::Temporary,
                    Ok(false) => Tenure::Automatic,
                    Err(Malformed) => Tenure::Lasting,
                },
            },
            Kind::Queue => Definition::Queue(self.decode_queue(scope, entry, known)?),
            Kind::ExpiryHold => {
                let vhost = known.vhosts.get(&scope).ok_or(Malformed)?;
                Definition::ExpiryHold(vhost.queues.get(entry.name()?).ok_or(Malformed)?.clone())
            }
            Kind::Declarer => Definition::Declarer {
                vhost: scope,
                target: self.decode_target(&mut entry, known)?,
                declarer: Grantee::decode(&mut entry.value)?,
            },
            Kind::Binding => {
                let source: Arc<str> = entry.name()?.into();
                let target = self.decode_target(&mut entry, known)?;
                let (key, arguments) = (entry.name()?, Table::parse(entry.key.bytes()?)?);
                let selector = Selector::of_binding(arguments, Resource::exchange(&scope, &source))
                    .map_err(|_| Malformed)?;
                let mut binding = Binding::new(source, target, key, arguments, selector);
                binding.makers = read_makers(&mut entry.value)?;
                Definition::Binding { vhost: scope, binding: Arc::new(binding) }
            }
            _ => return Err(Malformed),
        })
    }

    fn decode_target(&self, entry: &mut Entry, known: &Definitions) -> Result<Target, Malformed> {
        match (entry.key.bytes()?, entry.key.bytes()?) {
            (TO_QUEUE, id) => {
                let id = Id::decode(&mut Cursor::new(id))?;
                let queue = self.queues.get(&id).or(known.queues.get(&id));
                Ok(Target::Queue(queue.ok_or(Malformed)?.clone()))
            }
            (TO_EXCHANGE, name) => Ok(Target::Exchange(utf8(name)?.into())),
            _ => Err(Malformed),
        }
    }

    fn decode_queue(
        &mut self,
        vhost: Arc<str>,
        mut entry: Entry,
        known: &Definitions,
    ) -> Result<QueueHandle, Malformed> {
        let id = Id::decode(&mut entry.value)?;
        if let Some(queue) = known.queues.get(&id) {
            return Ok(queue.clone());
        }
        // With any of these it would write over another lane's messages.
        if split_lane_id(id).0 != id
            || BUCKET_IDS.contains(&id.boot)
            || self.queues.contains_key(&id)
        {
            return Err(Malformed);
        }
        let spec = QueueSpec {
            durable: true,
            exclusive: false,
            auto_delete: entry.flag()?,
            arguments: Table::parse(entry.value.bytes()?)?.into(),
        };
        let mut identity = Identity { id, vhost, name: entry.name()?.into(), spec, owner: None };
        let home =
            known.is_shared.then(|| read_placement(&mut entry, &mut identity)).transpose()?;
        let queue = self.broker.new_queue(identity, home, self.take_stored(id));
        self.queues.insert(id, queue.clone());
        Ok(queue)
    }
}
