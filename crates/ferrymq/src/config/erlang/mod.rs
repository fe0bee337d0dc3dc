//! RabbitMQ's settings in Erlang terms: in `rabbitmq.config`, in `advanced.config`, and as arguments
//! of Erlang. Each becomes the lines that `rabbitmq.conf` would have for it.

mod keys;
pub(super) mod ldap_query;
mod security;
mod term;

use std::path::Path;
use std::sync::LazyLock;

use anyhow::Result;
use regex::Regex;

use self::keys::Step;
use self::security::may_restrict;
use self::term::{SyntaxError, Term};
use super::Findings;
use super::keys::Table;
use super::syntax::Line;
use crate::text::{self, MAX_SETTINGS_BYTES};

/// The variables whose words RabbitMQ's start script, or Erlang itself, adds to the command line.
pub(super) const ARGUMENT_VARIABLES: [&str; 6] = [
    "ERL_AFLAGS",
    "RABBITMQ_SERVER_ERL_ARGS",
    "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS",
    "RABBITMQ_SERVER_START_ARGS",
    "ERL_FLAGS",
    "ERL_ZFLAGS",
];

/// A flag of `erl`, such as `-rabbit` or `+S`.
static FLAG: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?:^|\s)([-+][A-Za-z]\w*)").expect("the pattern is valid"));

/// Adds settings to those that have been read so far.
pub(super) struct Reader<'a> {
    lines: &'a mut Vec<Line>,
    findings: &'a mut Findings,
    table: Table,
}

impl<'a> Reader<'a> {
    pub(super) fn new(lines: &'a mut Vec<Line>, findings: &'a mut Findings) -> Self {
        Self { lines, findings, table: Table::new() }
    }

    /// The file is `[{application, [{key, value}, …]}, …].`
    pub(super) fn read_file(&mut self, path: &Path) -> Result<()> {
        let text = text::read_with_line_feeds(path, MAX_SETTINGS_BYTES)?;
        let place = |line| format!("{}:{line}", path.display());
        let read = term::parse_file(&text)
            .and_then(|all| all.map_or(Ok(()), |all| self.applications(&all, &place)));
        if let Err(SyntaxError { line, expected }) = read {
            self.findings.problems.push(format!("{}: expected {expected}", place(line)));
        }
        self.findings.files.push(path.to_owned());
        Ok(())
    }

    /// The arguments are flags, of which `-application key value key value …` is one kind.
    pub(super) fn read_arguments(&mut self, variable: &str, text: &str) {
        let flags = FLAG.captures_iter(text).map(|flag| flag.extract::<1>().1[0]);
        let mut unused = Vec::new();
        for (flag, operands) in flags.zip(FLAG.split(text).skip(1)) {
            if ["-args_file", "-config", "-configfd"].contains(&flag) {
                self.findings.problems.push(format!(
                    "{variable}: FerryMQ does not read what {flag} names; put that in advanced.config"
                ));
            } else if flag.starts_with("-rabbit") || flag == "-ssl" {
                self.operands(variable, &flag[1..], operands);
            } else {
                unused.push(flag);
            }
        }
        // Erlang's own variables may be meant for other programs.
        if !unused.is_empty() && variable.starts_with("RABBITMQ_") {
            let flags = unused.join(", ");
            self.findings
                .warnings
                .push(format!("{variable}: FerryMQ has no Erlang, and so no {flags}"));
        }
    }

    fn operands(&mut self, variable: &str, application: &str, operands: &str) {
        let terms = term::parse_words(operands).unwrap_or_default();
        let (pairs, odd) = terms.as_chunks();
        if pairs.is_empty() || !odd.is_empty() {
            return self.findings.problems.push(format!(
                "{variable}: expected keys and their values as Erlang terms after -{application}"
            ));
        }
        for [key, value] in pairs {
            self.setting(application, &key.text().unwrap_or_default(), value, &|_| variable.into());
        }
    }

    fn applications(
        &mut self,
        all: &Term,
        place: &dyn Fn(usize) -> String,
    ) -> Result<(), SyntaxError> {
        for (application, settings) in pairs(all, "{application, [settings]} in a list")? {
            for (name, value) in pairs(settings, "{key, value} in a list")? {
                self.setting(application, name, value, place);
            }
        }
        Ok(())
    }

    fn setting(
        &mut self,
        application: &str,
        name: &str,
        value: &Term,
        place: &dyn Fn(usize) -> String,
    ) {
        let Some(steps) = keys::steps(application, name, value) else {
            let what = format!("{application}'s {name}");
            return self.pass_over(&place(value.line), &what, may_restrict(application, name));
        };
        for step in steps {
            match step {
                Step::Clear { key } => self.lines.retain(|line| !line.is_within(&key)),
                Step::Set { line, key, value } if self.table.find(&key).is_some() => {
                    self.lines.push(Line { place: place(line), key, value, java_folder: None });
                }
                Step::Set { line, key, .. } | Step::Unreadable { line, key } => {
                    self.pass_over(&place(line), &key, may_restrict(application, &key));
                }
            }
        }
    }

    fn pass_over(&mut self, place: &str, what: &str, may_restrict: bool) {
        const WHY: &str = "FerryMQ has no such setting, or takes it in another form";
        if may_restrict {
            self.findings.problems.push(format!(
                "{place}: {what} cannot be honoured: {WHY}, and it may be about security"
            ));
        } else {
            self.findings.warnings.push(format!("{place}: {what} has no effect: {WHY}"));
        }
    }
}

fn pairs<'a>(
    list: &'a Term,
    expected: &'static str,
) -> Result<Vec<(&'a str, &'a Term)>, SyntaxError> {
    let error = |term: &Term| SyntaxError { line: term.line, expected };
    let items = list.items().ok_or_else(|| error(list))?;
    items.iter().map(|item| item.pair().ok_or_else(|| error(item))).collect()
}
