//! Limits of virtual hosts and of users.

use ferrymq_api::{LimitValues, Limits, Listing, UserLimits, VhostLimits};
use ferrymq_broker::Administration;
use ferrymq_catalog::{Catalog, User, VhostSpec};
use ferrymq_message::{Refusal, RefusalKind, Table};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::answer::{Answer, Error, done};
use crate::call::ApiCall;
use crate::json::lenient;
use crate::listing::{Item, Listed, list};

/// A limit that is set to be none. It is kept, since a tool that has set it expects to find it.
/// A record stores the one number above it for a limit that is not set.
const UNLIMITED: u32 = u32::MAX - 1;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct LimitValue {
    /// A negative one is no limit.
    #[serde(deserialize_with = "lenient")]
    value: i64,
}

pub(crate) trait Limited: Clone {
    fn limits(&mut self) -> [(&'static str, &mut Option<u32>); 2];

    fn describe_limits(&self) -> Limits {
        let number = |limit| if limit == UNLIMITED { -1 } else { i64::from(limit) };
        let set =
            |(name, limit): (&str, &mut Option<u32>)| Some((name.to_owned(), number((*limit)?)));
        self.clone().limits().into_iter().filter_map(set).collect()
    }

    fn set_limit(&mut self, name: &str, value: Option<i64>) -> Result<(), Refusal> {
        let limits = self.limits();
        let names = limits.each_ref().map(|(name, _)| *name).join(" and ");
        let (_, limit) = limits.into_iter().find(|(it, _)| *it == name).ok_or_else(|| {
            RefusalKind::PreconditionFailed
                .because(format_args!("the limits are {names}, not '{name}'"))
        })?;
        *limit = value.map(|it| it.try_into().unwrap_or(UNLIMITED).min(UNLIMITED));
        Ok(())
    }

    fn replace_limits(&mut self, limits: Table) -> Result<(), Refusal> {
        self.limits().into_iter().for_each(|(_, limit)| *limit = None);
        limits.iter().try_for_each(|(name, value)| {
            let no_number =
                || RefusalKind::PreconditionFailed.because("a limit must be a whole number");
            self.set_limit(
                &String::from_utf8_lossy(name),
                Some(value.as_integer().ok_or_else(no_number)?),
            )
        })
    }
}

impl Limited for User {
    fn limits(&mut self) -> [(&'static str, &mut Option<u32>); 2] {
        [("max-connections", &mut self.max_connections), ("max-channels", &mut self.max_channels)]
    }
}

impl Limited for VhostSpec {
    fn limits(&mut self) -> [(&'static str, &mut Option<u32>); 2] {
        [("max-connections", &mut self.max_connections), ("max-queues", &mut self.max_queues)]
    }
}

impl Listed for VhostLimits {}

impl Item for VhostLimits {
    type Info = Self;

    fn describe(&self, _: &ApiCall) -> Self {
        self.clone()
    }
}

impl Listed for UserLimits {}

impl Item for UserLimits {
    type Info = Self;

    fn describe(&self, _: &ApiCall) -> Self {
        self.clone()
    }
}

pub(crate) async fn of_vhosts(call: &ApiCall) -> Answer<Listing<VhostLimits>> {
    list(call, vhost_limits).await
}

/// A virtual host that has no limits is left out.
pub(super) fn vhost_limits(call: &ApiCall) -> Result<Vec<VhostLimits>, Error> {
    let all = call.across(Catalog::vhost)?.into_iter().map(|(vhost, it)| VhostLimits {
        vhost,
        limits: LimitValues { value: it.spec.describe_limits() },
    });
    Ok(all.filter(|it| !it.limits.value.is_empty()).collect())
}

pub(crate) async fn of_users(call: &ApiCall) -> Answer<Listing<UserLimits>> {
    list(call, user_limits).await
}

fn user_limits(call: &ApiCall) -> Result<Vec<UserLimits>, Error> {
    let users = match call.part_if_any("user") {
        Some(name) => {
            vec![(name.into(), call.broker().catalog.user(name).ok_or_else(Error::not_found)?)]
        }
        None => call.broker().catalog.users(),
    };
    let all = users
        .into_iter()
        .map(|(user, it)| UserLimits { user, limits: LimitValues { value: it.describe_limits() } });
    Ok(all.filter(|it| !it.limits.value.is_empty()).collect())
}

pub(crate) async fn set(call: &ApiCall) -> Answer {
    let LimitValue { value } = call.json().await?;
    change(call, Some(value)).await
}

pub(crate) async fn clear(call: &ApiCall) -> Answer {
    change(call, None).await
}

pub(crate) async fn change_vhost(
    admin: &Administration<'_>,
    vhost: &str,
    change: impl FnOnce(&mut VhostSpec) -> Result<(), Refusal>,
) -> Result<(), Error> {
    admin.put_vhost(vhost, |current| changed(current, vhost, change)).await?;
    Ok(())
}

async fn change(call: &ApiCall, value: Option<i64>) -> Answer {
    let admin = call.administer()?;
    let name = call.part("name");
    if let Some(user) = call.part_if_any("user") {
        admin
            .put_user(user, |current| changed(current, user, |it| it.set_limit(name, value)))
            .await?;
    } else {
        change_vhost(&admin, call.part("vhost"), |spec| spec.set_limit(name, value)).await?;
    }
    done()
}

fn changed<T>(
    current: Option<T>,
    name: &str,
    change: impl FnOnce(&mut T) -> Result<(), Refusal>,
) -> Result<T, Refusal> {
    let mut current = current
        .ok_or_else(|| RefusalKind::NotFound.because(format_args!("there is no '{name}'")))?;
    change(&mut current).map(|()| current)
}
