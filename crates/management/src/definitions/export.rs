//! Everything that another broker needs to be set up like this one.

use std::collections::HashSet;

use ferrymq_api::{ExportedDefinitions, GlobalDefinitions, OriginalVhost};
use ferrymq_broker::RABBITMQ_VERSION;
use ferrymq_catalog::Catalog;
use ferrymq_queue::PolicyKind;

use crate::VERSION;
use crate::answer::{Answer, Error, document};
use crate::call::ApiCall;
use crate::handlers::limits::Limited;
use crate::handlers::{bindings, exchanges, parameters, permissions, policies, queues, vhosts};
use crate::listing::Item;

pub(crate) async fn export(call: &ApiCall) -> Answer<ExportedDefinitions> {
    call.on_blocking_pool(|call| {
        let mut definitions = of_vhosts(call)?;
        if let Some(name) = call.part_if_any("vhost") {
            let vhost = call.broker().catalog.vhost(name).ok_or_else(Error::not_found)?;
            leave_out_vhost(&mut definitions);
            definitions.rabbitmq_definition_format = "single_virtual_host";
            definitions.explanation = format!("Definitions of virtual host '{name}'");
            definitions.origin = Some(OriginalVhost {
                metadata: vhosts::definition(call.broker(), &vhost).metadata,
                limits: vhost.spec.describe_limits(),
                original_vhost_name: vhost.name,
                description: vhost.spec.description,
            });
        } else {
            definitions.global = Some(global(call)?);
        }
        document(definitions)
    })
    .await
}

fn of_vhosts(call: &ApiCall) -> Result<ExportedDefinitions, Error> {
    let mut queues = call.across(Catalog::queues)?;
    queues.retain(|(_, queue)| !queue.spec.exclusive && !queue.name.starts_with("amq."));
    let exported: HashSet<_> = queues.iter().map(|(vhost, queue)| (vhost, &queue.name)).collect();
    let mut exchanges = call.across(Catalog::exchanges)?;
    exchanges
        .retain(|(_, exchange)| !exchange.name.is_empty() && !exchange.name.starts_with("amq."));
    let mut bindings = call.across(Catalog::bindings)?;
    bindings.retain(|(vhost, it)| !it.is_to_queue || exported.contains(&(vhost, &it.destination)));
    let policies = policies::of_kind(call, PolicyKind::Ordinary)?;
    Ok(ExportedDefinitions {
        rabbit_version: RABBITMQ_VERSION,
        rabbitmq_version: RABBITMQ_VERSION,
        product_name: "FerryMQ",
        product_version: VERSION,
        rabbitmq_definition_format: "cluster",
        explanation: format!("Definitions of cluster '{}'", call.broker().catalog.cluster_name()),
        parameters: parameters::of_vhosts(call)?,
        policies: policies.iter().map(|it| it.describe(call)).collect(),
        queues: queues.iter().map(|(_, queue)| queues::definition(queue)).collect(),
        exchanges: exchanges.iter().map(|(vhost, it)| exchanges::definition(vhost, it)).collect(),
        bindings: bindings.iter().map(|(vhost, it)| bindings::definition(vhost, it)).collect(),
        global: None,
        origin: None,
    })
}

fn global(call: &ApiCall) -> Result<GlobalDefinitions, Error> {
    let broker = call.broker();
    Ok(GlobalDefinitions {
        original_cluster_name: broker.catalog.cluster_name(),
        users: broker.catalog.users().iter().map(|it| it.describe(call)).collect(),
        vhosts: broker.catalog.vhosts().iter().map(|it| vhosts::definition(broker, it)).collect(),
        permissions: permissions::permissions(call)?,
        topic_permissions: permissions::topic_permissions(call)?,
        global_parameters: parameters::globals(broker),
    })
}

/// The export of one virtual host can then be imported into another.
fn leave_out_vhost(definitions: &mut ExportedDefinitions) {
    definitions.parameters.iter_mut().for_each(|it| it.vhost = None);
    definitions.policies.iter_mut().for_each(|it| it.vhost = None);
    definitions.queues.iter_mut().for_each(|it| it.vhost = None);
    definitions.exchanges.iter_mut().for_each(|it| it.vhost = None);
    definitions.bindings.iter_mut().for_each(|it| it.vhost = None);
}
