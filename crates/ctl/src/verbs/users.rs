//! Users, their passwords and their tags.

use anyhow::{Result, anyhow};
use base64::prelude::*;
use ferrymq_access::{HashAlgorithm, PasswordHash};
use ferrymq_api::{BrokerSummary, PasswordCheck};
use serde_json::{Value, json};

use super::Context;
use super::add_client::AddClient;
use super::open_console::OpenConsole;
use super::tables;
use crate::http::{if_found, path};
use crate::invocation::Exit;
use crate::output::remark;
use crate::{Error, password};

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub(super) enum Verb {
    /// Adds a user for a device or a service, with its permissions, and prints how to connect
    AddClient(AddClient),
    /// Turns the web console on, adds an administrator for it, and prints where it is
    OpenConsole(OpenConsole),
    /// Adds a user, with no tags and no permissions
    AddUser {
        #[command(flatten)]
        login: Login,
        /// The password is a hash, as in exported definitions
        #[arg(long = "pre-hashed-password")]
        pre_hashed_password: bool,
    },
    /// Deletes a user, and closes the user's connections
    DeleteUser { username: String },
    /// Gives a user a new password. Open connections stay
    ChangePassword(Login),
    /// Leaves a user with no password to log in by
    ClearPassword { username: String },
    /// Succeeds if the password is the user's
    AuthenticateUser(Login),
    /// Replaces a user's tags
    SetUserTags {
        username: String,
        /// Such as administrator, monitoring, policymaker or management
        tags: Vec<String>,
    },
    /// Lists users and their tags
    ListUsers,
    /// Forgets what login back ends have answered, which auth_cache keeps
    ClearAuthBackendCache,
    /// Prints a hash of a password, for definitions. It needs no broker
    HashPassword {
        /// If left out, it is asked for, or read from standard input
        password: Option<String>,
        /// sha256, sha512, md5 or argon2id
        #[arg(long = "hashing-algorithm", value_name = "NAME", default_value = "sha256")]
        algorithm: String,
    },
    /// Lists how many logins have succeeded and failed, by protocol
    ListNodeAuthAttemptStats,
}

#[derive(clap::Args)]
pub(super) struct Login {
    username: String,
    /// If left out, it is asked for, or read from standard input
    password: Option<String>,
}

impl Login {
    fn complete(self) -> Result<(String, String)> {
        Ok((self.username, self.password.map_or_else(password::read, Ok)?))
    }
}

impl Verb {
    pub(super) fn run(self, cx: &Context) -> Result<()> {
        match self {
            Self::AddClient(client) => client.run(cx),
            Self::OpenConsole(client) => client.run(cx),
            Self::AddUser { login, pre_hashed_password } => add(cx, login, pre_hashed_password),
            Self::DeleteUser { username } => {
                cx.announce(format_args!("Deleting user \"{username}\" ..."));
                if_found(cx.broker.delete(path!("/api/users/{}", &username)))?;
                Ok(())
            }
            Self::ChangePassword(login) => {
                let (username, password) = login.complete()?;
                cx.announce(format_args!("Changing password for user \"{username}\" ..."));
                set_password(cx, &username, &json!({ "password": password }))
            }
            Self::ClearPassword { username } => {
                cx.announce(format_args!("Clearing password for user \"{username}\" ..."));
                set_password(cx, &username, &json!({ "password_hash": "" }))
            }
            Self::AuthenticateUser(login) => authenticate(cx, login),
            Self::SetUserTags { username, tags } => {
                let listed = tags.join(", ");
                cx.announce(format_args!("Setting tags for user \"{username}\" to [{listed}] ..."));
                cx.find_user(&username, Exit::NoUser)?;
                cx.broker.put(path!("/api/users/{}/tags", &username), &json!({ "tags": tags }))?;
                remark_on_unknown_tags(cx, &tags);
                Ok(())
            }
            Self::ListUsers => {
                cx.preface("Listing users ...");
                cx.list(&tables::USERS.default_columns()?, "/api/users")
            }
            Self::ClearAuthBackendCache => {
                cx.announce("Clearing the cache of the login back ends on this node ...");
                cx.broker.post("/control/auth-cache/clear", &())?;
                Ok(())
            }
            Self::HashPassword { password, algorithm } => hash(cx, password, &algorithm),
            Self::ListNodeAuthAttemptStats => {
                let node = cx.broker.read::<BrokerSummary>("/api/overview")?.node;
                cx.preface("Listing authentication");
                cx.preface(format_args!(" attempts for node \"{node}\" ..."));
                let path = path!("/api/auth/attempts/{}", &node);
                cx.list(&tables::LOGIN_ATTEMPTS.default_columns()?, path)
            }
        }
    }
}

fn add(cx: &Context, login: Login, is_hashed: bool) -> Result<()> {
    let (username, password) = login.complete()?;
    cx.announce(format_args!("Adding user \"{username}\" ..."));
    if username.is_empty() {
        return Err(Exit::BadData.because("A user needs a name"));
    }
    let user = path!("/api/users/{}", &username);
    if if_found(cx.broker.get(user))?.is_some() {
        return Err(Exit::Software.because(format!("User \"{username}\" already exists")));
    }
    let field = if is_hashed { "password_hash" } else { "password" };
    cx.broker.put(user, &json!({ field: password, "tags": [] }))?;
    cx.announce("Done. The user can open no virtual host until set_permissions allows it.");
    Ok(())
}

fn hash(cx: &Context, password: Option<String>, algorithm: &str) -> Result<()> {
    let unknown = || Exit::Usage.because(format!("There is no algorithm {algorithm}"));
    let algorithm = HashAlgorithm::from_name(algorithm).ok_or_else(unknown)?;
    let password = password.map_or_else(password::read, Ok)?;
    let mut salt = [0; 16];
    getrandom::fill(&mut salt).map_err(|error| anyhow!("cannot get random bytes: {error}"))?;
    // rabbitmqctl repeats the password here.
    cx.preface("Will hash password");
    let hash = PasswordHash::new(algorithm, salt, password.as_bytes());
    cx.result(&BASE64_STANDARD.encode(hash.as_bytes()))
}

/// The broker keeps the user's tags and limits.
fn set_password(cx: &Context, username: &str, fields: &Value) -> Result<()> {
    cx.find_user(username, Exit::NoUser)?;
    cx.broker.put(path!("/api/users/{}", username), fields)?;
    Ok(())
}

fn authenticate(cx: &Context, login: Login) -> Result<()> {
    let (username, password) = login.complete()?;
    cx.announce(format_args!("Authenticating user \"{username}\" ..."));
    let credentials = PasswordCheck { username: username.clone(), password };
    match cx.broker.post("/control/authenticate", &credentials) {
        Ok(_) => cx.result("Success"),
        Err(Error::Refused { status: 400, reason }) => Err(Exit::BadData
            .because(format!("Error: failed to authenticate user \"{username}\"\n{reason}"))),
        Err(error) => Err(error.into()),
    }
}

/// RabbitMQ takes any tag in silence, and scripts that run it may fail at a word on standard error.
fn remark_on_unknown_tags(cx: &Context, tags: &[String]) {
    const KNOWN: [&str; 5] =
        ["management", "policymaker", "monitoring", "administrator", "impersonator"];
    let given = tags.iter().flat_map(|it| it.split(',')).map(str::trim);
    for tag in given.filter(|it| !cx.is_rabbitmqctl && !it.is_empty() && !KNOWN.contains(it)) {
        remark(format_args!(
            "The tag \"{tag}\" allows nothing. Those that do are {}.",
            KNOWN.join(", ")
        ));
    }
}
