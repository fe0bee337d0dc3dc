//! One request, as a handler sees it: who asks, and for what.

use std::str::FromStr;
use std::sync::Arc;

use bytes::Bytes;
use ferrymq_broker::{Administration, Broker, Inbox, Link, MAX_NAME_LEN, Principal, Role};
use hyper::HeaderMap;
use serde::de::DeserializeOwned;

use crate::answer::Error;
use crate::cluster::Reach;
use crate::login::Session;
use crate::routes::Route;
use crate::{Management, json};

/// What its messages are counted under.
pub(crate) const PROTOCOL: &str = "http";

pub(crate) struct Call {
    pub management: Arc<Management>,
    /// `None` on the ports for metrics and examples.
    pub route: Option<&'static Route>,
    /// Whether another node has taken the request, and wants only this node's part of the answer.
    pub is_relayed: bool,
    pub principal: Principal,
    /// If it comes from the console.
    pub session: Option<Arc<Session>>,
    /// The parts of the path that the route names, decoded.
    pub parts: Vec<(String, String)>,
    pub query: Vec<(String, String)>,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// Of the links that it opens.
    pub inbox: Arc<Inbox>,
}

impl Call {
    pub(crate) fn broker(&self) -> &Arc<Broker> {
        &self.management.broker
    }

    pub(crate) fn reach(&self) -> Reach {
        self.route.filter(|_| self.broker().cluster().is_some()).map_or(Reach::Here, |it| it.reach)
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
        Some(self.part(part)).filter(|name| *name != "amq.default").unwrap_or_default()
    }

    /// An empty one counts as absent.
    pub(crate) fn option(&self, name: &str) -> Option<&str> {
        let value = self.query.iter().find(|(it, _)| it == name);
        value.map(|(_, value)| value.as_str()).filter(|value| !value.is_empty())
    }

    pub(crate) fn flag(&self, name: &str) -> bool {
        self.option(name) == Some("true")
    }

    pub(crate) fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>, Error> {
        let number = self.option(name).map(str::parse).transpose();
        number.map_err(|_| Error::bad_request(format_args!("{name} must be a whole number")))
    }

    /// No body is the same as `{}`.
    pub(crate) fn json<T: DeserializeOwned>(&self) -> Result<T, Error> {
        json::parse(
            if self.body.is_empty() { b"{}" } else { &self.body },
            self.broker().limits().nesting,
        )
    }

    pub(crate) fn has_role(&self, role: Role) -> bool {
        self.broker().has_role(&self.principal, role)
    }

    /// The virtual host in the path, which the caller may look into.
    pub(crate) fn vhost(&self) -> Result<&str, Error> {
        let name = self.part("vhost");
        self.broker().vhost(name).ok_or_else(Error::not_found)?;
        if !self.can_see(name) {
            return Err(Error::unauthorized("User not authorised to access virtual host"));
        }
        Ok(name)
    }

    /// The one in the path, or if there is none, all that the caller may look into.
    pub(crate) fn vhosts(&self) -> Result<Vec<Arc<str>>, Error> {
        if self.part_if_any("vhost").is_some() {
            return Ok(vec![self.vhost()?.into()]);
        }
        let names = self.broker().vhosts().into_iter().map(|vhost| vhost.name);
        Ok(names.filter(|name| self.can_see(name)).collect())
    }

    /// What `find` finds in each of [those](Self::vhosts).
    pub(crate) fn across<T, I: IntoIterator<Item = T>>(
        &self,
        find: impl Fn(&Broker, &str) -> I,
    ) -> Result<Vec<(Arc<str>, T)>, Error> {
        let within = |vhost: Arc<str>| {
            find(self.broker(), &vhost).into_iter().map(move |it| (vhost.clone(), it))
        };
        Ok(self.vhosts()?.into_iter().flat_map(within).collect())
    }

    /// Into the virtual host in the path, with the caller's permissions.
    pub(crate) fn link(&self) -> Result<Link, Error> {
        self.link_as(self.principal.clone())
    }

    /// The same, unless an alarm holds publishers back. A request cannot be left waiting for that.
    pub(crate) fn publishing_link(&self) -> Result<Link, Error> {
        let link = self.link()?;
        self.broker()
            .admit_message()
            .map_err(|alarm| Error::unavailable(format_args!("the broker is {alarm}")))?;
        Ok(link)
    }

    /// As [`link`](Self::link), but an administrator needs no permissions.
    pub(crate) fn elevated_link(&self) -> Result<Link, Error> {
        self.link_as(
            self.broker().elevate(&self.principal).unwrap_or_else(|| self.principal.clone()),
        )
    }

    pub(crate) fn administer(&self) -> Result<Administration<'_>, Error> {
        Ok(self.broker().administer(&self.principal)?)
    }

    fn link_as(&self, principal: Principal) -> Result<Link, Error> {
        Ok(self.broker().link(principal, self.part("vhost"), PROTOCOL, self.inbox.clone())?)
    }

    fn can_see(&self, vhost: &str) -> bool {
        self.has_role(Role::Monitoring) || self.broker().admits(&self.principal, vhost)
    }
}

/// AMQP's framing keeps names and keys this short, and so everything behind it counts on that.
pub(crate) fn short<'a>(what: &str, name: &'a str) -> Result<&'a str, Error> {
    if name.len() > MAX_NAME_LEN {
        return Err(Error::bad_request(format_args!("{what} may have {MAX_NAME_LEN} bytes")));
    }
    Ok(name)
}
