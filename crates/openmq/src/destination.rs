//! Queues and topics by name. A queue is the core's queue of that name, and a topic is that key on
//! the topic exchange.

use std::borrow::Cow;
use std::fmt;

use ferrymq_catalog::TOPIC_EXCHANGE;
use ferrymq_message::{Address, MAX_NAME_LEN};

use crate::error::{OpenMqError, Status};

const TEMPORARY: &str = "temporary_destination://";
/// Open MQ's Java client throws at a name such as `a-b`, unless it starts with `mq.`. Behind this
/// it can be told any name, and can ask for one.
const ANY_NAME: &str = "mq.any.";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Domain {
    Queue,
    Topic,
}

impl Domain {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Queue => "queue",
            Self::Topic => "topic",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Destination {
    pub domain: Domain,
    pub name: String,
}

impl Destination {
    pub(crate) fn new(domain: Domain, name: &str) -> Result<Self, OpenMqError> {
        let name = name.strip_prefix(ANY_NAME).unwrap_or(name);
        if !(1..=MAX_NAME_LEN).contains(&name.len()) {
            return Err(Status::BadRequest.because(format_args!(
                "the name of a destination must have 1 to {MAX_NAME_LEN} bytes"
            )));
        }
        Ok(Self { domain, name: name.to_owned() })
    }

    /// `suffix` tells the destination from other connections' temporary ones.
    pub(crate) fn temporary(domain: Domain, suffix: impl fmt::Display) -> Self {
        Self { domain, name: format!("{TEMPORARY}{}/{suffix}", domain.name()) }
    }

    pub(crate) fn is_temporary(&self) -> bool {
        self.name.starts_with(TEMPORARY)
    }

    pub(crate) fn is_pattern(&self) -> bool {
        let has_hash = self.domain == Domain::Topic && self.name.split('.').any(|word| word == "#");
        (has_hash || self.name.contains(['*', '>'])) && !self.is_temporary()
    }

    pub(crate) fn check_is_single(&self) -> Result<(), OpenMqError> {
        if self.domain == Domain::Topic && self.is_pattern() {
            return Err(Status::Unsupported
                .because("a message goes to one topic, so its name has no wildcards"));
        }
        Ok(())
    }

    pub(crate) fn address(&self) -> Address<'_> {
        let exchange = if self.domain == Domain::Topic { TOPIC_EXCHANGE } else { "" };
        Address::Exchange { name: exchange.as_bytes(), key: self.name.as_bytes() }
    }

    /// Returns a topic's binding key. In its name `*` is one word, `**` one or more, and `a>` is `a` with all below it.
    pub(crate) fn binding_key(&self) -> Result<String, OpenMqError> {
        if !self.is_pattern() {
            return Ok(self.name.clone());
        }
        let malformed = || {
            Status::NotAcceptable.because(format_args!(
                "in '{}', * and ** must be whole words, and > must end the last word",
                self.name
            ))
        };
        let (stem, tail) =
            self.name.strip_suffix('>').map_or((&*self.name, None), |stem| (stem, Some("#")));
        let words = stem.split('.').filter(|_| !stem.is_empty()).map(|word| match word {
            "**" => Ok("*.#"),
            "*" => Ok(word),
            _ if word.is_empty() || word.contains(['*', '>']) => Err(malformed()),
            _ => Ok(word),
        });
        let key = words.chain(tail.map(Ok)).collect::<Result<Vec<_>, _>>()?.join(".");
        Ok(Self::new(Domain::Topic, &key)?.name)
    }

    /// The topic that has this [binding key](Self::binding_key).
    pub(crate) fn of_binding_key(key: &str) -> Self {
        let name = key.replace("*.#", "**");
        let name = match name.strip_suffix(".#") {
            Some(stem) => format!("{stem}>"),
            None if name == "#" => ">".to_owned(),
            None => name,
        };
        Self { domain: Domain::Topic, name }
    }

    /// The name in a form that the Java client accepts.
    pub(crate) fn java_name(&self) -> Cow<'_, str> {
        let is_identifier = |it: char| {
            it.is_ascii_alphanumeric()
                || matches!(it, '_' | '$' | '.')
                || (!it.is_ascii() && it.is_alphabetic())
        };
        let is_plain = self.name.chars().all(is_identifier)
            && !self.name.starts_with(|it: char| it.is_ascii_digit() || it == '.');
        if (is_plain && !self.name.is_empty()) || self.is_temporary() {
            Cow::Borrowed(&self.name)
        } else {
            format!("{ANY_NAME}{}", self.name).into()
        }
    }

    /// Returns the `reply_to` that other protocols see. An AMQP responder publishes to a queue by that key.
    pub(crate) fn to_reply_address(&self) -> Cow<'_, str> {
        match self.domain {
            Domain::Queue => Cow::Borrowed(&self.name),
            Domain::Topic => format!("/topic/{}", self.name).into(),
        }
    }

    pub(crate) fn from_reply_address(address: &str) -> Option<Self> {
        let queue = ["/queue/", "/amq/queue/", "/reply-queue/"]
            .iter()
            .find_map(|it| address.strip_prefix(it));
        match address.strip_prefix("/topic/") {
            Some(topic) => Self::new(Domain::Topic, &topic.replace('/', ".")).ok(),
            None => Self::new(Domain::Queue, queue.unwrap_or(address)).ok(),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} '{}'", self.domain.name(), self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_become_those_of_a_binding() {
        let key = |name| Destination::new(Domain::Topic, name).unwrap().binding_key().ok();
        for (name, expected) in
            [("a.b", "a.b"), ("a.*.c", "a.*.c"), ("**.c", "*.#.c"), ("a.b>", "a.b.#"), (">", "#")]
        {
            assert_eq!(key(name).as_deref(), Some(expected));
            assert_eq!(Destination::of_binding_key(expected).name, name);
        }
        assert_eq!(["a.>", "a*", "a>b", "***"].map(key), [None, None, None, None]);
    }

    #[test]
    fn any_name_reaches_the_java_client_and_comes_back() {
        for (name, shown) in
            [("orders.eu", "orders.eu"), ("amq.gen-x", "mq.any.amq.gen-x"), ("1a", "mq.any.1a")]
        {
            let queue = Destination::new(Domain::Queue, name).unwrap();
            assert_eq!(queue.java_name(), shown);
            assert_eq!(Destination::new(Domain::Queue, shown).unwrap(), queue);
        }
    }
}
