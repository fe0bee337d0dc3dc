//! Queues, exchanges and bindings.

use anyhow::Result;
use ferrymq_api::Depths;

use super::Context;
use super::columns::Choice;
use super::tables;
use crate::http::{if_found, items, path};
use crate::invocation::Exit;

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub(super) enum Verb {
    /// Lists the queues of a virtual host
    ListQueues {
        #[command(flatten)]
        choice: Choice,
        // Ignored: the columns state and node tell.
        #[arg(long, alias = "local", hide = true)]
        online: bool,
    },
    /// Lists the exchanges of a virtual host
    ListExchanges(Choice),
    /// Lists the bindings of a virtual host
    ListBindings(Choice),
    /// Discards a queue's ready messages
    PurgeQueue { queue: String },
    /// Deletes a queue, with its messages
    DeleteQueue {
        queue: String,
        /// Only if it has no messages
        #[arg(short = 'e', long = "if-empty")]
        if_empty: bool,
        /// Only if it has no consumers
        #[arg(short = 'u', long = "if-unused")]
        if_unused: bool,
    },
}

impl Verb {
    pub(super) fn run(self, cx: &Context) -> Result<()> {
        let vhost = &cx.vhost;
        match self {
            Self::ListQueues { choice, .. } => {
                let columns = tables::QUEUES.choose(&choice)?;
                cx.preface(format_args!("Timeout: {}.0 seconds ...", cx.broker.timeout.as_secs()));
                cx.preface(format_args!("Listing queues for vhost {vhost} ..."));
                let path = path!("/api/queues/{}", cx.existing_vhost()?);
                cx.list(&columns, &format!("{path}{}", columns.query()))
            }
            Self::ListExchanges(choice) => {
                let columns = tables::EXCHANGES.choose(&choice)?;
                cx.preface(format_args!("Listing exchanges for vhost {vhost} ..."));
                cx.list(&columns, path!("/api/exchanges/{}", cx.existing_vhost()?))
            }
            Self::ListBindings(choice) => {
                let columns = tables::BINDINGS.choose(&choice)?;
                cx.preface(format_args!("Listing bindings for vhost {vhost}..."));
                let mut bindings =
                    cx.broker.get(path!("/api/bindings/{}", cx.existing_vhost()?))?;
                for binding in bindings.as_array_mut().into_iter().flatten() {
                    binding[tables::SOURCE_KIND] = "exchange".into();
                }
                cx.table(&columns, items(&bindings))
            }
            Self::PurgeQueue { queue } => {
                cx.announce(format_args!("Purging queue '{queue}' in vhost '{vhost}' ..."));
                if_found(cx.broker.delete(path!("/api/queues/{}/{}/contents", vhost, &queue)))?
                    .ok_or_else(|| Exit::BadData.because(NO_QUEUE))?;
                Ok(())
            }
            Self::DeleteQueue { queue, if_empty, if_unused } => {
                delete(cx, &queue, DeleteConditions { if_empty, if_unused })
            }
        }
    }
}

const NO_QUEUE: &str = "No such queue was found";

struct DeleteConditions {
    if_empty: bool,
    if_unused: bool,
}

fn delete(cx: &Context, queue: &str, conditions: DeleteConditions) -> Result<()> {
    let DeleteConditions { if_empty, if_unused } = conditions;
    let condition = match (if_empty, if_unused) {
        (false, false) => "",
        (true, false) => "if queue is empty ",
        (false, true) => "if queue is unused ",
        (true, true) => "if queue is empty and if queue is unused ",
    };
    cx.announce(format_args!("Deleting queue '{queue}' on vhost '{}' {condition}...", cx.vhost));
    let path = path!("/api/queues/{}/{}", &cx.vhost, queue);
    let found = if_found(cx.broker.read::<Depths>(path))?;
    let Some(ready) = found.map(|queue| queue.messages_ready) else {
        return Err(Exit::Usage.because(NO_QUEUE));
    };
    cx.broker.delete(&format!("{path}?if-empty={if_empty}&if-unused={if_unused}"))?;
    cx.result(&format!("Queue was successfully deleted with {ready} ready messages"))
}
