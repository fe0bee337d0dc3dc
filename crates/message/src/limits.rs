//! The limits on what one client may send or hold that all protocols share. `docs/limits.md`
//! has these and all others.

use crate::refusal::{Refusal, RefusalKind};

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// The size of a message's properties and headers together.
    pub header_bytes: usize,
    pub headers: usize,
    pub nesting: Nesting,
    /// The levels of an MQTT topic or filter.
    pub topic_levels: usize,
    /// The consumers of one connection, with its unacknowledged gets.
    pub consumers: usize,
    /// The subscriptions of one MQTT session.
    pub subscriptions: usize,
    /// The open transactions of one connection. With `None` each protocol has its own limit.
    pub open_transactions: Option<usize>,
    /// The size of the messages in one connection's open transactions.
    pub transaction_bytes: usize,
}

/// How many levels each format may have.
#[derive(Debug, Clone, Copy)]
pub struct Nesting {
    /// The levels of tables and arrays in a message's headers.
    pub tables: usize,
    /// The levels of parentheses, NOT and signs. Nothing else makes parsing or evaluation recurse.
    pub selectors: usize,
    pub json: usize,
    pub xml: usize,
}

impl Nesting {
    /// The most that the stack has room for. What is stored is read with these limits, whatever the
    /// settings are by then.
    pub const MAX: Self = Self { tables: 64, selectors: 50, json: 100, xml: 1000 };
}

impl Limits {
    /// AMQP carries properties in one frame of 128 KiB, and the broker may have headers to add.
    pub const MAX_HEADER_BYTES: usize = 122 << 10;

    /// Refuses a topic or a filter that has too many levels.
    pub fn check_levels(&self, topic: &str) -> Result<(), Refusal> {
        let max = self.topic_levels;
        if topic.len() >= max && crate::topic::levels(topic) > max {
            return Err(RefusalKind::PreconditionFailed
                .because(format_args!("a topic or filter may have {max} levels")));
        }
        Ok(())
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            header_bytes: Self::MAX_HEADER_BYTES,
            headers: 10_000,
            nesting: Nesting::MAX,
            topic_levels: 256,
            consumers: 1 << 20,
            subscriptions: 100_000,
            open_transactions: None,
            transaction_bytes: 256 << 20,
        }
    }
}
