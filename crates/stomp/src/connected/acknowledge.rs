//! ACK and NACK. A message's id names its subscription and its serial, so nothing is kept here.

use ferrymq_queue::Outcome;

use super::Connected;
use super::deliver::RETAINED_MARK;
use super::subscriptions::{AckMode, Tag};
use crate::Version;
use crate::error::Error;
use crate::parser::Frame;

impl Connected {
    pub(super) fn acknowledge(&mut self, frame: &Frame, outcome: Outcome) -> Result<(), Error> {
        let command = frame.command_name();
        let [header, other] =
            if self.version == Version::V1_2 { ["id", "message-id"] } else { ["message-id", "id"] };
        let id = frame.get(header).or(frame.get(other));
        let id = id.ok_or_else(|| {
            Error::new(
                "Missing header",
                format_args!("\"{command}\" must include the \"{header}\" header\n"),
            )
        })?;
        let invalid = || {
            Error::new(
                "Invalid header",
                format_args!("\"{command}\" must include a valid \"{header}\" header\n"),
            )
        };
        let (tag, session, serial) = split_id(id).ok_or_else(invalid)?;
        let consumer = self
            .subscriptions
            .by_tag
            .get(&Tag(tag.to_vec()))
            .filter(|_| session == self.session.as_bytes());
        let &consumer = consumer.ok_or_else(|| {
            Error::new(
                "Subscription not found",
                format_args!(
                    "Message with id \"{}\" has no subscription",
                    String::from_utf8_lossy(id)
                ),
            )
        })?;
        let transaction = self.transactions.named_by(frame)?;
        // A retained message is in no queue, so there is nothing to settle.
        if serial.starts_with(RETAINED_MARK) {
            return Ok(());
        }
        let serial: u64 = serial.parse().map_err(|_| invalid())?;
        let is_cumulative = self.subscriptions.by_consumer[&consumer].mode == AckMode::Client;
        let serials = if is_cumulative { 0 } else { serial }..serial.saturating_add(1);
        match transaction {
            Some(open) => open.settle(consumer, serials, outcome)?,
            None => {
                if frame.get("receipt").is_some() {
                    self.gateway.make_settlements_strict();
                }
                self.gateway.settle(consumer, serials, outcome);
            }
        }
        Ok(())
    }
}

/// Splits from the right, since a tag may have the separator in it.
fn split_id(id: &[u8]) -> Option<(&[u8], &[u8], &str)> {
    let split = |text| memchr::memmem::rfind(text, b"@@").map(|at| (&text[..at], &text[at + 2..]));
    let (rest, serial) = split(id)?;
    let (tag, session) = split(rest)?;
    Some((tag, session, str::from_utf8(serial).ok()?))
}
