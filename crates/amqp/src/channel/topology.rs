//! The methods of the classes exchange and queue.

use ferrymq_broker::BindingSpec;
use ferrymq_catalog::{DIRECT_REPLY_TO, DestinationName, ExchangeKind, ExchangeSpec};
use ferrymq_net::Output;
use ferrymq_queue::{DeleteConditions, QueueSpec};

use super::{Channel, queue_name};
use crate::codec::{Binding, Method, message_count};
use crate::context::ConnectionContext;
use crate::exception::{COMMAND_INVALID, Exception};

impl Channel {
    pub(super) async fn change_topology(
        &mut self,
        method: Method<'_>,
        context: &mut ConnectionContext,
        out: &mut Output<'_>,
    ) -> Result<(), Exception> {
        let gateway = &mut context.gateway;
        let (reply, no_wait) = match method {
            Method::ExchangeDeclare { ref name, passive: true, no_wait, .. } => {
                gateway.view_topology(|it| it.check_exchange(name)).await?;
                (Method::ExchangeDeclareOk, no_wait)
            }
            Method::ExchangeDeclare {
                ref name,
                kind,
                durable,
                auto_delete,
                internal,
                no_wait,
                arguments,
                ..
            } => {
                let kind = ExchangeKind::from_name(kind)?;
                let arguments = arguments.into();
                let spec = ExchangeSpec { kind, durable, auto_delete, internal, arguments };
                gateway.declare_exchange(name, spec).await?;
                (Method::ExchangeDeclareOk, no_wait)
            }
            Method::ExchangeDelete { ref name, if_unused, no_wait } => {
                gateway.topology(|it| it.delete_exchange(name, if_unused)).await?;
                (Method::ExchangeDeleteOk, no_wait)
            }
            Method::ExchangeBind(ref binding) => {
                gateway.bind(to_exchange(binding)).await?;
                (Method::ExchangeBindOk, binding.no_wait)
            }
            Method::ExchangeUnbind(ref binding) => {
                gateway.topology(|it| it.unbind(to_exchange(binding))).await?;
                (Method::ExchangeUnbindOk, binding.no_wait)
            }
            Method::QueueDeclare {
                ref name,
                passive,
                durable,
                exclusive,
                auto_delete,
                no_wait,
                arguments,
            } => {
                let (name, counts) = if passive || name.starts_with(DIRECT_REPLY_TO) {
                    let name = queue_name(name, &self.last_declared)?;
                    (name.into(), gateway.declare_queue_passive(name).await?)
                } else {
                    let spec =
                        QueueSpec { durable, exclusive, auto_delete, arguments: arguments.into() };
                    gateway.declare_queue(name, spec).await?
                };
                let name = self.last_declared.insert(name);
                let messages = message_count(counts.messages);
                (Method::QueueDeclareOk { name, messages, consumers: counts.consumers }, no_wait)
            }
            Method::QueueBind(binding) => {
                let spec = self.to_queue(&binding)?;
                gateway.bind(spec).await?;
                (Method::QueueBindOk, binding.no_wait)
            }
            Method::QueueUnbind { destination, source, key, arguments } => {
                let binding = Binding { destination, source, key, no_wait: false, arguments };
                let spec = self.to_queue(&binding)?;
                gateway.topology(|it| it.unbind(spec)).await?;
                (Method::QueueUnbindOk, binding.no_wait)
            }
            Method::QueuePurge { name, no_wait } => {
                let purged = gateway.purge(queue_name(&name, &self.last_declared)?).await?;
                (Method::QueuePurgeOk { messages: message_count(purged) }, no_wait)
            }
            Method::QueueDelete { name, if_unused, if_empty, no_wait } => {
                let deleted = gateway
                    .delete_queue(
                        queue_name(&name, &self.last_declared)?,
                        DeleteConditions { if_unused, if_empty, ..DeleteConditions::default() },
                    )
                    .await?;
                (Method::QueueDeleteOk { messages: message_count(deleted.unwrap_or(0)) }, no_wait)
            }
            _ => return Err(COMMAND_INVALID.because("unexpected method on an open channel")),
        };
        if !no_wait {
            context.reply(self.number, reply, out);
        }
        Ok(())
    }

    /// With neither a queue nor a key, the last declared queue is bound by its own name.
    fn to_queue<'a>(&'a self, binding: &'a Binding) -> Result<BindingSpec<'a>, Exception> {
        let queue = queue_name(&binding.destination, &self.last_declared)?;
        let key = if binding.destination.is_empty() && binding.key.is_empty() {
            queue
        } else {
            binding.key
        };
        Ok(BindingSpec { destination: DestinationName::Queue(queue), key, ..to_exchange(binding) })
    }
}

fn to_exchange<'a>(binding: &'a Binding) -> BindingSpec<'a> {
    let Binding { destination, source, key, arguments, .. } = binding;
    BindingSpec {
        source,
        destination: DestinationName::Exchange(destination),
        key,
        arguments: *arguments,
    }
}
