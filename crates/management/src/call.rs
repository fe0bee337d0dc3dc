//! One request, as a handler sees it: who asks, and for what.

use std::str::FromStr;
use std::sync::Arc;

use bytes::Bytes;
use ferrymq_access::{Principal, Role};
use ferrymq_broker::{Administration, Broker, Gateway};
use ferrymq_catalog::{Catalog, VhostError};
use ferrymq_login::Peer;
use ferrymq_message::exchange_name;
use ferrymq_queue::Inbox;
use hyper::HeaderMap;
use serde::de::DeserializeOwned;
use tokio::task::spawn_blocking;

use crate::answer::Error;
use crate::cluster::ClusterMerge;
use crate::json;
use crate::login::ConsoleSession;
use crate::state::State;

/// The protocol that the API's messages are counted under.
pub(crate) const PROTOCOL: &str = "http";
/// This header says why a connection is closed.
pub(crate) const REASON_HEADER: &str = "x-reason";

#[derive(Clone)]
pub(crate) struct ApiCall {
    pub state: Arc<State>,
    /// How the other nodes take part. On a single machine it is always [`ClusterMerge::Here`].
    pub cluster_merge: ClusterMerge,
    /// Whether another node has taken the request, and wants only this node's part of the answer.
    pub is_relayed: bool,
    pub principal: Principal,
    /// A request of the console has one.
    pub session: Option<Arc<ConsoleSession>>,
    /// `None` if the request has come by the control socket, or from another node.
    pub peer: Option<Peer>,
    /// The parts of the path that the route names, decoded.
    pub parts: Vec<(String, String)>,
    pub query: Vec<(String, String)>,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// The inbox of the gateways that the request opens.
    pub inbox: Arc<Inbox>,
}

impl ApiCall {
    pub(crate) fn broker(&self) -> &Arc<Broker> {
        &self.state.broker
    }

    pub(crate) fn node_name(&self) -> &Arc<str> {
        self.state.node.name()
    }

    /// Runs work that is heavy on the processor or on files, so that it delays no connection. The
    /// work must not wait for the log or for another node.
    pub(crate) async fn on_blocking_pool<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let call = self.clone();
        spawn_blocking(move || work(&call)).await?
    }

    /// `None` where the route has no such part.
    pub(crate) fn part_if_any(&self, name: &str) -> Option<&str> {
        self.parts.iter().find(|(it, _)| it == name).map(|(_, value)| value.as_str())
    }

    pub(crate) fn part(&self, name: &str) -> &str {
        self.part_if_any(name).unwrap_or_default()
    }

    /// A part that names an exchange.
    pub(crate) fn exchange(&self, part: &str) -> &str {
        exchange_name(self.part(part))
    }

    /// A value of the query. An empty value counts as absent.
    pub(crate) fn option(&self, name: &str) -> Option<&str> {
        let value = self.query.iter().find(|(it, _)| it == name);
        value.map(|(_, value)| value.as_str()).filter(|value| !value.is_empty())
    }

    pub(crate) fn flag(&self, name: &str) -> bool {
        self.option(name) == Some("true")
    }

    /// A flag that keeps a request from doing harm. It is set if the query has it at all, however
    /// it is spelt, with any value that is not clearly false.
    pub(crate) fn safeguard(&self, name: &str) -> bool {
        let letters = |name: &str| name.replace(['-', '_'], "").to_lowercase();
        let is_false = |value: &str| ["false", "0", "no"].contains(&&*value.to_lowercase());
        self.query.iter().any(|(it, value)| letters(it) == letters(name) && !is_false(value))
    }

    pub(crate) fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>, Error> {
        let number = self.option(name).map(str::parse).transpose();
        number.map_err(|_| Error::bad_request(format_args!("{name} must be a whole number")))
    }

    /// No body is the same as `{}`.
    pub(crate) async fn json<T: DeserializeOwned + Send + 'static>(&self) -> Result<T, Error> {
        let body = if self.body.is_empty() { Bytes::from_static(b"{}") } else { self.body.clone() };
        json::parse(body, self.broker().limits().nesting).await
    }

    pub(crate) fn has_role(&self, role: Role) -> bool {
        self.broker().catalog.has_role(&self.principal, role)
    }

    /// Asks the caller's back end about each virtual host that the request may be about.
    pub(crate) async fn prefetch_vhosts(&self) -> Result<(), Error> {
        let (catalog, settings) = (&self.broker().catalog, &self.broker().settings);
        let check = |vhost: &str| _ = catalog.may_access_vhost(&self.principal, vhost);
        let check_all = || match self.part_if_any("vhost") {
            Some(vhost) => check(vhost),
            // Open MQ's routes name no virtual host, and work in the default one.
            None if self.has_role(Role::Monitoring) => check(&settings.default_vhost),
            None => catalog.vhosts().iter().for_each(|it| check(&it.name)),
        };
        self.principal.prefetch(check_all).await;
        self.check_backend()
    }

    /// An answer must not leave out what a back end has failed to say anything about.
    pub(crate) fn check_backend(&self) -> Result<(), Error> {
        if self.principal.has_backend_failed() {
            return Err(VhostError::BackendDown.into());
        }
        Ok(())
    }

    /// The virtual host in the path, which the caller may look into.
    pub(crate) fn vhost(&self) -> Result<&str, Error> {
        let name = self.part("vhost");
        self.broker().catalog.vhost(name).ok_or_else(Error::not_found)?;
        if !self.can_see(name) {
            return Err(Error::unauthorized("User not authorised to access virtual host"));
        }
        Ok(name)
    }

    /// The virtual host in the path, or if there is none, all that the caller may look into.
    pub(crate) fn vhosts(&self) -> Result<Vec<Arc<str>>, Error> {
        if self.part_if_any("vhost").is_some() {
            return Ok(vec![self.vhost()?.into()]);
        }
        let names = self.broker().catalog.vhosts().into_iter().map(|vhost| vhost.name);
        Ok(names.filter(|name| self.can_see(name)).collect())
    }

    /// What `find` finds in each of [those](Self::vhosts).
    pub(crate) fn across<T, I: IntoIterator<Item = T>>(
        &self,
        find: impl Fn(&Catalog, &str) -> I,
    ) -> Result<Vec<(Arc<str>, T)>, Error> {
        let within = |vhost: Arc<str>| {
            find(&self.broker().catalog, &vhost).into_iter().map(move |it| (vhost.clone(), it))
        };
        Ok(self.vhosts()?.into_iter().flat_map(within).collect())
    }

    /// A gateway into the virtual host in the path, with the caller's permissions.
    pub(crate) fn gateway(&self) -> Result<Gateway, Error> {
        self.gateway_as(self.principal.clone())
    }

    /// A gateway, unless an alarm holds publishers back. A request cannot be left waiting for that.
    pub(crate) fn publishing_gateway(&self) -> Result<Gateway, Error> {
        let gateway = self.gateway()?;
        self.broker()
            .alarms
            .admit_message()
            .map_err(|alarm| Error::unavailable(format_args!("the broker is {alarm}")))?;
        Ok(gateway)
    }

    /// As [`gateway`](Self::gateway), but an administrator needs no permissions.
    pub(crate) fn elevated_gateway(&self) -> Result<Gateway, Error> {
        self.gateway_as(
            self.broker()
                .catalog
                .elevate(&self.principal)
                .unwrap_or_else(|| self.principal.clone()),
        )
    }

    pub(crate) fn administer(&self) -> Result<Administration<'_>, Error> {
        Ok(self.broker().administer(&self.principal)?)
    }

    /// As [`gateway`](Self::gateway), for a path that names no virtual host.
    pub(crate) fn gateway_into(&self, vhost: &str) -> Result<Gateway, Error> {
        self.open_gateway(self.principal.clone(), vhost)
    }

    fn gateway_as(&self, principal: Principal) -> Result<Gateway, Error> {
        self.open_gateway(principal, self.part("vhost"))
    }

    fn open_gateway(&self, principal: Principal, vhost: &str) -> Result<Gateway, Error> {
        Ok(Gateway::for_request(self.broker(), principal, vhost, PROTOCOL, self.inbox.clone())?)
    }

    fn can_see(&self, vhost: &str) -> bool {
        self.has_role(Role::Monitoring)
            || self.broker().catalog.may_access_vhost(&self.principal, vhost)
    }
}
