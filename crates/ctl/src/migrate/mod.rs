//! `ferrymq migrate`: copies a running RabbitMQ's definitions here, and moves its messages.

mod address;
mod age;
mod amqp;
mod batch;
mod definitions;
mod interrupt;
mod inventory;
mod messages;
mod queue;
mod source;
mod stream;
mod target;

use anyhow::{Result, ensure};
use clap::builder::NonEmptyStringValueParser;

use crate::{Control, DataDir};
use address::Tls;
use source::Source;

#[derive(clap::Args)]
pub struct Options {
    /// The source's management API and an administrator, such as http://admin@old-host:15672. The
    /// password is asked for, or read from standard input
    url: String,
    /// Does one of the two steps alone
    #[arg(long, value_name = "STEP")]
    only: Option<Step>,
    /// Moves the messages of this virtual host alone
    #[arg(short = 'p', long, value_parser = NonEmptyStringValueParser::new())]
    vhost: Option<String>,
    /// The source's AMQP listener, such as amqps://old-host:5671 [default: the one that its API lists]
    #[arg(long, value_name = "URL")]
    amqp: Option<String>,
    #[command(flatten)]
    tls: Tls,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Step {
    Definitions,
    Messages,
}

impl Options {
    pub fn run(&self, data_dir: &DataDir) -> Result<()> {
        let broker = Control::new(&data_dir.to_operate()?);
        const IDENTITY: &str = "/api/nodes?columns=name,os_pid";
        let here = broker.get(IDENTITY)?;
        let source = Source::new(&self.url, &self.tls)?;
        ensure!(source.get(IDENTITY)? != here, "{} is this broker itself", source.api);
        let moves_messages = self.only != Some(Step::Definitions);
        let amqp = moves_messages.then(|| source.find_amqp(self.amqp.as_deref())).transpose()?;
        if self.only != Some(Step::Messages) {
            definitions::copy(&source, &broker)?;
        }
        match amqp {
            Some(amqp) => messages::move_all(&source, &amqp, &broker, self.vhost.as_deref()),
            None => age::name_queues_with_ttl(&broker),
        }
    }
}
