//! What a bridge is set up with. The lines of `mosquitto.conf` and the fields of a parameter have the
//! same keys.

use std::fmt::Display;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use ferrymq_mqtt::client::Version;
use ferrymq_net::{ClientTls, Endpoint, Verification};
use serde_json::Value;

use super::topics::{TopicLine, TopicLines};
use crate::amqp::uri::HIDDEN;
use crate::backoff::Backoff;
use crate::fields::scalar;

pub(crate) const PASSWORD_KEYS: [&str; 2] = ["remote_password", "password"];
const MAX_ADDRESSES: usize = 32;
const MAX_TOPIC_LINES: usize = 1000;
const MAX_ID_BYTES: usize = 200;
const USUAL_PORT: u16 = 1883;

#[derive(Debug, Clone, PartialEq)]
pub struct BridgeSpec {
    /// Their TLS and their local address come from the fields below.
    addresses: Vec<Endpoint>,
    tls: ClientTls,
    from: Option<IpAddr>,
    pub(super) is_round_robin: bool,
    pub(super) topics: TopicLines,
    pub client_id: Option<String>,
    pub local_client_id: Option<String>,
    pub(super) user: Option<String>,
    pub(super) password: Option<String>,
    pub(super) version: Version,
    pub(super) tries_private: bool,
    pub(super) clean_session: bool,
    local_clean_session: bool,
    session_expiry: Option<u32>,
    pub(super) keep_alive: u16,
    pub(super) receive_maximum: u16,
    pub(super) max_packet_size: usize,
    pub(super) sends_retain: bool,
    pub(super) unsubscribes: bool,
    pub(super) notifies: bool,
    notifies_only_here: bool,
    pub(super) notification_topic: Option<String>,
    backoff: Backoff,
    starts_once: bool,
    /// A bridge of `mosquitto.conf` has no parameter.
    pub(super) parameter: Option<Value>,
}

#[derive(Debug)]
pub enum BridgeKeyError {
    Unknown,
    /// What the value should have been.
    Expected(String),
}

impl Default for BridgeSpec {
    fn default() -> Self {
        Self {
            addresses: Vec::new(),
            tls: ClientTls::default(),
            from: None,
            is_round_robin: false,
            topics: TopicLines::default(),
            client_id: None,
            local_client_id: None,
            user: None,
            password: None,
            version: Version::V3_1_1,
            tries_private: true,
            clean_session: false,
            local_clean_session: false,
            session_expiry: None,
            keep_alive: 60,
            receive_maximum: 1000,
            max_packet_size: usize::MAX,
            sends_retain: true,
            unsubscribes: true,
            notifies: true,
            notifies_only_here: false,
            notification_topic: None,
            backoff: Backoff::USUAL,
            starts_once: false,
            parameter: None,
        }
    }
}

impl BridgeSpec {
    /// Takes one line. `address` and `topic` add to those before.
    pub fn set(&mut self, key: &str, text: &str) -> Result<(), BridgeKeyError> {
        let text = Text(text);
        match key {
            "address" | "addresses" => self.add_addresses(text)?,
            "topic" => self.add_topic(text)?,
            "round_robin" => self.is_round_robin = text.flag()?,
            "bridge_bind_address" => self.from = Some(text.parsed("an IP address")?),
            "remote_clientid" | "clientid" => self.client_id = Some(text.up_to(MAX_ID_BYTES)?),
            "local_clientid" => self.local_client_id = Some(text.up_to(MAX_ID_BYTES)?),
            "remote_username" | "username" => self.user = Some(text.up_to(u16::MAX.into())?),
            "remote_password" | "password" => self.password = Some(text.up_to(u16::MAX.into())?),
            "bridge_protocol_version" => self.version = text.choice(&VERSIONS)?,
            "try_private" => self.tries_private = text.flag()?,
            "cleansession" => self.clean_session = text.flag()?,
            "local_cleansession" => self.local_clean_session = text.flag()?,
            "bridge_session_expiry_interval" => {
                self.session_expiry = Some(text.number(0..=u32::MAX)?);
            }
            "keepalive_interval" => self.keep_alive = text.number(0..=u16::MAX)?.max(5),
            "bridge_receive_maximum" => self.receive_maximum = text.number(1..=u16::MAX)?,
            "bridge_max_packet_size" => {
                let size = text.number(0..=usize::MAX)?;
                self.max_packet_size = if size == 0 { usize::MAX } else { size };
            }
            "bridge_outgoing_retain" => self.sends_retain = text.flag()?,
            "bridge_attempt_unsubscribe" => self.unsubscribes = text.flag()?,
            "notifications" => self.notifies = text.flag()?,
            "notifications_local_only" => self.notifies_only_here = text.flag()?,
            "notification_topic" => self.notification_topic = Some(text.topic()?),
            "restart_timeout" => self.backoff = text.backoff()?,
            "start_type" => self.starts_once = text.choice(&START_TYPES)?,
            _ => return self.set_tls(key, text),
        }
        Ok(())
    }

    fn set_tls(&mut self, key: &str, text: Text) -> Result<(), BridgeKeyError> {
        const MAX_PATH_BYTES: usize = 4096;
        let tls = &mut self.tls;
        let path = || text.up_to(MAX_PATH_BYTES).map(|it| Some(it.into()));
        match key {
            "bridge_cafile" => tls.authority_file = path()?,
            "bridge_capath" => tls.authority_folder = path()?,
            "bridge_tls_use_os_certs" => tls.trusts_system = text.flag()?,
            "bridge_certfile" => tls.certificate_file = path()?,
            "bridge_keyfile" => tls.key_file = path()?,
            "bridge_insecure" => {
                tls.verification =
                    if text.flag()? { Verification::AnyName } else { Verification::Full };
            }
            "bridge_tls_version" => tls.offers_tls_1_2 = text.choice(&OFFERS_TLS_1_2)?,
            "bridge_alpn" => tls.alpn = Some(text.up_to(u8::MAX.into())?),
            _ => return Err(BridgeKeyError::Unknown),
        }
        Ok(())
    }

    /// Says what is missing, once all lines are set.
    pub fn check(&self) -> Result<(), &'static str> {
        if self.addresses.is_empty() {
            Err("it needs an address")
        } else if self.topics.0.is_empty() {
            Err("it needs a topic")
        } else if self.password.is_some() && self.user.is_none() && self.version < Version::V5 {
            Err("remote_password needs remote_username")
        } else {
            Ok(())
        }
    }

    /// How the far side is verified, unless the bridge has no TLS. A client's certificate is not
    /// passed over for lack of an authority, which would send the password in the clear.
    pub fn tls(&self) -> Option<&ClientTls> {
        let tls = &self.tls;
        let files = [&tls.authority_file, &tls.authority_folder, &tls.certificate_file];
        (tls.trusts_system || files.iter().any(|it| it.is_some())).then_some(tls)
    }

    /// Reads a parameter, where a list stands for several lines.
    pub(crate) fn parse(value: &Value) -> Result<Self, String> {
        let mut spec = Self { parameter: Some(value.clone()), ..Self::default() };
        for (key, value) in value.as_object().ok_or("the value must be a JSON object")? {
            let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            for value in values.iter().filter(|it| !it.is_null()) {
                let text: String = scalar(value)
                    .ok_or_else(|| format!("{key} must be text, a number, true or false"))?;
                if PASSWORD_KEYS.contains(&&**key) && text == HIDDEN {
                    return Err(format!("{key} has been hidden from you; give the real one"));
                }
                spec.set(key, &text).map_err(|error| match error {
                    BridgeKeyError::Unknown => format!("there is no key {key:?}"),
                    BridgeKeyError::Expected(what) => format!("{key} must be {what}"),
                })?;
            }
        }
        spec.check()?;
        Ok(spec)
    }

    pub(crate) fn endpoints(&self) -> Vec<Endpoint> {
        let (tls, from) = (self.tls(), self.from);
        self.addresses.iter().map(|it| Endpoint { tls: tls.cloned(), from, ..it.clone() }).collect()
    }

    pub(crate) fn reconnect(&self) -> Option<Backoff> {
        (!self.starts_once).then_some(self.backoff)
    }

    /// `cleansession` is often set because the far side has no sessions. Only `local_cleansession`
    /// gives up what waits here.
    pub(super) fn keeps_backlog(&self) -> bool {
        !self.local_clean_session
    }

    pub(super) fn notifies_far_side(&self) -> bool {
        self.notifies && !self.notifies_only_here
    }

    pub(super) fn session_expiry(&self) -> u32 {
        self.session_expiry.unwrap_or(if self.clean_session { 0 } else { u32::MAX })
    }

    fn add_addresses(&mut self, text: Text) -> Result<(), BridgeKeyError> {
        for address in text.0.split_whitespace() {
            let endpoint = Endpoint::parse(address, USUAL_PORT).ok();
            let endpoint = endpoint.filter(|_| self.addresses.len() < MAX_ADDRESSES);
            self.addresses.push(endpoint.ok_or_else(|| {
                expected(format_args!(
                    "up to {MAX_ADDRESSES} of host or host:port, with spaces between"
                ))
            })?);
        }
        Ok(())
    }

    fn add_topic(&mut self, text: Text) -> Result<(), BridgeKeyError> {
        if self.topics.0.len() == MAX_TOPIC_LINES {
            return Err(expected(format_args!("given at most {MAX_TOPIC_LINES} times")));
        }
        self.topics.0.push(TopicLine::parse(text.0).map_err(expected)?);
        Ok(())
    }
}

const VERSIONS: [(&str, Version); 3] =
    [("mqttv31", Version::V3_1), ("mqttv311", Version::V3_1_1), ("mqttv50", Version::V5)];
const START_TYPES: [(&str, bool); 2] = [("automatic", false), ("once", true)];
const OFFERS_TLS_1_2: [(&str, Option<bool>); 3] =
    [("tlsv1.1", None), ("tlsv1.2", None), ("tlsv1.3", Some(false))];

#[derive(Clone, Copy)]
struct Text<'a>(&'a str);

fn expected(what: impl Display) -> BridgeKeyError {
    BridgeKeyError::Expected(what.to_string())
}

impl Text<'_> {
    fn parsed<T: FromStr>(self, what: &str) -> Result<T, BridgeKeyError> {
        self.0.parse().map_err(|_| expected(what))
    }

    fn choice<T: Copy>(self, choices: &[(&str, T)]) -> Result<T, BridgeKeyError> {
        let found = choices.iter().find(|(word, _)| self.0.eq_ignore_ascii_case(word));
        let words = || choices.iter().map(|(word, _)| *word).collect::<Vec<_>>().join(" or ");
        found.map(|(_, it)| *it).ok_or_else(|| expected(words()))
    }

    fn flag(self) -> Result<bool, BridgeKeyError> {
        let flags = [("true", true), ("false", false), ("1", true), ("0", false)];
        self.choice(&flags).map_err(|_| expected("true or false"))
    }

    fn number<T>(self, range: RangeInclusive<T>) -> Result<T, BridgeKeyError>
    where
        T: FromStr + PartialOrd + Display,
    {
        let number = self.0.parse().ok().filter(|it| range.contains(it));
        let (least, most) = (range.start(), range.end());
        number.ok_or_else(|| expected(format_args!("a whole number from {least} to {most}")))
    }

    fn up_to(self, max: usize) -> Result<String, BridgeKeyError> {
        let fits = (1..=max).contains(&self.0.len()) && !self.0.contains('\0');
        fits.then(|| self.0.to_owned()).ok_or_else(|| expected(format_args!("1 to {max} bytes")))
    }

    fn topic(self) -> Result<String, BridgeKeyError> {
        let topic =
            self.up_to(u16::MAX.into()).ok().filter(|it| ferrymq_message::topic::is_valid(it));
        topic.ok_or_else(|| expected("a topic with no + and no #"))
    }

    /// Mosquitto's third number, after which the wait starts again, has no use here.
    fn backoff(self) -> Result<Backoff, BridgeKeyError> {
        let seconds = |word| Text(word).number(0..=u32::MAX).map(|it| it.max(1).into());
        let times = self.0.split_whitespace().map(|it| seconds(it).map(Duration::from_secs));
        match times.collect::<Result<Vec<_>, _>>()?[..] {
            [constant] => Ok(Backoff::new(constant, constant)),
            [first, longest] | [first, longest, _] => Ok(Backoff::new(first, longest.max(first))),
            _ => Err(expected("a wait in seconds, or the first and the longest")),
        }
    }
}
