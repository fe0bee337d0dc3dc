//! `ferrymq publish`: sends messages with no client library.

use std::ffi::OsString;
use std::io::{self, BufRead, Read};
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ferrymq_api::Published;
use ferrymq_message::Properties;
use serde_json::{Value, json};

use crate::control::LARGEST_REQUEST;
use crate::exchange_options::{DEFAULT_EXCHANGE, ExchangeOptions};
use crate::http::{if_found, path, typed};
use crate::output::remark;
use crate::{Control, DataDir};

#[derive(clap::Args)]
pub struct Options {
    /// A routing key or MQTT topic
    key: String,
    /// The body [default: standard input]
    #[arg(allow_negative_numbers = true)]
    message: Option<OsString>,
    /// The key is the name of a queue, which must exist
    #[arg(long, conflicts_with = "exchange")]
    queue: bool,
    /// Sends each line of standard input as a message
    #[arg(long, conflicts_with = "message")]
    lines: bool,
    /// Adds a header of text. It can be repeated
    #[arg(short = 'H', long, value_name = "NAME=VALUE", value_parser = header)]
    header: Vec<(String, String)>,
    /// Such as application/json
    #[arg(long, value_name = "TYPE")]
    content_type: Option<String>,
    /// Does not ask for the message to be stored
    #[arg(long)]
    transient: bool,
    #[command(flatten)]
    exchange_options: ExchangeOptions,
}

fn header(argument: &str) -> Result<(String, String), &'static str> {
    let (name, value) = argument.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

impl Options {
    pub fn run(&self, data_dir: &DataDir) -> Result<()> {
        let broker = Control::new(&data_dir.to_operate()?);
        let mut unrouted = 0;
        let mut send = |body: &[u8]| {
            self.send(&broker, body).map(|is_routed| unrouted += u64::from(!is_routed))
        };
        // Past this the request is refused, so there is no use in reading on.
        let input = || io::stdin().lock().take(LARGEST_REQUEST as u64);
        let mut body = Vec::new();
        if let Some(message) = &self.message {
            send(message.as_bytes())?;
        } else if self.lines {
            while input().read_until(b'\n', &mut body)? > 0 {
                let line = body.strip_suffix(b"\n").unwrap_or(&body);
                send(line.strip_suffix(b"\r").unwrap_or(line))?;
                body.clear();
            }
        } else {
            input().read_to_end(&mut body)?;
            send(&body)?;
        }
        if unrouted > 0 {
            remark(format_args!("No queue or subscriber was there for {unrouted} message(s)."));
        }
        Ok(())
    }

    /// Returns once the message is confirmed, and tells whether anything took it.
    fn send(&self, broker: &Control, body: &[u8]) -> Result<bool> {
        let (exchange, key) = if self.queue {
            (DEFAULT_EXCHANGE, self.key.clone())
        } else {
            self.exchange_options.route(&self.key)
        };
        let message = json!({
            "routing_key": key,
            "properties": self.properties(),
            "payload": BASE64_STANDARD.encode(body),
            "payload_encoding": "base64",
        });
        let vhost = &self.exchange_options.vhost;
        let path = path!("/api/exchanges/{}/{}/publish", vhost, exchange);
        let answer = if_found(broker.post(path, &message))?;
        let answer = answer.with_context(|| self.exchange_options.missing(exchange))?;
        let is_routed = typed::<Published>(answer)?.routed;
        ensure!(is_routed || !self.queue, "there is no queue '{key}' in vhost '{vhost}'");
        Ok(is_routed)
    }

    fn properties(&self) -> Value {
        let mode = if self.transient { Properties::TRANSIENT } else { Properties::PERSISTENT };
        let mut properties = json!({ "delivery_mode": mode });
        if !self.header.is_empty() {
            properties["headers"] = self.header.iter().cloned().collect();
        }
        if let Some(content_type) = &self.content_type {
            properties["content_type"] = json!(content_type);
        }
        properties
    }
}
