//! Choosing the columns of a table, and finding each in the API's answer.

use anyhow::Result;
use serde_json::Value;

use crate::invocation::Exit;
use crate::output::Kind;

/// Every column that one verb has.
pub(super) struct TableSpec {
    /// The columns that the API has under the same name, with spaces between.
    pub plain: &'static str,
    /// The other columns: name, JSON pointer and kind.
    pub special: &'static [(&'static str, &'static str, Kind)],
    pub default: &'static str,
}

#[derive(clap::Args)]
pub(super) struct Choice {
    /// The columns to show. One that is unknown gets a list of them all
    #[arg(value_name = "COLUMN")]
    columns: Vec<String>,
}

#[derive(Clone)]
struct Column {
    name: &'static str,
    pointer: String,
    kind: Kind,
}

pub(super) struct Columns(Vec<Column>);

impl TableSpec {
    /// A table that always shows these plain columns.
    pub(super) const fn plain(names: &'static str) -> Self {
        Self { plain: names, special: &[], default: names }
    }

    pub(super) fn choose(&self, choice: &Choice) -> Result<Columns> {
        let names = choice.columns.join(" ");
        self.columns_named(if names.is_empty() { self.default } else { &names })
    }

    pub(super) fn default_columns(&self) -> Result<Columns> {
        self.columns_named(self.default)
    }

    pub(super) fn all_columns(&self) -> Columns {
        let plain = |name| Column { name, pointer: format!("/{name}"), kind: Kind::Plain };
        let special = self.special.iter().map(|&(name, pointer, kind)| Column {
            name,
            pointer: pointer.to_owned(),
            kind,
        });
        Columns(self.plain.split_whitespace().map(plain).chain(special).collect())
    }

    fn columns_named(&self, names: &str) -> Result<Columns> {
        let Columns(all) = self.all_columns();
        let mut chosen: Vec<Column> = Vec::new();
        for name in names.split([' ', ',']).filter(|name| !name.is_empty()) {
            let Some(column) = all.iter().find(|it| it.name == name) else {
                let mut known: Vec<_> = all.iter().map(|it| it.name).collect();
                known.sort_unstable();
                let known = known.join(", ");
                return Err(Exit::Usage.because(format!("There is no column {name}, only {known}")));
            };
            if !chosen.iter().any(|it| it.name == name) {
                chosen.push(column.clone());
            }
        }
        Ok(Columns(chosen))
    }
}

impl Columns {
    pub(super) fn headings(&self) -> Vec<(&'static str, Kind)> {
        self.0.iter().map(|it| (it.name, it.kind)).collect()
    }

    pub(super) fn cells<'a>(&self, item: &'a Value) -> Vec<&'a Value> {
        self.0.iter().map(|it| item.pointer(&it.pointer).unwrap_or(&Value::Null)).collect()
    }

    /// Their names in the API, where a dot leads into an object.
    pub(super) fn fields(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|it| it.pointer[1..].replace('/', "."))
    }

    /// A query that spares the broker from sending any other field.
    pub(super) fn query(&self) -> String {
        format!("?columns={}", self.fields().collect::<Vec<_>>().join(","))
    }
}
