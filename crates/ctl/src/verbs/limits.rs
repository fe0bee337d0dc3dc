//! The limits of virtual hosts and of users.

use anyhow::{Result, bail};
use ferrymq_api::LimitValues;
use serde_json::{Value, json};

use super::Context;
use super::columns::TableSpec;
use super::context::document;
use super::tables;
use crate::http::{if_found, path};
use crate::invocation::Exit;
use crate::output::{Formatter, print, print_json};

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
#[expect(clippy::enum_variant_names, reason = "they are the names of the verbs")]
pub(super) enum Verb {
    /// Replaces the limits of a virtual host
    SetVhostLimits {
        /// Such as '{"max-connections": 100, "max-queues": 1000}'. -1 is no limit
        definition: String,
    },
    /// Lifts the limits of a virtual host
    ClearVhostLimits,
    /// Shows the limits of a virtual host
    ListVhostLimits {
        /// Of all virtual hosts
        #[arg(long)]
        global: bool,
    },
    /// Sets limits of a user, and keeps the others
    SetUserLimits {
        username: String,
        /// Such as '{"max-connections": 10, "max-channels": 100}'. -1 is no limit
        definition: String,
    },
    /// Lifts limits of a user
    ClearUserLimits {
        username: String,
        #[arg(value_parser = ["max-connections", "max-channels", "all"])]
        limit: String,
    },
    /// Shows the limits of a user
    ListUserLimits {
        #[arg(long, value_name = "USERNAME", default_value = "guest")]
        user: String,
        /// Of all users
        #[arg(long)]
        global: bool,
    },
}

/// What has limits: a virtual host or a user.
struct LimitScope {
    noun: &'static str,
    limits: [&'static str; 2],
    table: TableSpec,
}

const VHOST: LimitScope = LimitScope {
    noun: "vhost",
    limits: ["max-connections", "max-queues"],
    table: tables::VHOST_LIMITS,
};
const USER: LimitScope = LimitScope {
    noun: "user",
    limits: ["max-connections", "max-channels"],
    table: tables::USER_LIMITS,
};

impl Verb {
    pub(super) fn run(self, cx: &Context) -> Result<()> {
        let vhost = &cx.vhost;
        match self {
            Self::SetVhostLimits { definition } => {
                cx.announce(format_args!(
                    "Setting vhost limits to \"{definition}\" for vhost \"{vhost}\" ..."
                ));
                let limits = VHOST.parse(&definition)?;
                VHOST.set(cx, cx.existing_vhost()?, &limits)?;
                VHOST.clear(cx, vhost, |limit| limits.get(limit).is_none())
            }
            Self::ClearVhostLimits => {
                cx.announce(format_args!("Clearing vhost \"{vhost}\" limits ..."));
                VHOST.clear(cx, cx.existing_vhost()?, |_| true)
            }
            Self::ListVhostLimits { global: true } => VHOST.list_all(cx),
            Self::ListVhostLimits { global: false } => VHOST.list(cx, cx.existing_vhost()?),
            Self::SetUserLimits { username, definition } => {
                cx.announce(format_args!(
                    "Setting user limits to \"{definition}\" for user \"{username}\" ..."
                ));
                cx.find_user(&username, Exit::NoUser)?;
                USER.set(cx, &username, &USER.parse(&definition)?)
            }
            Self::ClearUserLimits { username, limit } => {
                let which = match limit.as_str() {
                    "all" => "all limits".to_owned(),
                    one => format!("\"{one}\" limit"),
                };
                cx.announce(format_args!("Clearing {which} for user \"{username}\" ..."));
                cx.find_user(&username, Exit::NoUser)?;
                USER.clear(cx, &username, |it| limit == "all" || limit == it)
            }
            Self::ListUserLimits { global: true, .. } => USER.list_all(cx),
            Self::ListUserLimits { user, global: false } => {
                cx.find_user(&user, Exit::NoUser)?;
                USER.list(cx, &user)
            }
        }
    }
}

impl LimitScope {
    /// The API sets one limit at a time, so all are checked before the first is sent.
    fn parse(&self, definition: &str) -> Result<Value> {
        let limits = document(definition)?;
        let is_limit = |(name, value): (&String, &Value)| {
            self.limits.contains(&name.as_str()) && value.is_i64()
        };
        if !limits.as_object().is_some_and(|fields| fields.iter().all(is_limit)) {
            let [one, other] = self.limits;
            bail!("The limits of a {} are {one} and {other}, both whole numbers", self.noun);
        }
        Ok(limits)
    }

    fn path(&self, rest: &str) -> String {
        format!("/api/{}-limits{rest}", self.noun)
    }

    fn set(&self, cx: &Context, name: &str, limits: &Value) -> Result<()> {
        for (limit, value) in limits.as_object().into_iter().flatten() {
            cx.broker.put(&self.path(path!("/{}/{}", name, limit)), &json!({ "value": value }))?;
        }
        Ok(())
    }

    fn clear(&self, cx: &Context, name: &str, is_meant: impl Fn(&str) -> bool) -> Result<()> {
        for limit in self.limits.into_iter().filter(|limit| is_meant(limit)) {
            if_found(cx.broker.delete(&self.path(&format!("{}/{limit}", path!("/{}", name)))))?;
        }
        Ok(())
    }

    fn list(&self, cx: &Context, name: &str) -> Result<()> {
        cx.preface(format_args!("Listing limits for {} \"{name}\" ...", self.noun));
        let listed: Vec<LimitValues> = cx.broker.read(&self.path(path!("/{}", name)))?;
        match listed.first() {
            Some(item) => print_json(&json!(item.value)),
            // rabbitmqctl prints this for a virtual host, but an empty object for a user.
            None if cx.formatter == Formatter::Table && self.noun == VHOST.noun => print(""),
            None => print_json(&json!({})),
        }
    }

    fn list_all(&self, cx: &Context) -> Result<()> {
        cx.preface(format_args!("Listing limits for all {}s ...", self.noun));
        cx.list(&self.table.default_columns()?, &self.path(""))
    }
}
