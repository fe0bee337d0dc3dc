//! What this node has asked of each site, and still waits for.
//!
//! Work is numbered, and kept until its site has committed it. A shard logs the last number of each
//! node with the work itself, so its next owner can say what is missing, and nothing is done twice.
//! Any other request is for one owner only: a call to the last one fails, and its caller asks again.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, mpsc};
use std::time::Instant;

use super::{Answer, Cluster, Frame, Home, MAX_WAIT, NodeId, Promise, Request, Site, Work};

/// Publishers are held back while a site has this much of this node's work to commit.
const CONGESTED_BYTES: usize = 2 << 20;

/// What has no publisher to hold back waits in the schedule while a site has this much.
const JAMMED_BYTES: usize = 32 << 20;

type Caller = Box<dyn FnOnce(Option<Answer>) + Send>;

#[derive(Default)]
pub(super) struct Errands {
    sites: HashMap<Site, Outstanding>,
    last_call: u64,
    is_halted: bool,
}

#[derive(Default)]
struct Outstanding {
    /// `None` while a shard is between owners.
    owner: Option<NodeId>,
    epoch: u64,
    last_number: u64,
    work: VecDeque<Pending>,
    weight: usize,
    calls: HashMap<u64, Caller>,
}

struct Pending {
    number: u64,
    call: u64,
    work: Arc<Work>,
    weight: usize,
    was_sent: bool,
    promise: Promise,
}

/// To be told once the errands are unlocked.
#[derive(Default)]
pub(super) struct Verdicts {
    promises: Vec<(Promise, bool)>,
    unanswered: Vec<Caller>,
}

impl Errands {
    pub(super) fn owner(&self, site: Site) -> Option<NodeId> {
        self.sites.get(&site)?.owner
    }

    pub(super) fn halt(&mut self) -> Verdicts {
        self.is_halted = true;
        let mut verdicts = Verdicts::default();
        self.sites.drain().for_each(|(_, site)| site.give_up(&mut verdicts));
        verdicts
    }

    pub(super) fn lose(&mut self, node: NodeId) -> Verdicts {
        let mut verdicts = Verdicts::default();
        self.sites.values_mut().for_each(|site| _ = site.owner.take_if(|owner| *owner == node));
        self.sites
            .remove(&Site::Node(node))
            .into_iter()
            .for_each(|site| site.give_up(&mut verdicts));
        verdicts
    }

    /// `None` for a site that will never answer.
    fn at(&mut self, site: Site, cluster: &Cluster) -> Option<&mut Outstanding> {
        let owner = if let Site::Node(node) = site { Some(node) } else { None };
        let is_gone = |node| !self.sites.contains_key(&site) && !cluster.is_member(node);
        if self.is_halted || owner.is_some_and(is_gone) {
            return None;
        }
        Some(
            self.sites
                .entry(site)
                .or_insert_with(|| Outstanding { owner, ..Outstanding::default() }),
        )
    }

    fn new_call(&mut self) -> u64 {
        self.last_call += 1;
        self.last_call
    }
}

impl Outstanding {
    fn give_up(self, verdicts: &mut Verdicts) {
        verdicts.promises.extend(self.work.into_iter().map(|it| (it.promise, !it.work.is_vital)));
        verdicts.unanswered.extend(self.calls.into_values());
    }

    fn finish(&mut self, number: u64, verdicts: &mut Verdicts) {
        while let Some(done) = self.work.pop_front_if(|it| it.number <= number) {
            self.weight -= done.weight;
            verdicts.promises.push((done.promise, true));
        }
    }

    /// Returns whether there is an owner to send it to.
    fn send(&self, cluster: &Cluster, site: Site, call: u64, request: Request) -> bool {
        let frame = Frame::Request { site, epoch: self.epoch, call, request };
        self.owner.map(|owner| cluster.send(owner, frame)).is_some()
    }
}

impl Cluster {
    /// Also returns whether the site is behind. `verdict` hears whether every queue took its messages.
    pub(crate) fn commission(
        &self,
        site: Site,
        work: Work,
        verdict: Option<mpsc::Sender<bool>>,
    ) -> (Promise, bool) {
        let (weight, work, mut errands) = (work.weight(), Arc::new(work), self.errands.lock());
        let call = if verdict.is_some() { errands.new_call() } else { 0 };
        let Some(outstanding) = errands.at(site, self) else {
            return (Promise::decided(!work.is_vital), false);
        };
        if let Some(verdict) = verdict {
            let tell = move |answer| _ = verdict.send(matches!(answer, Some(Answer::Yes)));
            outstanding.calls.insert(call, Box::new(tell));
        }
        outstanding.last_number += 1;
        outstanding.weight += weight;
        let (number, promise) = (outstanding.last_number, Promise::default());
        let request = Request::Work { number, is_late: false, work: work.clone() };
        let was_sent = outstanding.send(self, site, call, request);
        outstanding.work.push_back(Pending {
            number,
            call,
            work,
            weight,
            was_sent,
            promise: promise.clone(),
        });
        (promise, outstanding.weight > CONGESTED_BYTES)
    }

    /// Returns the epoch that it was sent to, if it was. `done` must take no lock that is held now.
    pub(crate) fn call(
        &self,
        site: Site,
        request: Request,
        done: impl FnOnce(Option<Answer>) + Send + 'static,
    ) -> Option<u64> {
        let mut errands = self.errands.lock();
        let call = errands.new_call();
        let Some(outstanding) = errands.at(site, self) else {
            drop(errands);
            done(None);
            return None;
        };
        outstanding.calls.insert(call, Box::new(done));
        outstanding.send(self, site, call, request).then_some(outstanding.epoch)
    }

    /// As a [call](Self::call) with no answer.
    pub(crate) fn tell(&self, site: Site, request: Request) -> Option<u64> {
        let mut errands = self.errands.lock();
        let outstanding = errands.at(site, self)?;
        outstanding.send(self, site, 0, request).then_some(outstanding.epoch)
    }

    /// Waits until the work so far is committed.
    pub fn finish_errands(&self) {
        let errands = self.errands.lock();
        let last = errands
            .sites
            .values()
            .filter_map(|site| Some(site.work.back()?.promise.clone()))
            .collect();
        drop(errands);
        self.wait_for(&Promise::all(last));
    }

    pub(crate) fn is_jammed(&self, site: Site) -> bool {
        self.errands.lock().sites.get(&site).is_some_and(|it| it.weight > JAMMED_BYTES)
    }

    /// Whether a call there may yet be answered.
    pub(crate) fn can_reach(&self, home: &Home) -> bool {
        self.site(home).is_some() && !self.errands.lock().is_halted
    }

    /// Waits for an answer, and asks each new owner again.
    pub(crate) fn consult(&self, home: &Home, request: impl Fn() -> Request) -> Option<Answer> {
        let start = Instant::now();
        while self.can_reach(home) && start.elapsed() < MAX_WAIT {
            let (sender, receiver) = mpsc::channel();
            self.call(self.site(home)?, request(), move |answer| _ = sender.send(answer));
            if let Some(answer) = self.wait(&receiver)? {
                return Some(answer);
            }
        }
        None
    }

    pub(super) fn note_answer(&self, call: u64, site: Site, answer: Answer) {
        let caller = self.errands.lock().sites.get_mut(&site).and_then(|it| it.calls.remove(&call));
        caller.into_iter().zip([answer]).for_each(|(caller, answer)| caller(Some(answer)));
    }

    pub(super) fn note_done(&self, site: Site, epoch: u64, number: u64) {
        self.conclude(|errands| {
            let mut verdicts = Verdicts::default();
            if let Some(outstanding) = errands.sites.get_mut(&site).filter(|it| it.epoch == epoch) {
                outstanding.finish(number, &mut verdicts);
            }
            verdicts
        });
    }

    /// Sends a shard's new owner what its log lacks. Returns whether that owner is the latest.
    pub(super) fn note_owner(&self, site: Site, owner: NodeId, epoch: u64, done: u64) -> bool {
        let mut is_latest = false;
        self.conclude(|errands| {
            let mut verdicts = Verdicts::default();
            let Some(it) = errands.at(site, self).filter(|it| it.epoch < epoch) else {
                return verdicts;
            };
            (it.owner, it.epoch, is_latest) = (Some(owner), epoch, true);
            it.finish(done, &mut verdicts);
            let mut calls = std::mem::take(&mut it.calls);
            for pending in std::mem::take(&mut it.work) {
                if pending.was_sent && !pending.work.is_vital {
                    it.weight -= pending.weight;
                    verdicts.promises.push((pending.promise, true));
                    continue;
                }
                let Pending { number, call, .. } = pending;
                it.calls.extend(calls.remove_entry(&call));
                // The last owner may have said that it takes the messages, so this one must.
                let (is_late, work) = (pending.was_sent, pending.work.clone());
                it.send(self, site, call, Request::Work { number, is_late, work });
                it.work.push_back(Pending { was_sent: true, ..pending });
            }
            verdicts.unanswered.extend(calls.into_values());
            verdicts
        });
        is_latest
    }

    pub(super) fn conclude(&self, change: impl FnOnce(&mut Errands) -> Verdicts) {
        let Verdicts { promises, unanswered } = change(&mut self.errands.lock());
        promises.into_iter().for_each(|(promise, is_kept)| promise.decide(is_kept));
        unanswered.into_iter().for_each(|caller| caller(None));
    }
}
