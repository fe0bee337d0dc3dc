//! What this node has asked of each location, and still waits for.
//!
//! Batches are numbered, and kept until their location has committed them. A shard logs the last
//! number of each node with the batch itself, so its next owner can say what is missing, and nothing
//! is done twice. Any other request is for one owner only: a call to the last one fails, and its
//! caller asks again.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;
use std::sync::{Arc, Weak};
use std::time::Duration;

use ferrymq_broker::{MAX_WAIT, wait_for_cluster};
use ferrymq_catalog::NodeId;
use ferrymq_message::{Refusal, RefusalKind};
use ferrymq_task::{Pending, Promise, Resolver, Timers, Uptime};
use futures_channel::oneshot;
use parking_lot::Mutex;

use crate::members::Members;
use crate::placement::{Location, Placement};
use crate::sender::FrameSender;
use crate::wire::{Batches, ForwardedBatch, Frame, NumberedBatch, Request, Response};

/// Publishers are held back while a location has this much of this node's batches to commit.
const CONGESTED_BYTES: usize = 2 << 20;

/// Dead letters and due messages are retried later while a location has this much, or has left a
/// batch uncommitted for [`MAX_WAIT`].
const OVERLOADED_BYTES: usize = 32 << 20;

/// A node knows of an outage after 5 s, and NATS can take 11 s to elect a leader.
const ELECTION_TIME: Duration = Duration::from_secs(7);

/// The callback is given `None` if the location's owner has changed or gone.
type OnResponse = Box<dyn FnOnce(Option<Response>) + Send>;

pub(crate) struct Calls {
    pub members: Arc<Members>,
    pub timers: Timers,
    sender: Arc<FrameSender>,
    state: Arc<Mutex<CallState>>,
}

#[derive(Default)]
struct CallState {
    locations: BTreeMap<Location, Outstanding>,
    last_call: u64,
    is_halted: bool,
    /// Since when this node has known that there is no quorum.
    quorum_lost_at: Option<Uptime>,
}

#[derive(Default)]
struct Outstanding {
    /// `None` while a shard is between owners.
    owner: Option<NodeId>,
    epoch: u64,
    last_number: u64,
    batches: VecDeque<Uncommitted>,
    weight: usize,
    calls: BTreeMap<u64, OnResponse>,
}

struct Uncommitted {
    number: u64,
    call: u64,
    batch: Arc<ForwardedBatch>,
    weight: usize,
    was_sent: bool,
    forwarded_at: Uptime,
    committed: Promise,
    resolver: Resolver,
}

/// A batch that is on its way to its location.
pub(crate) struct Forwarded {
    pub committed: Promise,
    /// Whether publishers should be held back until it is committed.
    pub is_congested: bool,
    /// If a queue may refuse: whether all took their messages.
    pub accepted: Option<Promise>,
}

/// A call that may still be answered. Dropping this forgets it, so that nothing piles up for a
/// location that stays silent.
pub(crate) struct OpenCall {
    /// The epoch that the request was sent to, if it was.
    pub epoch: Option<u64>,
    state: Weak<Mutex<CallState>>,
    location: Location,
    number: u64,
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        if let Some(state) = self.state.upgrade() {
            // The callback is dropped after the lock, since that wakes whoever waits for it.
            let _on_response = state.lock().take_call(self.location, self.number);
        }
    }
}

/// Those who are to be told of an outcome once the calls are unlocked.
#[derive(Default)]
struct Notifications {
    commits: Vec<(Resolver, bool)>,
    unanswered: Vec<OnResponse>,
}

impl Uncommitted {
    /// The batch counts as sent from now on.
    fn for_sending(&mut self, location: Location, epoch: u64) -> NumberedBatch {
        let is_resent = mem::replace(&mut self.was_sent, true);
        NumberedBatch {
            location,
            epoch,
            call: self.call,
            number: self.number,
            is_resent,
            batch: self.batch.clone(),
        }
    }
}

impl CallState {
    /// `None` for a location that will never answer.
    fn at(&mut self, location: Location, members: &Members) -> Option<&mut Outstanding> {
        let owner = if let Location::Node(node) = location { Some(node) } else { None };
        let is_gone = |node| !self.locations.contains_key(&location) && !members.contains(node);
        if self.is_halted || owner.is_some_and(is_gone) {
            return None;
        }
        Some(
            self.locations
                .entry(location)
                .or_insert_with(|| Outstanding { owner, ..Outstanding::default() }),
        )
    }

    fn new_call(&mut self) -> u64 {
        self.last_call += 1;
        self.last_call
    }

    fn take_call(&mut self, location: Location, call: u64) -> Option<OnResponse> {
        self.locations.get_mut(&location)?.calls.remove(&call)
    }
}

impl Outstanding {
    fn give_up(self, notifications: &mut Notifications) {
        notifications
            .commits
            .extend(self.batches.into_iter().map(|it| (it.resolver, !it.batch.is_durable)));
        notifications.unanswered.extend(self.calls.into_values());
    }

    fn commit_up_to(&mut self, number: u64, notifications: &mut Notifications) {
        while let Some(done) = self.batches.pop_front_if(|it| it.number <= number) {
            self.weight -= done.weight;
            notifications.commits.push((done.resolver, true));
        }
    }

    /// Returns the epoch that the request was sent to, if there is an owner.
    fn send(
        &self,
        sender: &FrameSender,
        location: Location,
        call: u64,
        request: Request,
    ) -> Option<u64> {
        sender.send(self.owner?, Frame::Request { location, epoch: self.epoch, call, request });
        Some(self.epoch)
    }
}

impl Calls {
    pub(crate) fn new(members: Arc<Members>, sender: Arc<FrameSender>, timers: Timers) -> Self {
        Self { members, timers, sender, state: Arc::default() }
    }

    /// Sends each location its part of a batch, in one frame for each node.
    pub(crate) fn forward(
        &self,
        parts: impl IntoIterator<Item = (Location, ForwardedBatch)>,
    ) -> Vec<Forwarded> {
        let mut state = self.state.lock();
        let mut frames = BTreeMap::<NodeId, Batches>::new();
        let mut forwarded = Vec::new();
        for (location, batch) in parts {
            let may_refuse = batch.may_be_refused();
            let call = if may_refuse { state.new_call() } else { 0 };
            let outstanding = state.at(location, &self.members);
            let Some(outstanding) = outstanding.filter(|it| batch.may_apply_in(it.epoch)) else {
                let committed =
                    if batch.is_durable { Promise::failed() } else { Promise::succeeded() };
                forwarded.push(Forwarded {
                    committed,
                    is_congested: false,
                    accepted: may_refuse.then(Promise::failed),
                });
                continue;
            };
            let (accepted, resolve_accepted) = may_refuse.then(Promise::pending).unzip();
            if let Some(resolver) = resolve_accepted {
                let on_response =
                    |response| resolver.resolve(matches!(response, Some(Response::Yes)));
                outstanding.calls.insert(call, Box::new(on_response));
            }
            let weight = batch.weight();
            outstanding.weight += weight;
            outstanding.last_number += 1;
            let (committed, resolver) = Promise::pending();
            let mut uncommitted = Uncommitted {
                number: outstanding.last_number,
                call,
                batch: Arc::new(batch),
                weight,
                was_sent: false,
                forwarded_at: self.timers.uptime(),
                committed: committed.clone(),
                resolver,
            };
            if let Some(owner) = outstanding.owner {
                frames
                    .entry(owner)
                    .or_default()
                    .add(uncommitted.for_sending(location, outstanding.epoch));
            }
            outstanding.batches.push_back(uncommitted);
            forwarded.push(Forwarded {
                committed,
                is_congested: outstanding.weight > CONGESTED_BYTES,
                accepted,
            });
        }
        for (owner, batches) in frames {
            self.sender.send(owner, Frame::Batches(batches));
        }
        forwarded
    }

    /// Sends a request that wants no answer. Returns the epoch that it was sent to, if it was.
    pub(crate) fn notify(&self, location: Location, request: Request) -> Option<u64> {
        self.state.lock().at(location, &self.members)?.send(&self.sender, location, 0, request)
    }

    /// As [`notify`](Self::notify), with an answer. If there can be none, `on_response` is called
    /// at once.
    pub(crate) fn call_with_callback(
        &self,
        location: Location,
        request: Request,
        on_response: impl FnOnce(Option<Response>) + Send + 'static,
    ) -> OpenCall {
        let mut state = self.state.lock();
        let number = state.new_call();
        let epoch = match state.at(location, &self.members) {
            Some(outstanding) => {
                outstanding.calls.insert(number, Box::new(on_response));
                outstanding.send(&self.sender, location, number, request)
            }
            None => {
                drop(state);
                on_response(None);
                None
            }
        };
        OpenCall { epoch, state: Arc::downgrade(&self.state), location, number }
    }

    /// Sends a request at once. The answer is `None` if the location's owner changes or goes first.
    pub(crate) fn call(&self, location: Location, request: Request) -> Pending<Option<Response>> {
        let (sender, response) = oneshot::channel();
        let call = self.call_with_callback(location, request, |response| _ = sender.send(response));
        Box::pin(async {
            let _call = call;
            response.await.ok().flatten()
        })
    }

    /// Asks each new owner again, for up to [`MAX_WAIT`] in all.
    pub(crate) async fn call_with_retry(
        &self,
        placement: &Placement,
        request: impl Fn() -> Request,
    ) -> Option<Response> {
        let deadline = self.timers.uptime() + MAX_WAIT;
        while !self.is_halted() && self.timers.uptime() < deadline {
            let response = self.call(self.members.locate(placement)?, request());
            if let Some(response) = self.timers.timeout_at(deadline, response).await? {
                return Some(response);
            }
        }
        None
    }

    /// As [`call_with_retry`](Self::call_with_retry), for a client, who is told if there is no quorum.
    pub(crate) async fn call_for_client(
        &self,
        placement: &Placement,
        request: impl Fn() -> Request,
    ) -> Result<Option<Response>, Refusal> {
        let check_quorum = || match placement {
            Placement::Shard(_) => self.check_quorum(),
            Placement::Node(_) => Ok(()),
        };
        let response =
            wait_for_cluster(&self.timers, check_quorum, self.call_with_retry(placement, request));
        Ok(response.await?.flatten())
    }

    pub(crate) fn note_quorum(&self, has_quorum: bool) {
        let lost_at = &mut self.state.lock().quorum_lost_at;
        *lost_at = (!has_quorum).then(|| lost_at.unwrap_or_else(|| self.timers.uptime()));
    }

    pub(crate) fn check_quorum(&self) -> Result<(), Refusal> {
        let lost_at = self.state.lock().quorum_lost_at;
        if lost_at.is_some_and(|it| it + ELECTION_TIME <= self.timers.uptime()) {
            return Err(RefusalKind::Unavailable
                .because("no quorum: this node cannot reach most of the NATS servers"));
        }
        Ok(())
    }

    /// A promise that the batches so far are committed.
    pub(crate) fn all_committed(&self) -> Promise {
        let state = self.state.lock();
        let last = state
            .locations
            .values()
            .filter_map(|it| Some(it.batches.back()?.committed.clone()))
            .collect();
        drop(state);
        Promise::all(last)
    }

    /// A promise that succeeds once the batches so far for these logs are committed, or have failed.
    pub(crate) fn all_ended_at(&self, logs: impl Iterator<Item = Placement>) -> Promise {
        let locations: BTreeSet<_> = logs.filter_map(|it| self.members.locate(&it)).collect();
        let state = self.state.lock();
        let last =
            |location| Some(state.locations.get(location)?.batches.back()?.committed.clone());
        let last: Vec<_> = locations.iter().filter_map(last).collect();
        drop(state);
        Promise::all(last.iter().map(Promise::ended).collect())
    }

    pub(crate) fn is_halted(&self) -> bool {
        self.state.lock().is_halted
    }

    pub(crate) fn is_overloaded(&self, location: Location) -> bool {
        let is_overdue =
            |batch: &Uncommitted| batch.forwarded_at + MAX_WAIT <= self.timers.uptime();
        self.state.lock().locations.get(&location).is_some_and(|it| {
            it.weight > OVERLOADED_BYTES || it.batches.front().is_some_and(is_overdue)
        })
    }

    /// The name of the node that runs what has this placement now.
    pub(crate) fn owner_name(&self, placement: &Placement) -> Option<Arc<str>> {
        let owner = match placement {
            Placement::Node(name) => return Some(name.clone()),
            Placement::Shard(shard) => {
                self.state.lock().locations.get(&Location::Shard(*shard))?.owner?
            }
        };
        self.members.name_of(owner)
    }

    pub(crate) fn note_response(&self, location: Location, call: u64, response: Response) {
        let on_response = self.state.lock().take_call(location, call);
        if let Some(on_response) = on_response {
            on_response(Some(response));
        }
    }

    pub(crate) fn note_committed(&self, location: Location, epoch: u64, number: u64) {
        self.change(|state, notifications| {
            if let Some(outstanding) =
                state.locations.get_mut(&location).filter(|it| it.epoch == epoch)
            {
                outstanding.commit_up_to(number, notifications);
            }
        });
    }

    /// Sends a shard's new owner what its log lacks. Returns whether that owner is the latest.
    pub(crate) fn note_owner(
        &self,
        location: Location,
        owner: NodeId,
        epoch: u64,
        committed: u64,
    ) -> bool {
        self.change(|state, notifications| {
            let Some(outstanding) = state.at(location, &self.members).filter(|it| it.epoch < epoch)
            else {
                return false;
            };
            outstanding.owner = Some(owner);
            outstanding.epoch = epoch;
            outstanding.commit_up_to(committed, notifications);
            let mut calls = mem::take(&mut outstanding.calls);
            for mut uncommitted in mem::take(&mut outstanding.batches) {
                let batch = &uncommitted.batch;
                let is_for_one_owner = !batch.is_durable || batch.condition.is_some();
                if (uncommitted.was_sent && is_for_one_owner) || !batch.may_apply_in(epoch) {
                    outstanding.weight -= uncommitted.weight;
                    notifications.commits.push((uncommitted.resolver, !batch.is_durable));
                    continue;
                }
                outstanding.calls.extend(calls.remove_entry(&uncommitted.call));
                let mut batches = Batches::default();
                batches.add(uncommitted.for_sending(location, epoch));
                self.sender.send(owner, Frame::Batches(batches));
                outstanding.batches.push_back(uncommitted);
            }
            notifications.unanswered.extend(calls.into_values());
            true
        })
    }

    /// A node is no member any more. What waits for its shards waits for their next owners.
    pub(crate) fn note_departure(&self, node: NodeId) {
        self.change(|state, notifications| {
            for outstanding in state.locations.values_mut() {
                outstanding.owner.take_if(|owner| *owner == node);
            }
            if let Some(outstanding) = state.locations.remove(&Location::Node(node)) {
                outstanding.give_up(notifications);
            }
        });
    }

    /// All that waits for another node fails, now and from now on.
    pub(crate) fn halt(&self) {
        self.change(|state, notifications| {
            state.is_halted = true;
            for outstanding in mem::take(&mut state.locations).into_values() {
                outstanding.give_up(notifications);
            }
        });
    }

    fn change<T>(&self, change: impl FnOnce(&mut CallState, &mut Notifications) -> T) -> T {
        let mut notifications = Notifications::default();
        let result = change(&mut self.state.lock(), &mut notifications);
        for on_response in notifications.unanswered {
            on_response(None);
        }
        for (resolver, is_committed) in notifications.commits {
            resolver.resolve(is_committed);
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroUsize;

    use ferrymq_store::Records;
    use ferrymq_task::SystemClock;

    use super::*;
    use crate::transport::{OutgoingFrame, Transport};

    /// The transport of a node that reaches nobody.
    struct CutOff;

    impl Transport for CutOff {
        fn send(&self, _: NodeId, _: OutgoingFrame) {}

        fn take_lease(&self) -> Promise {
            Promise::failed()
        }

        fn release_lease(&self) {}

        fn append_edit(&self, _: &Records) -> u64 {
            0
        }

        fn when_everywhere(&self, _: u64) -> Promise {
            Promise::failed()
        }

        fn note_members(&self, _: Vec<NodeId>) {}

        fn confirm_membership(&self) -> Option<Promise> {
            Some(Promise::failed())
        }

        fn has_quorum(&self) -> bool {
            false
        }

        fn storage_headroom(&self) -> Result<u64, String> {
            Ok(0)
        }
    }

    #[test]
    fn a_call_that_is_given_up_leaves_nothing_behind() {
        let members = Members::new("node".into(), NodeId(1), 1);
        let (events, _) = crate::dispatch_queues::DispatchQueues::new(NonZeroUsize::MIN);
        let sender = FrameSender::new(NodeId(1), Arc::new(CutOff), 0, events);
        let calls = Calls::new(members.into(), sender.into(), Timers::new(Arc::new(SystemClock)));
        let shard = Location::Shard(0);
        let count_open = || calls.state.lock().locations[&shard].calls.len();
        let response = calls.call(shard, Request::Entries(Vec::new()));
        assert_eq!(count_open(), 1);
        drop(response);
        assert_eq!(count_open(), 0);
    }
}
