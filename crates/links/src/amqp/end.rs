//! One end of an AMQP link: connecting to it, and declaring what the link needs there.

use std::sync::Arc;

use ferrymq_access::{Principal, Role};
use ferrymq_amqp::client::{Client, Depth, Login, NOT_FOUND, Opening, ServerIdentity};
use ferrymq_amqp::codec::{Binding, Method};
use ferrymq_catalog::ExchangeSpec;
use ferrymq_message::Table;
use ferrymq_net::{ClientError, Stream};
use ferrymq_queue::QueueSpec;
use tokio::time::timeout;

use super::uri::{AmqpUri, Remote};
use crate::failure::{Failure, THIS_BROKER};
use crate::link::Link;

pub(crate) struct AmqpEnd {
    pub client: Client,
    pub uri: AmqpUri,
    pub server: ServerIdentity,
    /// How a failure names the end.
    pub name: String,
}

impl AmqpEnd {
    /// Tries each URI, from one that is chosen at random. The error is that of the last.
    pub(crate) async fn connect(link: &Link, uris: &[AmqpUri]) -> Result<Self, Failure> {
        let (earlier, later) = uris.split_at(fastrand::usize(..uris.len()));
        let mut outcome = Err(Failure::new("there is no URI"));
        for uri in later.iter().chain(earlier) {
            outcome = match &uri.remote {
                Some(remote) => Self::connect_remote(link, uri, remote).await,
                None => Self::connect_here(link, uri, ferrymq_amqp::Settings::default()).await,
            };
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    /// Connects to the link's own virtual host.
    pub(crate) async fn downstream(link: &Link) -> Result<Self, Failure> {
        Self::connect(link, &[AmqpUri::here(&link.key.vhost)]).await
    }

    /// The URI is one with no host. Whether the link's maker may act as its user has been checked.
    pub(crate) async fn connect_here(
        link: &Link,
        uri: &AmqpUri,
        settings: ferrymq_amqp::Settings,
    ) -> Result<Self, Failure> {
        let principal = match uri.user.as_deref().filter(|it| *it != link.maker.name()) {
            Some(user) => Principal::account(user.into()),
            None => link.maker.clone(),
        };
        let broker = link.broker().clone();
        let new_session = |peer| ferrymq_amqp::new_session(broker, Arc::new(settings), peer);
        let socket = link.shared.server.connect_in_process(principal, new_session);
        Self::open(link, uri, socket, THIS_BROKER.to_owned()).await
    }

    async fn connect_remote(link: &Link, uri: &AmqpUri, remote: &Remote) -> Result<Self, Failure> {
        let dialled = remote.endpoint.dial("cacertfile").await;
        let socket = dialled
            .map_err(|cause| Failure::new(format_args!("cannot connect to {uri}: {cause}")))?;
        let limit = remote.endpoint.timeout;
        let opened = timeout(limit, Self::open(link, uri, socket, uri.to_string())).await;
        opened.unwrap_or_else(|_| Err(Failure::of(&uri.to_string(), ClientError::Silent(limit))))
    }

    async fn open(
        link: &Link,
        uri: &AmqpUri,
        socket: Box<dyn Stream>,
        name: String,
    ) -> Result<Self, Failure> {
        let max_body_size = link.broker().settings.max_message_size.into();
        let opening = Opening::start(socket, max_body_size).await;
        let opening = opening.map_err(|error| Failure::of(&name, error))?;
        check_is_no_way_round_loopback(link, uri, &opening.server)?;
        let catalog = &link.broker().catalog;
        let login = Login {
            user_and_password: uri.user_and_password(),
            vhost: &uri.vhost,
            connection_name: &format!("{} of {}", link.key, catalog.announced_name()),
            heartbeat: uri.remote.as_ref().map_or(0, |it| it.heartbeat),
        };
        let opened = opening.log_in(&login).await;
        let (client, server) = opened.map_err(|error| Failure::of(&name, error))?;
        Ok(Self { client, uri: uri.clone(), server, name })
    }

    pub(crate) async fn call(&mut self, request: &Method<'_>) -> Result<(), Failure> {
        self.client.call(request).await.map_err(|error| Failure::of(&self.name, error))
    }

    /// The queue has to be there.
    pub(crate) async fn queue_depth(&mut self, name: &str) -> Result<Depth, Failure> {
        self.client.queue_depth(name).await.map_err(|error| Failure::of(&self.name, error))
    }

    /// A queue that is there stays as it is.
    pub(crate) async fn ensure_queue(
        &mut self,
        name: &str,
        spec: &QueueSpec,
    ) -> Result<(), Failure> {
        match self.queue_depth(name).await {
            Err(failure) if failure.code == Some(NOT_FOUND) => {
                self.declare_queue(name, spec).await.map(drop)
            }
            found => found.map(drop),
        }
    }

    /// Returns the queue's name, which the broker makes up if `name` is empty.
    pub(crate) async fn declare_queue(
        &mut self,
        name: &str,
        spec: &QueueSpec,
    ) -> Result<String, Failure> {
        self.client.send(&Method::QueueDeclare {
            name: name.into(),
            passive: false,
            durable: spec.durable,
            exclusive: spec.exclusive,
            auto_delete: spec.auto_delete,
            no_wait: false,
            arguments: spec.arguments.as_table(),
        });
        let name_of = |reply: &Method| match reply {
            Method::QueueDeclareOk { name, .. } => Some((*name).to_owned()),
            _ => None,
        };
        self.client.reply(name_of).await.map_err(|error| Failure::of(&self.name, error))
    }

    pub(crate) async fn bind_queue(
        &mut self,
        queue: &str,
        exchange: &str,
        key: &str,
    ) -> Result<(), Failure> {
        self.call(&Method::QueueBind(Binding {
            destination: queue.into(),
            source: exchange.into(),
            key,
            no_wait: false,
            arguments: Table::default(),
        }))
        .await
    }

    pub(crate) async fn delete_queue(&mut self, name: &str) -> Result<(), Failure> {
        let name = name.into();
        self.call(&Method::QueueDelete { name, if_unused: false, if_empty: false, no_wait: false })
            .await
    }

    pub(crate) async fn has_exchange(&mut self, name: &str) -> Result<bool, Failure> {
        let request = Method::ExchangeDeclare {
            name: name.into(),
            kind: "direct",
            passive: true,
            durable: false,
            auto_delete: false,
            internal: false,
            no_wait: false,
            arguments: Table::default(),
        };
        match self.call(&request).await {
            Err(failure) if failure.code == Some(NOT_FOUND) => Ok(false),
            found => found.map(|()| true),
        }
    }

    pub(crate) async fn declare_exchange(
        &mut self,
        name: &str,
        spec: &ExchangeSpec,
    ) -> Result<(), Failure> {
        self.call(&Method::ExchangeDeclare {
            name: name.into(),
            kind: spec.kind.name(),
            passive: false,
            durable: spec.durable,
            auto_delete: spec.auto_delete,
            internal: spec.internal,
            no_wait: false,
            arguments: spec.arguments.as_table(),
        })
        .await
    }

    pub(crate) async fn delete_exchange(&mut self, name: &str) -> Result<(), Failure> {
        let name = name.into();
        self.call(&Method::ExchangeDelete { name, if_unused: false, no_wait: false }).await
    }
}

/// A link comes from this machine, wherever its maker is. It must not lend them a login that is only
/// for those who are here.
fn check_is_no_way_round_loopback(
    link: &Link,
    uri: &AmqpUri,
    server: &ServerIdentity,
) -> Result<(), Failure> {
    let broker = link.broker();
    let Some((user, _)) = uri.user_and_password().filter(|_| uri.remote.is_some()) else {
        return Ok(());
    };
    if server.id == Some(broker.catalog.cluster_id())
        && broker.settings.login.loopback_users.iter().any(|it| it == user)
        && !broker.catalog.has_role(&link.maker, Role::Administrator)
    {
        return Err(Failure::new(format_args!(
            "{uri} is this broker, where only an administrator's link may log in as '{user}'; \
             write amqp:// for it"
        )));
    }
    Ok(())
}
