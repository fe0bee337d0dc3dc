//! Connections of every protocol, with their channels and consumers.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use ferrymq_api::ConnectionIdentity;
use hyper::Request;

use super::Context;
use super::columns::Choice;
use super::tables;
use crate::http::{if_found, path};
use crate::output::{Printable, pid, remark};

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub(super) enum Verb {
    /// Lists the connections of every protocol
    ListConnections(Choice),
    /// Lists channels
    ListChannels(Choice),
    /// Lists the consumers of a virtual host
    ListConsumers(Choice),
    /// Closes a connection
    CloseConnection {
        /// Its name or pid, from list_connections
        connection: String,
        /// What the client is told
        reason: String,
    },
    /// Closes the connections of a virtual host
    CloseAllConnections {
        /// What the clients are told
        reason: String,
        /// Of all virtual hosts
        #[arg(long)]
        global: bool,
        /// No more than so many
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
        /// A pause after each, so that they do not all come back at once
        #[arg(long = "per-connection-delay", value_name = "MILLISECONDS", default_value_t = 0)]
        per_connection_delay: u64,
    },
    /// Closes a user's connections
    CloseAllUserConnections {
        username: String,
        /// What the clients are told
        reason: String,
    },
}

impl Verb {
    pub(super) fn run(self, cx: &Context) -> Result<()> {
        let vhost = &cx.vhost;
        match self {
            Self::ListConnections(choice) => {
                let columns = tables::CONNECTIONS.choose(&choice)?;
                cx.preface("Listing connections ...");
                cx.list(&columns, &format!("/api/connections{}", columns.query()))
            }
            Self::ListChannels(choice) => {
                let columns = tables::CHANNELS.choose(&choice)?;
                cx.preface("Listing channels ...");
                cx.list(&columns, &format!("/api/channels{}", columns.query()))
            }
            Self::ListConsumers(choice) => {
                let columns = tables::CONSUMERS.choose(&choice)?;
                cx.preface(format_args!("Listing consumers in vhost {vhost} ..."));
                cx.list(&columns, path!("/api/consumers/{}", cx.existing_vhost()?))
            }
            Self::CloseConnection { connection, reason } => {
                cx.announce(format_args!("Closing connection {connection}, reason: {reason}..."));
                let is_named =
                    |it: &ConnectionIdentity| it.name == connection || pid(&it.name) == connection;
                match find(cx, is_named)?.first() {
                    Some(found) => close(cx, found, &reason)?,
                    None => remark("There is no such connection."),
                }
                Ok(())
            }
            Self::CloseAllConnections { reason, global, limit, per_connection_delay } => {
                let place = if global { String::new() } else { format!(" in vhost {vhost}") };
                cx.announce(format_args!("Closing all connections{place}, reason: {reason}..."));
                let mut found = find(cx, |it| global || *it.vhost == **vhost)?;
                found.truncate(limit.filter(|limit| *limit > 0).unwrap_or(usize::MAX));
                for connection in &found {
                    close(cx, connection, &reason)?;
                    thread::sleep(Duration::from_millis(per_connection_delay));
                }
                cx.result(&format!("Closed {} connections", found.len()))
            }
            Self::CloseAllUserConnections { username, reason } => {
                cx.announce(format_args!(
                    "Closing connections of user {username}, reason: {reason}..."
                ));
                close_at(cx, path!("/api/connections/username/{}", &username), &reason)
            }
        }
    }
}

fn find(
    cx: &Context,
    is_meant: impl Fn(&ConnectionIdentity) -> bool,
) -> Result<Vec<ConnectionIdentity>> {
    let path = "/api/connections?columns=name,node,user,vhost&complete=true";
    let mut connections: Vec<_> = cx.broker.read(path)?;
    connections.retain(is_meant);
    Ok(connections)
}

/// A connection that has just gone by itself is as good as closed.
fn close(cx: &Context, connection: &ConnectionIdentity, reason: &str) -> Result<()> {
    let ConnectionIdentity { name, node, .. } = connection;
    close_at(cx, path!("/api/connections/{}?node={}", name, node), reason)
}

fn close_at(cx: &Context, path: &str, reason: &str) -> Result<()> {
    let request =
        Request::delete(path).header("x-reason", Printable(reason).to_string().as_bytes());
    if_found(cx.broker.call(request, Vec::new()))?;
    Ok(())
}
