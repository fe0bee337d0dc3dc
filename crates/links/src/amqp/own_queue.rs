//! The queue in which an exchange's messages wait for a link, at the link's source.

use std::slice;

use ferrymq_amqp::client::NOT_FOUND;
use ferrymq_amqp::codec::Method;
use ferrymq_message::{Table, TableBuf, Value};
use ferrymq_net::ClientTls;
use serde::{Deserialize, Serialize};

use super::end::AmqpEnd;
use super::uri::AmqpUri;
use crate::failure::Failure;
use crate::key::digest;
use crate::link::Link;

/// Marks a queue or an exchange as a link's own, which no policy federates.
pub(crate) const PURPOSE: &str = "x-internal-purpose";

/// All that it takes to delete the queue once its link has gone.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct OwnQueue {
    /// The URI has its password.
    uri: String,
    vhost: String,
    name: String,
    /// The exchange and the key that feed a shovel's queue.
    pub binding: Option<[String; 2]>,
    /// The link's own exchanges, which feed the queue of federation.
    pub exchanges: Vec<String>,
}

pub(crate) fn own_queue_arguments(purpose: &str) -> TableBuf {
    TableBuf::from_iter([(PURPOSE, Value::text(purpose))])
}

/// No other link of any broker has the name, and it stays the same if this broker is renamed.
pub(crate) fn own_queue_name(link: &Link, purpose: &str, exchange: &str, key: &str) -> String {
    const MAX_SHOWN_BYTES: usize = 180;
    let shown = &exchange[..exchange.floor_char_boundary(MAX_SHOWN_BYTES)];
    let broker = link.broker().catalog.cluster_id();
    format!("{purpose}: {shown} -> ferrymq-{broker} {}", digest([&*link.id, exchange, key]))
}

impl OwnQueue {
    pub(crate) fn new(uri: &AmqpUri, name: &str) -> Self {
        let (uri, vhost) = (uri.with_login().to_owned(), uri.vhost.clone());
        Self { uri, vhost, name: name.to_owned(), binding: None, exchanges: Vec::new() }
    }

    pub(crate) fn is_same(&self, other: &Self) -> bool {
        let place = |it: &Self| it.uri(&ClientTls::default()).ok().map(|it| it.to_string());
        self.name == other.name && place(self) == place(other)
    }

    pub(crate) fn is_at_one_of(&self, uris: &[AmqpUri]) -> bool {
        self.uri(&ClientTls::default())
            .is_ok_and(|own| uris.iter().any(|it| it.is_same_place(&own)))
    }

    /// For a link that has been deleted. The messages go with the queue.
    pub(crate) async fn delete(&self, link: &Link) -> Result<(), Failure> {
        let mut end = self.connect(link).await?;
        self.stop_feeding(&mut end).await?;
        end.delete_queue(&self.name).await?;
        _ = end.client.close().await;
        Ok(())
    }

    /// For a link that consumes from another queue by now. This one is deleted only if it is empty.
    pub(crate) async fn retire(&self, link: &Link) -> Result<(), Failure> {
        let (mut end, name) = (self.connect(link).await?, &self.name);
        match end.queue_depth(name).await {
            Err(failure) if failure.code == Some(NOT_FOUND) => {}
            Err(failure) => return Err(failure),
            // The link has only been given another address of the same broker.
            Ok(depth) if depth.consumers > 0 => {}
            Ok(_) => {
                self.stop_feeding(&mut end).await?;
                match end.queue_depth(name).await?.ready {
                    0 => end.delete_queue(name).await?,
                    left => link.note_error(&format_args!(
                        "{left} messages are left in its former queue '{name}' of {}",
                        end.name
                    )),
                }
            }
        }
        _ = end.client.close().await;
        Ok(())
    }

    fn uri(&self, tls: &ClientTls) -> Result<AmqpUri, Failure> {
        AmqpUri::parse(&self.uri, &self.vhost, tls).map_err(Failure::new)
    }

    async fn connect(&self, link: &Link) -> Result<AmqpEnd, Failure> {
        AmqpEnd::connect(link, slice::from_ref(&self.uri(&link.shared.settings.amqp_tls)?)).await
    }

    async fn stop_feeding(&self, end: &mut AmqpEnd) -> Result<(), Failure> {
        for exchange in &self.exchanges {
            end.delete_exchange(exchange).await?;
        }
        let Some([exchange, key]) = &self.binding else { return Ok(()) };
        let (destination, source) = (self.name.as_str().into(), exchange.into());
        match end
            .call(&Method::QueueUnbind { destination, source, key, arguments: Table::default() })
            .await
        {
            Err(failure) if failure.code == Some(NOT_FOUND) => Ok(()),
            outcome => outcome,
        }
    }
}
