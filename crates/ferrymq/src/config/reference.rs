//! The reference page, written from the declared keys.

use super::keys::{Handling, Key, SECTIONS, mosquitto};
use super::pattern;

pub(super) fn page() -> String {
    with_tables(include_str!("reference.md"), SECTIONS)
}

pub(super) fn mosquitto_page() -> String {
    with_tables(include_str!("mosquitto_reference.md"), mosquitto::SECTIONS)
}

fn with_tables(introduction: &str, sections: &[(&str, &[Key])]) -> String {
    let mut page = introduction.to_owned();
    for (heading, keys) in sections {
        let columns = match keys.first().map(|key| &key.handling) {
            Some(Handling::Honoured { .. }) => "| Key | Meaning | Default |\n|---|---|---|",
            _ => "| Key | Why | Unless it is |\n|---|---|---|",
        };
        page += &format!("\n## {heading}\n\n{columns}\n");
        page.extend(keys.iter().map(row));
    }
    page
}

fn row(key: &Key) -> String {
    let (text, value) = match key.handling {
        Handling::Honoured { default, meaning, .. } => (meaning.to_owned(), default),
        Handling::Ignored { why, unless } | Handling::Refused { why, unless } => {
            (sentence(why), unless.unwrap_or_default())
        }
    };
    let value = if value.is_empty() { String::new() } else { format!("`{value}`") };
    // Keys that work are written out, so that a search finds them.
    let is_spelt_out =
        matches!(key.handling, Handling::Honoured { .. }) || key.pattern.matches('{').count() < 2;
    let names = if is_spelt_out {
        pattern::expand(key.pattern)
    } else {
        vec![key.pattern.replace(',', ", ")]
    };
    format!("| `{}` | {text} | {value} |\n", names.join("`, `"))
}

fn sentence(clause: &str) -> String {
    let (first, rest) = clause.split_at(1);
    first.to_uppercase() + &rest.replace('*', "\\*")
}
