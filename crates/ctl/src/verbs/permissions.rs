//! What users may do in a virtual host, and on its topic exchanges.

use anyhow::Result;
use ferrymq_api::Name;
use serde_json::json;

use super::Context;
use super::tables;
use crate::http::{if_found, path};
use crate::invocation::Exit;

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub(super) enum Verb {
    /// Sets a user's permissions in a virtual host
    SetPermissions(Patterns),
    /// Sets a user's permissions in every virtual host that there is now
    SetPermissionsGlobally(Patterns),
    /// Shuts a user out of a virtual host
    ClearPermissions { username: String },
    /// Lists the permissions in a virtual host
    ListPermissions,
    /// Lists a user's permissions
    ListUserPermissions { username: String },
    /// Limits a user's routing keys on a topic exchange
    SetTopicPermissions {
        username: String,
        exchange: String,
        /// A pattern for the keys to publish with. It may hold {username} and {client_id}
        write: String,
        /// A pattern for the keys to bind with
        read: String,
    },
    /// Lifts those limits, on one exchange or on all
    ClearTopicPermissions { username: String, exchange: Option<String> },
    /// Lists the topic permissions in a virtual host
    ListTopicPermissions,
    /// Lists a user's topic permissions
    ListUserTopicPermissions { username: String },
}

#[derive(clap::Args)]
pub(super) struct Patterns {
    username: String,
    /// A regular expression for the names that the user may declare and delete
    configure: String,
    /// One for those to publish to
    write: String,
    /// One for those to consume from
    read: String,
}

impl Verb {
    pub(super) fn run(self, cx: &mut Context) -> Result<()> {
        let vhost = &cx.vhost;
        let whose = |username: &str| format!("for user \"{username}\" in vhost \"{vhost}\" ...");
        match self {
            Self::SetPermissions(grant) => {
                cx.announce(format_args!("Setting permissions {}", whose(&grant.username)));
                grant.apply(cx, vhost)
            }
            Self::SetPermissionsGlobally(grant) => {
                let username = &grant.username;
                cx.announce(format_args!(
                    "Setting permissions for user \"{username}\" in all virtual hosts ..."
                ));
                let vhosts: Vec<Name> = cx.broker.read("/api/vhosts?columns=name")?;
                vhosts.iter().try_for_each(|vhost| grant.apply(cx, &vhost.name))
            }
            Self::ClearPermissions { username } => {
                cx.announce(format_args!("Clearing permissions {}", whose(&username)));
                if_found(cx.broker.delete(path!("/api/permissions/{}/{}", vhost, &username)))?;
                Ok(())
            }
            Self::ListPermissions => {
                cx.preface(format_args!("Listing permissions for vhost \"{vhost}\" ..."));
                let path = path!("/api/vhosts/{}/permissions", cx.existing_vhost()?);
                cx.list(&tables::VHOST_PERMISSIONS.default_columns()?, path)
            }
            Self::ListUserPermissions { username } => {
                cx.preface(format_args!("Listing permissions for user \"{username}\" ..."));
                cx.find_user(&username, Exit::Unavailable)?;
                let path = path!("/api/users/{}/permissions", &username);
                cx.list(&tables::USER_PERMISSIONS.default_columns()?, path)
            }
            Self::SetTopicPermissions { username, exchange, write, read } => {
                let whose = whose(&username);
                cx.announce(format_args!("Setting topic permissions on \"{exchange}\" {whose}"));
                cx.find_user(&username, Exit::NoUser)?;
                cx.find_vhost(vhost, Exit::Unavailable)?;
                let rule = json!({ "exchange": exchange, "write": write, "read": read });
                cx.broker.put(path!("/api/topic-permissions/{}/{}", vhost, &username), &rule)?;
                Ok(())
            }
            Self::ClearTopicPermissions { username, exchange } => {
                let all = path!("/api/topic-permissions/{}/{}", vhost, &username);
                let (on, one) = exchange
                    .map(|name| (format!("on \"{name}\" "), path!("/{}", &name).clone()))
                    .unwrap_or_default();
                cx.announce(format_args!("Clearing topic permissions {on}{}", whose(&username)));
                if_found(cx.broker.delete(&format!("{all}{one}")))?;
                Ok(())
            }
            Self::ListTopicPermissions => {
                cx.preface(format_args!("Listing topic permissions for vhost \"{vhost}\" ..."));
                let path = path!("/api/vhosts/{}/topic-permissions", cx.existing_vhost()?);
                cx.list(&tables::VHOST_TOPIC_PERMISSIONS.default_columns()?, path)
            }
            Self::ListUserTopicPermissions { username } => {
                cx.preface(format_args!("Listing topic permissions for user \"{username}\" ..."));
                cx.find_user(&username, Exit::Unavailable)?;
                let path = path!("/api/users/{}/topic-permissions", &username);
                // rabbitmqctl gives this one list no header.
                cx.has_headers &= !cx.is_rabbitmqctl;
                cx.list(&tables::USER_TOPIC_PERMISSIONS.default_columns()?, path)
            }
        }
    }
}

impl Patterns {
    fn apply(&self, cx: &Context, vhost: &str) -> Result<()> {
        cx.find_user(&self.username, Exit::NoUser)?;
        cx.find_vhost(vhost, Exit::Unavailable)?;
        let patterns =
            json!({ "configure": self.configure, "write": self.write, "read": self.read });
        cx.broker.put(path!("/api/permissions/{}/{}", vhost, &self.username), &patterns)?;
        Ok(())
    }
}
