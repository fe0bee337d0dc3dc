//! XA branches that are not prepared yet. Only its own connection can prepare a branch or roll it
//! back, and its transaction manager may ask for that through any other.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use ferrymq_access::Principal;
use ferrymq_broker::Core;
use ferrymq_queue::Inbox;
use parking_lot::Mutex;
use tokio::sync::oneshot;

/// A user's name, and an Xid.
type BranchName = (String, Vec<u8>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum BranchAction {
    Prepare,
    RollBack,
}

pub(super) enum BranchOutcome {
    Done,
    NotOpen,
    Refused(String),
}

pub(super) struct BranchRequest {
    pub xid: Vec<u8>,
    pub action: BranchAction,
    pub answer: oneshot::Sender<BranchOutcome>,
}

/// What other connections have asked of one.
pub(super) struct BranchRequests {
    inbox: Arc<Inbox>,
    waiting: Mutex<VecDeque<BranchRequest>>,
}

impl BranchRequests {
    pub(super) fn new(inbox: Arc<Inbox>) -> Arc<Self> {
        Arc::new(Self { inbox, waiting: Mutex::default() })
    }

    /// The connection gets another turn if more are waiting.
    pub(super) fn pop(&self) -> Option<BranchRequest> {
        let mut waiting = self.waiting.lock();
        if waiting.len() > 1 {
            self.inbox.request_turn();
        }
        waiting.pop_front()
    }
}

/// The open branches of this node.
pub(crate) struct OpenBranches {
    pub core: Arc<Core>,
    by_name: Mutex<HashMap<BranchName, Arc<BranchRequests>>>,
}

/// A branch is listed for as long as this lasts.
pub(super) struct ListedBranch {
    branches: Arc<OpenBranches>,
    name: BranchName,
    requests: Arc<BranchRequests>,
}

impl OpenBranches {
    pub(crate) fn new(core: Arc<Core>) -> Arc<Self> {
        Arc::new(Self { core, by_name: Mutex::default() })
    }

    pub(super) fn list(
        self: &Arc<Self>,
        user: &Principal,
        xid: &[u8],
        requests: Arc<BranchRequests>,
    ) -> ListedBranch {
        let name = (user.name().to_owned(), xid.to_vec());
        self.by_name.lock().insert(name.clone(), requests.clone());
        ListedBranch { branches: self.clone(), name, requests }
    }

    /// Has the connection of one of the user's branches act on it.
    pub(super) async fn ask(
        &self,
        user: &Principal,
        xid: &[u8],
        action: BranchAction,
    ) -> BranchOutcome {
        let name = (user.name().to_owned(), xid.to_vec());
        let Some(requests) = self.by_name.lock().get(&name).cloned() else {
            return BranchOutcome::NotOpen;
        };
        let (answer, outcome) = oneshot::channel();
        requests.waiting.lock().push_back(BranchRequest { xid: name.1, action, answer });
        requests.inbox.request_turn();
        // A connection that ends drops its requests, which this must not keep alive.
        drop(requests);
        outcome.await.unwrap_or(BranchOutcome::NotOpen)
    }
}

impl Drop for ListedBranch {
    fn drop(&mut self) {
        let mut branches = self.branches.by_name.lock();
        // Another connection may have started a branch of the same name since.
        if branches.get(&self.name).is_some_and(|it| Arc::ptr_eq(it, &self.requests)) {
            branches.remove(&self.name);
        }
    }
}
