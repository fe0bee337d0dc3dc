//! Setting and reading the parameters of links, as far as a user may.

use std::sync::Arc;

use ferrymq_access::{Grantee, Principal, Role};
use ferrymq_broker::Broker;
use ferrymq_catalog::LinkParameter;
use ferrymq_message::{MAX_NAME_LEN, Refusal, RefusalKind};
use serde_json::Value;

use crate::spec::{ALL_UPSTREAMS, Component, Demands, hide_passwords};

const MAX_VALUE_BYTES: usize = 256 << 10;

/// One user's view of the parameters in a virtual host.
#[derive(Clone, Copy)]
pub struct Parameters<'a> {
    pub broker: &'a Broker,
    pub user: &'a Principal,
    pub vhost: &'a str,
}

pub struct NewParameter<'a> {
    pub component: Component,
    pub name: &'a str,
    pub value: &'a Value,
    /// Whether its links wait to be started, unless they have been.
    pub is_paused: bool,
}

pub struct ShownParameter {
    pub component: Component,
    pub name: Arc<str>,
    pub value: Value,
}

impl Parameters<'_> {
    /// Passwords are shown only to an administrator, and to the user who gave them.
    pub fn all(self) -> Vec<ShownParameter> {
        let is_administrator = self.is_administrator();
        let show = |stored: Arc<LinkParameter>| {
            let component = Component::from_name(&stored.component)?;
            let mut value = serde_json::from_str(&stored.value).ok()?;
            if !is_administrator && !self.is_maker_of(&stored) {
                hide_passwords(&mut value);
            }
            Some(ShownParameter { component, name: stored.name.clone(), value })
        };
        self.broker.catalog.link_parameters(self.vhost).into_iter().filter_map(show).collect()
    }

    /// The user becomes the parameter's maker. Returns whether there was one.
    pub async fn set(self, new: NewParameter<'_>) -> Result<bool, Refusal> {
        let NewParameter { component, name, value, is_paused } = new;
        self.authorize(component)?;
        let text = value.to_string();
        let demands = self.check(component, name, value, text.len());
        let demands = demands.map_err(|cause| RefusalKind::PreconditionFailed.because(cause))?;
        self.authorize_demands(demands).await?;
        let replace = |current: Option<&LinkParameter>| {
            Some(LinkParameter {
                component: component.name().into(),
                name: name.into(),
                value: text.into(),
                maker: Grantee::new(self.user, None, |_| true),
                is_paused: is_paused && current.is_none_or(|it| it.is_paused),
            })
        };
        self.change(component, name, replace).await
    }

    /// Returns whether there was one.
    pub async fn clear(self, component: Component, name: &str) -> Result<bool, Refusal> {
        self.authorize(component)?;
        self.change(component, name, |_| None).await
    }

    /// Lets the links of a paused parameter start.
    pub async fn release(self, component: Component, name: &str) -> Result<(), Refusal> {
        self.authorize(component)?;
        let release = |current: Option<&LinkParameter>| {
            current.map(|it| LinkParameter { is_paused: false, ..it.clone() })
        };
        self.change(component, name, release).await.map(drop)
    }

    /// Whether the user may set, clear and restart what is of `component`.
    pub fn authorize(self, component: Component) -> Result<(), Refusal> {
        let role =
            if component == Component::Bridge { Role::Administrator } else { Role::Policymaker };
        self.broker.catalog.read().authorize_role(self.user, role)?;
        if self.is_administrator() { Ok(()) } else { self.authorize_vhost(self.vhost) }
    }

    fn check(
        self,
        component: Component,
        name: &str,
        value: &Value,
        size: usize,
    ) -> Result<Demands, String> {
        if !(1..=MAX_NAME_LEN).contains(&name.len()) {
            Err(format!("a parameter's name must have 1 to {MAX_NAME_LEN} bytes"))
        } else if component == Component::UpstreamSet && name == ALL_UPSTREAMS {
            Err(format!("the set '{ALL_UPSTREAMS}' is there already, and has every upstream"))
        } else if size > MAX_VALUE_BYTES {
            Err(format!("the value may have {} KiB", MAX_VALUE_BYTES >> 10))
        } else {
            component.check(value, self.vhost)
        }
    }

    async fn authorize_demands(
        self,
        Demands { uris, mut privilege }: Demands,
    ) -> Result<(), Refusal> {
        self.authorize_vhost(self.vhost)?;
        // Nobody could ask the back end later, so the link would have every right.
        if self.user.is_external() {
            privilege = privilege.or(Some("a link of a back end's user"));
        }
        if uris.iter().any(|it| it.names_files) {
            privilege = privilege.or(Some("a URI that names files of this machine"));
        }
        for uri in uris.iter().filter(|it| it.remote.is_none()) {
            if uri.user.as_ref().is_some_and(|it| it != self.user.name()) {
                privilege = privilege.or(Some("a URI with no host that names another user"));
            } else if !self.user.is_unlimited() {
                self.user.prefetch(|| _ = self.authorize_vhost(&uri.vhost)).await;
                self.authorize_vhost(&uri.vhost)?;
            }
        }
        match privilege.filter(|_| !self.is_administrator()) {
            Some(what) => {
                Err(RefusalKind::AccessRefused
                    .because(format_args!("{what} needs an administrator")))
            }
            None => Ok(()),
        }
    }

    fn authorize_vhost(self, vhost: &str) -> Result<(), Refusal> {
        let access = self.broker.catalog.read().authorize_vhost(self.user, vhost).map(drop);
        access.map_err(|error| RefusalKind::AccessRefused.because(error))
    }

    async fn change(
        self,
        component: Component,
        name: &str,
        change: impl FnOnce(Option<&LinkParameter>) -> Option<LinkParameter>,
    ) -> Result<bool, Refusal> {
        let place = [self.vhost, component.name(), name];
        self.broker.change_link_parameter(Some(self.user), place, change).await
    }

    fn is_administrator(self) -> bool {
        self.broker.catalog.has_role(self.user, Role::Administrator)
    }

    /// An import's links have the name of its administrator, who may since have lost that tag.
    fn is_maker_of(self, parameter: &LinkParameter) -> bool {
        let maker = parameter.maker.principal();
        !maker.is_unlimited() && maker.is_same_user(self.user)
    }
}
