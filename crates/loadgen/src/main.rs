//! A verifying load generator for message brokers on loopback. See the README for the method.

mod engine;
mod ledger;
mod link;
mod options;
mod payload;
mod probe;
mod relay;
mod report;
mod scenario;
mod schedule;
mod wire;

use std::process::ExitCode;

use clap::Parser;
use rustix::process::{Resource, getrlimit, setrlimit};

use options::Options;
use scenario::Selection;

/// Measures a broker on 127.0.0.1, as guest/guest, and prints one JSON line per scenario.
#[derive(Parser)]
#[command(version, after_help = scenario::help())]
struct CommandLine {
    /// Scenario names, or a prefix such as `amqp` or `latency`, or `all`
    #[arg(required = true, value_parser = scenario::select)]
    scenarios: Vec<Selection>,

    #[command(flatten)]
    options: Options,
}

fn main() -> ExitCode {
    let CommandLine { scenarios, options } = CommandLine::parse();
    raise_open_files_limit();

    let mut all_ok = true;
    for scenario in scenarios.iter().flatten() {
        let report = scenario.run(&options);
        all_ok &= report.is_ok();
        println!("{report}");
    }
    if all_ok { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Best effort: a scenario that needs more than the limit allows reports that itself.
fn raise_open_files_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    let _ = setrlimit(Resource::Nofile, limit);
}
