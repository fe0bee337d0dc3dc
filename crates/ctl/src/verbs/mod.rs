//! rabbitmqctl's verbs, under its names and with its arguments, wording and exit codes.

mod add_client;
mod cluster;
mod columns;
mod connections;
mod context;
mod definitions;
mod diagnostics;
mod doctor;
mod feature_flags;
mod limits;
mod links;
mod new_login;
mod node;
mod open_console;
mod parameters;
mod permissions;
mod policies;
mod queues;
mod settings;
mod status;
mod tables;
mod users;
mod vhosts;

use anyhow::Result;
use clap::error::ErrorKind;
use clap::{ArgMatches, Args, Command, FromArgMatches, Subcommand};

use crate::DataDir;
use crate::links::Tool;
pub use cluster::Cluster;
use context::{Context, Options};
pub use diagnostics::Diagnostics;

#[derive(Subcommand)]
enum Verb {
    #[command(flatten)]
    Node(node::Verb),
    #[command(flatten)]
    Settings(settings::Verb),
    #[command(flatten)]
    Users(users::Verb),
    #[command(flatten)]
    Permissions(permissions::Verb),
    #[command(flatten)]
    Vhosts(vhosts::Verb),
    #[command(flatten)]
    Policies(policies::Verb),
    #[command(flatten)]
    Limits(limits::Verb),
    #[command(flatten)]
    Parameters(parameters::Verb),
    #[command(flatten)]
    Links(links::Verb),
    #[command(flatten)]
    Queues(queues::Verb),
    #[command(flatten)]
    Connections(connections::Verb),
    #[command(flatten)]
    Definitions(definitions::Verb),
    #[command(flatten)]
    FeatureFlags(feature_flags::Verb),
}

/// A verb, with the options that all verbs share.
pub struct Operation {
    verb: Verb,
    options: Options,
}

impl Operation {
    pub fn run(self, data_dir: &DataDir, tool: Tool) -> Result<()> {
        let cx = &mut Context::new(self.options, data_dir, tool)?;
        match self.verb {
            Verb::Node(verb) => verb.run(cx),
            Verb::Settings(verb) => verb.run(cx),
            Verb::Users(verb) => verb.run(cx),
            Verb::Permissions(verb) => verb.run(cx),
            Verb::Vhosts(verb) => verb.run(cx),
            Verb::Policies(verb) => verb.run(cx),
            Verb::Limits(verb) => verb.run(cx),
            Verb::Parameters(verb) => verb.run(cx),
            Verb::Links(verb) => verb.run(cx),
            Verb::Queues(verb) => verb.run(cx),
            Verb::Connections(verb) => verb.run(cx),
            Verb::Definitions(verb) => verb.run(cx),
            Verb::FeatureFlags(verb) => verb.run(cx),
        }
    }
}

// Written out because clap's global options would also go to `serve` and the other commands that
// stand beside the verbs.
impl Subcommand for Operation {
    fn augment_subcommands(command: Command) -> Command {
        let verbs = Verb::augment_subcommands(Command::new("verbs"));
        let shared =
            Options::augment_args(Command::new("shared").next_help_heading("Common options"));
        let places = command.get_subcommands().count()..;
        command.subcommands(verbs.get_subcommands().zip(places).map(|(verb, place)| {
            verb.clone().args(shared.get_arguments()).args_override_self(true).display_order(place)
        }))
    }

    fn augment_subcommands_for_update(command: Command) -> Command {
        Self::augment_subcommands(command)
    }

    fn has_subcommand(name: &str) -> bool {
        Verb::has_subcommand(name)
    }
}

impl FromArgMatches for Operation {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let (_, of_verb) =
            matches.subcommand().ok_or_else(|| clap::Error::new(ErrorKind::MissingSubcommand))?;
        Ok(Self {
            verb: Verb::from_arg_matches(matches)?,
            options: Options::from_arg_matches(of_verb)?,
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|parsed| *self = parsed)
    }
}
