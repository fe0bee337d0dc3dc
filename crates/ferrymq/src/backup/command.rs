//! `ferrymq backup`.

use std::path::PathBuf;

use anyhow::Result;
use clap::value_parser;
use ferrymq_ctl::{DataDir, backup};
use ferrymq_nats::Settings;

use super::for_cluster::convert;
use crate::cluster_node::new_name;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// A new or empty folder
    #[arg(value_name = "DIR")]
    target: PathBuf,
    /// Makes a single broker's copy one that `ferrymq restore` founds a cluster from
    #[arg(long)]
    for_cluster: bool,
    /// How many shards that cluster will have
    #[arg(
        long,
        value_name = "COUNT",
        requires = "for_cluster",
        default_value_t = Settings::default().shards,
        value_parser = value_parser!(u16).range(1..=i64::from(Settings::MAX_SHARDS)),
    )]
    shards: u16,
}

impl Options {
    pub(crate) fn run(self, data_dir: &DataDir) -> Result<()> {
        let source = data_dir.to_operate()?;
        if !self.for_cluster {
            return backup::save(&source, &self.target);
        }
        let node = new_name()?;
        backup::save_single_broker_as(&source, &self.target, &node)?;
        convert(&self.target, &node, self.shards)
    }
}
