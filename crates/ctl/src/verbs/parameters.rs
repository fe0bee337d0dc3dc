//! Parameters: those of virtual hosts, and the global ones, of which the cluster's name is one.

use anyhow::{Context as _, Result};
use ferrymq_api::Name;
use serde_json::{Value, json};

use super::Context;
use super::context::document;
use super::tables;
use crate::http::{if_found, path};

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub(super) enum Verb {
    /// Sets a shovel, a federation-upstream, an mqtt-bridge or another parameter
    SetParameter { component: String, name: String, value: String },
    /// Removes such a parameter
    ClearParameter { component: String, name: String },
    /// Lists the parameters of a virtual host
    ListParameters,
    /// Stores a JSON value under a name
    SetGlobalParameter { name: String, value: String },
    /// Removes a global parameter
    ClearGlobalParameter { name: String },
    /// Lists the global parameters
    ListGlobalParameters,
    /// Sets the name that clients and dashboards know the broker by
    SetClusterName { name: String },
}

impl Verb {
    pub(super) fn run(self, cx: &Context) -> Result<()> {
        let vhost = &cx.vhost;
        match self {
            Self::SetParameter { component, name, value: given } => {
                let document = document(&given)?;
                let mut hidden = document.clone();
                ferrymq_links::hide_passwords(&mut hidden);
                let value = if hidden == document { given } else { hidden.to_string() };
                cx.announce(format_args!(
                    "Setting runtime parameter \"{name}\" for component \"{component}\" to \
                     \"{value}\" in vhost \"{vhost}\" ..."
                ));
                let path =
                    path!("/api/parameters/{}/{}/{}", &component, cx.existing_vhost()?, &name);
                cx.broker.put(path, &json!({ "value": document }))?;
            }
            Self::ClearParameter { component, name } => {
                cx.announce(format_args!(
                    "Clearing runtime parameter \"{name}\" for component \"{component}\" on vhost \
                     \"{vhost}\" ..."
                ));
                let path = path!("/api/parameters/{}/{}/{}", &component, vhost, &name);
                if_found(cx.broker.delete(path))?.context("Parameter does not exist")?;
            }
            Self::ListParameters => {
                cx.preface(format_args!("Listing runtime parameters for vhost \"{vhost}\" ..."));
                let vhost = cx.existing_vhost()?;
                let mut parameters: Vec<Value> = cx.broker.read("/api/parameters")?;
                parameters.retain(|it| it["vhost"] == vhost);
                cx.table(&tables::PARAMETERS.default_columns()?, &parameters)?;
            }
            Self::SetGlobalParameter { name, value } => {
                cx.announce(format_args!(
                    "Setting global runtime parameter \"{name}\" to \"{value}\" ..."
                ));
                let body = json!({ "name": name, "value": document(&value)? });
                cx.broker.put(path!("/api/global-parameters/{}", &name), &body)?;
            }
            Self::ClearGlobalParameter { name } => {
                cx.announce(format_args!("Clearing global runtime parameter \"{name}\" ..."));
                if_found(cx.broker.delete(path!("/api/global-parameters/{}", &name)))?
                    .context("Parameter does not exist")?;
            }
            Self::ListGlobalParameters => {
                cx.preface("Listing global runtime parameters ...");
                let columns = tables::GLOBAL_PARAMETERS.default_columns()?;
                cx.list(&columns, "/api/global-parameters")?;
            }
            Self::SetClusterName { name } => {
                cx.announce(format_args!("Setting cluster name to {name} ..."));
                cx.broker.put("/api/cluster-name", &Name { name })?;
            }
        }
        Ok(())
    }
}
