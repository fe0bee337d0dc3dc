//! The values of an upstream's parameter, and of a set's.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use ferrymq_api::Object;
use ferrymq_message::{TableBuf, Value as Argument};
use ferrymq_net::ClientTls;
use serde_json::Value;

use crate::amqp::own_queue::own_queue_arguments;
use crate::amqp::transfer::TransferSpec;
use crate::amqp::uri::AmqpUri;
use crate::fields::Fields;
use crate::link::Link;

const MAX_SET_LEN: usize = 100;

#[derive(PartialEq)]
pub(crate) struct UpstreamSpec {
    pub uris: Vec<AmqpUri>,
    /// The names upstream, where they differ from those here.
    pub exchange: Option<Arc<str>>,
    pub queue: Option<Arc<str>>,
    pub consumer_tag: Option<String>,
    pub max_hops: u16,
    pub trusts_user_id: bool,
    /// The arguments of the queue in which an exchange's messages wait upstream.
    pub queue_arguments: TableBuf,
    /// Whether that queue outlasts its link.
    pub keeps_queue: bool,
    pub transfer: TransferSpec,
}

/// An upstream as a member of a set.
pub(crate) struct SetMember {
    pub upstream: String,
    /// These take the place of the upstream's own fields.
    pub fields: Object,
}

impl UpstreamSpec {
    /// A URI that names no virtual host means `vhost`, the upstream's own.
    pub(crate) fn parse(value: &Value, vhost: &str, tls: &ClientTls) -> Result<Self, String> {
        let mut fields = Fields::of(value)?;
        // Bindings are always sent in batches, and on a connection of their own.
        fields.flag("bind-nowait")?;
        fields.choice("channel-use-mode", &[("multiple", ()), ("single", ())])?;
        let cleanup_modes = [("default", false), ("never", true)];
        let spec = Self {
            uris: AmqpUri::parse_all("uri", fields.take("uri"), vhost, tls)?,
            exchange: fields.name("exchange")?.filter(|it| !it.is_empty()).map(Into::into),
            queue: fields.name("queue")?.filter(|it| !it.is_empty()).map(Into::into),
            consumer_tag: fields.name("consumer-tag")?.filter(|it| !it.is_empty()),
            max_hops: fields.number("max-hops", 1..=i16::MAX.cast_unsigned())?.unwrap_or(1),
            trusts_user_id: fields.flag("trust-user-id")?,
            queue_arguments: queue_arguments(&mut fields)?,
            keeps_queue: fields.choice("resource-cleanup-mode", &cleanup_modes)?.unwrap_or(false),
            transfer: TransferSpec::read(&mut fields, "prefetch-count")?,
        };
        fields.finish().map(|()| spec)
    }

    pub(super) fn keeps_user_id(&self, link: &Link) -> bool {
        self.trusts_user_id && !link.moves_user_id.load(Ordering::Relaxed)
    }
}

fn queue_arguments(fields: &mut Fields) -> Result<TableBuf, String> {
    let mut arguments = own_queue_arguments("federation");
    let kind = fields.choice("queue-type", &[("classic", "classic"), ("quorum", "quorum")])?;
    arguments.push("x-queue-type", Argument::text(kind.unwrap_or("classic")));
    for (key, least) in [("expires", 1), ("message-ttl", 0)] {
        if let Some(millis) = fields.number(key, least..=i64::MAX)? {
            arguments.push(format!("x-{key}"), Argument::Integer(millis));
        }
    }
    Ok(arguments)
}

impl SetMember {
    pub(crate) fn parse_set(value: &Value) -> Result<Vec<Self>, String> {
        let members = value.as_array().filter(|it| it.len() <= MAX_SET_LEN);
        let members = members
            .ok_or_else(|| format!("the value must be a list of up to {MAX_SET_LEN} objects"))?;
        let member = |value: &Value| {
            let mut fields = value.as_object()?.clone();
            Some(Self { upstream: fields.remove("upstream")?.as_str()?.to_owned(), fields })
        };
        let members = members.iter().map(member).collect::<Option<_>>();
        members.ok_or_else(|| "each member must be an object that names its upstream".to_owned())
    }

    /// The value of `upstream`, with the member's own fields.
    pub(crate) fn applied_to(&self, upstream: &Value) -> Value {
        let mut fields = upstream.as_object().cloned().unwrap_or_default();
        fields.extend(self.fields.clone());
        fields.into()
    }
}
