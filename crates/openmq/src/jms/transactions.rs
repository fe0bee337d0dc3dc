//! Local transactions and XA branches.
//!
//! A branch belongs to its connection until it is prepared, and from then on to the core, where
//! any connection of the same user can decide it.

use std::collections::HashMap;

use ferrymq_broker::Link;

use super::branches;
use super::connected::Connected;
use super::packet::Packet;
use super::reply::{Answer, Reply};
use crate::fault::{Fault, Status};
use crate::receivers::Work;

/// Unless the settings say otherwise.
const MAX_OPEN: usize = 65_536;
const XID_LEN: usize = 136;

/// The bits of `JMQXAFlags`.
const JOIN_OR_RESUME: i64 = 0x0020_0000 | 0x0800_0000;
const START_SCAN: i64 = 0x0100_0000;
const SUSPEND: i64 = 0x0200_0000;
const FAIL: i64 = 0x2000_0000;

#[derive(Default)]
pub(super) struct Transactions {
    open: HashMap<u64, Open>,
    by_xid: HashMap<Vec<u8>, u64>,
}

pub(super) struct Open {
    pub work: Work,
    /// Of a local one, unless a container runs it.
    session: Option<u64>,
    /// Empty for a local one.
    xid: Vec<u8>,
    has_ended: bool,
    /// Why it can only be rolled back.
    failure: Option<String>,
}

impl Open {
    pub(super) fn spoil(&mut self, reason: &str) {
        self.failure.get_or_insert_with(|| reason.to_owned());
    }
}

impl Transactions {
    pub(super) fn open(&mut self, id: u64) -> Result<&mut Open, Fault> {
        self.open.get_mut(&id).ok_or_else(unknown)
    }

    fn id_in(&self, packet: &Packet) -> Option<u64> {
        let id = if packet.body.is_empty() {
            packet.id_of("JMQTransactionID")
        } else {
            self.by_xid.get(packet.body).copied()
        };
        id.filter(|id| self.open.contains_key(id))
    }

    fn take(&mut self, id: u64) -> Option<Open> {
        self.open.remove(&id).inspect(|open| _ = self.by_xid.remove(&open.xid))
    }

    /// One that cannot commit stays, for the rollback that the client sends next.
    fn take_sound(&mut self, packet: &Packet, link: &mut Link) -> Result<Option<Open>, Fault> {
        let Some(id) = self.id_in(packet) else { return Ok(None) };
        let open = self.open(id)?;
        if let Err(refusal) = link.vet(&open.work.transaction) {
            open.spoil(&refusal.detail);
        }
        if let Some(reason) = &open.failure {
            return Err(Status::Conflict
                .because(format_args!("the transaction can only be rolled back: {reason}")));
        }
        Ok(self.take(id))
    }
}

impl Connected {
    /// It never answers 409, at which the client would try again without end.
    pub(super) fn start_transaction(&mut self, packet: &Packet) -> Answer {
        let (transactions, xid) = (&mut self.transactions, packet.body);
        let goes_on = xa_flags(packet) & JOIN_OR_RESUME != 0;
        let max_open = self.client.service.broker.limits().open_transactions.unwrap_or(MAX_OPEN);
        let id = match transactions.by_xid.get(xid).copied() {
            Some(id) if goes_on => id,
            Some(_) => return Err(Status::Error.because("a branch of that Xid is open already")),
            None if goes_on => return Err(unknown()),
            None if ![0, XID_LEN].contains(&xid.len()) => {
                return Err(Status::BadRequest.because("that is not an Xid"));
            }
            None if transactions.open.len() >= max_open => {
                return Err(Status::Full
                    .because(format_args!("a connection may have {max_open} open transactions")));
            }
            None => {
                let (id, session) = (self.client.service.new_id(), packet.id_of("JMQSessionID"));
                let open = Open {
                    work: Work::new(id),
                    session,
                    xid: xid.to_vec(),
                    has_ended: false,
                    failure: None,
                };
                transactions.open.insert(id, open);
                transactions.by_xid.extend((!xid.is_empty()).then(|| (xid.to_vec(), id)));
                id
            }
        };
        transactions.open(id)?.has_ended = false;
        Ok(Reply::ok().long("JMQTransactionID", id))
    }

    pub(super) fn end_transaction(&mut self, packet: &Packet) -> Answer {
        let id = self.transactions.id_in(packet).ok_or_else(unknown)?;
        let open = Some(self.transactions.open(id)?)
            .filter(|it| !it.xid.is_empty())
            .ok_or_else(unknown)?;
        if xa_flags(packet) & FAIL != 0 {
            open.spoil("its branch was ended as failed");
        }
        open.has_ended = xa_flags(packet) & SUSPEND == 0 && !packet.is_true("JMQNoOp");
        Ok(Reply::ok().long("JMQTransactionID", id))
    }

    pub(super) fn prepare(&mut self, packet: &Packet) -> Answer {
        if packet.body.len() != XID_LEN {
            return Err(Status::BadRequest.because("only an XA branch can be prepared"));
        }
        match self.transactions.take_sound(packet, &mut self.client.link)? {
            Some(open) => self.hand_to_core(open)?,
            None if branches::prepared(&mut self.client.link).contains(&packet.body.to_vec()) => {}
            None => return Err(unknown()),
        }
        Ok(Reply::ok())
    }

    pub(super) fn commit(&mut self, packet: &Packet) -> Answer {
        let (link, receivers) = (&mut self.client.link, &mut self.consuming.receivers);
        match self.transactions.take_sound(packet, link)? {
            Some(open) => {
                let outcome = receivers.conclude(link, open.work, Link::commit_whole);
                outcome.map_err(|refusal| Status::Error.because(refusal.detail))?;
            }
            None if branches::decide(link, packet.body, true)? => {}
            None => return Err(unknown()),
        }
        Ok(Reply::ok())
    }

    /// A session has asked for its messages again before this. A container leaves that to the broker.
    pub(super) fn roll_back(&mut self, packet: &Packet) -> Answer {
        match self.transactions.id_in(packet).and_then(|id| self.transactions.take(id)) {
            Some(open) => {
                let requeues = packet.is_true("JMQRedeliver")
                    || (open.session.is_none() && open.xid.is_empty());
                self.consuming.receivers.roll_back(&mut self.client.link, open.work, requeues);
            }
            None if branches::decide(&mut self.client.link, packet.body, false)? => {}
            None => return Err(unknown()),
        }
        Ok(Reply::ok())
    }

    /// All come at the start of a scan. More at a later call would keep the scan going for ever.
    pub(super) fn recover(&mut self, packet: &Packet) -> Reply {
        let xids = if xa_flags(packet) & START_SCAN != 0 {
            branches::prepared(&mut self.client.link)
        } else {
            Vec::new()
        };
        Reply::ok().int("JMQQuantity", xids.len() as i32).body(xids.concat())
    }

    pub(super) fn roll_back_session(&mut self, session: u64) {
        for (_, open) in self
            .transactions
            .open
            .extract_if(|_, open| open.session == Some(session) && open.xid.is_empty())
        {
            self.consuming.receivers.roll_back(&mut self.client.link, open.work, false);
        }
    }

    /// An application may close its connection before its transaction manager decides. So a branch
    /// that has ended outlives the connection, as if it had been prepared.
    pub(super) fn detach_ended_branches(&mut self) {
        let ended =
            self.transactions.open.extract_if(|_, open| open.has_ended && open.failure.is_none());
        for (_, open) in ended.collect::<Vec<_>>() {
            if let Err(fault) = self.hand_to_core(open) {
                tracing::warn!(cause = ?fault.reason, "rolled back an XA branch whose connection has gone");
            }
        }
    }

    fn hand_to_core(&mut self, Open { work, xid, .. }: Open) -> Result<(), Fault> {
        Ok(self
            .consuming
            .receivers
            .conclude(&mut self.client.link, work, |link, it| link.prepare(&xid, it))?)
    }
}

fn xa_flags(packet: &Packet) -> i64 {
    packet.number("JMQXAFlags").unwrap_or(0)
}

fn unknown() -> Fault {
    Status::NotFound.because("there is no such transaction")
}
