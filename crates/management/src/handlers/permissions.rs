//! Permissions and topic permissions.

use ferrymq_access::{Permissions, TopicPermissions};
use ferrymq_api::{Listing, PermissionInfo, TopicPermissionInfo};
use ferrymq_broker::Administration;
use ferrymq_catalog::{Catalog, UserPermissions, UserTopicPermissions};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::answer::{Answer, Error, deleted, found, stored};
use crate::call::ApiCall;
use crate::listing::{Item, Listed, list};
use crate::names::checked_name;

/// Regular expressions for the names of queues and exchanges. An empty one allows nothing.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Rights {
    configure: String,
    write: String,
    read: String,
}

/// Regular expressions for keys, in which `{username}`, `{client_id}` and `{vhost}` stand for text.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct TopicRights {
    pub exchange: String,
    write: String,
    read: String,
}

impl Rights {
    /// Returns whether the user had permissions there before.
    pub(crate) async fn store(
        &self,
        admin: &Administration<'_>,
        vhost: &str,
        user: &str,
    ) -> Result<bool, Error> {
        let permissions = Permissions::new([&self.configure, &self.write, &self.read])?;
        admin
            .set_permissions(vhost, user, Some(permissions))
            .await
            .map_err(|it| Error::bad_request(it.detail))
    }
}

impl TopicRights {
    pub(crate) async fn store(
        &self,
        admin: &Administration<'_>,
        vhost: &str,
        user: &str,
    ) -> Result<bool, Error> {
        let exchange = checked_name("an exchange's name", &self.exchange)?;
        let permissions = TopicPermissions::new([&self.write, &self.read])?;
        admin
            .set_topic_permissions(vhost, user, exchange, Some(permissions))
            .await
            .map_err(|it| Error::bad_request(it.detail))
    }
}

impl Listed for PermissionInfo {
    fn name(&self) -> String {
        self.user.to_string()
    }
}

impl Item for PermissionInfo {
    type Info = Self;

    fn describe(&self, _: &ApiCall) -> Self {
        self.clone()
    }
}

impl Listed for TopicPermissionInfo {
    fn name(&self) -> String {
        self.user.to_string()
    }
}

impl Item for TopicPermissionInfo {
    type Info = Self;

    fn describe(&self, _: &ApiCall) -> Self {
        self.clone()
    }
}

pub(crate) async fn all(call: &ApiCall) -> Answer<Listing<PermissionInfo>> {
    list(call, permissions).await
}

pub(crate) async fn one(call: &ApiCall) -> Answer<PermissionInfo> {
    found(call.on_blocking_pool(permissions).await?.pop())
}

pub(crate) async fn put(call: &ApiCall) -> Answer {
    let rights: Rights = call.json().await?;
    stored(rights.store(&call.administer()?, call.part("vhost"), call.part("user")).await?)
}

pub(crate) async fn delete(call: &ApiCall) -> Answer {
    deleted(call.administer()?.set_permissions(call.part("vhost"), call.part("user"), None).await?)
}

pub(crate) async fn all_topic(call: &ApiCall) -> Answer<Listing<TopicPermissionInfo>> {
    list(call, topic_permissions).await
}

pub(crate) async fn topic_of_pair(call: &ApiCall) -> Answer<Vec<TopicPermissionInfo>> {
    let mut entries = call.on_blocking_pool(topic_permissions).await?;
    entries.retain(|it| call.part_if_any("exchange").is_none_or(|name| *it.exchange == *name));
    found(Some(entries).filter(|entries| !entries.is_empty()))
}

pub(crate) async fn put_topic(call: &ApiCall) -> Answer {
    let rights: TopicRights = call.json().await?;
    stored(rights.store(&call.administer()?, call.part("vhost"), call.part("user")).await?)
}

/// Lifts the permissions for the exchange in the path, or for all.
pub(crate) async fn delete_topic(call: &ApiCall) -> Answer {
    let admin = call.administer()?;
    let vhost = call.vhost()?;
    let user = call.part("user");
    let mut entries = call.broker().catalog.topic_permissions(vhost);
    entries.retain(|it| {
        *it.user == *user && call.part_if_any("exchange").is_none_or(|name| *it.exchange == *name)
    });
    for entry in &entries {
        admin.set_topic_permissions(vhost, user, &entry.exchange, None).await?;
    }
    deleted(!entries.is_empty())
}

/// The permissions of the virtual host and the user that the path names, if it does.
pub(crate) fn permissions(call: &ApiCall) -> Result<Vec<PermissionInfo>, Error> {
    let describe = |(vhost, UserPermissions { user, permissions })| {
        let [configure, write, read] = permissions.patterns().map(str::to_owned);
        PermissionInfo { user, vhost, configure, write, read }
    };
    let wanted = wanted_user(call)?;
    let entries = call.across(Catalog::permissions)?.into_iter();
    Ok(entries
        .filter(|(_, it)| wanted.is_none_or(|user| *it.user == *user))
        .map(describe)
        .collect())
}

pub(crate) fn topic_permissions(call: &ApiCall) -> Result<Vec<TopicPermissionInfo>, Error> {
    let describe = |(vhost, UserTopicPermissions { user, exchange, permissions })| {
        let [write, read] = permissions.patterns().map(str::to_owned);
        TopicPermissionInfo { user, vhost, exchange, write, read }
    };
    let wanted = wanted_user(call)?;
    let entries = call.across(Catalog::topic_permissions)?.into_iter();
    Ok(entries
        .filter(|(_, it)| wanted.is_none_or(|user| *it.user == *user))
        .map(describe)
        .collect())
}

fn wanted_user(call: &ApiCall) -> Result<Option<&str>, Error> {
    let exists = |name| call.broker().catalog.user(name).map(|_| name).ok_or_else(Error::not_found);
    call.part_if_any("user").map(exists).transpose()
}
