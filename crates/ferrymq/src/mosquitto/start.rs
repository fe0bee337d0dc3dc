//! What a start does for Mosquitto's settings, before any listener opens.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use ferrymq_access::{Principal, Realms};
use ferrymq_broker::{Broker, Gateway};
use ferrymq_catalog::MQTT_SUBSCRIPTION;
use ferrymq_message::{TableBuf, Value};
use ferrymq_mqtt::mosquitto_db::{self, Database, ImportSettings};
use ferrymq_queue::{ApplyTo, Policy, PolicyKind};

use super::settings::Mosquitto;
use crate::config::Config;
use crate::text::{self, is_there};

/// The operator policy that stands for `max_queued_messages` and `max_queued_bytes`.
const LIMITS_POLICY: &str = "mosquitto.conf";
/// The global parameter that names the database which has been imported.
const IMPORTED_PARAMETER: &str = "imported_mosquitto_db";
/// Mosquitto has had all of it in memory too.
const MAX_DATABASE_BYTES: u64 = 32 << 30;

pub(crate) async fn prepare(config: &Config, broker: &Arc<Broker>) -> Result<()> {
    let Config { mosquitto, mqtt, .. } = config;
    let operator = Principal::operator();
    if mosquitto.is_on && !broker.catalog.has_vhost(&mqtt.vhost) {
        broker
            .administer(&operator)?
            .put_vhost(&mqtt.vhost, |it| Ok(it.unwrap_or_default()))
            .await?;
    }
    let is_imported = broker.catalog.parameter(IMPORTED_PARAMETER, |_| Some(())).is_some();
    if let Some(path) = mosquitto.database().filter(|it| !is_imported && is_there(it)) {
        // A limit may have been set since Mosquitto queued the messages, and must not drop them now.
        set_limits(&Mosquitto::default(), &mqtt.vhost, broker).await?;
        import(&path, config, broker).await?;
        // The parameter is logged last, so an import that a crash cuts short is made again.
        let name = path.to_string_lossy();
        broker
            .administer(&operator)?
            .set_parameter(IMPORTED_PARAMETER, Some(Value::text(&name)))
            .await?;
    }
    if mosquitto.is_on {
        set_limits(mosquitto, &mqtt.vhost, broker).await?;
    }
    Ok(())
}

/// Reads the database as a first start would.
pub(crate) fn check_database(mosquitto: &Mosquitto) -> Result<()> {
    let Some(path) = mosquitto.database().filter(|it| is_there(it)) else { return Ok(()) };
    parse(&path, &text::read_bytes(&path, MAX_DATABASE_BYTES)?).map(drop)
}

async fn import(path: &Path, config: &Config, broker: &Arc<Broker>) -> Result<()> {
    let bytes = text::read_bytes(path, MAX_DATABASE_BYTES)?;
    let database = parse(path, &bytes)?;
    let report = mosquitto_db::import(broker, &database, config).await;
    let report = report.with_context(|| format!("cannot import {}", path.display()))?;
    tracing::info!(file = ?path, outcome = ?report.to_string(), "imported Mosquitto's data");
    Ok(())
}

impl ImportSettings for Config {
    fn vhost(&self) -> &str {
        &self.mqtt.vhost
    }

    fn max_session_expiry(&self) -> u32 {
        self.mqtt.max_session_expiry
    }

    fn realm_of_port(&self, port: u16) -> Option<Arc<str>> {
        let mosquitto = &self.mosquitto;
        if !mosquitto.is_per_listener {
            return Some(Realms::SHARED.into());
        }
        let mut on_port = mosquitto.listeners.iter().filter(|it| it.port() == port);
        on_port.next().filter(|_| on_port.next().is_none()).map(|it| mosquitto.realm_of(it))
    }

    fn is_bridge(&self, client_id: &str) -> bool {
        client_id.starts_with("local.")
            || self
                .links
                .bridges
                .values()
                .any(|it| it.local_client_id.as_deref() == Some(client_id))
    }
}

fn parse<'a>(path: &Path, bytes: &'a [u8]) -> Result<Database<'a>> {
    Database::read(bytes).map_err(|damage| {
        anyhow!(
            "cannot import {}: {damage}. Nothing of it is imported; restore the file, or move it \
             away to start without its data",
            path.display()
        )
    })
}

async fn set_limits(mosquitto: &Mosquitto, vhost: &str, broker: &Broker) -> Result<()> {
    let limits = [
        ("max-length", mosquitto.max_queued_messages),
        ("max-length-bytes", mosquitto.max_queued_bytes),
    ];
    let limits = limits.into_iter().filter_map(|(key, it)| Some((key, Value::Integer(it?.into()))));
    let mut definition = TableBuf::from_iter(limits);
    let mut gateway =
        Gateway::for_request(broker, Principal::operator(), vhost, "import", Arc::default())?;
    let kind = PolicyKind::Operator;
    if definition.is_empty() {
        gateway.topology(|it| it.clear_policy(kind, LIMITS_POLICY)).await?;
        return Ok(());
    }
    definition.push("overflow", Value::text("drop-new"));
    let pattern = format!("^{MQTT_SUBSCRIPTION}");
    let policy =
        Policy::new(kind, LIMITS_POLICY, &pattern, ApplyTo::Queues, 0, definition.as_table())?;
    gateway.topology(|it| it.set_policy(policy)).await?;
    Ok(())
}
