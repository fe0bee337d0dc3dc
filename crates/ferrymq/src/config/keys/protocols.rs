//! What each protocol offers and allows.

use std::time::Duration;

use ferrymq_queue::QueueType;

use super::{Key, key, some, store};
use crate::config::Config;
use crate::config::value::expected;

/// RabbitMQ's own limit.
pub(super) const MAX_MESSAGE_BYTES: u32 = 512 << 20;
/// What MQTT's length field can say.
const MAX_PACKET_BYTES: usize = (1 << 28) + 4;

pub(super) const AMQP: &[Key] = &[
    key(
        "max_message_size",
        "16MiB",
        "The longest body, on every protocol. At most 512MiB",
        |it, value| store(&mut it.broker.max_message_size, value.size(1..=MAX_MESSAGE_BYTES)),
    ),
    key(
        "consumer_timeout",
        "1800000",
        "For how many milliseconds a consumer may [hold a delivery](queues.md#consumers). 0 is for ever",
        |it, value| store(&mut it.broker.consumer_timeout, value.timeout()),
    ),
    key(
        "max_unacked_size",
        "40MiB",
        "How much a connection may hold unacknowledged before its consumers [are sent no more](reliability.md#overload)",
        |it, value| store(&mut it.broker.max_unacked_size, value.size(1 << 20..=usize::MAX)),
    ),
    key(
        "default_queue_type",
        "classic",
        "For a queue that names no type, in a virtual host that names none. Or `quorum` or `stream`",
        |it, value| {
            let kind = QueueType::from_name(&value.text.to_ascii_lowercase());
            store(
                &mut it.broker.default_queue_type,
                kind.ok_or_else(|| expected("classic, quorum or stream")),
            )
        },
    ),
    key("heartbeat", "60", "The seconds that AMQP clients are offered. 0 is off", |it, value| {
        store(&mut it.amqp.heartbeat, value.number(0..=u16::MAX))
    }),
    key(
        "frame_max",
        "131072",
        "The largest frame that they are offered, from 4096 bytes",
        |it, value| {
            let size = if value.is("0") {
                Ok(MAX_MESSAGE_BYTES)
            } else {
                value.size(4096..=MAX_MESSAGE_BYTES)
            };
            store(&mut it.amqp.frame_max, size)
        },
    ),
    key(
        "{channel_max,max_channels_per_connection}",
        "2047",
        "How many channels a connection may have. 0 is 65535",
        |it, value| {
            let count = value.number(0..=u16::MAX).map(|it| if it == 0 { u16::MAX } else { it });
            store(&mut it.amqp.channel_max, count)
        },
    ),
];

pub(super) const MQTT: &[Key] = &[
    key(
        "mqtt.allow_anonymous",
        "true",
        "Whether a client with no user name is let in, as `anonymous_login_user`",
        |it, value| store(&mut it.mqtt.allow_anonymous, value.flag()),
    ),
    key(
        "mqtt.vhost",
        "/",
        "The virtual host, for a user name that does not start with `vhost:`",
        |it, value| store(&mut it.mqtt.vhost, value.name()),
    ),
    key(
        "mqtt.exchange",
        "amq.topic",
        "The exchange of all MQTT topics. It is declared, as a topic exchange, if it is missing",
        |it, value| store(&mut it.broker.mqtt_exchange, value.name()),
    ),
    key(
        "mqtt.prefetch",
        "10",
        "How many deliveries a client may have unacknowledged. 0 leaves that to the client",
        |it, value| store(&mut it.mqtt.prefetch, value.number(0..=u16::MAX)),
    ),
    key(
        "mqtt.receive_maximum",
        "8192",
        "How many publications an MQTT 5 client may have [unacknowledged](mqtt.md#connecting)",
        |it, value| store(&mut it.mqtt.receive_maximum, value.number(1..=u16::MAX)),
    ),
    key(
        "mqtt.max_session_expiry_interval_seconds",
        "infinity",
        "A limit on how long a [session](mqtt.md#sessions) outlives its connection",
        |it, value| store(&mut it.mqtt.max_session_expiry, value.seconds(1)),
    ),
    key(
        "mqtt.subscription_ttl",
        "infinity",
        "The older name of the same, in milliseconds",
        |it, value| store(&mut it.mqtt.max_session_expiry, value.seconds(1000)),
    ),
    key(
        "mqtt.max_keep_alive_seconds",
        "0",
        "A [cap on keep-alive](mqtt.md#connecting). 0 is none",
        |it, value| store(&mut it.mqtt.max_keep_alive, value.number(0..=u16::MAX)),
    ),
    key(
        "mqtt.mailbox_soft_limit",
        "200",
        "How many QoS 0 messages [wait for a client](mqtt.md#a-subscriber-that-stops-reading) that is not reading. 0 is all",
        |it, value| store(&mut it.mqtt.mailbox_soft_limit, value.number(0..=u32::MAX)),
    ),
    key("mqtt.max_packet_size_unauthenticated", "256KiB", "The largest CONNECT", |it, value| {
        store(&mut it.mqtt.max_connect_size, value.size(1..=MAX_PACKET_BYTES))
    }),
    key(
        "mqtt.max_packet_size_authenticated",
        "",
        "The largest packet after that, if less than `max_message_size`",
        |it, value| some(&mut it.mqtt.max_packet_size, value.size(1..=MAX_PACKET_BYTES)),
    ),
    key(
        "mqtt.topic_alias_maximum",
        "16",
        "How many topic aliases a connection has, in each direction",
        |it, value| store(&mut it.mqtt.max_aliases, value.number(0..=u16::MAX)),
    ),
    key(
        "mqtt.sys_interval",
        "10",
        "After how many seconds [`$SYS`](mqtt.md#sys) has new figures. 0 is no figures",
        |it, value| {
            let seconds = value.number(0..=u32::MAX).map(|it| Duration::from_secs(it.into()));
            store(
                &mut it.broker.sys_interval,
                seconds.map(|it| Some(it).filter(|it| !it.is_zero())),
            )
        },
    ),
    key(
        "mqtt.disconnect_on_unauthorized",
        "true",
        "If `false`, a client stays connected when it is refused a topic or filter. MQTT 5 is told why; MQTT 3, which cannot be, has its dropped message acknowledged",
        |it, value| store(&mut it.mqtt.disconnects_on_refusal, value.flag()),
    ),
];

pub(super) const STOMP: &[Key] = &[
    key(
        "stomp.default_vhost",
        "/",
        "The virtual host, for a CONNECT with no `host`",
        |it, value| store(&mut it.stomp.default_vhost, value.name()),
    ),
    key(
        "stomp.default_user",
        "",
        "The user, for a CONNECT with no `login`. If not set, `anonymous_login_user`",
        |it, value| store(&mut default_login(it).0, value.name()),
    ),
    key("stomp.default_pass", "", "That user's password", |it, value| {
        store(&mut default_login(it).1, value.password())
    }),
    key(
        "stomp.implicit_connect",
        "false",
        "Whether a client may leave out CONNECT. It then speaks STOMP 1.0 as that user, and gets no CONNECTED",
        |it, value| store(&mut it.stomp.implicit_connect, value.flag()),
    ),
    key(
        "web_stomp.use_http_auth",
        "false",
        "Whether a WebSocket logs in by the `Authorization: Basic` of its upgrade, if it has one, and not by its CONNECT",
        |it, value| store(&mut it.stomp.uses_http_login, value.flag()),
    ),
    key(
        "stomp.default_topic_exchange",
        "amq.topic",
        "The exchange of `/topic/` destinations, which must exist",
        |it, value| store(&mut it.stomp.topic_exchange, value.name()),
    ),
    key(
        "stomp.default_nack_requeue",
        "true",
        "Whether a NACK with no `requeue` header requeues",
        |it, value| store(&mut it.stomp.nack_requeues, value.flag()),
    ),
    key("stomp.hide_server_info", "false", "Whether CONNECTED leaves out `server`", |it, value| {
        store(&mut it.stomp.hides_server, value.flag())
    }),
    key(
        "stomp.max_frame_size",
        "",
        "The longest body of a frame, if less than `max_message_size`",
        |it, value| some(&mut it.stomp.max_body, value.size(1..=MAX_MESSAGE_BYTES as usize)),
    ),
    key(
        "stomp.max_frame_size_unauthenticated",
        "4096",
        "The same before the login",
        |it, value| {
            store(&mut it.stomp.max_body_before_login, value.size(0..=MAX_MESSAGE_BYTES as usize))
        },
    ),
];

/// The half that the settings leave out is `guest`, as in RabbitMQ.
fn default_login(config: &mut Config) -> &mut (String, String) {
    config.stomp.default_login.get_or_insert_with(|| ("guest".to_owned(), "guest".to_owned()))
}
