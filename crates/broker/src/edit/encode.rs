//! Definitions as entries of the log. A later version may add fields at the end of a value.

use bytes::BufMut;
use ferrymq_message::codec::Put;
use ferrymq_queue::QueueType;
use ferrymq_store::EntryKind;

use crate::catalog::binding::Destination;
use crate::catalog::definitions::Definition;
use crate::catalog::vhost::TopicLifetime;
use crate::replication::{Replication, StorageLayout};

pub(super) const TO_QUEUE: &[u8] = b"q";
pub(super) const TO_EXCHANGE: &[u8] = b"e";

impl Definition {
    /// The key of the definition's entry. What does not survive a restart has none, unless other
    /// nodes have to know of it.
    pub(crate) fn key(&self, layout: &StorageLayout) -> Option<Vec<u8>> {
        let logs_transient = layout.logs_transient_definitions;
        Some(match self {
            Self::Claim { key, .. } => logs_transient.then(|| key.clone())?,
            Self::User { name, .. } => EntryKind::User.key(&[name.as_bytes()]),
            Self::Parameter { name, .. } => EntryKind::Parameter.key(&[name.as_bytes()]),
            Self::Vhost { name, .. } => EntryKind::Vhost.key(&[name.as_bytes()]),
            Self::TopicPermissions { vhost, user, exchange, .. } => {
                EntryKind::TopicPermissions.key(&[vhost, user, exchange].map(|it| it.as_bytes()))
            }
            Self::Permissions { vhost, user, .. } => {
                EntryKind::Permissions.key(&[vhost.as_bytes(), user.as_bytes()])
            }
            Self::Policy { vhost, policy } => EntryKind::Policy.key(&[
                vhost.as_bytes(),
                &[policy.kind as u8],
                policy.name.as_bytes(),
            ]),
            Self::Exchange { vhost, name, .. } => {
                EntryKind::Exchange.key(&[vhost.as_bytes(), name.as_bytes()])
            }
            Self::Topic { vhost, name, lifetime }
                if logs_transient || *lifetime == TopicLifetime::Durable =>
            {
                EntryKind::Topic.key(&[vhost.as_bytes(), name.as_bytes()])
            }
            Self::Topic { .. } => return None,
            Self::Queue(queue) | Self::ExpiryHold(queue)
                if !(logs_transient || queue.survives_restart()) =>
            {
                return None;
            }
            Self::ExpiryHold(queue) => {
                EntryKind::ExpiryHold.key(&[queue.vhost.as_bytes(), queue.name.as_bytes()])
            }
            Self::Queue(queue) => {
                EntryKind::Queue.key(&[queue.vhost.as_bytes(), queue.name.as_bytes()])
            }
            Self::Declarer { vhost, destination, .. } => {
                let (kind, destination) = destination_parts(destination, logs_transient)?;
                EntryKind::Declarer.key(&[vhost.as_bytes(), kind, &destination])
            }
            Self::Binding { vhost, binding } => {
                let (kind, destination) = destination_parts(&binding.destination, logs_transient)?;
                let source = binding.source.as_bytes();
                let key = binding.key();
                let key = key.as_bytes();
                let arguments = binding.arguments();
                let arguments = arguments.as_table().as_bytes();
                EntryKind::Binding.key(&[
                    vhost.as_bytes(),
                    source,
                    kind,
                    &destination,
                    key,
                    arguments,
                ])
            }
        })
    }

    pub(crate) fn value(&self, replication: &dyn Replication) -> Vec<u8> {
        let mut out = Vec::new();
        match self {
            Self::Claim { node: Some(node), .. } => out.put_u64(node.0),
            Self::Claim { node: None, .. } => {}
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
                put_texts(&mut out, &permissions.patterns())
            }
            Self::Permissions { permissions, .. } => put_texts(&mut out, &permissions.patterns()),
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
                replication.write_placement(queue, &mut out);
            }
            Self::Declarer { declarer, .. } => declarer.encode(&mut out),
            Self::Binding { binding, .. } => {
                let creators = binding.creators();
                if !creators.is_empty() {
                    out.put_varint(creators.len() as u64);
                }
                for creator in &*creators {
                    creator.encode(&mut out);
                }
            }
            Self::Topic { lifetime: TopicLifetime::Durable, .. } | Self::ExpiryHold(_) => {}
            Self::Topic { lifetime, .. } => {
                out.put_u8((*lifetime == TopicLifetime::Temporary).into())
            }
        }
        out
    }
}

/// Two parts of a key. `None` for a queue that has no entry.
fn destination_parts(
    destination: &Destination,
    logs_transient: bool,
) -> Option<(&'static [u8], Vec<u8>)> {
    match destination {
        Destination::Queue(queue) if !(logs_transient || queue.survives_restart()) => None,
        Destination::Queue(queue) => Some((TO_QUEUE, queue.id.to_bytes().to_vec())),
        Destination::Exchange(name) => Some((TO_EXCHANGE, name.as_bytes().to_vec())),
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
