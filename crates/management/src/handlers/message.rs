//! A message in JSON, both ways.

use base64::prelude::*;
use ferrymq_api::{
    MessageContent, MessageInfo, MessageProperties, MessageSummary, MqttFlags, PayloadEncoding,
};
use ferrymq_message::{Message, Properties};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::answer::Error;
use crate::json::{Fields, from_bytes, from_table, lenient};
use crate::names::checked_name;

/// How a body is shown.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Encoding {
    /// As a string if it is UTF-8, and otherwise in base64.
    #[default]
    Auto,
    String,
    Base64,
}

impl Encoding {
    pub(super) fn decode(self, payload: String) -> Result<Vec<u8>, Error> {
        match self {
            Self::Auto | Self::String => Ok(payload.into_bytes()),
            // Some encoders break lines.
            Self::Base64 => BASE64_STANDARD
                .decode(payload.replace(['\r', '\n'], ""))
                .map_err(|error| Error::bad_request(format_args!("that is not base64: {error}"))),
        }
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct GivenProperties {
    content_type: Option<String>,
    content_encoding: Option<String>,
    headers: Option<Fields>,
    #[serde(deserialize_with = "lenient")]
    delivery_mode: Option<u8>,
    #[serde(deserialize_with = "lenient")]
    priority: Option<u8>,
    correlation_id: Option<String>,
    reply_to: Option<String>,
    /// In milliseconds.
    #[serde(deserialize_with = "lenient")]
    expiration: Option<u64>,
    message_id: Option<String>,
    #[serde(deserialize_with = "lenient")]
    timestamp: Option<u64>,
    #[serde(rename = "type")]
    kind: Option<String>,
    user_id: Option<String>,
    app_id: Option<String>,
    cluster_id: Option<String>,
}

impl GivenProperties {
    pub(super) fn encode(&self) -> Result<Vec<u8>, Error> {
        fn text(value: &Option<String>) -> Result<Option<&[u8]>, Error> {
            value.as_deref().map(|it| checked_name("a property", it).map(str::as_bytes)).transpose()
        }
        let expiration = self.expiration.map(|millis| millis.to_string());
        let properties = Properties {
            content_type: text(&self.content_type)?,
            content_encoding: text(&self.content_encoding)?,
            headers: self.headers.as_ref().map(|headers| headers.0.as_table()),
            delivery_mode: self.delivery_mode,
            priority: self.priority,
            correlation_id: text(&self.correlation_id)?,
            reply_to: text(&self.reply_to)?,
            expiration: text(&expiration)?,
            message_id: text(&self.message_id)?,
            timestamp: self.timestamp,
            kind: text(&self.kind)?,
            user_id: text(&self.user_id)?,
            app_id: text(&self.app_id)?,
            cluster_id: text(&self.cluster_id)?,
        };
        Ok(properties.to_vec())
    }
}

/// The payload has no more of the body than `truncate` bytes.
pub(super) fn content(
    message: &Message,
    encoding: Encoding,
    truncate: Option<usize>,
) -> MessageContent {
    let body = message.body();
    let len = truncate.unwrap_or(usize::MAX).min(body.len());
    let (payload, payload_encoding) = match str::from_utf8(body) {
        Ok(text) if encoding != Encoding::Base64 => {
            (text[..text.floor_char_boundary(len)].to_owned(), PayloadEncoding::String)
        }
        _ => (BASE64_STANDARD.encode(&body[..len]), PayloadEncoding::Base64),
    };
    MessageContent {
        exchange: from_bytes(message.exchange()),
        routing_key: from_bytes(message.routing_key()),
        payload,
        payload_bytes: body.len(),
        payload_encoding,
    }
}

pub(super) fn describe(message: &Message, truncate: Option<usize>) -> MessageInfo {
    MessageInfo {
        summary: MessageSummary {
            content: content(message, Encoding::Auto, truncate),
            topic: message.topic().into_owned(),
        },
        properties: properties(message),
        published_at: message.published().0,
        mqtt: message
            .mqtt_topic()
            .map(|_| MqttFlags { qos: message.qos() as u8, retain: message.is_retained() }),
    }
}

pub(super) fn properties(message: &Message) -> MessageProperties {
    let it = message.properties();
    MessageProperties {
        content_type: it.content_type.map(from_bytes),
        content_encoding: it.content_encoding.map(from_bytes),
        headers: it.headers.map(from_table),
        delivery_mode: it.delivery_mode,
        priority: it.priority,
        correlation_id: it.correlation_id.map(from_bytes),
        reply_to: it.reply_to.map(from_bytes),
        expiration: it.expiration.map(from_bytes),
        message_id: it.message_id.map(from_bytes),
        timestamp: it.timestamp,
        kind: it.kind.map(from_bytes),
        user_id: it.user_id.map(from_bytes),
        app_id: it.app_id.map(from_bytes),
        cluster_id: it.cluster_id.map(from_bytes),
    }
}
