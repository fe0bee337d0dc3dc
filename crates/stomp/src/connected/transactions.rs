//! BEGIN, COMMIT and ABORT.

use std::collections::HashMap;
use std::ops::Range;

use ferrymq_broker::{Gateway, Transaction};
use ferrymq_message::Limits;
use ferrymq_queue::{ConsumerId, Outcome};

use crate::error::Error;
use crate::parser::Frame;

/// The settings may give another limit.
const MAX_OPEN: usize = 100;
/// The core limits a transaction's messages. These limit its acknowledgements and its receipts.
const MAX_SETTLEMENTS: usize = 100_000;
const MAX_RECEIPT_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(super) struct Transactions {
    open: HashMap<Box<[u8]>, OpenTransaction>,
    /// Ended subscriptions, whose messages an open transaction may have acknowledged.
    cancelled: Vec<ConsumerId>,
}

#[derive(Default)]
pub(super) struct OpenTransaction {
    pub transaction: Transaction,
    /// A SEND's receipt says that the message is safe, so it waits for the commit.
    receipts: Vec<Vec<u8>>,
    receipt_bytes: usize,
}

impl OpenTransaction {
    pub(super) fn defer(&mut self, receipt: Vec<u8>) -> Result<(), Error> {
        self.receipt_bytes += receipt.len();
        self.receipts.push(receipt);
        within_limit(self.receipt_bytes, MAX_RECEIPT_BYTES, "bytes of receipts in one transaction")
    }

    pub(super) fn settle(
        &mut self,
        consumer: ConsumerId,
        serials: Range<u64>,
        outcome: Outcome,
    ) -> Result<(), Error> {
        self.transaction.settle(consumer, serials, outcome);
        within_limit(
            self.transaction.settlements(),
            MAX_SETTLEMENTS,
            "acknowledgements in one transaction",
        )
    }
}

impl Transactions {
    pub(super) fn begin(&mut self, frame: &Frame, limits: &Limits) -> Result<(), Error> {
        let name = required_name(frame)?;
        if self.open.contains_key(name) {
            return Err(Error::new(
                "Bad transaction",
                format_args!("Transaction \"{}\" is open already\n", String::from_utf8_lossy(name)),
            ));
        }
        self.open.insert(name.into(), OpenTransaction::default());
        within_limit(
            self.open.len(),
            limits.open_transactions.unwrap_or(MAX_OPEN),
            "open transactions",
        )
    }

    /// The transaction that the frame is part of, if any.
    #[inline]
    pub(super) fn named_by(
        &mut self,
        frame: &Frame,
    ) -> Result<Option<&mut OpenTransaction>, Error> {
        frame
            .get("transaction")
            .map(|name| self.open.get_mut(name).ok_or_else(|| unknown(name)))
            .transpose()
    }

    /// Returns the receipts of the transaction's SENDs.
    pub(super) async fn commit(
        &mut self,
        frame: &Frame<'_>,
        gateway: &mut Gateway,
    ) -> Result<Vec<Vec<u8>>, Error> {
        let OpenTransaction { transaction, receipts, .. } = self.take(frame)?;
        gateway.commit_all_or_none(transaction).await?;
        self.close_cancelled(gateway);
        Ok(receipts)
    }

    pub(super) fn abort(&mut self, frame: &Frame, gateway: &mut Gateway) -> Result<(), Error> {
        gateway.roll_back(self.take(frame)?.transaction);
        self.close_cancelled(gateway);
        Ok(())
    }

    /// Cancels a consumer now, and releases it once no open transaction has acknowledged anything.
    pub(super) fn close_when_idle(&mut self, consumer: ConsumerId, gateway: &mut Gateway) {
        gateway.cancel(consumer);
        self.cancelled.push(consumer);
        self.close_cancelled(gateway);
    }

    fn close_cancelled(&mut self, gateway: &mut Gateway) {
        if self.open.values().all(|open| open.transaction.settlements() == 0) {
            for consumer in self.cancelled.drain(..) {
                gateway.close_consumer(consumer);
            }
        }
    }

    fn take(&mut self, frame: &Frame) -> Result<OpenTransaction, Error> {
        let name = required_name(frame)?;
        self.open.remove(name).ok_or_else(|| unknown(name))
    }
}

fn required_name<'a>(frame: &'a Frame) -> Result<&'a [u8], Error> {
    frame.get("transaction").ok_or_else(|| {
        Error::new(
            "Missing transaction",
            format_args!("\"{}\" must include a 'transaction' header\n", frame.command_name()),
        )
    })
}

fn unknown(name: &[u8]) -> Error {
    Error::new(
        "Bad transaction",
        format_args!("Invalid transaction identifier: \"{}\"\n", String::from_utf8_lossy(name)),
    )
}

fn within_limit(count: usize, limit: usize, what: &str) -> Result<(), Error> {
    if count > limit {
        return Err(Error::new(
            "Bad transaction",
            format_args!("A connection may have {limit} {what}.\n"),
        )
        .fatal());
    }
    Ok(())
}
