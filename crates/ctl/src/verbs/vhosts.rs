//! Virtual hosts.

use anyhow::Result;
use serde_json::json;

use super::Context;
use super::columns::Choice;
use super::tables;
use crate::Error;
use crate::http::path;
use crate::invocation::Exit;

/// The status with which the deletion of a protected virtual host is refused.
const PROTECTED: u16 = 412;

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub(super) enum Verb {
    /// Adds a virtual host, unless it is there
    AddVhost(Metadata),
    /// Changes what is given of a virtual host's description, tags and default queue type
    UpdateVhostMetadata(Metadata),
    /// Replaces a virtual host's tags
    SetVhostTags { name: String, tags: Vec<String> },
    /// Deletes a virtual host, with everything in it
    DeleteVhost { name: String },
    /// Keeps a virtual host from being deleted
    EnableVhostDeletionProtection { name: String },
    /// Allows that again
    DisableVhostDeletionProtection { name: String },
    /// Lists virtual hosts
    ListVhosts(Choice),
}

#[derive(clap::Args, Default)]
pub(super) struct Metadata {
    name: String,
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// With commas between them
    #[arg(long, value_delimiter = ',')]
    tags: Option<Vec<String>>,
    /// For queues that are declared with no type
    #[arg(long, value_name = "TYPE", value_parser = ["classic", "quorum", "stream"])]
    default_queue_type: Option<String>,
}

impl Verb {
    pub(super) fn run(self, cx: &Context) -> Result<()> {
        match self {
            Self::AddVhost(metadata) => {
                cx.announce(format_args!("Adding vhost \"{}\" ...", metadata.name));
                metadata.put(cx)
            }
            Self::UpdateVhostMetadata(metadata) => {
                cx.announce(format_args!("Updating metadata of vhost \"{}\" ...", metadata.name));
                cx.find_vhost(&metadata.name, Exit::BadData)?;
                metadata.put(cx)
            }
            Self::SetVhostTags { name, tags } => {
                let listed = tags.join(", ");
                cx.announce(format_args!(
                    "Setting tags for virtual host \"{name}\" to [{listed}] ..."
                ));
                cx.find_vhost(&name, Exit::BadData)?;
                Metadata { name, tags: Some(tags), ..Metadata::default() }.put(cx)
            }
            Self::DeleteVhost { name } => {
                cx.announce(format_args!("Deleting vhost \"{name}\" ..."));
                cx.find_vhost(&name, Exit::BadData)?;
                match cx.broker.delete(path!("/api/vhosts/{}", &name)) {
                    Err(Error::Refused { status: PROTECTED, reason }) => {
                        Err(Exit::BadData.because(reason))
                    }
                    outcome => Ok(outcome.map(drop)?),
                }
            }
            Self::EnableVhostDeletionProtection { name } => {
                cx.announce(format_args!(
                    "Protecting virtual host \"{name}\" from removal by updating its metadata..."
                ));
                cx.find_vhost(&name, Exit::BadData)?;
                cx.broker.post(path!("/api/vhosts/{}/deletion/protection", &name), &json!({}))?;
                Ok(())
            }
            Self::DisableVhostDeletionProtection { name } => {
                cx.announce(format_args!(
                    "Removing deletion protection from virtual host \"{name}\" by updating its \
                     metadata..."
                ));
                cx.find_vhost(&name, Exit::BadData)?;
                cx.broker.delete(path!("/api/vhosts/{}/deletion/protection", &name))?;
                Ok(())
            }
            Self::ListVhosts(choice) => {
                let columns = tables::VHOSTS.choose(&choice)?;
                cx.preface("Listing vhosts ...");
                cx.list(&columns, "/api/vhosts")
            }
        }
    }
}

impl Metadata {
    /// The broker keeps what is not given.
    fn put(&self, cx: &Context) -> Result<()> {
        let fields = json!({
            "description": self.description,
            "tags": self.tags,
            "default_queue_type": self.default_queue_type,
        });
        cx.broker.put(path!("/api/vhosts/{}", &self.name), &fields)?;
        Ok(())
    }
}
