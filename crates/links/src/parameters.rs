//! Setting and reading the parameters of links, as far as a user may.

use std::sync::Arc;

use ferrymq_access::{Grantee, Principal, Role};
use ferrymq_broker::Broker;
use ferrymq_catalog::LinkParameter;
use ferrymq_message::{MAX_NAME_LEN, Refusal, RefusalKind};
use serde_json::Value;

use crate::rights::{Demands, authorize_vhost};
use crate::spec::{ALL_UPSTREAMS, Component, hide_passwords};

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
        let maker = self.maker_for(demands).await?;
        let replace = |current: Option<&LinkParameter>| {
            Some(LinkParameter {
                component: component.name().into(),
                name: name.into(),
                value: text.into(),
                maker,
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
        if self.is_administrator() {
            Ok(())
        } else {
            authorize_vhost(&self.broker.catalog, self.user, self.vhost)
        }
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
        } else if size > component.max_value_bytes() {
            Err(format!("the value may have {} KiB", component.max_value_bytes() >> 10))
        } else {
            component.check(value, self.vhost, self.user)
        }
    }

    /// Whose rights the links have. A tag from a token or a back end is not known later, so what takes
    /// such an administrator gets every right.
    async fn maker_for(self, mut demands: Demands) -> Result<Grantee, Refusal> {
        let Self { broker, user, vhost } = self;
        if user.is_external() {
            demands.privilege = demands.privilege.or(Some("a link of a back end's user"));
        }
        user.prefetch(|| _ = demands.authorize(&broker.catalog, user, vhost)).await;
        demands.authorize(&broker.catalog, user, vhost)?;
        let is_elevated = demands.privilege.is_some() && !user.is_plain_account();
        Ok(Grantee::new(&if is_elevated { user.unlimited() } else { user.clone() }, None, |_| true))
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

    /// The links of an import or of a deleted account have a user's name too, and are not theirs.
    fn is_maker_of(self, parameter: &LinkParameter) -> bool {
        let maker = parameter.maker.principal();
        (maker.is_account() || !maker.scopes().is_empty()) && maker.is_same_user(self.user)
    }
}
