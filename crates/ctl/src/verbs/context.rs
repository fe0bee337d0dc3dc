//! What every verb works with: the shared options, the broker, and ways to speak.

use std::fmt::Display;
use std::time::Duration;

use anyhow::{Context as _, Result};
use serde_json::{Value, json};

use super::columns::Columns;
use crate::http::{if_found, items, path};
use crate::invocation::Exit;
use crate::links::Tool;
use crate::output::{Formatter, Table, print, print_json};
use crate::{Control, DataDir};

#[derive(clap::Args)]
pub(super) struct Options {
    /// The virtual host
    #[arg(short = 'p', long, default_value = "/")]
    vhost: String,
    /// How to print [default: pretty_table, or table as rabbitmqctl]
    #[arg(long, value_name = "NAME", ignore_case = true)]
    formatter: Option<Formatter>,
    /// Prints results only
    #[arg(short, long)]
    quiet: bool,
    /// Both --quiet and --no-table-headers
    #[arg(short, long)]
    silent: bool,
    /// Leaves out the names of the columns
    #[arg(long)]
    no_table_headers: bool,
    #[arg(long, hide = true, overrides_with = "no_table_headers")]
    table_headers: bool,
    /// How long to wait for the broker [default: 300, or 5 for a check]
    #[arg(short, long, value_name = "SECONDS")]
    timeout: Option<u32>,
}

pub(super) struct Context {
    pub broker: Control,
    pub vhost: String,
    pub formatter: Formatter,
    pub is_rabbitmqctl: bool,
    pub timeout: Option<Duration>,
    is_quiet: bool,
    pub has_headers: bool,
}

impl Context {
    pub(super) fn new(options: Options, data_dir: &DataDir, tool: Tool) -> Result<Self> {
        let is_rabbitmqctl = tool == Tool::Rabbitmqctl;
        let usual = if is_rabbitmqctl { Formatter::Table } else { Formatter::PrettyTable };
        let formatter = options.formatter.unwrap_or(usual);
        let timeout = options.timeout.map(|seconds| Duration::from_secs(seconds.into()));
        let mut broker = Control::new(&data_dir.to_operate()?);
        broker.timeout = timeout.unwrap_or(broker.timeout);
        Ok(Self {
            broker,
            vhost: options.vhost,
            formatter,
            is_rabbitmqctl,
            timeout,
            is_quiet: options.quiet || options.silent || formatter == Formatter::Json,
            has_headers: !(options.no_table_headers || options.silent),
        })
    }

    /// Says what is about to be done, which goes ahead even if nobody is reading.
    pub(super) fn announce(&self, line: impl Display) {
        if !self.is_quiet {
            _ = print(line);
        }
    }

    /// An announcement that people can do without, but that rabbitmqctl's callers skip by count.
    pub(super) fn preface(&self, line: impl Display) {
        if self.is_rabbitmqctl {
            self.announce(line);
        }
    }

    pub(super) fn result(&self, message: &str) -> Result<()> {
        match self.formatter {
            Formatter::Json => print_json(&json!({ "message": message })),
            _ => print(message),
        }
    }

    pub(super) fn list(&self, columns: &Columns, path: &str) -> Result<()> {
        self.table(columns, items(&self.broker.get(path)?))
    }

    pub(super) fn table(&self, columns: &Columns, items: &[Value]) -> Result<()> {
        let table = Table {
            columns: columns.headings(),
            rows: items.iter().map(|item| columns.cells(item)).collect(),
            has_header: self.has_headers,
            is_rabbitmqctl: self.is_rabbitmqctl,
        };
        table.print(self.formatter)
    }

    /// The chosen virtual host, which must exist.
    pub(super) fn existing_vhost(&self) -> Result<&str> {
        self.find_vhost(&self.vhost, Exit::BadData).map(|()| self.vhost.as_str())
    }

    pub(super) fn find_vhost(&self, name: &str, exit: Exit) -> Result<()> {
        if_found(self.broker.get(path!("/api/vhosts/{}", name)))?
            .map(drop)
            .ok_or_else(|| exit.because(format!("Virtual host '{name}' does not exist")))
    }

    pub(super) fn find_user(&self, name: &str, exit: Exit) -> Result<()> {
        if_found(self.broker.get(path!("/api/users/{}", name)))?
            .map(drop)
            .ok_or_else(|| exit.because(format!("User \"{name}\" does not exist")))
    }
}

/// An argument that is a JSON document.
pub(super) fn document(text: &str) -> Result<Value> {
    serde_json::from_str(text).context("Could not parse JSON document")
}
