//! The checks that come from realms and their ACLs, and what keeps `$SYS` to MQTT.

use ferrymq_access::{Right, TopicAccess, TopicSubject, UserAcl};
use ferrymq_message::{Refusal, RefusalKind, Resource, RoutingKey, topic};

use crate::binding::Binding;
use crate::names::{GENERATED_QUEUE, MQTT_SUBSCRIPTION, is_subscription_queue};
use crate::vhost::Vhost;

impl Vhost {
    /// The user of a realm has what subscribing and publishing to topics take, and nothing else.
    pub(crate) fn is_open_to_realms(&self, right: Right, resource: Resource) -> bool {
        if resource.kind == "queue" {
            is_subscription_queue(resource.name) || resource.name.starts_with(GENERATED_QUEUE)
        } else {
            right != Right::Configure && *resource.name == *self.mqtt_exchange
        }
    }

    /// The ACL of `access`, if it holds on `exchange`.
    #[inline]
    pub(crate) fn acl_on<'a>(
        &self,
        access: TopicAccess<'a>,
        exchange: &str,
    ) -> Option<UserAcl<'a>> {
        access.acl.filter(|_| *exchange == *self.mqtt_exchange)
    }

    #[inline]
    pub(crate) fn is_system_topic(&self, exchange: &str, key: RoutingKey) -> bool {
        topic::is_system(key.dotted) && *exchange == *self.mqtt_exchange
    }

    /// Checks a message on its way into `exchange`.
    pub(crate) fn authorize_topic_write(
        &self,
        writer: TopicAccess,
        exchange: &str,
        key: RoutingKey,
    ) -> Result<(), Refusal> {
        let TopicSubject { principal, client_id } = writer.subject;
        let refuse = |cause: &dyn std::fmt::Display| {
            let topic = key.topic.map_or_else(|| topic::from_key(key.dotted), str::to_owned);
            Err(RefusalKind::AccessRefused.because(format_args!(
                "write access to topic '{topic}' refused for user '{}', since {cause}",
                principal.name
            )))
        };
        if self.is_system_topic(exchange, key)
            && key.topic.is_none_or(|it| topic::is_closed_to(it, client_id))
        {
            return refuse(&topic::ONLY_THE_BROKER);
        }
        match self.acl_on(writer, exchange).map(|it| it.check(Right::Write, key)) {
            Some(verdict) if !verdict.is_allowed() => refuse(&verdict),
            _ => Ok(()),
        }
    }

    /// An MQTT subscriber gets a routing key as a topic that its filter matches, which may have
    /// other levels than the key has words. An ACL has to allow that topic too.
    #[inline]
    pub(crate) fn may_write_as_seen(
        &self,
        writer: Option<TopicAccess>,
        binding: &Binding,
        key: RoutingKey,
    ) -> bool {
        let acl = writer.and_then(|it| self.acl_on(it, &binding.source));
        let Some((acl, filter)) = acl.filter(|_| key.topic.is_none()).zip(binding.filter()) else {
            return true;
        };
        let seen = topic::from_key_under(filter, key.dotted);
        acl.allows(Right::Write, RoutingKey { dotted: &topic::to_key(&seen), topic: Some(&seen) })
    }

    /// When a delay ends, the writer is no longer known, and so a key could not be checked
    /// [as it is seen](Self::may_write_as_seen).
    pub fn authorize_delayed_key(
        &self,
        writer: TopicSubject,
        exchange: &str,
    ) -> Result<(), Refusal> {
        if self.acl_on(self.topic_access(writer), exchange).is_some() {
            return Err(RefusalKind::AccessRefused.because(format_args!(
                "user '{}', whose topics the acl_file limits, may delay a message only over MQTT",
                writer.principal.name
            )));
        }
        Ok(())
    }

    /// Checks a use of `queue` that is not an MQTT session's own. Whoever is held to a realm's
    /// files must not take from another's session, change it, or put into it what no rule has seen.
    pub fn authorize_use_by_name(&self, user: TopicAccess, queue: &str) -> Result<(), Refusal> {
        let principal = user.subject.principal;
        if queue.starts_with(MQTT_SUBSCRIPTION)
            && (user.acl.is_some() || principal.realm_login().is_some())
        {
            return Err(RefusalKind::AccessRefused.because(format_args!(
                "access to {} refused for user '{}', since only its MQTT session may use it",
                Resource::queue(&self.name, queue),
                principal.name
            )));
        }
        Ok(())
    }

    /// Any client may take up any subscription, whose queue may hold what only an earlier holder
    /// could read. So under an ACL, nothing may leave such a queue but through a topic ACL.
    pub fn authorize_unfiltered_use(
        &self,
        subject: TopicSubject,
        queue: &str,
    ) -> Result<(), Refusal> {
        if is_subscription_queue(queue) && self.topic_access(subject).acl.is_some() {
            return Err(RefusalKind::AccessRefused.because(format_args!(
                "read access to all topics in {}, a subscription, refused for user '{}', whose \
                 topics the acl_file limits",
                Resource::queue(&self.name, queue),
                subject.principal.name
            )));
        }
        Ok(())
    }
}
