//! Definitions, out to a file and in from one.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};

use super::Context;
use crate::control::LARGEST_REQUEST;
use crate::invocation::Exit;
use crate::output::print_json;

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub(super) enum Verb {
    /// Writes all definitions as JSON, with password hashes and without messages
    ExportDefinitions {
        /// Or - for standard output
        file: PathBuf,
        #[command(flatten)]
        format: Format,
    },
    /// Adds the definitions of a JSON file, and deletes nothing
    ImportDefinitions {
        /// Or - for standard input
        #[arg(default_value = "-")]
        file: PathBuf,
        #[command(flatten)]
        format: Format,
    },
}

// rabbitmqctl also has Erlang's own format.
#[derive(clap::Args)]
pub(super) struct Format {
    #[arg(long, hide = true, value_parser = ["json"], ignore_case = true)]
    format: Option<String>,
}

impl Verb {
    pub(super) fn run(self, cx: &Context) -> Result<()> {
        match self {
            Self::ExportDefinitions { file, .. } => export(cx, &file),
            Self::ImportDefinitions { file, .. } => import(cx, &file),
        }
    }
}

fn export(cx: &Context, file: &Path) -> Result<()> {
    let definitions = cx.broker.get("/api/definitions")?;
    if file == "-" {
        return print_json(&definitions);
    }
    let name = file.display();
    cx.announce(format_args!("Exporting definitions in JSON to a file at \"{name}\" ..."));
    let opened = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(file);
    opened
        .and_then(|mut file| file.write_all(format!("{definitions:#}\n").as_bytes()))
        .with_context(|| format!("cannot write {name}"))
}

fn import(cx: &Context, file: &Path) -> Result<()> {
    let name = file.display();
    let read = if file == "-" {
        cx.announce("Importing definitions in JSON from standard input ...");
        read_all(io::stdin())
    } else {
        cx.announce(format_args!("Importing definitions in JSON from a file at \"{name}\" ..."));
        File::open(file).and_then(read_all)
    };
    let json =
        read.map_err(|error| Exit::BadData.because(format!("cannot read {name}: {error}")))?;
    let report = cx.broker.import_definitions("/api/definitions", json)?;
    cx.announce(format_args!("The definitions are imported. {report}"));
    Ok(())
}

/// Stops just past what a request may hold, which is then refused.
fn read_all(input: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(LARGEST_REQUEST as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}
