//! Users.

use std::collections::HashSet;
use std::sync::Arc;

use base64::prelude::*;
use ferrymq_access::{HashAlgorithm, PasswordHash, Role};
use ferrymq_api::{Listing, UserInfo};
use ferrymq_broker::{Administration, Broker};
use ferrymq_catalog::{Catalog, User};
use ferrymq_message::RefusalKind;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::task::coop::consume_budget;
use tokio::task::spawn_blocking;

use super::limits::Limited;
use crate::answer::{Answer, Error, deleted, done, stored};
use crate::call::ApiCall;
use crate::json::{Fields, Tags, secret};
use crate::listing::{Item, Listed, list, narrowed};

/// With neither a password nor a hash, the user has no password afterwards, as in RabbitMQ. Tags
/// and limits that are left out stay as they are.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Account {
    #[serde(default, deserialize_with = "secret")]
    password: Option<String>,
    /// In base64. With an empty one, the user can log in only by certificate.
    #[serde(default, deserialize_with = "secret")]
    password_hash: Option<String>,
    /// By default, the one that the broker is set to.
    hashing_algorithm: Option<String>,
    tags: Option<Tags>,
    limits: Option<Fields>,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct UserTags {
    tags: Tags,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Usernames {
    users: Vec<String>,
}

impl Account {
    /// Takes the hash to be of `algorithm`, unless it names its own.
    pub(crate) fn assume_algorithm(&mut self, algorithm: HashAlgorithm) {
        self.hashing_algorithm.get_or_insert_with(|| algorithm.name().to_owned());
    }

    /// RabbitMQ imports a hash that no password can match. Returns what is wrong with such a one.
    pub(crate) fn take_unusable_hash(&mut self, broker: &Broker) -> Option<Box<str>> {
        let bytes = BASE64_STANDARD.decode(self.password_hash.as_ref()?).ok()?;
        let refusal = PasswordHash::import(self.algorithm(broker, &bytes).ok()?, &bytes).err()?;
        self.password_hash = Some(String::new());
        Some(refusal.detail)
    }

    pub(crate) fn has_administrator_tag(&self) -> bool {
        self.tags.clone().is_some_and(|it| Role::Administrator.is_among(&it.into_list()))
    }

    /// Whether a user who has the hash `current` would be left with another password, or with none.
    pub(crate) async fn changes_password(&self, current: PasswordHash) -> Result<bool, Error> {
        if let Some(password) = self.password.clone().filter(|it| !it.is_empty()) {
            // The hash may be slow by design.
            return Ok(spawn_blocking(move || !current.verify(password.as_bytes())).await?);
        }
        let new = self.password_hash.as_deref().unwrap_or_default();
        Ok(BASE64_STANDARD.encode(current.as_bytes()) != new)
    }

    /// Returns whether the user was there before.
    pub(crate) async fn store(
        self,
        broker: &Arc<Broker>,
        admin: &Administration<'_>,
        name: &str,
    ) -> Result<bool, Error> {
        let password = self.hash(broker).await?;
        Ok(admin
            .put_user(name, |current| {
                let mut user = current.unwrap_or_default();
                user.password = password;
                user.tags = self.tags.map_or(user.tags, Tags::into_list);
                self.limits.map_or(Ok(()), |limits| user.replace_limits(limits.0.as_table()))?;
                Ok(user)
            })
            .await?)
    }

    async fn hash(&self, broker: &Arc<Broker>) -> Result<PasswordHash, Error> {
        match (self.password.as_deref(), &self.password_hash) {
            (Some(password), None) if !password.is_empty() => {
                let broker = broker.clone();
                let password = password.to_owned();
                // The hash may be slow by design.
                Ok(spawn_blocking(move || broker.logins.hash_password(password.as_bytes())).await?)
            }
            (None | Some(""), None) => Ok(PasswordHash::default()),
            (None | Some(""), Some(hash)) => {
                let bytes = BASE64_STANDARD
                    .decode(hash)
                    .map_err(|_| Error::bad_request("password_hash is not base64"))?;
                Ok(PasswordHash::import(self.algorithm(broker, &bytes)?, &bytes)?)
            }
            _ => Err(Error::bad_request("give a password or a password_hash, not both")),
        }
    }

    fn algorithm(&self, broker: &Broker, hash: &[u8]) -> Result<HashAlgorithm, Error> {
        match (&self.hashing_algorithm, broker.settings.login.password_hashing) {
            (Some(name), _) => HashAlgorithm::from_name(name).ok_or_else(|| {
                Error::bad_request(format_args!("unknown hashing_algorithm '{name}'"))
            }),
            // RabbitMQ has no Argon2id, so beside that setting its tools make their default.
            (None, HashAlgorithm::Argon2id) if !hash.starts_with(b"$argon2") => {
                Ok(HashAlgorithm::Sha256)
            }
            (None, configured) => Ok(configured),
        }
    }
}

pub(crate) async fn all(call: &ApiCall) -> Answer<Listing<UserInfo>> {
    list(call, |call| Ok(call.broker().catalog.users())).await
}

pub(crate) async fn without_permissions(call: &ApiCall) -> Answer<Listing<UserInfo>> {
    list(call, |call| {
        let granted: HashSet<_> =
            call.across(Catalog::permissions)?.into_iter().map(|(_, entry)| entry.user).collect();
        let mut users = call.broker().catalog.users();
        users.retain(|(name, _)| !granted.contains(name));
        Ok(users)
    })
    .await
}

pub(crate) async fn one(call: &ApiCall) -> Answer<UserInfo> {
    let name = call.part("user");
    let user = call.broker().catalog.user(name).ok_or_else(Error::not_found)?;
    narrowed(call, (Arc::from(name), user).describe(call))
}

pub(crate) async fn put(call: &ApiCall) -> Answer {
    let account: Account = call.json().await?;
    stored(account.store(call.broker(), &call.administer()?, call.part("user")).await?)
}

pub(crate) async fn put_tags(call: &ApiCall) -> Answer {
    let name = call.part("user");
    let tags = call.json::<UserTags>().await?.tags.into_list();
    let missing = || RefusalKind::NotFound.because(format_args!("no user '{name}'"));
    call.administer()?
        .put_user(name, |current| Ok(User { tags, ..current.ok_or_else(missing)? }))
        .await?;
    done()
}

pub(crate) async fn delete(call: &ApiCall) -> Answer {
    deleted(call.administer()?.delete_user(call.part("user")).await?)
}

pub(crate) async fn delete_many(call: &ApiCall) -> Answer {
    let admin = call.administer()?;
    let Usernames { users } = call.json().await?;
    for name in &users {
        consume_budget().await;
        admin.delete_user(name).await?;
    }
    done()
}

impl Listed for (Arc<str>, User) {
    fn name(&self) -> String {
        self.0.to_string()
    }
}

impl Item for (Arc<str>, User) {
    type Info = UserInfo;

    fn describe(&self, _: &ApiCall) -> UserInfo {
        let (name, user) = self;
        UserInfo {
            name: name.to_string(),
            password_hash: BASE64_STANDARD.encode(user.password.as_bytes()),
            hashing_algorithm: user.password.algorithm().name(),
            tags: user.tags.clone(),
            limits: user.describe_limits(),
        }
    }
}
