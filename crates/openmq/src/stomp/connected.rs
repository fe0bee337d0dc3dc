//! The commands of a connection that has logged in.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use ferrymq_broker::Transaction;
use ferrymq_message::MAX_NAME_LEN;
use ferrymq_net::{Output, Peer};
use ferrymq_queue::{ConsumerId, Inbox, Outcome};
use ferrymq_task::Timers;

use super::mapping;
use super::syntax::{Command, Syntax};
use crate::client::{Client, UnfinishedSend};
use crate::destination::{Destination, Domain};
use crate::envelope::Envelope;
use crate::error::{OpenMqError, Status};

use crate::consumers::{Consumers, JmsTransaction, Rollback};
use crate::shut_down::ShutDown;
use crate::subscription::SubscribeOptions;

const MAX_ALIASES: usize = 10_000;
const DURABLE_NAME: &str = "durable-subscriber-name";

pub(super) struct Connected {
    pub client: Client,
    inbox: Arc<Inbox>,
    address: IpAddr,
    /// Messages go by their `message-id`.
    consumers: Consumers<String, Subscription>,
    by_id: HashMap<String, ConsumerId>,
    /// The temporary destinations that the client's own names stand for.
    aliases: HashMap<Destination, Destination>,
    /// A connection has at most one open transaction.
    transaction: Option<(String, JmsTransaction)>,
    last_aborted: Option<String>,
}

struct Subscription {
    id: String,
    mode: AckMode,
}

#[derive(Clone, Copy, PartialEq)]
enum AckMode {
    Auto,
    Individual,
    Cumulative,
    /// Acknowledgements are cumulative, and always within the open transaction.
    Transactional,
}

/// What remains to be done for a command that may have to wait.
pub(super) enum Continuation {
    /// The SEND names a temporary destination that does not exist yet.
    CreateTemporariesAndSend,
    FinishSend(UnfinishedSend),
    Subscribe,
    Unsubscribe,
    Commit,
}

impl Connected {
    pub(super) fn new(client: Client, peer: &Peer) -> Self {
        Self {
            client,
            inbox: peer.inbox.clone(),
            address: peer.address.ip(),
            consumers: Consumers::default(),
            by_id: HashMap::new(),
            aliases: HashMap::new(),
            transaction: None,
            last_aborted: None,
        }
    }

    /// Handles a command, or returns what has to be awaited for it.
    pub(super) fn handle(
        &mut self,
        command: &Command,
    ) -> Result<Option<Continuation>, OpenMqError> {
        match &*command.name {
            "SEND" => return self.try_send(command),
            "SUBSCRIBE" => return Ok(Some(Continuation::Subscribe)),
            "UNSUBSCRIBE" => return Ok(Some(Continuation::Unsubscribe)),
            "COMMIT" => return Ok(Some(Continuation::Commit)),
            "ACK" => self.settle(command, Outcome::Acknowledge)?,
            "NACK" => self.settle(command, Outcome::RejectToDeadMessageQueue)?,
            "BEGIN" => self.begin(required(command, "transaction")?)?,
            "ABORT" => self.abort(required(command, "transaction")?)?,
            _ => return Err(Status::BadRequest.because("the connection has logged in already")),
        }
        Ok(None)
    }

    pub(super) async fn perform(
        &mut self,
        command: &Command<'_>,
        continuation: Continuation,
    ) -> Result<(), OpenMqError> {
        self.client.gateway.flush();
        match continuation {
            Continuation::CreateTemporariesAndSend => self.send(command, None).await,
            Continuation::FinishSend(unfinished) => self.send(command, Some(unfinished)).await,
            Continuation::Subscribe => self.subscribe(command).await,
            Continuation::Unsubscribe => self.unsubscribe(command).await,
            Continuation::Commit => self.commit(required(command, "transaction")?).await,
        }
    }

    pub(super) fn deliver(&mut self, syntax: Syntax, out: &mut Output) {
        while out.has_room()
            && let Some(consumer) = self.inbox.next_ready()
        {
            let is_active = self.consumers.deliver(
                &mut self.client,
                consumer,
                usize::MAX,
                |subscription, outgoing| {
                    let id = outgoing.envelope.jms_message_id();
                    let mut headers = vec![
                        ("subscription", subscription.id.as_str().into()),
                        ("message-id", id.as_str().into()),
                    ];
                    headers.extend(
                        (subscription.mode != AckMode::Auto)
                            .then(|| ("ack", [&*subscription.id, &id].concat().into())),
                    );
                    mapping::add_headers(outgoing, &mut headers);
                    let body = mapping::body(&outgoing.envelope);
                    syntax.write_message(&headers, body, outgoing.message, out);
                    id
                },
            );
            if !is_active
                && let Some(id) = self.consumers.get(consumer).map(|it| it.front.id.clone())
            {
                out.frame(|out| {
                    out.extend(syntax.error(
                        &format!("the destination of subscription '{id}' has been deleted"),
                        None,
                    ))
                });
                self.end_subscription(&id);
            }
        }
    }

    fn try_send(&mut self, command: &Command) -> Result<Option<Continuation>, OpenMqError> {
        let Some(to) = self.known_destination(required(command, "destination")?)? else {
            return Ok(Some(Continuation::CreateTemporariesAndSend));
        };
        let reply_to =
            match command.get("reply-to").map(|it| self.known_destination(it)).transpose()? {
                Some(None) => return Ok(Some(Continuation::CreateTemporariesAndSend)),
                known => known.flatten(),
            };
        let mut envelope = self.envelope(command, reply_to)?;
        let transaction = staged_in(&mut self.transaction, command)?;
        match self.client.try_send(&to, &mut envelope, transaction) {
            Ok(unfinished) => Ok(unfinished.map(Continuation::FinishSend)),
            Err(error) => ignore_missing_requester(&to, Err(error)).map(|()| None),
        }
    }

    async fn send(
        &mut self,
        command: &Command<'_>,
        unfinished: Option<UnfinishedSend>,
    ) -> Result<(), OpenMqError> {
        let to = self.destination(required(command, "destination")?).await?;
        let reply_to = match command.get("reply-to") {
            Some(path) => Some(self.destination(path).await?),
            None => None,
        };
        let mut envelope = self.envelope(command, reply_to)?;
        let transaction = staged_in(&mut self.transaction, command)?;
        let outcome = match unfinished {
            Some(unfinished) => {
                self.client.finish_send(unfinished, &to, &mut envelope, transaction).await
            }
            None => self.client.send(&to, &mut envelope, transaction).await,
        };
        ignore_missing_requester(&to, outcome)
    }

    fn envelope<'a>(
        &mut self,
        command: &'a Command,
        reply_to: Option<Destination>,
    ) -> Result<Envelope<'a>, OpenMqError> {
        let id = self.client.new_message_id();
        Ok(Envelope { id, reply_to, ..mapping::envelope(command, self.client.gateway.now())? })
    }

    async fn subscribe(&mut self, command: &Command<'_>) -> Result<(), OpenMqError> {
        let id = required(command, "id")?;
        if self.by_id.contains_key(id) || id.len() > MAX_NAME_LEN {
            return Err(Status::BadRequest.because(format_args!(
                "an id must be unused, and have at most {MAX_NAME_LEN} bytes"
            )));
        }
        let mode = match (command.get("transaction"), command.get("ack")) {
            (_, Some(other)) if !["auto", "client", "client-individual"].contains(&other) => {
                return Err(
                    Status::BadRequest.because("ack must be auto, client or client-individual")
                );
            }
            (Some(name), _) => open(&mut self.transaction, name).map(|_| AckMode::Transactional)?,
            (None, Some("client")) => AckMode::Cumulative,
            (None, Some("client-individual")) => AckMode::Individual,
            (None, _) => AckMode::Auto,
        };
        let destination = self.destination(required(command, "destination")?).await?;
        let options = SubscribeOptions {
            selector: command.get("selector"),
            no_local: command.get("no-local").is_some_and(|it| it.eq_ignore_ascii_case("true")),
            name: command.get(DURABLE_NAME),
            is_durable: command.get(DURABLE_NAME).is_some(),
            is_shared: false,
            acknowledges: mode != AckMode::Auto,
        };
        if options.no_local && destination.domain == Domain::Queue {
            return Err(Status::BadRequest.because("no-local is only for topics"));
        }
        let source = self.client.subscribe(destination, id, &options).await?;
        let consumer =
            self.consumers.add(source, &options, Subscription { id: id.to_owned(), mode });
        self.by_id.insert(id.to_owned(), consumer);
        Ok(())
    }

    async fn unsubscribe(&mut self, command: &Command<'_>) -> Result<(), OpenMqError> {
        let was_open = command.get("id").is_some_and(|id| self.end_subscription(id));
        match command.get(DURABLE_NAME) {
            Some(name) => self.client.unsubscribe(name).await,
            None if was_open => Ok(()),
            None => Err(Status::NotFound.because("there is no subscription of that id")),
        }
    }

    fn end_subscription(&mut self, id: &str) -> bool {
        let Some(consumer) = self.by_id.remove(id) else { return false };
        self.consumers.close(&mut self.client.gateway, consumer, 0, Outcome::Requeue);
        true
    }

    fn settle(&mut self, command: &Command, outcome: Outcome) -> Result<(), OpenMqError> {
        let ack = required(command, "id")?;
        // The header has the subscription's id and then the message's, and either may have `ID:` in it.
        let splits = ack.match_indices("ID:").map(|(at, _)| ack.split_at(at));
        let found = splits.take_while(|(id, _)| id.len() <= MAX_NAME_LEN).find_map(
            |(subscription, message)| {
                let consumer = *self.by_id.get(subscription)?;
                let entry = self.consumers.get(consumer)?;
                let last = entry.find(&message.to_owned())?;
                let mode = entry.front.mode;
                let is_cumulative = mode != AckMode::Individual && outcome == Outcome::Acknowledge;
                Some((
                    consumer,
                    mode,
                    entry.unacknowledged(if is_cumulative { 0..=last } else { last..=last }),
                ))
            },
        );
        let found = found.filter(|(.., serials)| !serials.is_empty());
        let (consumer, mode, serials) = found
            .ok_or_else(|| Status::NotFound.because("no message waits for that acknowledgement"))?;
        let transaction = match (command.get("transaction"), &mut self.transaction) {
            (Some(name), transaction) => Some(open(transaction, name)?),
            (None, Some((_, transaction))) if mode == AckMode::Transactional => Some(transaction),
            (None, None) if mode == AckMode::Transactional => {
                return Err(
                    Status::BadRequest.because("this subscription needs an open transaction")
                );
            }
            (None, _) => None,
        };
        match transaction.filter(|_| outcome == Outcome::Acknowledge) {
            Some(transaction) => self.consumers.acknowledge_in(transaction, consumer, &serials),
            None => {
                if command.get("receipt").is_some() {
                    self.client.gateway.make_settlements_strict();
                }
                self.consumers.settle(&mut self.client.gateway, consumer, &serials, outcome);
            }
        }
        Ok(())
    }

    fn begin(&mut self, name: &str) -> Result<(), OpenMqError> {
        if let Some((open, _)) = &self.transaction {
            return Err(
                Status::Conflict.because(format_args!("the transaction '{open}' is still open"))
            );
        }
        self.transaction =
            Some((name.to_owned(), JmsTransaction::new(self.client.service.new_id())));
        Ok(())
    }

    async fn commit(&mut self, name: &str) -> Result<(), OpenMqError> {
        let (_, transaction) =
            self.transaction.take_if(|(open, _)| open == name).ok_or_else(|| not_open(name))?;
        self.consumers.commit(&mut self.client.gateway, transaction).await?;
        Ok(())
    }

    /// Repeating the last ABORT succeeds.
    fn abort(&mut self, name: &str) -> Result<(), OpenMqError> {
        if let Some((name, transaction)) = self.transaction.take_if(|(open, _)| open == name) {
            self.consumers.roll_back(&mut self.client.gateway, transaction, Rollback::Requeue);
            self.last_aborted = Some(name);
        } else if self.last_aborted.as_deref() != Some(name) {
            return Err(not_open(name));
        }
        Ok(())
    }

    /// Returns `None` for the alias of a temporary destination that has not been created yet.
    fn known_destination(&self, path: &str) -> Result<Option<Destination>, OpenMqError> {
        Ok(match parse_path(path)? {
            Path::Name(destination) => Some(destination),
            Path::Alias(alias) => self.aliases.get(&alias).cloned(),
        })
    }

    /// A temporary destination is created when its alias is first used.
    async fn destination(&mut self, path: &str) -> Result<Destination, OpenMqError> {
        let alias = match parse_path(path)? {
            Path::Name(destination) => return Ok(destination),
            Path::Alias(alias) => alias,
        };
        if let Some(known) = self.aliases.get(&alias) {
            return Ok(known.clone());
        } else if self.aliases.len() == MAX_ALIASES {
            return Err(Status::Full.because(format_args!(
                "a connection may have {MAX_ALIASES} temporary destinations"
            )));
        }
        let suffix = format!("{}/{}/{}", self.address, self.client.id, self.aliases.len() + 1);
        let temporary = Destination::temporary(alias.domain, suffix);
        self.client.create_temporary(&temporary).await?;
        self.aliases.insert(alias, temporary.clone());
        Ok(temporary)
    }
}

impl ShutDown for Connected {
    async fn shut_down(&mut self) {
        self.client.shut_down().await;
    }

    fn timers(&self) -> &Timers {
        &self.client.service.broker.timers
    }
}

enum Path {
    Name(Destination),
    /// The client's own name for a temporary destination.
    Alias(Destination),
}

fn parse_path(path: &str) -> Result<Path, OpenMqError> {
    let (prefix, name) =
        path.strip_prefix('/').and_then(|it| it.split_once('/')).unwrap_or_default();
    let domain = match prefix.trim_start_matches("temp-") {
        "queue" => Domain::Queue,
        "topic" => Domain::Topic,
        _ => {
            return Err(Status::BadRequest.because(
                "a destination starts with /queue/, /topic/, /temp-queue/ or /temp-topic/",
            ));
        }
    };
    let destination = Destination::new(domain, name.trim())?;
    let is_alias = prefix.starts_with("temp-") && !destination.is_temporary();
    Ok(if is_alias { Path::Alias(destination) } else { Path::Name(destination) })
}

/// A reply is no worse for its requester having gone.
fn ignore_missing_requester(
    to: &Destination,
    outcome: Result<(), OpenMqError>,
) -> Result<(), OpenMqError> {
    match outcome {
        Err(error) if error.status == Status::NotFound && to.is_temporary() => Ok(()),
        outcome => outcome,
    }
}

/// Returns the transaction that a SEND names, if any.
fn staged_in<'a>(
    transaction: &'a mut Option<(String, JmsTransaction)>,
    command: &Command,
) -> Result<Option<&'a mut Transaction>, OpenMqError> {
    let Some(name) = command.get("transaction") else { return Ok(None) };
    Ok(Some(&mut open(transaction, name)?.staged))
}

fn required<'a>(command: &'a Command, header: &str) -> Result<&'a str, OpenMqError> {
    command
        .get(header)
        .ok_or_else(|| Status::BadRequest.because(format_args!("the header {header} is missing")))
}

fn open<'a>(
    transaction: &'a mut Option<(String, JmsTransaction)>,
    name: &str,
) -> Result<&'a mut JmsTransaction, OpenMqError> {
    transaction
        .as_mut()
        .filter(|(open, _)| open == name)
        .map(|(_, transaction)| transaction)
        .ok_or_else(|| not_open(name))
}

fn not_open(name: &str) -> OpenMqError {
    Status::NotFound.because(format_args!("there is no open transaction '{name}'"))
}
