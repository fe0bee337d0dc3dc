//! The heart-beats that a CONNECT asks for, and what comes of them.

use std::time::Duration;

use ferrymq_net::Heartbeat;

use crate::error::Error;
use crate::parser::number;

/// A client may miss two.
const BEATS_TO_SILENCE: u32 = 3;

/// The intervals are in whole seconds, as RabbitMQ grants them. Zero stands for none.
#[derive(Debug, Clone, Copy)]
pub struct HeartBeats {
    pub from_client: Duration,
    to_client: Duration,
}

impl HeartBeats {
    /// Reads CONNECT's `heart-beat`.
    pub fn asked(header: Option<&str>) -> Result<Self, Error> {
        let both = header.unwrap_or("0,0").split_once(',');
        let (sends, wants) = both.ok_or_else(|| {
            Error::invalid_value("heart-beat", "two numbers with a comma between")
        })?;
        let interval = |text: &str| {
            let millis: u64 = number::<u32>("heart-beat", text.as_bytes())?.into();
            Ok::<_, Error>(Duration::from_secs((millis / 1000).max(millis.min(1))))
        };
        Ok(Self { from_client: interval(sends)?, to_client: interval(wants)? })
    }

    /// Returns CONNECTED's `heart-beat`.
    pub fn granted(self) -> String {
        format!("{},{}", self.to_client.as_millis(), self.from_client.as_millis())
    }

    pub fn deadlines(self) -> Heartbeat {
        Heartbeat {
            send_every: Some(self.to_client / 2).filter(|it| !it.is_zero()),
            silence_limit: Some(self.from_client * BEATS_TO_SILENCE).filter(|it| !it.is_zero()),
        }
    }
}
