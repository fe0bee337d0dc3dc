//! Local transactions and XA branches.
//!
//! A branch belongs to its connection until it is prepared, and from then on to the core. Any
//! connection of the same user can have it prepared, and decide it.

use std::collections::HashMap;
use std::sync::Arc;

use ferrymq_broker::Gateway;

use super::branches::{self, Action};
use super::message::TRANSACTION;
use super::open_branches::{
    BranchAction, BranchOutcome, BranchRequest, BranchRequests, ListedBranch,
};
use super::packet::Packet;
use super::reply::{Answer, Reply};
use super::sessions::Flow;
use crate::client::Client;
use crate::consumers::{Consumers, JmsTransaction, Rollback};
use crate::error::{OpenMqError, Status};
use crate::message_id::MessageId;

/// The settings may give another limit.
const MAX_OPEN: usize = 65_536;
const XID_LEN: usize = 136;

/// The bits of `JMQXAFlags`.
const JOIN_OR_RESUME: i64 = 0x0020_0000 | 0x0800_0000;
const START_SCAN: i64 = 0x0100_0000;
const SUSPEND: i64 = 0x0200_0000;
const FAIL: i64 = 0x2000_0000;

pub(super) struct Transactions {
    open: HashMap<u64, OpenTransaction>,
    by_xid: HashMap<Vec<u8>, u64>,
    requests: Arc<BranchRequests>,
}

pub(super) struct OpenTransaction {
    pub transaction: JmsTransaction,
    /// A local transaction has a session, unless a container runs it.
    session: Option<u64>,
    /// This is empty for a local transaction.
    xid: Vec<u8>,
    has_ended: bool,
    /// Why it can only be rolled back.
    failure: Option<String>,
    /// A branch that is taken out stays listed until it is prepared.
    _listed: Option<ListedBranch>,
}

impl OpenTransaction {
    pub(super) fn mark_rollback_only(&mut self, reason: &str) {
        self.failure.get_or_insert_with(|| reason.to_owned());
    }
}

impl Transactions {
    pub(super) fn new(requests: Arc<BranchRequests>) -> Self {
        Self { open: HashMap::new(), by_xid: HashMap::new(), requests }
    }

    pub(super) fn next_request(&self) -> Option<BranchRequest> {
        self.requests.pop()
    }

    pub(super) fn open(&mut self, id: u64) -> Result<&mut OpenTransaction, OpenMqError> {
        self.open.get_mut(&id).ok_or_else(unknown)
    }

    /// Returns the transaction that a message is sent in, if any.
    pub(super) fn named_by_message(
        &mut self,
        packet: &Packet,
    ) -> Result<Option<&mut OpenTransaction>, OpenMqError> {
        packet.item_number(TRANSACTION).map(|id| self.open(id)).transpose()
    }

    fn id_in(&self, packet: &Packet) -> Option<u64> {
        let id = if packet.body.is_empty() {
            packet.id_of("JMQTransactionID")
        } else {
            self.by_xid.get(packet.body).copied()
        };
        id.filter(|id| self.open.contains_key(id))
    }

    fn take(&mut self, id: u64) -> Option<OpenTransaction> {
        self.open.remove(&id).inspect(|open| _ = self.by_xid.remove(&open.xid))
    }

    /// A transaction that cannot commit stays, for the rollback that the client sends next.
    async fn take_committable(
        &mut self,
        id: u64,
        gateway: &mut Gateway,
        consumers: &Consumers<MessageId, Flow>,
    ) -> Result<OpenTransaction, OpenMqError> {
        let open = self.open(id)?;
        let checked = gateway.check_transaction(&open.transaction.staged).await;
        if let Err(refusal) =
            checked.and_then(|()| consumers.check_acknowledgements(gateway, &open.transaction))
        {
            open.mark_rollback_only(&refusal.detail);
        }
        if let Some(reason) = &open.failure {
            return Err(Status::Conflict
                .because(format_args!("the transaction can only be rolled back: {reason}")));
        }
        self.take(id).ok_or_else(unknown)
    }

    /// This never answers 409, at which the client would try again without end.
    pub(super) fn start(&mut self, packet: &Packet, client: &Client) -> Answer {
        let service = &client.service;
        let xid = packet.body;
        let goes_on = xa_flags(packet) & JOIN_OR_RESUME != 0;
        let max_open = service.broker.limits().open_transactions.unwrap_or(MAX_OPEN);
        let id = match self.by_xid.get(xid).copied() {
            Some(id) if goes_on => id,
            Some(_) => return Err(Status::Error.because("a branch of that Xid is open already")),
            None if goes_on => return Err(unknown()),
            None if ![0, XID_LEN].contains(&xid.len()) => {
                return Err(Status::BadRequest.because("that is not an Xid"));
            }
            None if self.open.len() >= max_open => {
                return Err(Status::Full
                    .because(format_args!("a connection may have {max_open} open transactions")));
            }
            None => {
                let id = service.new_id();
                let session = packet.id_of("JMQSessionID");
                let open = OpenTransaction {
                    transaction: JmsTransaction::new(id),
                    session,
                    xid: xid.to_vec(),
                    has_ended: false,
                    failure: None,
                    _listed: (!xid.is_empty()).then(|| {
                        let user = client.gateway.principal();
                        service.open_branches.list(user, xid, self.requests.clone())
                    }),
                };
                self.open.insert(id, open);
                if !xid.is_empty() {
                    self.by_xid.insert(xid.to_vec(), id);
                }
                id
            }
        };
        self.open(id)?.has_ended = false;
        Ok(Reply::ok().long("JMQTransactionID", id))
    }

    pub(super) fn end(&mut self, packet: &Packet) -> Answer {
        let id = self.id_in(packet).ok_or_else(unknown)?;
        let open = self.open(id)?;
        if open.xid.is_empty() {
            return Err(unknown());
        }
        if xa_flags(packet) & FAIL != 0 {
            open.mark_rollback_only("its branch was ended as failed");
        }
        open.has_ended = xa_flags(packet) & SUSPEND == 0 && !packet.is_true("JMQNoOp");
        Ok(Reply::ok().long("JMQTransactionID", id))
    }

    pub(super) async fn prepare(
        &mut self,
        packet: &Packet<'_>,
        client: &mut Client,
        consumers: &mut Consumers<MessageId, Flow>,
    ) -> Answer {
        let xid = packet.body;
        if xid.len() != XID_LEN {
            return Err(Status::BadRequest.because("only an XA branch can be prepared"));
        }
        match self.id_in(packet) {
            Some(id) => self.prepare_own(id, &mut client.gateway, consumers).await?,
            None => act_elsewhere(client, xid, Action::Prepare).await?,
        }
        Ok(Reply::ok())
    }

    pub(super) async fn commit(
        &mut self,
        packet: &Packet<'_>,
        client: &mut Client,
        consumers: &mut Consumers<MessageId, Flow>,
    ) -> Answer {
        match self.id_in(packet) {
            Some(id) => {
                let open = self.take_committable(id, &mut client.gateway, consumers).await?;
                let outcome = consumers.commit(&mut client.gateway, open.transaction).await;
                outcome.map_err(|refusal| Status::Error.because(refusal.detail))?;
            }
            None => act_elsewhere(client, packet.body, Action::Commit).await?,
        }
        Ok(Reply::ok())
    }

    /// A session has asked for its messages again before this. A container leaves that to the broker.
    pub(super) async fn roll_back(
        &mut self,
        packet: &Packet<'_>,
        client: &mut Client,
        consumers: &mut Consumers<MessageId, Flow>,
    ) -> Answer {
        match self.id_in(packet).and_then(|id| self.take(id)) {
            Some(open) => {
                let requeues = packet.is_true("JMQRedeliver")
                    || (open.session.is_none() && open.xid.is_empty());
                let rollback = if requeues { Rollback::Requeue } else { Rollback::Keep };
                consumers.roll_back(&mut client.gateway, open.transaction, rollback);
            }
            None => act_elsewhere(client, packet.body, Action::RollBack).await?,
        }
        Ok(Reply::ok())
    }

    /// Prepares a branch of this connection, or rolls it back, for another connection.
    pub(super) async fn act_on(
        &mut self,
        xid: &[u8],
        action: BranchAction,
        gateway: &mut Gateway,
        consumers: &mut Consumers<MessageId, Flow>,
    ) -> BranchOutcome {
        let Some(&id) = self.by_xid.get(xid) else { return BranchOutcome::NotOpen };
        if action == BranchAction::RollBack {
            if let Some(open) = self.take(id) {
                consumers.roll_back(gateway, open.transaction, Rollback::Requeue);
            }
            return BranchOutcome::Done;
        }
        if self.open.get(&id).is_some_and(|open| !open.has_ended) {
            return BranchOutcome::Refused("the branch has not ended".to_owned());
        }
        match self.prepare_own(id, gateway, consumers).await {
            Ok(()) => BranchOutcome::Done,
            Err(error) => BranchOutcome::Refused(error.reason),
        }
    }

    async fn prepare_own(
        &mut self,
        id: u64,
        gateway: &mut Gateway,
        consumers: &mut Consumers<MessageId, Flow>,
    ) -> Result<(), OpenMqError> {
        let open = self.take_committable(id, gateway, consumers).await?;
        Ok(consumers.prepare(gateway, &open.xid, open.transaction).await?)
    }

    /// All branches come at the start of a scan. More at a later call would keep the scan going for ever.
    pub(super) async fn recover(
        packet: &Packet<'_>,
        gateway: &mut Gateway,
    ) -> Result<Reply, OpenMqError> {
        let xids =
            if xa_flags(packet) & START_SCAN != 0 { gateway.prepared().await? } else { Vec::new() };
        Ok(Reply::ok().int("JMQQuantity", xids.len() as i32).body(xids.concat()))
    }

    pub(super) fn roll_back_session(
        &mut self,
        session: u64,
        gateway: &mut Gateway,
        consumers: &mut Consumers<MessageId, Flow>,
    ) {
        for (_, open) in
            self.open.extract_if(|_, open| open.session == Some(session) && open.xid.is_empty())
        {
            consumers.roll_back(gateway, open.transaction, Rollback::Keep);
        }
    }

    /// An application may close its connection before its transaction manager decides. So a branch
    /// that has ended outlives the connection, as if it had been prepared.
    pub(super) async fn detach_ended_branches(
        &mut self,
        gateway: &mut Gateway,
        consumers: &mut Consumers<MessageId, Flow>,
    ) {
        let has_ended = |open: &OpenTransaction| open.has_ended && open.failure.is_none();
        let ended: Vec<_> =
            self.open.iter().filter(|(_, it)| has_ended(it)).map(|(id, _)| *id).collect();
        for id in ended {
            let Some(open) = self.take(id) else { continue };
            if let Err(refusal) = consumers.prepare(gateway, &open.xid, open.transaction).await {
                tracing::warn!(cause = ?refusal.detail, "rolled back an XA branch whose connection has gone");
            }
        }
    }
}

/// For a branch that is not open on this connection.
async fn act_elsewhere(client: &mut Client, xid: &[u8], action: Action) -> Result<(), OpenMqError> {
    let open_branches = &client.service.open_branches;
    let was_there = branches::act(&mut client.gateway, open_branches, xid, action).await?;
    was_there.then_some(()).ok_or_else(unknown)
}

fn xa_flags(packet: &Packet) -> i64 {
    packet.number("JMQXAFlags").unwrap_or(0)
}

fn unknown() -> OpenMqError {
    Status::NotFound.because("there is no such transaction")
}
