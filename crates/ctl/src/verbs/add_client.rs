//! `add_client`: a user with its permissions in one step, and how to connect as it.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Result, anyhow};
use base64::prelude::*;
use ferrymq_api::{BrokerSummary, ListenerInfo};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::Context;
use crate::http::{if_found, path};
use crate::invocation::Exit;
use crate::output::{Formatter, print, print_json};
use crate::password;

const TOPIC_EXCHANGE: &str = "amq.topic";
/// The random bytes in a password that is made up.
const PASSWORD_BYTES: usize = 18;

#[derive(clap::Args)]
pub(super) struct AddClient {
    username: String,
    /// If left out, one is made up and printed. With -, it is asked for or read from standard input
    password: Option<String>,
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
        let name = &self.username;
        let vhost = cx.existing_vhost()?;
        if name.is_empty() {
            return Err(Exit::BadData.because("A user needs a name"));
        }
        if if_found(cx.broker.get(path!("/api/users/{}", name)))?.is_some() {
            return Err(Exit::Software.because(format!("User \"{name}\" already exists")));
        }
        let password = match self.password.as_deref() {
            None => made_up_password()?,
            Some("-") => password::read()?,
            Some(given) => given.to_owned(),
        };
        // An import is checked whole, and gives the narrower permissions first.
        cx.broker.post("/api/definitions", &self.definitions(vhost, &password))?;

        let shown = if self.password.is_none() { &password } else { "PASSWORD" };
        if cx.formatter == Formatter::Json {
            let made_up = self.password.is_none().then_some(&password);
            return print_json(&json!({ "user": name, "vhost": vhost, "password": made_up }));
        }
        print(match &self.topic {
            Some(prefix) => format!(
                "Added the user \"{name}\", who may use {prefix} and the topics below it. To \
                 subscribe, its MQTT client id must be \"{name}\" or start with \"{name}-\"."
            ),
            None => format!("Added the user \"{name}\", who may use all of the vhost \"{vhost}\"."),
        })?;
        if self.password.is_none() {
            print(format_args!("Its password is {password} and cannot be shown again."))?;
        }
        print("")?;
        let broker: BrokerSummary = cx.broker.read("/api/overview")?;
        let ways = broker.own_listeners().filter_map(|it| self.way_to_connect(it, vhost, shown));
        ways.into_iter().try_for_each(print)
    }

    fn definitions(&self, vhost: &str, password: &str) -> Value {
        let user = &self.username;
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
        let ListenerInfo { ip_address, port, tls, path, .. } = listener;
        let (host, authority) = if ip_address.is_unspecified() {
            let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
            (host.clone(), format!("{host}:{port}"))
        } else {
            (ip_address.to_string(), SocketAddr::new(*ip_address, *port).to_string())
        };
        let secure = if *tls { "s" } else { "" };
        let (title, way) = match listener.protocol.trim_end_matches("/ssl") {
            "mqtt" => ("MQTT", self.mosquitto_pub(&host, listener, vhost, password)?),
            "amqp" => {
                let [user, vhost] =
                    [&self.username, vhost].map(|it| utf8_percent_encode(it, NON_ALPHANUMERIC));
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
        let name = &self.username;
        let login = if vhost == "/" { name.clone() } else { format!("{vhost}:{name}") };
        let topic = format!("{}/hello", self.topic.as_ref().unwrap_or(name));
        let port = listener.port.to_string();
        let mut words = vec!["mosquitto_pub", "-h", host, "-p", &port, "-i", name, "-u", &login];
        words.extend(["-P", password, "-t", &topic, "-m", "hi"]);
        words.extend(listener.tls.then_some("--tls-use-os-certs"));
        shlex::try_join(words).ok()
    }
}

/// It has only characters that a URL and a shell take as they are, and starts with no dash.
fn made_up_password() -> Result<String> {
    let mut bytes = [0; PASSWORD_BYTES];
    getrandom::fill(&mut bytes).map_err(|error| anyhow!("cannot get random bytes: {error}"))?;
    Ok(BASE64_URL_SAFE.encode(bytes).replace('-', "_"))
}
