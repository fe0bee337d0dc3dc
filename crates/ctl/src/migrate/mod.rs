//! `ferrymq migrate`: copies a running RabbitMQ's definitions here, and moves its messages.

mod address;
mod age;
mod amqp;
mod batch;
mod check;
mod definitions;
mod follow;
mod interrupt;
mod inventory;
mod messages;
mod queue;
mod retained;
mod source;
mod stream;
mod target;

use anyhow::{Result, ensure};
use clap::builder::NonEmptyStringValueParser;

use crate::http::path;
use crate::{Control, DataDir};
use address::Tls;
pub use check::WhyUnavailable;
use retained::Retained;
use source::Source;

#[derive(clap::Args)]
pub struct Options {
    /// The source's management API and an administrator, such as http://admin@old-host:15672. The
    /// password is asked for, or read from standard input
    url: String,
    /// Does one of the two steps alone
    #[arg(long, value_name = "STEP")]
    only: Option<Step>,
    /// Keeps both brokers live while clients move one at a time, until Ctrl-C
    #[arg(long)]
    follow: bool,
    /// Changes nothing, and names what the source has that this broker would not serve
    #[arg(long, conflicts_with_all = ["follow", "only", "vhost"])]
    check: bool,
    /// A topic whose retained MQTT message is to be copied, though nobody subscribes to just that
    #[arg(long, value_name = "TOPIC", num_args = 1..)]
    retained: Vec<String>,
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
    pub fn run(&self, data_dir: &DataDir, why_unavailable: WhyUnavailable) -> Result<()> {
        let broker = Control::new(&data_dir.to_operate()?);
        const IDENTITY: &str = "/api/nodes?columns=name,os_pid";
        let here = broker.get(IDENTITY)?;
        let source = Source::new(&self.url, &self.tls)?;
        ensure!(source.get(IDENTITY)? != here, "{} is this broker itself", source.api);
        if self.check {
            return check::run(&source, &broker, why_unavailable);
        }
        let moves_messages = self.only != Some(Step::Definitions);
        ensure!(
            moves_messages || !self.follow,
            "--follow moves messages, so it cannot go with --only definitions"
        );
        let amqp = moves_messages.then(|| source.find_amqp(self.amqp.as_deref())).transpose()?;
        if self.only != Some(Step::Messages) {
            definitions::copy(&source, &broker)?;
        }
        let Some(amqp) = amqp else { return age::name_queues_with_ttl(&broker) };
        let vhost = self.vhost.as_deref();
        let mut retained = Retained::new(&source, &broker, &self.retained);
        if self.follow {
            retained.copy(vhost)?;
            follow::run(&source, &amqp, &broker, vhost)?;
        } else {
            follow::clean_up(&source, &amqp, &broker, vhost)?;
        }
        let moved = messages::move_all(&source, &amqp, &broker, vhost);
        if !interrupt::is_requested() {
            let copied = retained.copy(vhost);
            return moved.and(copied).and_then(|()| release_links(&broker, vhost));
        }
        moved
    }
}

/// Shovels and federation have come with the definitions, and would have taken the source's messages.
fn release_links(broker: &Control, vhost: Option<&str>) -> Result<()> {
    let path = vhost.map_or("/control/links/release".to_owned(), |it| {
        path!("/control/links/release/{}", it).clone()
    });
    broker.post(&path, &())?;
    Ok(())
}
