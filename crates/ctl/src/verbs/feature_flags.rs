//! RabbitMQ's feature flags. Those that FerryMQ has are always enabled.

use anyhow::Result;
use serde_json::json;

use super::columns::Choice;
use super::{Context, tables};
use crate::http::path;

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub(super) enum Verb {
    /// Lists the features that RabbitMQ has a flag for
    ListFeatureFlags(Choice),
    /// Succeeds if FerryMQ has that feature, since none can be off
    EnableFeatureFlag {
        /// Or all
        name: String,
    },
}

impl Verb {
    pub(super) fn run(self, cx: &Context) -> Result<()> {
        match self {
            Self::ListFeatureFlags(choice) => {
                let columns = tables::FEATURE_FLAGS.choose(&choice)?;
                cx.preface("Listing feature flags ...");
                cx.list(&columns, "/api/feature-flags")?;
            }
            Self::EnableFeatureFlag { name } if name == "all" => {
                cx.announce("Enabling all feature flags ...");
                cx.broker.get("/api/feature-flags")?;
            }
            Self::EnableFeatureFlag { name } => {
                cx.announce(format_args!("Enabling feature flag \"{name}\" ..."));
                cx.broker.put(path!("/api/feature-flags/{}/enable", &name), &json!({}))?;
            }
        }
        Ok(())
    }
}
