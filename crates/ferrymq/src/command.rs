//! The `ferrymq` command, and the tools that it stands in for when called through a link.

use std::process::ExitCode;

use anyhow::Result;
use clap::{ArgAction, CommandFactory, Parser, Subcommand};
use ferrymq_ctl::links::{self, Tool};
use ferrymq_ctl::{
    Cluster, DataDir, Diagnostics, Imqcmd, NodeOptions, Operation, completions, conclude, migrate,
    parse, publish, store, tail, verb,
};

use crate::imqbrokerd::Imqbrokerd;
use crate::rabbitmq_server::RabbitmqServer;
use crate::{backup, config, mosquitto, plugins, serve};

/// A message broker for AMQP 0-9-1, STOMP and MQTT. With no command, it serves.
#[derive(Parser)]
#[command(version)]
struct Ferrymq {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    data_dir: DataDir,
}

#[derive(Subcommand)]
enum Command {
    /// Runs the broker until SIGTERM or Ctrl-C
    Serve(serve::Options),
    /// Checks the settings, or explains them
    #[command(subcommand)]
    Config(config::Command),
    /// Switches services on and off, by the names of RabbitMQ's plugins
    Plugins(plugins::Command),
    /// Shows the cluster that the broker is a node of
    Cluster(Cluster),
    /// Sends a message
    Publish(publish::Options),
    /// Shows the messages that pass through an exchange, and takes none from anyone
    Tail(tail::Options),
    /// Copies the data of a running or stopped broker, or of its whole cluster
    Backup(backup::command::Options),
    /// Puts a cluster's backup into NATS
    Restore(backup::restore::Options),
    /// Checks or repairs the data folder of a stopped broker
    #[command(subcommand)]
    Store(store::Command),
    /// Copies a running RabbitMQ's definitions here, and moves its messages
    Migrate(migrate::Options),
    /// Makes the links through which this program stands in for rabbitmqctl and other tools
    Links(links::Options),
    /// Prints a script that completes commands in a shell
    Completions(completions::Options),
    #[command(flatten)]
    Operate(Operation),
}

/// Operates FerryMQ with the arguments, output and exit codes of RabbitMQ's tool.
#[derive(Parser)]
#[command(name = "rabbitmqctl", version)]
struct Rabbitmqctl {
    #[command(subcommand)]
    operation: Operation,
    #[command(flatten)]
    data_dir: DataDir,
    #[command(flatten)]
    _node: NodeOptions,
}

/// Checks FerryMQ's health, with the arguments and exit codes of RabbitMQ's tool.
#[derive(Parser)]
#[command(name = "rabbitmq-diagnostics", version)]
struct RabbitmqDiagnostics {
    #[command(flatten)]
    diagnostics: Diagnostics,
    #[command(flatten)]
    data_dir: DataDir,
    #[command(flatten)]
    _node: NodeOptions,
}

/// Switches FerryMQ's services on and off, with the arguments of RabbitMQ's tool.
#[derive(Parser)]
#[command(name = "rabbitmq-plugins", version)]
struct RabbitmqPlugins {
    #[command(flatten)]
    command: plugins::Command,
    #[command(flatten)]
    data_dir: DataDir,
    #[command(flatten)]
    _node: NodeOptions,
    // The output is always quiet, so the flag does nothing.
    #[arg(short, long, short_alias = 's', alias = "silent", global = true, hide = true, action = ArgAction::Count)]
    quiet: u8,
    #[arg(short, long, global = true, hide = true)]
    timeout: Option<u32>,
}

pub fn main() -> ExitCode {
    let tool = Tool::invoked();
    let outcome = match tool {
        Tool::Ferrymq => run(parse(tool)),
        Tool::Imqbrokerd => parse::<Imqbrokerd>(tool).run(),
        Tool::Imqcmd => parse::<Imqcmd>(tool).run(),
        Tool::Mosquitto => parse::<mosquitto::command::Command>(tool).run(),
        Tool::RabbitmqPlugins => {
            let RabbitmqPlugins { command, data_dir, .. } = parse(tool);
            command.run(&data_dir)
        }
        Tool::RabbitmqServer => parse::<RabbitmqServer>(tool).run(),
        Tool::Rabbitmqctl => operate(),
        // RabbitMQ's two tools share their lists.
        Tool::RabbitmqDiagnostics
            if verb::<Rabbitmqctl>().is_some_and(|it| it.starts_with("list_")) =>
        {
            operate()
        }
        Tool::RabbitmqDiagnostics => {
            let RabbitmqDiagnostics { diagnostics, data_dir, .. } = parse(tool);
            diagnostics.run(&data_dir)
        }
    };
    conclude(tool, outcome)
}

fn operate() -> Result<()> {
    let Rabbitmqctl { operation, data_dir, .. } = parse(Tool::Rabbitmqctl);
    operation.run(&data_dir, Tool::Rabbitmqctl)
}

fn run(Ferrymq { command, data_dir }: Ferrymq) -> Result<()> {
    match command.unwrap_or_else(|| Command::Serve(serve::Options::default())) {
        Command::Serve(options) => options.run(&data_dir),
        Command::Config(command) => command.run(&data_dir),
        Command::Plugins(command) => command.run(&data_dir),
        Command::Cluster(command) => command.run(&data_dir),
        Command::Backup(options) => options.run(&data_dir),
        Command::Restore(options) => options.run(),
        Command::Store(command) => command.run(&data_dir),
        Command::Publish(options) => options.run(&data_dir),
        Command::Tail(options) => options.run(&data_dir),
        Command::Migrate(options) => options.run(&data_dir, crate::plugins::why_unavailable),
        Command::Links(options) => options.run(),
        Command::Completions(options) => options.run(Ferrymq::command()),
        Command::Operate(operation) => operation.run(&data_dir, Tool::Ferrymq),
    }
}
