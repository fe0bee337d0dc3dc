//! SIGHUP, which takes up new passwords, rules and certificates.

use std::future::pending;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use ferrymq_broker::Broker;
use ferrymq_management::Node as _;
use tokio::signal::unix::Signal;
use tokio::task::spawn_blocking;

use super::realms;
use crate::config::{Config, ConfigFile, OpenMqSources};
use crate::node::Node;

/// This never ends. With other settings than Mosquitto's it does nothing.
pub(crate) async fn on_each(
    mut hangups: Signal,
    file: ConfigFile,
    node: &Arc<Node>,
    broker: &Arc<Broker>,
) -> ! {
    while node.setup.config.mosquitto.is_on && hangups.recv().await.is_some() {
        let (file, node, broker) = (file.clone(), node.clone(), broker.clone());
        _ = spawn_blocking(move || reload(&file, &node, &broker)).await;
    }
    pending().await
}

fn reload(file: &ConfigFile, node: &Node, broker: &Broker) {
    // Asking for the certificates reads their files, and logs those that have changed.
    let certificates = node.certificates().len();
    match reload_realms(file, broker) {
        Ok((files, disconnected)) => tracing::info!(
            ?files,
            certificates,
            disconnected,
            "reloaded passwords, rules and certificates; other settings need a restart"
        ),
        Err(error) => {
            let cause = format!("{error:#}");
            tracing::error!(
                ?cause,
                "cannot reload; the passwords and rules of before stay in force"
            );
        }
    }
}

/// Returns what the files hold, and how many clients have lost their logins.
fn reload_realms(file: &ConfigFile, broker: &Broker) -> Result<(String, usize)> {
    let old = broker.catalog.read().realms().cloned().unwrap_or_default();
    let (config, _) = Config::load(file, &OpenMqSources::default(), &file.environment()?)?;
    let new =
        realms::read(&config, Some(&old))?.context("the settings are no longer Mosquitto's")?;
    ensure!(
        new.vhost == old.vhost && new.by_name.keys().eq(old.by_name.keys()),
        "the listeners or per_listener_settings have changed, which takes a restart"
    );
    Ok((realms::describe(&new), broker.set_realms(&new)))
}
