//! Links to other brokers. `set_parameter` makes them.

use anyhow::{Context as _, Result};
use ferrymq_api::LinkInfo;
use serde_json::json;

use super::columns::Choice;
use super::{Context, tables};
use crate::http::{if_found, path};

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub(super) enum Verb {
    /// Lists the shovels, federation links and bridges of a virtual host
    ListLinks(Choice),
    /// Lists the shovels of all virtual hosts
    ShovelStatus,
    /// Has a shovel connect anew, or starts one that is paused
    RestartShovel { name: String },
    /// Deletes a shovel
    DeleteShovel { name: String },
    /// Lists the federation links of all virtual hosts
    FederationStatus {
        /// Only those that are not running
        #[arg(long = "only-down")]
        only_down: bool,
    },
    /// Has the link with that id connect anew, whatever its kind
    RestartLink { id: String },
    /// The same, under RabbitMQ's name
    RestartFederationLink { id: String },
}

impl Verb {
    pub(super) fn run(self, cx: &Context) -> Result<()> {
        let vhost = &cx.vhost;
        let no_shovel = || format!("Shovel with the given name was not found in vhost \"{vhost}\"");
        match self {
            Self::ListLinks(choice) => {
                cx.list(
                    &tables::LINKS.choose(&choice)?,
                    path!("/api/links/{}", cx.existing_vhost()?),
                )?;
            }
            Self::ShovelStatus => {
                cx.preface("Shovel status ...");
                cx.list(&tables::SHOVELS.default_columns()?, "/api/shovels")?;
            }
            Self::RestartShovel { name } => {
                cx.announce(format_args!(
                    "Restarting dynamic Shovel {name} in virtual host {vhost}"
                ));
                let path = path!("/api/shovels/vhost/{}/{}/restart", vhost, &name);
                if_found(cx.broker.delete(path))?.with_context(no_shovel)?;
            }
            Self::DeleteShovel { name } => {
                cx.announce(format_args!("Deleting shovel {name} in vhost {vhost}"));
                let path = path!("/api/shovels/vhost/{}/{}", vhost, &name);
                if_found(cx.broker.delete(path))?.with_context(no_shovel)?;
            }
            Self::FederationStatus { only_down } => {
                cx.preface("Listing federation links ...");
                let path = if only_down {
                    "/api/federation-links/state/down"
                } else {
                    "/api/federation-links"
                };
                cx.list(&tables::FEDERATION_LINKS.default_columns()?, path)?;
            }
            Self::RestartLink { id } | Self::RestartFederationLink { id } => {
                cx.announce(format_args!("Restarting link {id} ..."));
                let links: Vec<LinkInfo> = cx.broker.read("/api/links")?;
                let link = links
                    .iter()
                    .find(|it| it.id == id)
                    .context("Link with the given ID was not found")?;
                cx.broker.post(path!("/api/links/{}/{}/restart", &link.vhost, &id), &json!({}))?;
            }
        }
        Ok(())
    }
}
