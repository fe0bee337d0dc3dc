//! Reading definitions from their entries in a log.

use std::iter;
use std::sync::Arc;

use ferrymq_access::{Grantee, HashAlgorithm, PasswordHash, Permissions, TopicPermissions};
use ferrymq_catalog::{
    Binding, Definition, Definitions, Destination, ExchangeKind, ExchangeSpec, LinkParameter,
    NodeId, TopicLifetime, User, VhostSpec,
};
use ferrymq_message::codec::{Cursor, Malformed, utf8};
use ferrymq_message::{Resource, Selector, Table, Timestamp};
use ferrymq_queue::{
    ApplyTo, Policy, PolicyKind, QueueHandle, QueueIdentity, QueueSpec, QueueType, StoredQueues,
    split_lane_id,
};
use ferrymq_store::{Entry, EntryKind, Id};

use crate::core::Core;
use crate::delayed::BUCKET_IDS;
use crate::edit::encode::{TO_EXCHANGE, TO_QUEUE};

/// Reads a definition. A queue that is among `known` comes back as the handle that it has
/// there. A new one takes its messages from `stored`.
pub fn decode_definition(
    mut entry: Entry,
    core: &Core,
    known: &Definitions,
    stored: &mut StoredQueues,
) -> Result<Definition, Malformed> {
    if entry.kind == EntryKind::Claim {
        let key = [&[EntryKind::Claim as u8], entry.key.rest()].concat();
        let node = if entry.value.is_empty() { None } else { Some(NodeId(entry.value.u64()?)) };
        return Ok(Definition::Claim { key, node });
    }
    // The queues and bindings of a virtual host share its name, and those of its exchanges.
    let scope = entry.name()?;
    let vhost = known.vhosts.get(scope);
    let scope = vhost.map_or_else(|| scope.into(), |it| it.name.clone());
    Ok(match entry.kind {
        EntryKind::User => {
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
        EntryKind::Parameter => {
            Definition::Parameter { name: scope, value: Table::parse(entry.value.bytes()?)?.into() }
        }
        EntryKind::Vhost => {
            let created = Timestamp(entry.value.u64()?);
            let spec = VhostSpec {
                description: entry.text()?.to_owned(),
                tags: read_tags(&mut entry)?,
                default_queue_type: QueueType::from_name(entry.text()?),
                max_connections: read_limit(&mut entry)?,
                max_queues: read_limit(&mut entry)?,
                is_protected_from_deletion: !entry.value.is_empty() && entry.flag()?,
                has_sharded_sessions: !entry.value.is_empty() && entry.flag()?,
            };
            Definition::Vhost { name: scope, spec, created }
        }
        EntryKind::TopicPermissions => Definition::TopicPermissions {
            vhost: scope,
            user: entry.name()?.into(),
            exchange: entry.name()?.into(),
            permissions: TopicPermissions::new([entry.text()?, entry.text()?])
                .map_err(|_| Malformed)?,
        },
        EntryKind::Permissions => {
            let patterns = [entry.text()?, entry.text()?, entry.text()?];
            let permissions = Permissions::new(patterns).map_err(|_| Malformed)?;
            Definition::Permissions { vhost: scope, user: entry.name()?.into(), permissions }
        }
        EntryKind::Policy => {
            let kind =
                if entry.key.bytes()? == [0] { PolicyKind::Ordinary } else { PolicyKind::Operator };
            let name = entry.name()?;
            let pattern = entry.text()?;
            let apply_to = *ApplyTo::ALL.get(usize::from(entry.value.u8()?)).ok_or(Malformed)?;
            let priority = entry.value.u64()?.cast_signed();
            let definition = Table::parse(entry.value.bytes()?)?;
            let policy = Policy::new(kind, name, pattern, apply_to, priority, definition)
                .map_err(|_| Malformed)?;
            Definition::Policy { vhost: scope, policy: Arc::new(policy) }
        }
        EntryKind::LinkParameter => {
            let parameter = LinkParameter {
                component: entry.name()?.into(),
                name: entry.name()?.into(),
                value: entry.text()?.into(),
                maker: Grantee::decode(&mut entry.value)?,
                is_paused: entry.flag()?,
            };
            Definition::LinkParameter { vhost: scope, parameter: Arc::new(parameter) }
        }
        EntryKind::Exchange => {
            let spec = ExchangeSpec {
                kind: ExchangeKind::from_name(entry.text()?).map_err(|_| Malformed)?,
                durable: entry.flag()?,
                auto_delete: entry.flag()?,
                internal: entry.flag()?,
                arguments: Table::parse(entry.value.bytes()?)?.into(),
            };
            Definition::Exchange { vhost: scope, name: entry.name()?.into(), spec }
        }
        EntryKind::Topic => Definition::Topic {
            vhost: scope,
            name: entry.name()?.into(),
            lifetime: match entry.flag() {
                Ok(true) => TopicLifetime::Temporary,
                Ok(false) => TopicLifetime::Automatic,
                Err(Malformed) => TopicLifetime::Durable,
            },
        },
        EntryKind::Queue => Definition::Queue(read_queue(scope, entry, core, known, stored)?),
        EntryKind::ExpiryHold => {
            let vhost = known.vhosts.get(&scope).ok_or(Malformed)?;
            Definition::ExpiryHold(vhost.queues.get(entry.name()?).ok_or(Malformed)?.clone())
        }
        EntryKind::Declarer => Definition::Declarer {
            vhost: scope,
            destination: read_destination(&mut entry, known)?,
            declarer: Grantee::decode(&mut entry.value)?,
        },
        EntryKind::Binding => {
            let binding = read_binding(entry, &scope, known, |it| read_destination(it, known))?;
            Definition::Binding { vhost: scope, binding: Arc::new(binding) }
        }
        _ => return Err(Malformed),
    })
}

/// Reads a binding whose `destination` need not be among `known`.
pub fn decode_binding(
    mut entry: Entry,
    known: &Definitions,
    destination: Destination,
) -> Result<Binding, Malformed> {
    let vhost = entry.name()?;
    read_binding(entry, vhost, known, |it| it.key.bytes().and(it.key.bytes()).map(|_| destination))
}

fn read_binding(
    mut entry: Entry,
    vhost: &str,
    known: &Definitions,
    read_destination: impl FnOnce(&mut Entry) -> Result<Destination, Malformed>,
) -> Result<Binding, Malformed> {
    let source = entry.name()?;
    let exchange = known.vhosts.get(vhost).and_then(|it| it.exchanges.get(source));
    let source = exchange.map_or_else(|| source.into(), |it| it.name.clone());
    let destination = read_destination(&mut entry)?;
    let key = entry.name()?;
    let arguments = Table::parse(entry.key.bytes()?)?;
    let selector = Selector::of_binding(arguments, Resource::exchange(vhost, &source))
        .map_err(|_| Malformed)?;
    Ok(Binding::new(source, destination, key, arguments)
        .with_selector(selector)
        .with_creators(read_creators(&mut entry.value, known)?)
        .with_subscription_options(entry.value.u32().unwrap_or(0)))
}

fn read_creators(value: &mut Cursor, known: &Definitions) -> Result<Vec<Grantee>, Malformed> {
    let count = if value.is_empty() { 0 } else { value.varint()? };
    let share_name = |creator: Grantee| creator.map_principal(|it| known.with_shared_name(it));
    (0..count).map(|_| Grantee::decode(value).map(share_name)).collect()
}

fn read_tags(entry: &mut Entry) -> Result<Vec<String>, Malformed> {
    let mut tags = Cursor::new(entry.value.bytes32()?);
    Ok(iter::from_fn(|| tags.bytes().and_then(utf8).ok().map(str::to_owned)).collect())
}

fn read_limit(entry: &mut Entry) -> Result<Option<u32>, Malformed> {
    Ok(Some(entry.value.u32()?).filter(|limit| *limit < u32::MAX))
}

/// Reads a queue's entry from behind its virtual host, and as far as a single broker writes it.
pub fn decode_queue_identity(
    vhost: Arc<str>,
    entry: &mut Entry,
) -> Result<QueueIdentity, Malformed> {
    let name = entry.name()?;
    let id = Id::decode(&mut entry.value)?;
    let spec = QueueSpec {
        durable: true,
        exclusive: false,
        auto_delete: entry.flag()?,
        arguments: Table::parse(entry.value.bytes()?)?.into(),
    };
    Ok(QueueIdentity::new(id, vhost, name.into(), spec, None))
}

fn read_queue(
    vhost: Arc<str>,
    mut entry: Entry,
    core: &Core,
    known: &Definitions,
    stored: &mut StoredQueues,
) -> Result<QueueHandle, Malformed> {
    let mut identity = decode_queue_identity(vhost, &mut entry)?;
    let id = identity.id;
    let same_id = known.queues.get(&id);
    if let Some(queue) = same_id.filter(|it| it.vhost == identity.vhost && it.name == identity.name)
    {
        return Ok(queue.clone());
    }
    // With any of these ids the queue would write over the messages of another.
    if same_id.is_some() || split_lane_id(id).0 != id || BUCKET_IDS.contains(&id.boot) {
        return Err(Malformed);
    }

    Ok(match core.replication.read_placement(&mut entry.value, &mut identity)? {
        Some(remote) => QueueHandle::Remote(remote),
        None => QueueHandle::Local(core.new_local_queue(
            identity,
            stored.take(id),
            core.context.clone(),
        )),
    })
}

fn read_destination(entry: &mut Entry, known: &Definitions) -> Result<Destination, Malformed> {
    match (entry.key.bytes()?, entry.key.bytes()?) {
        (TO_QUEUE, id) => {
            let id = Id::decode(&mut Cursor::new(id))?;
            Ok(Destination::Queue(known.queues.get(&id).ok_or(Malformed)?.clone()))
        }
        (TO_EXCHANGE, name) => Ok(Destination::Exchange(utf8(name)?.into())),
        _ => Err(Malformed),
    }
}
