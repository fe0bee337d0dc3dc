//! The links to other brokers that run on this node, in FerryMQ's list and in RabbitMQ's two.

use std::sync::Arc;

use ferrymq_access::Role;
use ferrymq_api::{FederationLinkInfo, LinkInfo, Listing, ShovelInfo};
use ferrymq_links::{Component, LinkHandle, LinkKind};

use super::parameters::{clear_link_parameter, link_parameters};
use crate::answer::{Answer, Error, done, found};
use crate::call::ApiCall;
use crate::listing::{Item, Listed, list};

impl Listed for LinkInfo {
    fn name(&self) -> String {
        self.name.to_string()
    }
}

impl Listed for ShovelInfo {}
impl Listed for FederationLinkInfo {}

macro_rules! shown_as_they_are {
    ($($info:ty),*) => {$(
        impl Item for $info {
            type Info = Self;

            fn describe(&self, _: &ApiCall) -> Self {
                self.clone()
            }
        }
    )*};
}

shown_as_they_are!(LinkInfo, ShovelInfo, FederationLinkInfo);

pub(crate) async fn all(call: &ApiCall) -> Answer<Listing<LinkInfo>> {
    list(call, |call| described(call, LinkHandle::info)).await
}

pub(crate) async fn shovels(call: &ApiCall) -> Answer<Listing<ShovelInfo>> {
    list(call, |call| described(call, LinkHandle::shovel_info)).await
}

pub(crate) async fn federation(call: &ApiCall) -> Answer<Listing<FederationLinkInfo>> {
    list(call, |call| described(call, LinkHandle::federation_info)).await
}

pub(crate) async fn federation_down(call: &ApiCall) -> Answer<Listing<FederationLinkInfo>> {
    let is_down = |it: &FederationLinkInfo| it.status != "running";
    list(call, move |call| described(call, |link, node| link.federation_info(node).filter(is_down)))
        .await
}

pub(crate) async fn shovel(call: &ApiCall) -> Answer<ShovelInfo> {
    found(addressed(call)?.shovel_info(call.node_name()))
}

pub(crate) async fn delete_shovel(call: &ApiCall) -> Answer {
    clear_link_parameter(call, Component::Shovel).await
}

pub(crate) async fn restart(call: &ApiCall) -> Answer {
    let link = addressed(call)?;
    let (parameters, (component, name)) = (link_parameters(call, call.vhost()?), link.parameter());
    parameters.authorize(component)?;
    if link.is_paused() {
        parameters.release(component, name).await?;
    } else {
        call.state.links.restart(&link);
    }
    done()
}

/// Starts the links that have waited for a migration to end.
pub(crate) async fn release_all(call: &ApiCall) -> Answer {
    for vhost in call.vhosts()? {
        let parameters = link_parameters(call, &vhost);
        for parameter in parameters.all() {
            parameters.release(parameter.component, &parameter.name).await?;
        }
    }
    done()
}

/// The addresses of links are for those who set them up, and those who monitor.
pub(crate) fn may_see(call: &ApiCall) -> bool {
    call.has_role(Role::Policymaker) || call.has_role(Role::Monitoring)
}

fn visible(call: &ApiCall) -> Result<Vec<LinkHandle>, Error> {
    if !may_see(call) {
        return Err(Error::unauthorized("Not policymaker or monitor user"));
    }
    Ok(call.vhosts()?.iter().flat_map(|vhost| call.state.links.of_vhost(vhost)).collect())
}

fn described<T>(
    call: &ApiCall,
    describe: impl Fn(&LinkHandle, &Arc<str>) -> Option<T>,
) -> Result<Vec<T>, Error> {
    Ok(visible(call)?.iter().filter_map(|it| describe(it, call.node_name())).collect())
}

/// The link with the path's `id`, or else the shovel with its `name`.
fn addressed(call: &ApiCall) -> Result<LinkHandle, Error> {
    let is_addressed = |link: &LinkHandle| match call.part_if_any("id") {
        Some(id) => link.id() == id,
        None => link.kind() == LinkKind::Shovel && link.name() == call.part("name"),
    };
    let link = visible(call)?.into_iter().find(is_addressed);
    link.filter(LinkHandle::runs_here).ok_or_else(Error::not_found)
}
