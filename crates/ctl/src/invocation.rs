//! From a process's arguments to a command, and from its outcome to an exit code.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::process::{self, ExitCode};

use anyhow::Result;
use clap::{Arg, Command, Parser};

use crate::help;
use crate::links::Tool;
use crate::output::Printable;

/// The codes of sysexits.h that RabbitMQ's tools end with.
#[derive(Debug, Clone, Copy)]
pub enum Exit {
    Usage = 64,
    BadData = 65,
    NoUser = 67,
    Unavailable = 69,
    Software = 70,
}

#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
struct Failure {
    exit: Exit,
    reason: String,
}

impl Exit {
    pub fn because(self, reason: impl Into<String>) -> anyhow::Error {
        Failure { exit: self, reason: reason.into() }.into()
    }
}

// How RabbitMQ's tools find an Erlang node. Here the data folder says which broker is meant.
#[derive(clap::Args)]
pub struct NodeOptions {
    #[arg(short, long, global = true, hide = true, value_parser = local_node)]
    node: Option<String>,
    #[arg(short, long, global = true, hide = true)]
    longnames: bool,
    #[arg(long, global = true, hide = true)]
    erlang_cookie: Option<String>,
}

/// A purge or a stop that is meant for another machine's node must not reach this one's.
fn local_node(node: &str) -> Result<String, String> {
    let Some((_, host)) = node.split_once('@') else { return Ok(node.to_owned()) };
    let system = rustix::system::uname();
    let own = system.nodename().to_string_lossy();
    // Either name may lack its domain.
    let is_short_for = |short: &str, long: &str| {
        long.split_once('.').is_some_and(|(label, _)| label.eq_ignore_ascii_case(short))
    };
    let is_local = host.eq_ignore_ascii_case("localhost")
        || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
        || host.eq_ignore_ascii_case(&own)
        || is_short_for(host, &own)
        || is_short_for(&own, host);
    if is_local {
        Ok(node.to_owned())
    } else {
        Err(format!("commands reach only the broker of this machine, {own}; run it on {host}"))
    }
}

/// Parses this process's arguments, or ends it with help or a complaint.
pub fn parse<P: Parser>(tool: Tool) -> P {
    let mut arguments: Vec<OsString> = std::env::args_os().collect();
    let is_open_mq = matches!(tool, Tool::Imqbrokerd | Tool::Imqcmd);
    if is_open_mq {
        let is_word = |it: &str| {
            it.len() > 1
                && it
                    .split('-')
                    .all(|part| !part.is_empty() && part.bytes().all(|it| it.is_ascii_alphabetic()))
        };
        allow_one_dash(&mut arguments, is_word);
    } else if tool == Tool::RabbitmqServer {
        allow_one_dash(&mut arguments, |name| name == "detached");
    } else {
        put_verb_first(&P::command(), &mut arguments);
        if arguments.get(1).is_some_and(|verb| verb == "serve" || verb == "config") {
            allow_one_dash(&mut arguments, |name| name == "passfile");
        }
    }
    let matches = help::with_groups(P::command()).try_get_matches_from(arguments);
    matches.and_then(|it| P::from_arg_matches(&it)).unwrap_or_else(|error| {
        if tool == Tool::Ferrymq || !error.use_stderr() {
            error.exit();
        }
        _ = error.print();
        process::exit(if is_open_mq { 1 } else { Exit::Usage as i32 })
    })
}

/// The verb among this process's arguments, as `P` would find it.
pub fn verb<P: Parser>() -> Option<String> {
    let mut arguments: Vec<OsString> = std::env::args_os().collect();
    put_verb_first(&P::command(), &mut arguments);
    Some(arguments.get(1)?.to_str()?.to_owned())
}

/// Open MQ's tools write long options with one dash.
fn allow_one_dash(arguments: &mut [OsString], is_long: impl Fn(&str) -> bool) {
    for argument in arguments {
        if let Some(name) = argument.to_str().and_then(|it| it.strip_prefix('-'))
            && is_long(name)
        {
            *argument = format!("--{name}").into();
        }
    }
}

/// A verb's options may stand before it.
fn put_verb_first(command: &Command, arguments: &mut [OsString]) {
    let mut at = 1;
    while let Some(argument) = arguments.get(at).and_then(|it| it.to_str()) {
        if !argument.starts_with('-') {
            return arguments[1..=at].rotate_right(1);
        }
        at += if expects_value(command, argument) { 2 } else { 1 };
    }
}

fn expects_value(command: &Command, argument: &str) -> bool {
    let is_named = |option: &Arg| match argument.strip_prefix("--") {
        Some(long) => option.get_long() == Some(long),
        // The last of a cluster such as -qp may take the next argument, but not that of -pshop.
        None => option.get_short().is_some_and(|short| {
            let flags = argument[1..].strip_suffix(short);
            flags.is_some_and(|flags| flags.chars().all(|flag| "qsl".contains(flag)))
        }),
    };
    command.get_arguments().any(|option| is_named(option) && option.get_action().takes_values())
        || command.get_subcommands().any(|verb| expects_value(verb, argument))
}

/// Reports a failure the way that `tool` does.
pub fn conclude(tool: Tool, outcome: Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    // Whoever read the output, such as `head`, has had enough.
    if error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let report = format!("{error:#}");
    let lines: Vec<_> = report.lines().map(|line| Printable(line).to_string()).collect();
    let (lead, code) = match (tool, error.downcast_ref::<Failure>()) {
        (Tool::Ferrymq | Tool::RabbitmqServer, _) => ("ferrymq: ", 1),
        (Tool::Mosquitto, _) => ("mosquitto: ", 1),
        (Tool::Imqbrokerd, _) => ("imqbrokerd: ", 1),
        (Tool::Imqcmd, _) => ("imqcmd: ", 1),
        (_, Some(failure)) => ("Error:\n", failure.exit as u8),
        (Tool::Rabbitmqctl | Tool::RabbitmqDiagnostics, None) => {
            ("Error:\n", Exit::Unavailable as u8)
        }
        (Tool::RabbitmqPlugins, None) => ("Error:\n", Exit::Software as u8),
    };
    eprintln!("{lead}{}", lines.join("\n"));
    ExitCode::from(code)
}
