//! `ferrymq tail`: watches messages go by, and takes none from anyone.

use std::io::{self, Write};

use anyhow::{Context, Result, bail};
use ferrymq_api::{Dropped, MessageSummary, PayloadEncoding};
use http_body_util::BodyExt;
use hyper::Request;
use serde::Deserialize;
use serde_json::Value;

use crate::exchange_options::ExchangeOptions;
use crate::http::{if_found, path};
use crate::output::{Formatter, Printable, print_json, remark};
use crate::wait::RUNTIME;
use crate::{Control, DataDir};

#[derive(clap::Args)]
pub struct Options {
    /// A binding key or MQTT filter
    #[arg(default_value = "#")]
    key: String,
    /// Ends after so many messages
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// json gives one object to a line, with the properties
    #[arg(long, value_name = "NAME", default_value = "pretty_table", ignore_case = true)]
    formatter: Formatter,
    #[command(flatten)]
    exchange_options: ExchangeOptions,
}

impl Options {
    pub fn run(&self, data_dir: &DataDir) -> Result<()> {
        let broker = Control::new(&data_dir.to_operate()?);
        let (exchange, key) = self.exchange_options.route(&self.key);
        let path =
            path!("/control/tail/{}/{}?key={}", &self.exchange_options.vhost, exchange, &key);
        let mut body = if_found(broker.open(Request::get(path), Vec::new()))?
            .with_context(|| self.exchange_options.missing(exchange))?;
        remark(format_args!("Watching {key} on {exchange} ..."));
        let mut line = Vec::new();
        let mut shown = 0;
        while let Some(Ok(frame)) = RUNTIME.block_on(body.frame()) {
            for piece in frame.into_data().unwrap_or_default().split_inclusive(|it| *it == b'\n') {
                line.extend_from_slice(piece);
                if line.ends_with(b"\n") {
                    shown += u64::from(self.show(&serde_json::from_slice(&line)?)?);
                    line.clear();
                }
                if self.count == Some(shown) {
                    return Ok(());
                }
            }
        }
        bail!("the broker stopped, or deleted the queue of this command")
    }

    /// Tells whether the item was a message.
    fn show(&self, item: &Value) -> Result<bool> {
        if let Ok(Dropped { dropped }) = Dropped::deserialize(item) {
            remark(format_args!("{dropped} message(s) went by too fast to show."));
            return Ok(false);
        }
        let MessageSummary { content, topic } = MessageSummary::deserialize(item)?;
        let name = Printable(if self.key.contains('/') { topic } else { content.routing_key });
        let is_base64 = content.payload_encoding == PayloadEncoding::Base64;
        let encoding = if is_base64 { "base64:" } else { "" };
        let payload = Printable(content.payload);
        match self.formatter {
            Formatter::Json => print_json(item)?,
            Formatter::PrettyTable => writeln!(io::stdout(), "{name}  {encoding}{payload}")?,
            Formatter::Table => writeln!(io::stdout(), "{name}\t{encoding}{payload}")?,
        }
        Ok(true)
    }
}
