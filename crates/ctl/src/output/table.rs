//! Rows and columns, in each formatter's layout.

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use super::cell::Kind;
use super::escape::{Json, Printable};

/// A cell that is wider than this does not widen its column for the other rows.
const WIDEST_COLUMN: usize = 80;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
pub(crate) enum Formatter {
    // Aligned columns, for people.
    PrettyTable,
    // Columns with a tab between them.
    Table,
    Json,
}

pub(crate) struct Table<'a> {
    pub columns: Vec<(&'a str, Kind)>,
    pub rows: Vec<Vec<&'a Value>>,
    pub has_header: bool,
    pub is_rabbitmqctl: bool,
}

impl Table<'_> {
    pub(crate) fn print(&self, formatter: Formatter) -> Result<()> {
        let mut out = BufWriter::new(io::stdout().lock());
        match formatter {
            Formatter::Json => self.write_json(&mut out)?,
            Formatter::PrettyTable => self.write_aligned(&mut out)?,
            // rabbitmqctl gives no header without rows.
            Formatter::Table if self.rows.is_empty() => {}
            Formatter::Table => {
                self.lines().try_for_each(|cells| writeln!(out, "{}", cells.join("\t")))?;
            }
        }
        Ok(out.flush()?)
    }

    fn lines(&self) -> impl Iterator<Item = Vec<String>> {
        let names = || self.columns.iter().map(|(name, _)| (*name).to_owned()).collect();
        let cell = |((_, kind), value): (&(&str, Kind), &&Value)| {
            Printable(kind.to_text(value, self.is_rabbitmqctl)).to_string()
        };
        let rows =
            self.rows.iter().map(move |row| self.columns.iter().zip(row).map(cell).collect());
        self.has_header.then(names).into_iter().chain(rows)
    }

    fn write_aligned(&self, out: &mut impl Write) -> io::Result<()> {
        let lines: Vec<_> = self.lines().collect();
        let layout: Vec<_> = (0..self.columns.len())
            .map(|column| {
                let widths = lines.iter().map(|cells| cells[column].width());
                let width = widths.filter(|width| *width <= WIDEST_COLUMN).max().unwrap_or(0);
                (width, self.rows.iter().any(|row| row[column].is_number()))
            })
            .collect();
        for cells in &lines {
            let mut line = String::new();
            for (cell, (width, holds_numbers)) in cells.iter().zip(&layout) {
                let padding = " ".repeat(width.saturating_sub(cell.width()));
                let [left, right] =
                    if *holds_numbers { [&padding, cell] } else { [cell, &padding] };
                line.extend([left, right, "  "]);
            }
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }

    /// One row to a line.
    fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "[")?;
        for (number, row) in self.rows.iter().enumerate() {
            let fields = self.columns.iter().zip(row);
            let object = fields
                .map(|((name, kind), value)| (*name, kind.to_json(value, self.is_rabbitmqctl)))
                .collect();
            writeln!(out, "{}{}", if number == 0 { "" } else { "," }, Json(&object))?;
        }
        writeln!(out, "]")
    }
}
