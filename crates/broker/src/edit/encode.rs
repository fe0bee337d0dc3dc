//! Definitions as entries of the log. A later version may add fields at the end of a value.

use bytes::BufMut;
use ferrymq_catalog::{Definition, Destination, TopicLifetime};
use ferrymq_message::codec::Put;
use ferrymq_queue::QueueType;
use ferrymq_store::EntryKind;

use crate::replication::Replication;

pub(super) const TO_QUEUE: &[u8] = b"q";
pub(super) const TO_EXCHANGE: &[u8] = b"e";

/// The key of a definition's entry, if it has one.
pub(crate) fn entry_key(definition: &Definition, replication: &dyn Replication) -> Option<Vec<u8>> {
    if !replication.needs_entry(definition) {
        return None;
    }
    Some(match definition {
        Definition::Claim { key, .. } => key.clone(),
        Definition::User { name, .. } => EntryKind::User.key(&[name.as_bytes()]),
        Definition::Parameter { name, .. } => EntryKind::Parameter.key(&[name.as_bytes()]),
        Definition::Vhost { name, .. } => EntryKind::Vhost.key(&[name.as_bytes()]),
        Definition::TopicPermissions { vhost, user, exchange, .. } => {
            EntryKind::TopicPermissions.key(&[vhost, user, exchange].map(|it| it.as_bytes()))
        }
        Definition::Permissions { vhost, user, .. } => {
            EntryKind::Permissions.key(&[vhost.as_bytes(), user.as_bytes()])
        }
        Definition::Policy { vhost, policy } => {
            EntryKind::Policy.key(&[vhost.as_bytes(), &[policy.kind as u8], policy.name.as_bytes()])
        }
        Definition::LinkParameter { vhost, parameter } => {
            let parts = [vhost, &parameter.component, &parameter.name];
            EntryKind::LinkParameter.key(&parts.map(|it| it.as_bytes()))
        }
        Definition::Exchange { vhost, name, .. } => {
            EntryKind::Exchange.key(&[vhost.as_bytes(), name.as_bytes()])
        }
        Definition::Topic { vhost, name, .. } => {
            EntryKind::Topic.key(&[vhost.as_bytes(), name.as_bytes()])
        }
        Definition::ExpiryHold(queue) => {
            EntryKind::ExpiryHold.key(&[queue.vhost.as_bytes(), queue.name.as_bytes()])
        }
        Definition::Queue(queue) => {
            EntryKind::Queue.key(&[queue.vhost.as_bytes(), queue.name.as_bytes()])
        }
        Definition::Declarer { vhost, destination, .. } => {
            let (kind, destination) = destination_parts(destination);
            EntryKind::Declarer.key(&[vhost.as_bytes(), kind, &destination])
        }
        Definition::Binding { vhost, binding } => {
            let (kind, destination) = destination_parts(&binding.destination);
            let source = binding.source.as_bytes();
            let key = binding.key();
            let key = key.as_bytes();
            let arguments = binding.arguments();
            let arguments = arguments.as_table().as_bytes();
            EntryKind::Binding.key(&[vhost.as_bytes(), source, kind, &destination, key, arguments])
        }
    })
}

pub(crate) fn entry_value(definition: &Definition, replication: &dyn Replication) -> Vec<u8> {
    let mut out = Vec::new();
    match definition {
        Definition::Claim { node: Some(node), .. } => out.put_u64(node.0),
        Definition::Claim { node: None, .. } => {}
        Definition::User { user, .. } => {
            out.put_u8(user.password.algorithm() as u8);
            out.put_varbytes(user.password.as_bytes());
            put_tags(&mut out, &user.tags);
            put_limits(&mut out, [user.max_connections, user.max_channels]);
        }
        Definition::Parameter { value, .. } => out.put_varbytes(value.as_table().as_bytes()),
        Definition::Vhost { spec, created, .. } => {
            out.put_u64(created.0);
            out.put_varbytes(spec.description.as_bytes());
            put_tags(&mut out, &spec.tags);
            out.put_varbytes(spec.default_queue_type.map_or("", QueueType::name).as_bytes());
            put_limits(&mut out, [spec.max_connections, spec.max_queues]);
            // Flags that are not set at the end are left out.
            let flags = [spec.is_protected_from_deletion, spec.has_sharded_sessions];
            let count = flags.iter().rposition(|it| *it).map_or(0, |last| last + 1);
            out.extend(flags[..count].iter().map(|it| u8::from(*it)));
        }
        Definition::TopicPermissions { permissions, .. } => {
            put_texts(&mut out, &permissions.patterns())
        }
        Definition::Permissions { permissions, .. } => put_texts(&mut out, &permissions.patterns()),
        Definition::Policy { policy, .. } => {
            out.put_varbytes(policy.pattern().as_bytes());
            out.put_u8(policy.apply_to as u8);
            out.put_i64(policy.priority);
            out.put_varbytes(policy.definition.as_table().as_bytes());
        }
        Definition::LinkParameter { parameter, .. } => {
            out.put_varbytes(parameter.value.as_bytes());
            parameter.maker.encode(&mut out);
            out.put_u8(parameter.is_paused.into());
        }
        Definition::Exchange { spec, .. } => {
            out.put_varbytes(spec.kind.name().as_bytes());
            out.extend([spec.durable, spec.auto_delete, spec.internal].map(u8::from));
            out.put_varbytes(spec.arguments.as_table().as_bytes());
        }
        Definition::Queue(queue) => {
            out.put_slice(&queue.id.to_bytes());
            out.put_u8(queue.spec.auto_delete.into());
            out.put_varbytes(queue.spec.arguments.as_table().as_bytes());
            replication.write_placement(queue, &mut out);
        }
        Definition::Declarer { declarer, .. } => declarer.encode(&mut out),
        Definition::Binding { binding, .. } => {
            let creators = binding.creators();
            let options = binding.subscription_options();
            if !creators.is_empty() || options != 0 {
                out.put_varint(creators.len() as u64);
            }
            for creator in &*creators {
                creator.encode(&mut out);
            }
            if options != 0 {
                out.put_u32(options);
            }
        }
        Definition::Topic { lifetime: TopicLifetime::Durable, .. } | Definition::ExpiryHold(_) => {}
        Definition::Topic { lifetime, .. } => {
            out.put_u8((*lifetime == TopicLifetime::Temporary).into())
        }
    }
    out
}

/// Two parts of a key.
fn destination_parts(destination: &Destination) -> (&'static [u8], Vec<u8>) {
    match destination {
        Destination::Queue(queue) => (TO_QUEUE, queue.id.to_bytes().to_vec()),
        Destination::Exchange(name) => (TO_EXCHANGE, name.as_bytes().to_vec()),
    }
}

fn put_texts(out: &mut Vec<u8>, texts: &[impl AsRef<[u8]>]) {
    for text in texts {
        out.put_varbytes(text.as_ref());
    }
}

fn put_tags(out: &mut Vec<u8>, tags: &[String]) {
    out.put_sized(|out| put_texts(out, tags));
}

fn put_limits(out: &mut Vec<u8>, limits: [Option<u32>; 2]) {
    for limit in limits {
        out.put_u32(limit.unwrap_or(u32::MAX));
    }
}
