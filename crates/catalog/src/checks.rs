//! The access checks, against the permissions that the catalogue holds.

use std::fmt::Display;
use std::iter;
use std::sync::Arc;

use ferrymq_access::{
    AccessRequest, Grantee, KeyRule, PermissionSource, Principal, Right, Role, TopicAccess,
    TopicKey, TopicSubject,
};
use ferrymq_message::{HasPattern, Refusal, RefusalKind, Resource, RoutingKey};
use ferrymq_queue::QueueHandle;

use crate::binding::{Binding, Destination};
use crate::catalog::Catalog;
use crate::definitions::Definitions;
use crate::exchange::Exchange;
use crate::mqtt_queues::is_group_queue;
use crate::names::{DIRECT_REPLY_TO, JMS_SHARED};
use crate::vhost::Vhost;
use crate::vhost_error::VhostError;

const BY_SCOPES: &str = "whose token has no scope for that";
/// A refusal quotes this many characters of a pattern.
const MAX_QUOTED_PATTERN: usize = 200;

/// Among more queues than this, a user is taken to have one to read.
const MAX_TRIED_QUEUES: usize = 1000;

/// What a user's permissions keep from them in a virtual host.
#[derive(Default)]
pub struct ReadingLimits {
    /// They may read none of its exchanges and queues.
    pub nothing: bool,
    /// They may read only some keys of a topic exchange.
    pub topics: bool,
}

impl Definitions {
    /// The tags of `principal`: those of its account, and those from its login. `None` if it needs
    /// none.
    fn tags<'a>(&'a self, principal: &'a Principal) -> Option<[&'a [String]; 2]> {
        Some(match &principal.permission_source {
            PermissionSource::Account { backend_tags } => [
                self.users.get(&principal.name).map_or(&[], |it| &it.tags),
                backend_tags.as_deref().unwrap_or_default(),
            ],
            PermissionSource::Token(token) => [&[], token.tags()],
            PermissionSource::External(permissions) => [&[], &permissions.user().tags],
            PermissionSource::Realm(_) => [&[], &[]],
            PermissionSource::Unlimited => return None,
        })
    }

    /// The virtual host of that name, if `principal` may enter it.
    pub fn authorize_vhost(&self, principal: &Principal, name: &str) -> Result<&Vhost, VhostError> {
        let vhost =
            self.vhosts.get(name).ok_or_else(|| VhostError::NotFound { vhost: name.into() })?;
        if !vhost.is_accessible_to(principal) {
            return Err(VhostError::Forbidden {
                vhost: name.into(),
                user: principal.name().into(),
            });
        }
        Ok(vhost)
    }

    pub fn has_role(&self, principal: &Principal, role: Role) -> bool {
        self.tags(principal).is_none_or(|tags| tags.iter().any(|it| role.is_among(it)))
    }

    pub fn authorize_role(&self, principal: &Principal, role: Role) -> Result<(), Refusal> {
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
    pub(crate) fn is_accessible_to(&self, user: &Principal) -> bool {
        match &user.permission_source {
            PermissionSource::Account { .. } => self.permissions.contains_key(&user.name),
            PermissionSource::Token(token) => token.scopes().iter().any(|it| it.is_for(&self.name)),
            PermissionSource::External(it) => it.check(AccessRequest::vhost(&self.name)).is_ok(),
            PermissionSource::Realm(_) => self.realms.as_ref().is_some_and(|it| it.admits(user)),
            PermissionSource::Unlimited => true,
        }
    }

    pub fn authorize_queue(
        &self,
        user: &Principal,
        right: Right,
        name: &str,
    ) -> Result<(), Refusal> {
        self.authorize(user, right, Resource::queue(&self.name, name))
    }

    pub fn authorize_exchange(
        &self,
        user: &Principal,
        right: Right,
        name: &str,
    ) -> Result<(), Refusal> {
        self.authorize(user, right, Resource::exchange(&self.name, name))
    }

    pub fn topic_access<'a>(&'a self, subject: TopicSubject<'a>) -> TopicAccess<'a> {
        let principal = subject.principal;
        let patterns =
            self.topic_permissions.get(&principal.name).filter(|_| principal.is_account());
        let acl = self.realms.as_ref().and_then(|it| it.acl_of(subject));
        TopicAccess { subject, patterns, acl, vhost: &self.name }
    }

    #[inline]
    pub(crate) fn topic_access_of<'a>(&'a self, grantee: &'a Grantee) -> TopicAccess<'a> {
        if grantee.has_permission_snapshot() {
            let acl = self.topic_access(grantee.subject()).acl;
            TopicAccess { acl, ..grantee.snapshot_access(&self.name) }
        } else {
            self.topic_access(grantee.subject())
        }
    }

    /// A copy of `grantee` that keeps the topic permissions that its account has now.
    pub fn with_permission_snapshot(&self, grantee: &Grantee) -> Grantee {
        grantee.with_permission_snapshot(self.topic_access_of(grantee).patterns)
    }

    /// Checks a routing key for writing or a binding key for reading, if `exchange` routes by
    /// topic. An account with no topic permissions there may use any key. An ACL lets anybody bind,
    /// and then decides on each message.
    pub fn authorize_key<'a>(
        &self,
        subject: TopicSubject,
        right: Right,
        exchange: &str,
        routing_key: impl Into<RoutingKey<'a>>,
    ) -> Result<(), Refusal> {
        let routing_key = routing_key.into();
        let access = self.topic_access(subject);
        if right == Right::Write {
            self.authorize_topic_write(access, exchange, routing_key)?;
        }
        if subject.principal.is_external() {
            let key = routing_key.dotted;
            return self.authorize_key_externally(subject.principal, right, exchange, key);
        }
        let rule = access.rule(right, exchange);
        let Some(rule) = rule.filter(|_| self.routes_by_topic(exchange)) else { return Ok(()) };
        self.authorize_by_rule(&rule, subject.principal, right, exchange, routing_key)
    }

    /// Checks a route that `user` makes into `exchange`, for the keys that `binding_key` matches. A
    /// back end cannot be asked as each message takes it, so it is asked now. Anybody else's rule
    /// holds for each message.
    pub fn authorize_route_into(
        &self,
        user: &Principal,
        exchange: &str,
        binding_key: &str,
    ) -> Result<(), Refusal> {
        self.authorize_key_externally(user, Right::Write, exchange, binding_key)
    }

    fn authorize_key_externally(
        &self,
        user: &Principal,
        right: Right,
        exchange: &str,
        key: &str,
    ) -> Result<(), Refusal> {
        let permissions = user.external_permissions().filter(|_| self.routes_by_topic(exchange));
        let Some(permissions) = permissions else { return Ok(()) };
        permissions.check(AccessRequest::topic(&self.name, exchange, key, right)).map_err(
            |denial| {
                let exchange = Resource::exchange(&self.name, exchange);
                refused(user, right, format_args!("topic '{key}' in {exchange}"), denial)
            },
        )
    }

    /// Checks the keys of a message that comes to `exchange` from another exchange, or as a dead
    /// letter. A token with no scope for that exchange is like an account with no topic
    /// permissions.
    pub(crate) fn authorize_forwarding(
        &self,
        writer: TopicAccess,
        exchange: &Exchange,
        routing_keys: &[RoutingKey],
    ) -> Result<(), Refusal> {
        for routing_key in routing_keys {
            self.authorize_topic_write(writer, &exchange.name, *routing_key)?;
        }
        let rule = exchange.routes_by_topic().then(|| writer.rule(Right::Write, &exchange.name));
        let Some(rule) = rule.flatten().filter(|it| it.names_exchange()) else { return Ok(()) };
        routing_keys.iter().try_for_each(|routing_key| {
            self.authorize_by_rule(
                &rule,
                writer.subject.principal,
                Right::Write,
                &exchange.name,
                *routing_key,
            )
        })
    }

    /// Whether one of those who made `binding` may read a message that it matches by `routing_key`,
    /// and write it to where the binding leads.
    #[inline]
    pub(crate) fn binding_allows(
        &self,
        source: &Exchange,
        binding: &Arc<Binding>,
        routing_key: RoutingKey,
        all_keys: &[RoutingKey],
    ) -> bool {
        let may_pass = |creator: &Grantee| {
            let creator = self.topic_access_of(creator);
            if !creator.may_be_restricted() {
                return true;
            }
            let reading = source.routes_by_topic().then(|| creator.rule(Right::Read, &source.name));
            let next = binding.destination.exchange().and_then(|name| self.exchanges.get(name));
            reading.flatten().is_none_or(|it| it.allows_through(routing_key, binding.pattern()))
                && (self.acl_on(creator, &source.name))
                    .is_none_or(|it| it.allows(Right::Read, routing_key))
                && next.is_none_or(|it| self.authorize_forwarding(creator, it, all_keys).is_ok())
        };
        if self.realms.is_none()
            && binding.sole_account().is_some_and(|user| !self.topic_permissions.contains_key(user))
        {
            return true;
        }
        let creators = binding.creators();
        creators.is_empty() || creators.iter().any(may_pass)
    }

    /// Every member of a shared subscription may read its queue, which also holds what only other
    /// members may read. So one whose topics are limited gets at it only by subscribing.
    pub fn authorize_unfiltered_read(
        &self,
        subject: TopicSubject,
        queue: &QueueHandle,
    ) -> Result<(), Refusal> {
        self.authorize_unfiltered_use(subject, &queue.name)?;
        let reader = self.topic_access(subject);
        let is_shared = |binding: &&Arc<Binding>| {
            (is_group_queue(queue) || binding.other_arguments().get(JMS_SHARED).is_some())
                && self.routes_by_topic(&binding.source)
        };
        let shared = || self.iter_bindings_to(Destination::Queue(queue.clone())).filter(is_shared);
        if subject.principal.is_external() {
            return shared().try_for_each(|it| {
                self.authorize_key(subject, Right::Read, &it.source, &*it.key())
            });
        }
        if reader.may_be_restricted()
            && shared().any(|binding| reader.rule(Right::Read, &binding.source).is_some())
        {
            let what = format_args!("all topics in {}, a shared subscription,", queue.resource());
            return Err(refused(subject.principal, Right::Read, what, "whose topics are limited"));
        }
        Ok(())
    }

    /// Whether a consumer may go on. If the queue is only its own subscription, what counts is
    /// also whether it could still make the bindings.
    pub fn authorize_consumer(
        &self,
        subject: TopicSubject,
        queue: &QueueHandle,
        is_topic_subscriber: bool,
    ) -> Result<(), Refusal> {
        let user = subject.principal;
        // No change of the catalogue changes what a back end has allowed.
        if user.is_external() {
            return Ok(());
        }
        if !queue.name.starts_with(DIRECT_REPLY_TO) {
            self.authorize_queue(user, Right::Read, &queue.name)?;
        }
        if !is_topic_subscriber {
            self.authorize_unfiltered_read(subject, queue)?;
        }
        if is_topic_subscriber || queue.owner.is_some() {
            for binding in self.iter_bindings_to(Destination::Queue(queue.clone())) {
                self.authorize_exchange(user, Right::Read, &binding.source)?;
                let key = RoutingKey { dotted: &binding.key(), topic: binding.filter() };
                self.authorize_key(subject, Right::Read, &binding.source, key)?;
            }
        }
        Ok(())
    }

    /// Whoever writes a key to the MQTT exchange also writes the topic that MQTT clients see.
    fn authorize_by_rule(
        &self,
        rule: &KeyRule,
        user: &Principal,
        right: Right,
        exchange: &str,
        routing_key: RoutingKey,
    ) -> Result<(), Refusal> {
        let writes_topic = right == Right::Write && *exchange == *self.mqtt_exchange;
        let as_topic = writes_topic.then(|| rule.key_as_topic(routing_key)).flatten();
        let mut forms = iter::once(routing_key).chain(as_topic.as_deref().map(RoutingKey::from));
        match forms.find(|form| !rule.allows(&TopicKey::of_routing_key(*form))) {
            Some(form) => Err(self.refuse_key(rule, user, right, exchange, form)),
            None => Ok(()),
        }
    }

    fn refuse_key(
        &self,
        rule: &KeyRule,
        user: &Principal,
        right: Right,
        exchange: &str,
        key: RoutingKey,
    ) -> Refusal {
        let exchange = Resource::exchange(&self.name, exchange);
        // The dotted form alone would hide why a level with a dot in it is not the user's.
        let topic = key.topic.filter(|it| it.contains('.'));
        let as_written = topic.map(|it| format!(" (written '{it}')")).unwrap_or_default();
        let what = format_args!("topic '{}'{as_written} in {exchange}", key.dotted);
        match rule {
            KeyRule::Pattern(pattern, _) => {
                refused(user, right, what, by_pattern(pattern.as_str()))
            }
            KeyRule::Scopes(_) => refused(user, right, what, BY_SCOPES),
        }
    }

    fn authorize(&self, user: &Principal, right: Right, resource: Resource) -> Result<(), Refusal> {
        match &user.permission_source {
            PermissionSource::Account { .. } => match self.permissions.get(&user.name) {
                Some(it) if it.allows(right, resource.name) => Ok(()),
                Some(it) => Err(refused(user, right, resource, by_pattern(it.pattern(right)))),
                None => Err(refused(user, right, resource, "who has no permissions there")),
            },
            PermissionSource::Token(token)
                if !token.scopes().iter().any(|it| it.allows(right, &self.name, resource.name)) =>
            {
                Err(refused(user, right, resource, BY_SCOPES))
            }
            PermissionSource::External(permissions) => permissions
                .check(AccessRequest::resource(resource, right))
                .map_err(|denial| refused(user, right, resource, denial)),
            PermissionSource::Realm(_) if !self.is_open_to_realms(right, resource) => {
                Err(refused(user, right, resource, "who has no account, and may use only topics"))
            }
            PermissionSource::Token(_)
            | PermissionSource::Realm(_)
            | PermissionSource::Unlimited => Ok(()),
        }
    }
}

/// Up to the user's name these are RabbitMQ's words. `cause` says what about the user has refused.
#[cold]
fn refused(user: &Principal, right: Right, what: impl Display, cause: impl Display) -> Refusal {
    let user = &user.name;
    RefusalKind::AccessRefused
        .because(format_args!("{right} access to {what} refused for user '{user}', {cause}"))
}

fn by_pattern(pattern: &str) -> String {
    match pattern.char_indices().nth(MAX_QUOTED_PATTERN) {
        Some((end, _)) => format!("whose pattern for that starts with '{}'", &pattern[..end]),
        None => format!("whose pattern for that is '{pattern}'"),
    }
}

impl Catalog {
    pub fn has_role(&self, principal: &Principal, role: Role) -> bool {
        self.read().has_role(principal, role)
    }

    pub fn tags(&self, principal: &Principal) -> Vec<String> {
        let definitions = self.read();
        let Some([own, from_login]) = definitions.tags(principal) else {
            return vec![Role::Administrator.tag().to_owned()];
        };
        own.iter().chain(from_login.iter().filter(|it| !own.contains(it))).cloned().collect()
    }

    /// Whether the virtual host is there, and `principal` has permissions in it.
    pub fn may_access_vhost(&self, principal: &Principal, vhost: &str) -> bool {
        self.read().authorize_vhost(principal, vhost).is_ok()
    }

    /// `None` if `principal` may not enter the virtual host. A back end's answers are not known
    /// beforehand, so its user has no limits here.
    pub fn reading_limits(&self, principal: &Principal, vhost: &str) -> Option<ReadingLimits> {
        let definitions = self.read();
        let vhost = definitions.authorize_vhost(principal, vhost).ok()?;
        if principal.is_external() {
            return Some(ReadingLimits::default());
        }
        let exchanges = || vhost.exchanges.values().filter(|it| !it.name.is_empty());
        let may_read = |resource| vhost.authorize(principal, Right::Read, resource).is_ok();
        let topics = vhost.topic_access(TopicSubject { principal, client_id: None });
        let is_limited =
            |it: &Exchange| it.routes_by_topic() && topics.rule(Right::Read, &it.name).is_some();
        Some(ReadingLimits {
            nothing: !exchanges().any(|it| may_read(Resource::exchange(&vhost.name, &it.name)))
                && vhost.queues.len() <= MAX_TRIED_QUEUES
                && !vhost.queues.values().any(|it| may_read(it.resource())),
            topics: topics.acl.is_some() || exchanges().any(is_limited),
        })
    }

    /// An administrator with every right, for work that needs no permissions: they could grant
    /// themselves any.
    pub fn elevate(&self, principal: &Principal) -> Option<Principal> {
        self.has_role(principal, Role::Administrator).then(|| principal.unlimited())
    }
}
