//! The file that makes a data folder that of a cluster's node.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

/// It has the node's name and then its cluster's id, each on a line.
pub const NODE_FILE: &str = "node";

pub fn write_node_file(data_dir: &Path, name: &str, cluster_id: &str) -> io::Result<()> {
    let file = data_dir.join(NODE_FILE);
    let draft = file.with_extension("new");
    let mut out = File::create(&draft)?;
    writeln!(out, "{name}\n{cluster_id}")?;
    out.sync_all()?;
    fs::rename(&draft, file)?;
    File::open(data_dir)?.sync_all()
}
