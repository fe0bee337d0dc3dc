//! Global parameters, of which the cluster's name is one.

use anyhow::{Context as _, Result};
use ferrymq_api::Name;
use serde_json::json;

use super::Context;
use super::context::document;
use super::tables;
use crate::http::{if_found, path};

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub(super) enum Verb {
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
        match self {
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
