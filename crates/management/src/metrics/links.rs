//! The links that run on this node. A family appears only once there is a link for it.

use std::collections::BTreeMap;

use ferrymq_api::{LinkInfo, LinkState};
use ferrymq_links::LinkHandle;

use super::exposition::Exposition;
use crate::call::ApiCall;

fn all(call: &ApiCall) -> Vec<LinkHandle> {
    let vhosts = call.broker().catalog.vhosts();
    vhosts.iter().flat_map(|it| call.state.links.of_vhost(&it.name)).collect()
}

/// RabbitMQ's two families, which count links by their status.
pub(super) fn expose_counts(call: &ApiCall, out: &mut Exposition) {
    let (links, node) = (all(call), call.node_name());
    let shovels = links.iter().filter_map(|it| Some(it.shovel_info(node)?.state));
    count_by_status(out, "shovel_dynamic", "Shovels", shovels);
    let federation = links.iter().filter_map(|it| Some(it.federation_info(node)?.status));
    count_by_status(out, "federation_links", "Federation links", federation);
}

/// These name each link.
pub(super) fn expose_each(call: &ApiCall, out: &mut Exposition) {
    let links: Vec<_> = all(call).iter().filter_map(|it| it.info(call.node_name())).collect();
    if links.is_empty() {
        return;
    }
    let mut expose = |name, help, value: fn(&LinkInfo) -> u64| {
        let mut family = out.family(name, help);
        for it in &links {
            let labels =
                [("vhost", &*it.vhost), ("kind", &it.kind), ("name", &it.name), ("id", &it.id)];
            family.sample(&labels, value(it));
        }
    };
    expose("link_up", "Whether the link is running", |it| (it.state == LinkState::Running).into());
    expose("link_messages_forwarded_total", "Messages that it has passed on", |it| it.forwarded);
}

fn count_by_status(
    out: &mut Exposition,
    name: &str,
    help: &str,
    statuses: impl Iterator<Item = &'static str>,
) {
    let mut counts = BTreeMap::<_, u64>::new();
    statuses.for_each(|it| *counts.entry(it).or_default() += 1);
    if !counts.is_empty() {
        let mut family = out.family(name, help);
        counts.into_iter().for_each(|(status, count)| family.sample(&[("status", status)], count));
    }
}
