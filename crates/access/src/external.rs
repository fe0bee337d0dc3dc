//! The permissions of a user whom a back end authorises.
//!
//! Access is checked under the catalogue's lock, where nothing may wait. So a [check] goes by the
//! answers that are here. One that finds none refuses, and notes its request as *missing*. An
//! operation is therefore tried in *attempts*: [begin] one, check, [fetch] what was missing, and begin
//! again. Answers are forgotten only as an operation's first attempt begins, so it sees none go.
//!
//! [check]: ExternalPermissions::check
//! [begin]: ExternalPermissions::begin_attempt
//! [fetch]: ExternalPermissions::fetch_missing

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, mem};

use ferrymq_task::{Timers, Uptime};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::access_request::AccessRequest;
use crate::backend::Authorizer;

/// What has been allowed is asked again after this long. What has been refused is asked each time.
const LIFETIME: Duration = Duration::from_secs(60);
/// Above this many bytes of allowed requests, all are forgotten early.
const MAX_WEIGHT: usize = 1 << 20;
/// One operation's requests may take this long together.
const MAX_WAIT: Duration = Duration::from_secs(60);

pub struct ExternalPermissions {
    user: ExternalUser,
    /// A [snapshot](Self::snapshot) has none.
    backend: Option<(Arc<dyn Authorizer>, Timers)>,
    answers: Mutex<Answers>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ExternalUser {
    pub tags: Arc<[String]>,
    /// Whether the login was that of an account, whose limits then apply.
    pub has_account: bool,
}

/// What a back end had allowed at some time. It refuses all else.
#[derive(Serialize, Deserialize)]
pub struct PermissionSnapshot {
    user: ExternalUser,
    allowed: BTreeSet<AccessRequest>,
}

/// It completes "refused for user 'x', ".
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    #[error("whose login back end does not allow that")]
    Refused,
    #[error("whose login back end has not answered")]
    Unanswered,
}

#[derive(Default)]
struct Answers {
    allowed: BTreeSet<AccessRequest>,
    weight: usize,
    /// Nothing in `allowed` is older, except the entry to a virtual host. That lasts as the
    /// connection does.
    allowed_since: Uptime,
    denied: BTreeMap<AccessRequest, Denial>,
    missing: BTreeSet<AccessRequest>,
    /// When the operation under way stops waiting.
    deadline: Uptime,
    /// Whether the next attempt is one of the same operation.
    is_retrying: bool,
    /// Whether the back end has failed this operation, which then asks no more.
    has_failed: bool,
}

impl ExternalPermissions {
    pub fn new(user: ExternalUser, authorizer: Arc<dyn Authorizer>, timers: Timers) -> Self {
        let answers = Answers { allowed_since: timers.uptime(), ..Answers::default() };
        Self { user, backend: Some((authorizer, timers)), answers: Mutex::new(answers) }
    }

    pub fn user(&self) -> &ExternalUser {
        &self.user
    }

    pub fn check(&self, request: AccessRequest) -> Result<(), Denial> {
        let mut answers = self.answers.lock();
        if answers.allowed.contains(&request) {
            return Ok(());
        }
        let denial = answers.denied.get(&request).copied();
        if denial.is_none() && self.backend.is_some() && !answers.has_failed {
            answers.missing.insert(request);
        }
        Err(denial.unwrap_or(Denial::Unanswered))
    }

    /// Returns whether something that was allowed has been forgotten.
    pub fn begin_attempt(&self) -> bool {
        let Some((_, timers)) = &self.backend else { return false };
        let mut answers = self.answers.lock();
        answers.missing.clear();
        if mem::take(&mut answers.is_retrying) {
            return false;
        }
        let now = timers.uptime();
        answers.denied.clear();
        answers.has_failed = false;
        answers.deadline = now + MAX_WAIT;
        let is_outdated = now.since(answers.allowed_since) >= LIFETIME;
        if !is_outdated && answers.weight <= MAX_WEIGHT {
            return false;
        }
        answers.allowed.retain(|it| it.resource.is_none());
        answers.weight = 0;
        answers.allowed_since = now;
        true
    }

    pub fn has_missing(&self) -> bool {
        !self.answers.lock().missing.is_empty()
    }

    /// Asks the back end, one request at a time. Returns whether anything was missing, in which case
    /// the caller makes another attempt.
    pub async fn fetch_missing(&self) -> bool {
        let (missing, deadline) = {
            let mut answers = self.answers.lock();
            (mem::take(&mut answers.missing), answers.deadline)
        };
        let Some((authorizer, timers)) = self.backend.as_ref().filter(|_| !missing.is_empty())
        else {
            return false;
        };
        for request in missing {
            let asking = authorizer.clone().allows(request.clone(), self.user.tags.clone());
            let answer = timers.timeout_at(deadline, asking).await;
            let mut answers = self.answers.lock();
            match answer {
                Some(Ok(true)) => {
                    answers.weight += request.weight();
                    answers.allowed.insert(request);
                }
                Some(Ok(false)) => _ = answers.denied.insert(request, Denial::Refused),
                Some(Err(_)) | None => {
                    let cause = answer.and_then(Result::err).map_or("timeout".into(), |it| it.0);
                    tracing::warn!(?cause, "a login back end has not said what a user may do");
                    answers.has_failed = true;
                    break;
                }
            }
        }
        self.answers.lock().is_retrying = true;
        true
    }

    /// Whether the back end has failed the operation under way.
    pub fn has_failed(&self) -> bool {
        self.answers.lock().has_failed
    }

    /// Whether the back end still allows all that it has, for work that goes on without checks. It is
    /// asked only once those answers are outdated.
    pub async fn confirm_answers(&self) -> bool {
        let Some((_, timers)) = &self.backend else { return true };
        if timers.uptime().since(self.answers.lock().allowed_since) < LIFETIME {
            return true;
        }
        let allowed = self.answers.lock().allowed.clone();
        self.begin_attempt();
        self.answers.lock().missing = allowed;
        self.fetch_missing().await;
        let mut answers = self.answers.lock();
        answers.is_retrying = false;
        answers.denied.is_empty() && !answers.has_failed
    }

    /// The same login with no answers, for work that runs beside other work of that login.
    pub fn without_answers(&self) -> Self {
        match self.backend.clone() {
            Some((authorizer, timers)) => Self::new(self.user.clone(), authorizer, timers),
            None => self.snapshot().into(),
        }
    }

    pub fn snapshot(&self) -> PermissionSnapshot {
        PermissionSnapshot { user: self.user.clone(), allowed: self.answers.lock().allowed.clone() }
    }
}

impl From<PermissionSnapshot> for ExternalPermissions {
    fn from(PermissionSnapshot { user, allowed }: PermissionSnapshot) -> Self {
        Self { user, backend: None, answers: Mutex::new(Answers { allowed, ..Answers::default() }) }
    }
}

impl fmt::Debug for ExternalPermissions {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.user.fmt(out)
    }
}
