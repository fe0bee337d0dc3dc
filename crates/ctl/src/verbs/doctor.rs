//! The broker's findings, for a person or a script.

use anyhow::{Result, bail};
use ferrymq_api::{Finding, Severity};

use super::Context;
use crate::output::{Formatter, print, print_json};

/// A person reads no more. JSON has them all.
const MAX_SHOWN: usize = 50;

pub(super) fn print_findings(cx: &Context) -> Result<()> {
    let answer = cx.broker.get("/api/findings")?;
    let findings: Vec<Finding> = serde_json::from_value(answer.clone())?;
    if cx.formatter == Formatter::Json {
        print_json(&answer)?;
    } else if findings.is_empty() {
        print("Nothing is wrong.")?;
    } else {
        for Finding { severity, problem, advice, .. } in findings.iter().take(MAX_SHOWN) {
            let label = if *severity == Severity::Critical { "Critical" } else { "Warning" };
            print(format_args!("{label}: {problem}"))?;
            print(format_args!("  {advice}"))?;
            print("")?;
        }
    }
    match findings.len() {
        0 => Ok(()),
        1 => bail!("1 finding"),
        count if count <= MAX_SHOWN || cx.formatter == Formatter::Json => bail!("{count} findings"),
        count => bail!("{count} findings; --formatter json has them all"),
    }
}
