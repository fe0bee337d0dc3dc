//! Copying the source's definitions, so that nobody gets in here who did not get in there.

use std::collections::HashSet;

use anyhow::{Context, Result};
use ferrymq_api::{Name, PasswordCheck, PermissionInfo};
use serde_json::Value;

use super::follow;
use super::source::Source;
use crate::http::{if_found, items, path, text};
use crate::output::{print, remark};
use crate::{Control, Error};

const GUEST: &str = "guest";

/// What an earlier `--follow` has made at the source is left out.
pub(super) fn read(source: &Source) -> Result<Value> {
    let mut definitions = source.get("/api/definitions")?;
    add_vhost_metadata(&mut definitions, &source.get("/api/vhosts")?);
    let is_own = |it: &Value| {
        ["name", "source", "destination"].iter().any(|key| follow::is_own(text(&it[key])))
    };
    for section in ["exchanges", "queues", "bindings"] {
        if let Some(Value::Array(entries)) = definitions.get_mut(section) {
            entries.retain(|it| !is_own(it));
        }
    }
    Ok(definitions)
}

pub(super) fn copy(source: &Source, broker: &Control) -> Result<()> {
    let definitions = read(source)?;
    let had_guest_login = has_guest_login(broker)?;
    broker
        .import_definitions("/control/definitions", definitions.to_string().into_bytes())
        .context("this broker refused the source's definitions")?;
    let counts = ["users", "vhosts", "policies", "exchanges", "queues", "bindings"]
        .map(|section| format!("{section} {}", items(&definitions[section]).len()));
    _ = print(format_args!("Copied the definitions: {}.", counts.join(", ")));
    if had_guest_login {
        match_guest_to_source(&definitions, broker)?;
    }
    name_other_users(&definitions, broker)
}

/// RabbitMQ 3.12 exports only the name of a virtual host, but lists its default queue type too.
fn add_vhost_metadata(definitions: &mut Value, listed: &Value) {
    let exported = definitions.get_mut("vhosts").and_then(Value::as_array_mut);
    for vhost in exported.into_iter().flatten().filter_map(Value::as_object_mut) {
        let Some(listed) = items(listed).iter().find(|it| it.get("name") == vhost.get("name"))
        else {
            continue;
        };
        for key in ["description", "tags", "default_queue_type"] {
            if let Some(value) = listed.get(key) {
                vhost.insert(key.to_owned(), value.clone());
            }
        }
    }
}

fn has_guest_login(broker: &Control) -> Result<bool, Error> {
    let login = PasswordCheck { username: GUEST.into(), password: GUEST.into() };
    match broker.post("/control/authenticate", &login) {
        Err(Error::Refused { status: 400, .. }) => Ok(false),
        outcome => outcome.map(|_| true),
    }
}

/// An import deletes nothing, so what a new data folder gives to `guest` would outlast it.
fn match_guest_to_source(definitions: &Value, broker: &Control) -> Result<()> {
    if !names(&definitions["users"]).any(|name| name == GUEST) {
        if_found(broker.delete(path!("/api/users/{}", GUEST)))?;
        _ = print("Deleted the user guest, which the source does not have.");
        return Ok(());
    }
    let grants: Vec<PermissionInfo> = broker.read(path!("/api/users/{}/permissions", GUEST))?;
    for PermissionInfo { vhost, .. } in &grants {
        let is_same = |it: &Value| it["user"] == GUEST && it["vhost"] == **vhost;
        if !items(&definitions["permissions"]).iter().any(is_same) {
            broker.delete(path!("/api/permissions/{}/{}", vhost, GUEST))?;
            _ = print(format_args!("Cleared guest's permissions in {vhost}, as at the source."));
        }
    }
    Ok(())
}

/// The operator made these, by a command or a setting, and so they stay.
fn name_other_users(definitions: &Value, broker: &Control) -> Result<()> {
    let there: HashSet<_> = names(&definitions["users"]).collect();
    let here: Vec<Name> = broker.read("/api/users?columns=name")?;
    let others: Vec<_> =
        here.iter().map(|it| it.name.as_str()).filter(|name| !there.contains(name)).collect();
    if !others.is_empty() {
        remark(format_args!("Warning: the source lacks these users: {}", others.join(", ")));
    }
    Ok(())
}

fn names(list: &Value) -> impl Iterator<Item = &str> {
    items(list).iter().map(|it| text(&it["name"]))
}
