//! The checks that every protocol's messages pass, and what their properties ask of the broker.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_access::{Right, Role};
use ferrymq_message::{
    Address, Draft, Limits, MessageParts, Properties, Qos, Refusal, RefusalKind, Table, Timestamp,
    Value, topic,
};

use crate::gateway::requester::Requester;
use crate::gateway::routes::text;

const CC: &[u8] = Properties::CC.as_bytes();
/// This header is as `CC`, but is removed before delivery.
const BCC: &[u8] = b"BCC";
/// This header lets a publisher on any protocol set a retained message.
const RETAIN: &[u8] = b"x-retain";
const DELIVERY_TIME: &[u8] = Properties::DELIVERY_TIME.as_bytes();
/// A century. A longer wait comes from a number in the wrong unit, and would never end.
const MAX_DELAY: Duration = Duration::from_hours(36_525 * 24);

/// What a draft's properties ask of the broker.
#[derive(Default)]
pub(super) struct PublishOptions<'a> {
    pub has_more_keys: bool,
    /// The encoded array of `BCC`.
    pub bcc_keys: Option<&'a [u8]>,
    pub delivery_time: Option<Timestamp>,
    /// The client id that the message is to carry.
    publisher_id: Option<Arc<str>>,
    pub priority: Option<u8>,
    persistent: bool,
    pub retain: bool,
    has_ttl: bool,
}

impl<'a> PublishOptions<'a> {
    #[inline(always)]
    pub(super) fn of(draft: &Draft<'a>, requester: &Requester) -> Result<Self, Refusal> {
        requester.core.settings.check_message_size(draft.body.len() as u64)?;
        let limits = requester.core.limits();
        if draft.properties.len() > limits.header_bytes {
            return Err(RefusalKind::PreconditionFailed.because(format_args!(
                "a message's properties and headers may have {} bytes",
                limits.header_bytes
            )));
        }
        let properties = Properties::decode(draft.properties).map_err(|_| {
            RefusalKind::SyntaxError
                .because("the message's properties are malformed or nested too deep")
        })?;
        let mut options = Self {
            publisher_id: requester
                .client_id
                .as_ref()
                .filter(|_| requester.adds_client_id)
                .cloned(),
            priority: properties.priority,
            persistent: properties.is_persistent(),
            retain: matches!(draft.address, Address::Mqtt(it) if it.retain),
            ..Self::default()
        };
        if let Some(claimed) =
            properties.user_id.filter(|it| *it != requester.principal.name().as_bytes())
            && !requester.core.catalog.has_role(&requester.principal, Role::Impersonator)
        {
            return Err(RefusalKind::PreconditionFailed.because(format_args!(
                "user_id property set to '{}' but authenticated user was '{}'",
                String::from_utf8_lossy(claimed),
                requester.principal.name()
            )));
        }
        if let Some(expiration) = properties.expiration {
            properties.time_to_live().ok_or_else(|| {
                RefusalKind::PreconditionFailed.because(format_args!(
                    "invalid expiration '{}': it must be a whole number of milliseconds",
                    String::from_utf8_lossy(expiration)
                ))
            })?;
            options.has_ttl = true;
        }
        if let Some(headers) = properties.headers {
            options.read_headers(headers, !draft.jms.is_empty(), limits)?;
            if let Some(due) = options.delivery_time {
                check_delay(Properties::DELIVERY_TIME, due.since(requester.core.now()))?;
            }
            if options.has_more_keys {
                authorize_more_keys(&draft.address, headers, requester)?;
            }
        }
        Ok(options)
    }

    fn read_headers(
        &mut self,
        headers: Table<'a>,
        is_jms: bool,
        limits: &Limits,
    ) -> Result<(), Refusal> {
        if !headers.is_within(limits.nesting.tables) {
            return Err(RefusalKind::PreconditionFailed.because(format_args!(
                "a message's headers may be nested {} deep",
                limits.nesting.tables
            )));
        }
        for (count, (name, value)) in headers.iter().enumerate() {
            if count == limits.headers {
                return Err(RefusalKind::PreconditionFailed
                    .because(format_args!("a message may have {count} headers")));
            }
            let refuse = |expected| {
                RefusalKind::PreconditionFailed.because(format_args!(
                    "invalid message: the header {} must be {expected}",
                    name.escape_ascii()
                ))
            };
            match (name, value) {
                (CC, Value::Array(_)) => self.has_more_keys = true,
                (BCC, Value::Array(keys)) => {
                    self.has_more_keys = true;
                    self.bcc_keys = Some(keys.as_bytes());
                }
                // To JMS these are names like any other.
                (CC | BCC, _) if !is_jms => return Err(refuse("an array of routing keys")),
                (RETAIN, _) => self.retain |= value.is_true(),
                (DELIVERY_TIME, Value::Timestamp(seconds)) => {
                    self.delivery_time = Some(Timestamp(seconds.saturating_mul(1000)))
                }
                (DELIVERY_TIME, _) => {
                    let millis = value.to_integer().and_then(|it| it.try_into().ok());
                    self.delivery_time = Some(Timestamp(
                        millis.ok_or_else(|| refuse("a time in milliseconds since 1970"))?,
                    ));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// The message's delivery time, if that is still to come.
    pub(super) fn due_after(&self, now: Timestamp) -> Option<Timestamp> {
        self.delivery_time.filter(|due| *due > now)
    }

    #[inline]
    pub(super) fn parts<'b>(
        &'b self,
        draft: &Draft<'b>,
        exchange: &'b str,
        key: &'b str,
        published: Timestamp,
    ) -> MessageParts<'b> {
        let (exactly_once, mqtt_topic, mqtt_properties) = match draft.address {
            Address::Mqtt(it) => (it.qos == Qos::ExactlyOnce, it.topic.as_bytes(), it.properties),
            Address::Exchange { .. } => (false, &[][..], &[][..]),
        };
        MessageParts {
            persistent: self.persistent,
            retain: self.retain,
            exactly_once,
            has_ttl: self.has_ttl,
            has_text_headers: draft.has_text_headers,
            was_dead_lettered: false,
            published,
            exchange: exchange.as_bytes(),
            key: topic::truncate_key(key).as_bytes(),
            properties: draft.properties,
            mqtt_topic,
            mqtt_properties,
            bcc_keys: &[],
            jms: draft.jms,
            mqtt_publisher: self.publisher_id.as_deref().unwrap_or_default().as_bytes(),
            body: draft.body,
        }
    }
}

pub(super) fn check_delay(header: &str, delay: Duration) -> Result<(), Refusal> {
    if delay > MAX_DELAY {
        return Err(RefusalKind::PreconditionFailed.because(format_args!(
            "invalid message: the header {header} is over a century ahead; it counts milliseconds"
        )));
    }
    Ok(())
}

/// Topic permissions hold for the keys in `CC` and `BCC` too.
fn authorize_more_keys(
    address: &Address,
    headers: Table,
    requester: &Requester,
) -> Result<(), Refusal> {
    let exchange = match address {
        Address::Exchange { name, .. } => text("exchange name", name)?,
        Address::Mqtt(_) => &requester.core.settings.mqtt_exchange,
    };
    let definitions = requester.core.catalog.read();
    let vhost = definitions.vhost(&requester.vhost)?;
    for field in headers.iter() {
        if let (CC | BCC, Value::Array(keys)) = field {
            let subject = requester.topic_subject();
            let keys = keys.texts().flat_map(str::from_utf8);
            let checks = keys.map(|key| vhost.authorize_key(subject, Right::Write, exchange, key));
            // Every key is checked, so that a back end is asked about all after one attempt.
            checks.fold(Ok(()), Result::and)?;
        }
    }
    Ok(())
}

pub(super) fn properties_without_bcc(draft: &Draft) -> Vec<u8> {
    let properties = Properties::decode(draft.properties).unwrap_or_default();
    let headers = properties.headers.unwrap_or_default().filter(|name| name != BCC);
    Properties { headers: Some(headers.as_table()), ..properties }.to_vec()
}
