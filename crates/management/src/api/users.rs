//! Users.

use std::collections::HashSet;

use base64::prelude::*;
use ferrymq_broker::{Administration, Broker, HashAlgorithm, PasswordHash, RefusalKind, User};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::limits::Limited;
use crate::answer::{Answer, Error, deleted, document, done, found, stored};
use crate::call::Call;
use crate::json::{Fields, Tags, secret};
use crate::listing::{named_list, narrowed};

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

    /// Returns whether the user was there before.
    pub(crate) fn store(
        self,
        broker: &Broker,
        admin: &Administration,
        name: &str,
    ) -> Result<bool, Error> {
        let password = self.hash(broker)?;
        Ok(admin.put_user(name, |current| {
            let mut user = current.unwrap_or_default();
            user.password = password;
            user.tags = self.tags.map_or(user.tags, Tags::into_list);
            self.limits.map_or(Ok(()), |limits| user.replace_limits(limits.0.as_table()))?;
            Ok(user)
        })?)
    }

    fn hash(&self, broker: &Broker) -> Result<PasswordHash, Error> {
        match (self.password.as_deref(), &self.password_hash) {
            (Some(password), None) if !password.is_empty() => {
                Ok(broker.hash_password(password.as_bytes()))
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
        match (&self.hashing_algorithm, broker.settings().password_hashing) {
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

pub(crate) fn whoami(call: &Call) -> Answer {
    let principal = &call.principal;
    document(
        json!({"name": principal.name(), "tags": call.broker().tags(principal), "is_internal_user": !principal.has_token()}),
    )
}

pub(crate) fn all(call: &Call) -> Answer {
    named_list(
        call,
        call.broker().users(),
        |(name, _)| name.to_string(),
        |(name, user)| definition(name, user),
    )
}

pub(crate) fn without_permissions(call: &Call) -> Answer {
    let granted: HashSet<_> =
        call.across(Broker::grants)?.into_iter().map(|(_, grant)| grant.user).collect();
    let mut users = call.broker().users();
    users.retain(|(name, _)| !granted.contains(name));
    named_list(call, users, |(name, _)| name.to_string(), |(name, user)| definition(name, user))
}

pub(crate) fn one(call: &Call) -> Answer {
    let name = call.part("user");
    found(call.broker().user(name).map(|user| narrowed(call, definition(name, &user))))
}

pub(crate) fn put(call: &Call) -> Answer {
    stored(call.json::<Account>()?.store(call.broker(), &call.administer()?, call.part("user"))?)
}

pub(crate) fn put_tags(call: &Call) -> Answer {
    let (name, tags) = (call.part("user"), call.json::<UserTags>()?.tags.into_list());
    let missing = || RefusalKind::NotFound.because(format_args!("no user '{name}'"));
    call.administer()?
        .put_user(name, |current| Ok(User { tags, ..current.ok_or_else(missing)? }))?;
    done()
}

pub(crate) fn delete(call: &Call) -> Answer {
    deleted(call.administer()?.delete_user(call.part("user")))
}

pub(crate) fn delete_many(call: &Call) -> Answer {
    let admin = call.administer()?;
    call.json::<Usernames>()?.users.iter().for_each(|name| _ = admin.delete_user(name));
    done()
}

pub(crate) fn definition(name: &str, user: &User) -> Value {
    json!({
        "name": name,
        "password_hash": BASE64_STANDARD.encode(user.password.as_bytes()),
        "hashing_algorithm": user.password.algorithm().name(),
        "tags": user.tags,
        "limits": user.describe_limits(),
    })
}
