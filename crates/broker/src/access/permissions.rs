//! Permissions, and the one access check.

use std::fmt::Display;
use std::iter;
use std::sync::Arc;

use super::pattern::{KeyPattern, NamePattern};
use super::rule::KeyRule;
use super::{Caller, Grantee, Principal, Right, Role, TopicKey, Warrant};
use crate::catalog::{Binding, Definitions, Exchange, Target, Vhost};
use crate::queue::QueueHandle;
use crate::refusal::Resource;
use crate::routing::{HasPattern, Subject};
use crate::session::is_group_queue;
use crate::{DIRECT_REPLY_TO, JMS_SHARED, Refusal, RefusalKind};

/// For each [`Right`], a pattern of the names that it covers. An empty one covers none.
#[derive(Debug, Clone)]
pub struct Permissions([NamePattern; 3]);

impl Permissions {
    /// In the order configure, write, read.
    pub fn new([configure, write, read]: [&str; 3]) -> Result<Self, Refusal> {
        Ok(Self([NamePattern::new(configure)?, NamePattern::new(write)?, NamePattern::new(read)?]))
    }

    pub fn patterns(&self) -> [&str; 3] {
        self.0.each_ref().map(NamePattern::as_str)
    }
}

/// The keys that a user may publish with, bind by and read, on one topic exchange.
#[derive(Debug, Clone)]
pub struct TopicPermissions([KeyPattern; 2]);

impl TopicPermissions {
    /// In the order write, read.
    pub fn new([write, read]: [&str; 2]) -> Result<Self, Refusal> {
        Ok(Self([KeyPattern::new(write)?, KeyPattern::new(read)?]))
    }

    pub fn patterns(&self) -> [&str; 2] {
        self.0.each_ref().map(KeyPattern::as_str)
    }

    pub(super) fn pattern(&self, right: Right) -> &KeyPattern {
        &self.0[usize::from(right == Right::Read)]
    }
}

impl Definitions {
    /// `None` for a principal that needs none.
    pub(crate) fn tags<'a>(&'a self, principal: &'a Principal) -> Option<&'a [String]> {
        match &principal.warrant {
            Warrant::Account => Some(self.users.get(&principal.name).map_or(&[], |it| &it.tags)),
            Warrant::Token(token) => Some(token.tags()),
            Warrant::Unlimited => None,
        }
    }

    pub(crate) fn has_role(&self, principal: &Principal, role: Role) -> bool {
        self.tags(principal).is_none_or(|tags| role.is_among(tags))
    }

    pub(crate) fn allow_role(&self, principal: &Principal, role: Role) -> Result<(), Refusal> {
        if self.has_role(principal, role) {
            return Ok(());
        }
        Err(RefusalKind::AccessRefused.because(format_args!(
            "user '{}' lacks the tag {}",
            principal.name,
            role.tag()
        )))
    }
}

impl Vhost {
    pub(crate) fn admits(&self, user: &Principal) -> bool {
        match &user.warrant {
            Warrant::Account => self.permissions.contains_key(&user.name),
            Warrant::Token(token) => token.scopes().iter().any(|it| it.is_for(&self.name)),
            Warrant::Unlimited => true,
        }
    }

    pub(crate) fn allow_queue(
        &self,
        user: &Principal,
        right: Right,
        name: &str,
    ) -> Result<(), Refusal> {
        self.allow(user, right, Resource::queue(&self.name, name))
    }

    pub(crate) fn allow_exchange(
        &self,
        user: &Principal,
        right: Right,
        name: &str,
    ) -> Result<(), Refusal> {
        self.allow(user, right, Resource::exchange(&self.name, name))
    }

    pub(crate) fn caller<'a>(
        &'a self,
        (principal, client_id): (&'a Principal, Option<&'a str>),
    ) -> Caller<'a> {
        let patterns =
            self.topic_permissions.get(&principal.name).filter(|_| principal.is_account());
        Caller { principal, client_id, patterns, vhost: &self.name }
    }

    /// Checks a routing key for writing or a binding key for reading, if `exchange` routes by
    /// topic. An account with no topic permissions there may use any key.
    pub(crate) fn allow_key<'a>(
        &self,
        caller: (&Principal, Option<&str>),
        right: Right,
        exchange: &str,
        subject: impl Into<Subject<'a>>,
    ) -> Result<(), Refusal> {
        let rule = self.caller(caller).rule(right, exchange);
        let Some(rule) = rule.filter(|_| self.routes_by_topic(exchange)) else { return Ok(()) };
        self.allow_by_rule(&rule, caller.0, right, exchange, subject.into())
    }

    /// Checks the keys of a message that comes to `exchange` from another exchange, or as a dead
    /// letter. A token with no scope for that exchange is like an account with no topic permissions.
    pub(crate) fn allow_passage(
        &self,
        writer: Caller,
        exchange: &Exchange,
        subjects: &[Subject],
    ) -> Result<(), Refusal> {
        let rule = exchange.routes_by_topic().then(|| writer.rule(Right::Write, &exchange.name));
        let Some(rule) = rule.flatten().filter(|it| it.names_exchange()) else { return Ok(()) };
        subjects.iter().try_for_each(|subject| {
            self.allow_by_rule(&rule, writer.principal, Right::Write, &exchange.name, *subject)
        })
    }

    /// Whether one of those who made `binding` may read a message that it matches by `subject`,
    /// and write it to where the binding leads.
    #[inline]
    pub(crate) fn lets_through(
        &self,
        source: &Exchange,
        binding: &Arc<Binding>,
        subject: Subject,
        all_subjects: &[Subject],
    ) -> bool {
        let may_pass = |maker: &Grantee| {
            let maker = maker.caller(self);
            if !maker.may_be_restricted() {
                return true;
            }
            let reading = source.routes_by_topic().then(|| maker.rule(Right::Read, &source.name));
            let next = binding.target.exchange().and_then(|name| self.exchanges.get(name));
            reading.flatten().is_none_or(|it| it.allows_through(subject, binding.pattern()))
                && next.is_none_or(|it| self.allow_passage(maker, it, all_subjects).is_ok())
        };
        binding.makers.is_empty() || binding.makers.iter().any(may_pass)
    }

    /// Every member of a shared subscription may read its queue, which also holds what only other
    /// members may read. So one whose topics are limited gets at it only by subscribing.
    pub(crate) fn allow_unfiltered(
        &self,
        caller: (&Principal, Option<&str>),
        queue: &QueueHandle,
    ) -> Result<(), Refusal> {
        let reader = self.caller(caller);
        let is_shared_and_limited = |binding: &Arc<Binding>| {
            (is_group_queue(queue) || binding.arguments.as_table().get(JMS_SHARED).is_some())
                && self.routes_by_topic(&binding.source)
                && reader.rule(Right::Read, &binding.source).is_some()
        };
        if reader.may_be_restricted()
            && self.iter_bindings_to(Target::Queue(queue.clone())).any(is_shared_and_limited)
        {
            let what = format_args!("all topics in {}, a shared subscription,", queue.resource());
            return Err(refused(caller.0, Right::Read, what));
        }
        Ok(())
    }

    /// Whether a consumer may go on. If the queue is only its own subscription, what counts is
    /// also whether it could still make the bindings.
    pub(crate) fn allow_consumer(
        &self,
        caller @ (user, _): (&Principal, Option<&str>),
        queue: &QueueHandle,
        is_subscription: bool,
    ) -> Result<(), Refusal> {
        if !queue.name.starts_with(DIRECT_REPLY_TO) {
            self.allow_queue(user, Right::Read, &queue.name)?;
        }
        if !is_subscription {
            self.allow_unfiltered(caller, queue)?;
        }
        if is_subscription || queue.owner.is_some() {
            for binding in self.bindings_to(Target::Queue(queue.clone())) {
                self.allow_exchange(user, Right::Read, &binding.source)?;
                self.allow_key(caller, Right::Read, &binding.source, binding.subject())?;
            }
        }
        Ok(())
    }

    /// Whoever writes a key to the MQTT exchange also writes the topic that MQTT clients see.
    fn allow_by_rule(
        &self,
        rule: &KeyRule,
        user: &Principal,
        right: Right,
        exchange: &str,
        subject: Subject,
    ) -> Result<(), Refusal> {
        let writes_topic = right == Right::Write && *exchange == *self.mqtt_exchange;
        let as_topic = writes_topic.then(|| rule.key_as_topic(subject)).flatten();
        let mut forms = iter::once(subject).chain(as_topic.as_deref().map(Subject::from));
        match forms.find(|form| !rule.allows(&TopicKey::of_subject(*form))) {
            Some(form) => Err(self.refuse_key(user, right, exchange, form)),
            None => Ok(()),
        }
    }

    fn refuse_key(&self, user: &Principal, right: Right, exchange: &str, key: Subject) -> Refusal {
        let exchange = Resource::exchange(&self.name, exchange);
        // The dotted form alone would hide why a level with a dot in it is not the user's.
        let topic = key.topic.filter(|it| it.contains('.'));
        let as_written = topic.map(|it| format!(" (written '{it}')")).unwrap_or_default();
        refused(user, right, format_args!("topic '{}'{as_written} in {exchange}", key.key))
    }

    fn allow(&self, user: &Principal, right: Right, resource: Resource) -> Result<(), Refusal> {
        let is_allowed = match &user.warrant {
            Warrant::Account => {
                let pattern = self.permissions.get(&user.name).map(|it| &it.0[right as usize]);
                pattern.is_some_and(|it| !it.as_str().is_empty() && it.matches(resource.name))
            }
            Warrant::Token(token) => {
                token.scopes().iter().any(|it| it.allows(right, &self.name, resource.name))
            }
            Warrant::Unlimited => true,
        };
        if is_allowed { Ok(()) } else { Err(refused(user, right, resource)) }
    }
}

fn refused(user: &Principal, right: Right, what: impl Display) -> Refusal {
    RefusalKind::AccessRefused
        .because(format_args!("{right} access to {what} refused for user '{}'", user.name))
}
