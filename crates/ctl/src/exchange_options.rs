//! The exchange that `publish` and `tail` work on.

use ferrymq_message::topic;

#[derive(clap::Args)]
pub(crate) struct ExchangeOptions {
    /// An exchange, on which the key is taken as it is [default: amq.topic, where / stands for .
    /// and + for *]
    #[arg(short, long, value_name = "NAME")]
    exchange: Option<String>,
    /// The virtual host
    #[arg(short = 'p', long, default_value = "/")]
    pub vhost: String,
}

impl ExchangeOptions {
    /// The exchange, under its name in the API, and the routing or binding key on it.
    pub(crate) fn route(&self, key: &str) -> (&str, String) {
        match self.exchange.as_deref() {
            None => ("amq.topic", topic::to_key(key)),
            Some("") => (DEFAULT_EXCHANGE, key.to_owned()),
            Some(exchange) => (exchange, key.to_owned()),
        }
    }

    pub(crate) fn missing(&self, exchange: &str) -> String {
        format!("there is no exchange '{exchange}' in vhost '{}'", self.vhost)
    }
}

pub(crate) const DEFAULT_EXCHANGE: &str = "amq.default";
