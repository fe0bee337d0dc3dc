//! The methods of the classes exchange and queue.

use ferrymq_broker::{
    BindingSpec, DIRECT_REPLY_TO, Destination, ExchangeKind, ExchangeSpec, QueueSpec,
};
use ferrymq_net::Output;

use super::Channel;
use crate::context::Context;
use crate::exception::Exception;
use crate::method::{Binding, TopologyMethod};
use crate::reply::{Reply, ok};

impl Channel {
    pub(super) fn change_topology(
        &mut self,
        method: TopologyMethod,
        no_wait: bool,
        context: &mut Context,
        out: &mut Output,
    ) -> Result<(), Exception> {
        let link = &mut context.link;
        let reply = match &method {
            TopologyMethod::DeclareExchange { name, passive: true, .. } => {
                link.topology(|it| it.check_exchange(name))?;
                ok::EXCHANGE_DECLARE
            }
            &TopologyMethod::DeclareExchange {
                ref name,
                kind,
                durable,
                auto_delete,
                internal,
                arguments,
                ..
            } => {
                let (kind, arguments) = (ExchangeKind::from_name(kind)?, arguments.into());
                link.topology(|it| {
                    it.declare_exchange(
                        name,
                        ExchangeSpec { kind, durable, auto_delete, internal, arguments },
                    )
                })?;
                ok::EXCHANGE_DECLARE
            }
            TopologyMethod::DeleteExchange { name, if_unused } => {
                link.topology(|it| it.delete_exchange(name, *if_unused))?;
                ok::EXCHANGE_DELETE
            }
            TopologyMethod::BindExchange(binding) => {
                link.topology(|it| it.bind(to_exchange(binding)))?;
                ok::EXCHANGE_BIND
            }
            TopologyMethod::UnbindExchange(binding) => {
                link.topology(|it| it.unbind(to_exchange(binding)))?;
                ok::EXCHANGE_UNBIND
            }
            &TopologyMethod::DeclareQueue {
                ref name,
                passive,
                durable,
                exclusive,
                auto_delete,
                arguments,
            } => {
                let (name, counts) = if passive || name.starts_with(DIRECT_REPLY_TO) {
                    let name = self.queue_name(name)?;
                    (name.into(), link.count_queue(name)?)
                } else {
                    let spec =
                        QueueSpec { durable, exclusive, auto_delete, arguments: arguments.into() };
                    link.declare_queue(name, spec)?
                };
                let number = self.number;
                let name = self.last_declared.insert(name);
                if !no_wait {
                    context.reply(number, Reply::QueueDeclareOk { name, counts }, out);
                }
                return Ok(());
            }
            TopologyMethod::BindQueue(binding) => {
                let binding = self.to_queue(binding)?;
                link.topology(|it| it.bind(binding))?;
                ok::QUEUE_BIND
            }
            TopologyMethod::UnbindQueue(binding) => {
                let binding = self.to_queue(binding)?;
                link.topology(|it| it.unbind(binding))?;
                ok::QUEUE_UNBIND
            }
            TopologyMethod::PurgeQueue { name } => {
                Reply::PurgeOk { messages: link.purge(self.queue_name(name)?)? }
            }
            TopologyMethod::DeleteQueue { name, if_unused, if_empty } => {
                let name = self.queue_name(name)?;
                Reply::DeleteOk {
                    messages: link.delete_queue(name, *if_unused, *if_empty)?.unwrap_or(0),
                }
            }
        };
        if !no_wait {
            context.reply(self.number, reply, out);
        }
        Ok(())
    }

    /// With neither a queue nor a key, the last declared queue is bound by its own name.
    fn to_queue<'a>(&'a self, binding: &'a Binding) -> Result<BindingSpec<'a>, Exception> {
        let queue = self.queue_name(&binding.destination)?;
        let key = if binding.destination.is_empty() && binding.key.is_empty() {
            queue
        } else {
            binding.key
        };
        Ok(BindingSpec { destination: Destination::Queue(queue), key, ..to_exchange(binding) })
    }
}

fn to_exchange<'a>(binding: &'a Binding) -> BindingSpec<'a> {
    let Binding { destination, source, key, arguments } = binding;
    BindingSpec {
        source,
        destination: Destination::Exchange(destination),
        key,
        arguments: *arguments,
    }
}
