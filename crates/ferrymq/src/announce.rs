//! What a broker says when it is ready, and when it stops.

use std::io::{self, Write};
use std::path::Path;

use ferrymq_broker::{Broker, Settings};
use ferrymq_ctl::DataDir;
use sd_notify::NotifyState;

use crate::node::{Node, Setup};
use crate::service::Service;
use crate::{listeners, logging};

/// Tools that start RabbitMQ, such as Testcontainers, wait for these words in its log.
const STARTUP_COMPLETE: &str = "Server startup complete";

pub(crate) fn ready(node: &Node, broker: &Broker) {
    let Setup { config, data_dir, .. } = &node.setup;
    let version = env!("CARGO_PKG_VERSION");
    if !broker.logins.is_guest_loopback_only() && broker.logins.has_guest_login() {
        tracing::warn!(
            "the login guest/guest exists, and anyone who can reach this machine, and any web page \
             open on it, can use it; close it with: ferrymq change_password guest NEW_PASSWORD{}",
            folder_option(data_dir)
        );
    }
    warn_of_ignored_defaults(broker, data_dir);
    tell_systemd(NotifyState::Ready);
    let endpoints = node.endpoints();
    if config.log.allows_banner() {
        let table = listeners::table(config, endpoints);
        let has_console = node.endpoints().iter().any(|it| it.service == Service::Management);
        let hint = if config.mosquitto.is_on && !has_console {
            format!(
                "For the web console, run: ferrymq open_console NAME{}\n",
                folder_option(data_dir)
            )
        } else {
            String::new()
        };
        let data_dir = data_dir.display();
        tracing::info!(version, "ready");
        tracing::info!("{STARTUP_COMPLETE}");
        // A terminal shows the table below the lines of the start.
        logging::flush();
        // Nobody may be reading this, and that is no reason to stop.
        _ = write!(
            io::stdout(),
            "FerryMQ {version} is ready, with its data in {data_dir}\n\n{table}\n{hint}"
        );
    } else {
        for endpoint in endpoints {
            let service = endpoint.service.info().name;
            let at = endpoint.location(config);
            tracing::info!(service, at, "listening");
        }
        tracing::info!(version, data_dir = %data_dir.display(), "ready");
        tracing::info!("{STARTUP_COMPLETE}");
    }
}

/// Whoever changes these settings later expects a change, and finds only a login that fails.
fn warn_of_ignored_defaults(broker: &Broker, data_dir: &Path) {
    let Settings { default_user: user, default_password, default_vhost, .. } = &*broker.settings;
    let stock = Settings::default();
    let when = "only for a new data folder without load_definitions";
    let option = folder_option(data_dir);
    if broker.settings.login.uses_accounts()
        && (user, default_password) != (&stock.default_user, &stock.default_password)
        && !broker.logins.has_login(user, default_password.as_bytes())
    {
        let verb = if broker.catalog.user(user).is_some() { "change_password" } else { "add_user" };
        tracing::warn!(
            ?user,
            "default_user and default_pass count {when}, and are no login here; \
             to make them one, run: ferrymq {verb} USER{option}"
        );
    }
    if *default_vhost != stock.default_vhost && !broker.catalog.has_vhost(default_vhost) {
        tracing::warn!(
            vhost = ?default_vhost,
            "default_vhost is made {when}; to make it now, run: ferrymq add_vhost NAME{option}"
        );
    }
}

pub(crate) fn stopping() {
    tracing::info!("stopping");
    tell_systemd(NotifyState::Stopping);
}

fn tell_systemd(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}

/// What another shell needs to reach this broker, where the broker's environment may be unset.
fn folder_option(data_dir: &Path) -> String {
    let is_found = std::env::var_os("FERRYMQ_DATA_DIR").is_none()
        && DataDir::default().to_operate().is_ok_and(|usual| usual == data_dir);
    if is_found {
        return String::new();
    }
    let path = std::path::absolute(data_dir).unwrap_or_else(|_| data_dir.to_owned());
    let path = path.to_string_lossy();
    shlex::try_quote(&path).map(|path| format!(" --data-dir {path}")).unwrap_or_default()
}
