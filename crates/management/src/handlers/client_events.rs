//! What has lately happened to clients. Without the tag `monitoring`, a user sees only what has
//! happened to those that had logged in to their account.

use std::cmp::Ordering;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use ferrymq_access::Role;
use ferrymq_api::{ClientEventInfo, Listing};
use ferrymq_login::{ClientEvent, ClientEventKind, ClientName};
use ferrymq_message::Timestamp;
use ferrymq_queue::EndReason;
use serde_json::Value;

use crate::answer::{Answer, Error};
use crate::call::ApiCall;
use crate::listing::{Item, Listed, list_each};

/// Whether the caller may see what a client has begun at some time.
pub(crate) fn is_visible(call: &ApiCall) -> impl Fn(&ClientName, Timestamp) -> bool {
    let (sees_all, caller) = (call.has_role(Role::Monitoring), &call.principal);
    let caller_since = call.broker().client_history.account_since(caller);
    move |client, began| {
        sees_all
            || (client.is_account
                && caller.is_account()
                && began >= caller_since
                && client.user.as_deref() == Some(caller.name()))
    }
}

pub(crate) async fn all(call: &ApiCall) -> Answer<Listing<ClientEventInfo>> {
    list_each(call, |call, found| {
        let host = call.option("peer_host").map(str::parse::<IpAddr>).transpose();
        let host = host.map_err(|_| Error::bad_request("peer_host must be an IP address"))?;
        let names = ["client_id", "user", "vhost"].map(|it| call.option(it));
        let is_visible = is_visible(call);
        let is_wanted = |client: &ClientName, address: IpAddr, began| {
            let own = [&client.client_id, &client.user, &client.vhost];
            is_visible(client, began)
                && host.is_none_or(|it| it == address)
                && names
                    .iter()
                    .zip(own)
                    .all(|(name, own)| name.is_none() || own.as_deref() == *name)
        };
        let node = call.node_name();
        for events in call.broker().client_history.clients() {
            for event in
                events.iter().filter(|it| is_wanted(&it.client, it.address.ip(), it.began()))
            {
                let ClientEvent { client, address, protocol, time, kind } = event;
                let row = |kind, time| describe(kind, time, client, *address, protocol, node);
                match kind {
                    ClientEventKind::Ended { connected, reason } => {
                        found(row("connected", *connected));
                        let kind = if *reason == EndReason::Goodbye { "closed" } else { "dropped" };
                        let reason = Some(reason.to_string());
                        found(ClientEventInfo { reason, ..row(kind, *time) });
                    }
                    ClientEventKind::Refused { cause, times } => {
                        let (reason, count) = (Some(cause.to_string()), *times);
                        found(ClientEventInfo { reason, count, ..row("refused", *time) });
                    }
                }
            }
        }
        for open in call.broker().connections.iter() {
            let (client, address) = (open.client_name(), open.address());
            if is_wanted(&client, address.ip(), open.connected) {
                let protocol = open.protocol.name;
                found(describe("connected", open.connected, &client, address, protocol, node));
            }
        }
        Ok(())
    })
    .await
}

fn describe(
    kind: &'static str,
    time: Timestamp,
    client: &ClientName,
    address: SocketAddr,
    protocol: &'static str,
    node: &Arc<str>,
) -> ClientEventInfo {
    ClientEventInfo {
        time: time.0,
        kind,
        reason: None,
        count: 1,
        client_id: client.client_id.clone(),
        user: client.user.clone(),
        vhost: client.vhost.clone(),
        protocol,
        peer_host: address.ip(),
        peer_port: address.port(),
        node: node.clone(),
    }
}

impl Listed for ClientEventInfo {
    const SEARCHED: &[&str] = &["client_id", "user", "kind", "reason"];

    fn name(&self) -> String {
        self.peer_host.to_string()
    }

    fn quick_column(&self, _: &ApiCall, column: &str) -> Option<Value> {
        Some(match column {
            "time" => self.time.into(),
            "kind" => self.kind.into(),
            "client_id" => self.client_id.as_deref().into(),
            "user" => self.user.as_deref().into(),
            "reason" => self.reason.as_deref().into(),
            _ => return None,
        })
    }

    fn compare(&self, other: &Self) -> Ordering {
        self.time.cmp(&other.time)
    }
}

impl Item for ClientEventInfo {
    type Info = Self;

    fn describe(&self, _: &ApiCall) -> Self {
        self.clone()
    }
}
