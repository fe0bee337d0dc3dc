//! Prometheus's text format.

use std::fmt::Write;

/// RabbitMQ's name for some families, by which `/metrics/detailed` is asked for them.
pub(super) type Group = &'static str;

pub(super) struct Exposition {
    pub prefix: &'static str,
    pub text: String,
}

pub(super) struct Family<'a> {
    name: String,
    text: &'a mut String,
}

impl Exposition {
    pub(super) fn new(prefix: &'static str) -> Self {
        Self { prefix, text: String::new() }
    }

    /// It is a counter if its name ends in `_total`.
    pub(super) fn family(&mut self, name: &str, help: &str) -> Family<'_> {
        self.family_of(if name.ends_with("_total") { "counter" } else { "gauge" }, name, help)
    }

    pub(super) fn histogram(&mut self, name: &str, help: &str) -> Family<'_> {
        self.family_of("histogram", name, help)
    }

    fn family_of(&mut self, kind: &str, name: &str, help: &str) -> Family<'_> {
        let name = [self.prefix, name].concat();
        _ = write!(self.text, "# HELP {name} {help}\n# TYPE {name} {kind}\n");
        Family { name, text: &mut self.text }
    }
}

impl Family<'_> {
    pub(super) fn sample(&mut self, labels: &[(&str, impl AsRef<str>)], value: u64) {
        self.write("", labels, value);
    }

    /// The one sample of a family that has no labels.
    pub(super) fn only(mut self, value: u64) {
        self.write("", &[] as &[(&str, &str)], value);
    }

    /// `counts` has one for each of the upper `bounds`, and a last one for the rest.
    pub(super) fn buckets(
        &mut self,
        label: (&str, &str),
        bounds: &[u64],
        counts: &[u64],
        sum: u64,
    ) {
        let bounds = bounds.iter().map(u64::to_string).chain(["+Inf".to_owned()]);
        let mut so_far = 0;
        for (bound, count) in bounds.zip(counts) {
            so_far += count;
            self.write("_bucket", &[label, ("le", &bound)], so_far);
        }
        self.write("_count", &[label], so_far);
        self.write("_sum", &[label], sum);
    }

    fn write(&mut self, suffix: &str, labels: &[(&str, impl AsRef<str>)], value: u64) {
        self.text.extend([&self.name, suffix]);
        for (index, (name, text)) in labels.iter().enumerate() {
            let text = text.as_ref().replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            _ = write!(self.text, "{}{name}=\"{text}\"", if index == 0 { '{' } else { ',' });
        }
        _ = writeln!(self.text, "{} {value}", if labels.is_empty() { "" } else { "}" });
    }
}
