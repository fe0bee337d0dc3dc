//! Finding a cluster in NATS or founding one, and looking at the servers' settings.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use crate::Error;
use crate::nats::{Nats, Patience, Trouble};
use crate::stream::{NO_STREAM, Stream};

/// Of the streams' records and of the frames between nodes.
const FORMAT: &str = "1";
const MONITORING_TIMEOUT: Duration = Duration::from_secs(2);

/// What never changes about a cluster. It is in the metadata of the catalogue's stream.
pub(crate) struct Charter {
    pub id: String,
    pub shards: u16,
}

impl Charter {
    /// A node that has a cluster of its `own` never founds another: its streams may only be out of reach.
    pub(crate) async fn find(
        nats: &Nats,
        own: Option<&str>,
        proposed: Self,
    ) -> Result<Self, Error> {
        let mut patience = Patience::with_first_reminder(Duration::from_secs(3));
        loop {
            let trouble = match Stream::catalogue(nats).try_info().await {
                Ok(info) => return Self::read(&info.config["metadata"], own),
                Err(trouble) if trouble.err_code == NO_STREAM && own.is_none() => {
                    proposed.found(nats).await.err()
                }
                Err(trouble) => Some(trouble),
            };
            if let Some(trouble) = trouble {
                patience.pause("find the cluster on three servers with JetStream", trouble).await;
            }
        }
    }

    fn read(metadata: &Value, own: Option<&str>) -> Result<Self, Error> {
        let field =
            |name: &str| metadata[name].as_str().unwrap_or_default().escape_debug().to_string();
        let (id, format) = (field("ferrymq.cluster"), field("ferrymq.format"));
        let shards = field("ferrymq.shards").parse().ok().filter(|it| *it > 0 && format == FORMAT);
        match own {
            Some(own) if own != id => Err(Error::Stranger { own: own.to_owned(), found: id }),
            _ => Ok(Self { id, shards: shards.ok_or(Error::Format(format))? }),
        }
    }

    /// The catalogue comes last, so whoever finds that finds the rest. Of rival founders the first wins.
    async fn found(&self, nats: &Nats) -> Result<(), Trouble> {
        Stream::leases(nats).create(json!({"discard": "old", "max_msgs": 1000})).await?;
        let create = async |number| Stream::shard(nats, number).create(json!({})).await;
        stream::iter(0..self.shards).map(create).buffer_unordered(4).try_collect::<()>().await?;
        let metadata = json!({
            "ferrymq.cluster": self.id,
            "ferrymq.format": FORMAT,
            "ferrymq.shards": self.shards.to_string(),
        });
        Stream::catalogue(nats).create(json!({"metadata": metadata})).await
    }
}

/// A client of NATS cannot see how a server syncs, but its monitoring endpoint says.
pub fn warn_of_lax_syncing(monitoring: &[String]) {
    let config = ureq::Agent::config_builder().proxy(None).max_redirects(0);
    let agent = config.timeout_global(Some(MONITORING_TIMEOUT)).build().new_agent();
    for server in monitoring {
        let page = agent
            .get(format!("{server}/jsz"))
            .call()
            .and_then(|mut it| it.body_mut().read_to_vec());
        match page.map(|it| serde_json::from_slice::<Value>(&it)) {
            Ok(Ok(page)) if page["config"]["sync_always"] == true => {}
            Ok(Ok(_)) => tracing::warn!(
                server,
                "this NATS server does not sync always, so a power cut can lose what was \
                 acknowledged; set jetstream {{ sync_interval: always }}"
            ),
            _ => tracing::warn!(server, "cannot see how this NATS server syncs"),
        }
    }
}
