//! `add_client`: a user with its permissions in one step, and how to connect as it.

use std::net::IpAddr;

use anyhow::Result;
use ferrymq_api::{BrokerSummary, ListenerInfo};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::Context;
use super::new_login::{NewLogin, authority};
use crate::output::{Formatter, print, print_json};

const TOPIC_EXCHANGE: &str = "amq.topic";

#[derive(clap::Args)]
pub(super) struct AddClient {
    #[command(flatten)]
    login: NewLogin,
    /// Keeps the user to this topic and those below it, such as sensors/kitchen
    #[arg(long, value_name = "PREFIX", value_parser = topic_prefix)]
    topic: Option<String>,
}

fn topic_prefix(text: &str) -> Result<String, &'static str> {
    let prefix = text.trim_end_matches("/#").trim_end_matches('/');
    if prefix.is_empty() || prefix.contains(['#', '+', '*']) {
        return Err("it must be the start of a topic, with no wildcard");
    }
    Ok(prefix.to_owned())
}

impl AddClient {
    pub(super) fn run(self, cx: &Context) -> Result<()> {
        let name = &self.login.username;
        let vhost = cx.existing_vhost()?;
        let password = self.login.password(cx)?;
        // An import is checked whole, and gives the narrower permissions first.
        cx.broker.post("/api/definitions", &self.definitions(vhost, &password))?;

        let shown = if self.login.is_password_made_up() { &password } else { "PASSWORD" };
        if cx.formatter == Formatter::Json {
            let made_up = self.login.is_password_made_up().then_some(&password);
            return print_json(&json!({ "user": name, "vhost": vhost, "password": made_up }));
        }
        print(match &self.topic {
            Some(prefix) => format!(
                "Added the user \"{name}\", who may use {prefix} and the topics below it. To \
                 subscribe, its MQTT client id must be \"{name}\" or start with \"{name}-\"."
            ),
            None => format!("Added the user \"{name}\", who may use all of the vhost \"{vhost}\"."),
        })?;
        self.login.print_if_made_up(&password)?;
        print("")?;
        let broker: BrokerSummary = cx.broker.read("/api/overview")?;
        let (open, closed): (Vec<_>, _) = broker.own_listeners().partition(|it| !it.in_realm);
        open.iter().filter_map(|it| self.way_to_connect(it, vhost, shown)).try_for_each(print)?;
        if !closed.is_empty() {
            print(
                "The listeners of mosquitto.conf take no accounts. Add their users with mosquitto_passwd.",
            )?;
        }
        Ok(())
    }

    fn definitions(&self, vhost: &str, password: &str) -> Value {
        let user = &self.login.username;
        let mut all = json!({ "users": [{ "name": user, "password": password, "tags": [] }] });
        let Some(prefix) = &self.topic else {
            all["permissions"] = json!([
                { "user": user, "vhost": vhost, "configure": ".*", "write": ".*", "read": ".*" }
            ]);
            return all;
        };
        // Another client's queue would bring that client's topics along.
        let own = regex::escape(user);
        let queues = format!(r"^(mqtt|stomp)-subscription-{own}(-|qos[01]$)|^amq\.gen-");
        let with_exchange = format!("{queues}|^{}$", regex::escape(TOPIC_EXCHANGE));
        all["permissions"] = json!([{
            "user": user, "vhost": vhost,
            "configure": queues, "write": with_exchange, "read": with_exchange,
        }]);
        let keys = format!(r"^{}(\.|$)", regex::escape(&prefix.replace('/', ".")));
        all["topic_permissions"] = json!([{
            "user": user, "vhost": vhost, "exchange": TOPIC_EXCHANGE, "write": keys, "read": keys,
        }]);
        all
    }

    fn way_to_connect(
        &self,
        listener: &ListenerInfo,
        vhost: &str,
        password: &str,
    ) -> Option<String> {
        let ListenerInfo { ip_address, tls, path, .. } = listener;
        let (host, authority) = authority(listener);
        let secure = if *tls { "s" } else { "" };
        let (title, way) = match listener.protocol.trim_end_matches("/ssl") {
            "mqtt" => ("MQTT", self.mosquitto_pub(&host, listener, vhost, password)?),
            "amqp" => {
                let [user, vhost] = [&self.login.username, vhost]
                    .map(|it| utf8_percent_encode(it, NON_ALPHANUMERIC));
                ("AMQP", format!("amqp{secure}://{user}:{password}@{authority}/{vhost}"))
            }
            "stomp" => ("STOMP", format!("{authority}{}", if *tls { " (TLS)" } else { "" })),
            "http/web-mqtt" | "https/web-mqtt" => {
                ("Web MQTT", format!("ws{secure}://{authority}{path}"))
            }
            "http/web-stomp" | "https/web-stomp" => {
                ("Web STOMP", format!("ws{secure}://{authority}{path}"))
            }
            _ => return None,
        };
        let reach =
            if IpAddr::is_loopback(ip_address) { "   # from this machine only" } else { "" };
        Some(format!("  {title:<11}{way}{reach}"))
    }

    fn mosquitto_pub(
        &self,
        host: &str,
        listener: &ListenerInfo,
        vhost: &str,
        password: &str,
    ) -> Option<String> {
        let name = &self.login.username;
        let login = if vhost == "/" { name.clone() } else { format!("{vhost}:{name}") };
        let topic = format!("{}/hello", self.topic.as_ref().unwrap_or(name));
        let port = listener.port.to_string();
        let mut words = vec!["mosquitto_pub", "-h", host, "-p", &port, "-i", name, "-u", &login];
        words.extend(["-P", password, "-t", &topic, "-m", "hi"]);
        words.extend(listener.tls.then_some("--tls-use-os-certs"));
        shlex::try_join(words).ok()
    }
}
