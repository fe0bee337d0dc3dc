//! CONNECT: what is negotiated, and attaching to the session.

use std::time::Duration;

use ferrymq_broker::{Attachment, Broker, OpenedSession, SessionRequest};
use ferrymq_message::Qos;
use ferrymq_message::codec::Cursor;
use ferrymq_net::Heartbeat;

use crate::codec::connect::{Connect, Dialect};
use crate::codec::encode::Encoder;
use crate::codec::properties::{self as property, Value, put_property};
use crate::codec::reason::{CLIENT_IDENTIFIER_NOT_VALID, MqttError, NOT_AUTHORIZED};
use crate::codec::{MAX_PACKET_SIZE, Version};
use crate::connected::{Connected, Negotiated};
use crate::features::Features;
use crate::login::NewConnection;
use crate::mapping::{Scratch, to_draft};
use crate::writer::PacketWriter;
use crate::{Settings, bridging};

pub(crate) async fn connect(
    body: &[u8],
    encoder: Encoder,
    connection: &NewConnection,
) -> Result<Connected, MqttError> {
    let NewConnection { broker, settings, .. } = connection;
    let mut input = Cursor::new(body);
    let Dialect { version, is_bridge } = Dialect::decode(&mut input)?;
    let packet = Connect::decode(input, version)?;
    let asked = |id| packet.properties.number(id);

    let mut granted = Vec::new();
    let made_up_id = assign_client_id(&packet, version, broker, settings)?;
    let prefix = &settings.client_id_prefix;
    if !made_up_id.as_deref().unwrap_or(packet.client_id).starts_with(prefix) {
        return Err(
            NOT_AUTHORIZED.because("the client id does not start as clientid_prefixes asks")
        );
    }
    let assigned_id = connection.user_as_client_id(&packet)?.or(made_up_id);
    let features = Features { max_qos: settings.max_qos, allows_retain: settings.allows_retain };
    packet.will.as_ref().map_or(Ok(()), |will| features.check(will))?;
    let keep_alive = keep_alive(&packet, version, settings)?;
    let client_id = assigned_id.as_deref().unwrap_or(packet.client_id);
    let mut gateway = connection.log_in(&packet, version, client_id).await?;
    if settings.ignores_alarms {
        gateway.ignore_alarms();
    }
    let asked_expiry = match version {
        Version::V5 => asked(property::SESSION_EXPIRY).unwrap_or(0),
        _ if packet.clean_start => 0,
        _ => u32::MAX,
    };
    let expiry = asked_expiry.min(settings.max_session_expiry);
    let window_limits = [asked(property::RECEIVE_MAXIMUM).unwrap_or(0) as u16, settings.prefetch];
    let mut scratch = Scratch::default();
    let request = SessionRequest {
        client_id,
        clean_start: packet.clean_start,
        expiry,
        will: packet.will.as_ref().map(|will| {
            (
                to_draft(will, broker.now(), &mut scratch),
                will.properties.number(property::WILL_DELAY).unwrap_or(0),
            )
        }),
        receive_maximum: window_limits
            .into_iter()
            .filter(|limit| *limit > 0)
            .min()
            .unwrap_or(u16::MAX),
        drop_when_stalled_above: settings.mailbox_soft_limit,
    };

    let max_packet_size = (broker.settings.max_message_size as usize)
        .min(settings.max_packet_size.unwrap_or(usize::MAX))
        .min(MAX_PACKET_SIZE);
    let mut grant = |id, value| put_property(&mut granted, id, value);
    grant(property::MAXIMUM_PACKET_SIZE, Value::Number(max_packet_size as u32));
    grant(property::RECEIVE_MAXIMUM, Value::Number(settings.receive_maximum.into()));
    grant(property::TOPIC_ALIAS_MAXIMUM, Value::Number(settings.max_aliases.into()));
    if expiry != asked_expiry {
        grant(property::SESSION_EXPIRY, Value::Number(expiry));
    }
    if keep_alive != packet.keep_alive {
        grant(property::SERVER_KEEP_ALIVE, Value::Number(keep_alive.into()));
    }
    if features.max_qos < Qos::ExactlyOnce {
        grant(property::MAXIMUM_QOS, Value::Number(features.max_qos as u32));
    }
    if !features.allows_retain {
        grant(property::RETAIN_AVAILABLE, Value::Number(0));
    }
    if let Some(id) = assigned_id.as_ref().filter(|_| packet.client_id.is_empty()) {
        grant(property::ASSIGNED_CLIENT_ID, Value::Text(id.as_bytes()));
    }
    let is_own_kind = packet.properties.user(bridging::BROKER_ID).is_some();
    if is_own_kind {
        let id = bridging::id_of(broker, gateway.vhost());
        grant(property::USER, Value::Pair(bridging::BROKER_ID.as_bytes(), id.as_bytes()));
    }
    // The flag does not change the size of the packet.
    let session_present = false;
    encoder.expect_to_fit(&encoder.accept(session_present, &granted))?;

    let OpenedSession { attachment, session_present } =
        Attachment::open(&broker.sessions, gateway, &request).await?;
    let mut writer = PacketWriter::new(
        encoder,
        settings.max_aliases.min(asked(property::TOPIC_ALIAS_MAXIMUM).unwrap_or(0) as u16),
    );
    writer.sends_bridge_path = is_own_kind;
    attachment.with_lock(|session| {
        writer.push_packet(session.gateway().ticket(), encoder.accept(session_present, &granted))
    });

    let negotiated = Negotiated {
        is_bridge,
        features,
        max_packet_size,
        max_aliases: settings.max_aliases,
        receive_maximum: settings.receive_maximum,
        // A bridge would send the refused message again, and never get past it.
        disconnects_on_refusal: settings.disconnects_on_refusal && !is_own_kind,
        refuses_in_order: is_own_kind,
        max_expiry: Some(settings.max_session_expiry).filter(|_| asked_expiry > 0),
        heartbeat: Heartbeat {
            send_every: None,
            silence_limit: (keep_alive > 0)
                .then(|| Duration::from_millis(u64::from(keep_alive) * 1500)),
        },
    };
    Ok(Connected::new(attachment, writer, negotiated))
}

fn assign_client_id(
    packet: &Connect,
    version: Version,
    broker: &Broker,
    settings: &Settings,
) -> Result<Option<String>, MqttError> {
    match (packet.client_id, version) {
        ("", Version::V3_1) => {
            Err(CLIENT_IDENTIFIER_NOT_VALID.because("MQTT 3.1 needs a client id"))
        }
        ("", Version::V3_1_1) if !packet.clean_start => {
            Err(CLIENT_IDENTIFIER_NOT_VALID.because("a persistent session needs a client id"))
        }
        ("", _) if !settings.assigns_client_ids => Err(CLIENT_IDENTIFIER_NOT_VALID
            .because("give a client id, since allow_zero_length_clientid is false")),
        ("", _) => Ok(Some(settings.assigned_id_prefix.clone() + &broker.ids.unique_name())),
        _ => Ok(None),
    }
}

fn keep_alive(packet: &Connect, version: Version, settings: &Settings) -> Result<u16, MqttError> {
    let asked = packet.keep_alive;
    let cap = settings.max_keep_alive;
    if cap == 0 || (1..=cap).contains(&asked) {
        Ok(asked)
    } else if version == Version::V5 {
        Ok(cap)
    } else {
        // MQTT 3 cannot be told of the cap. Mosquitto refuses with this code too.
        Err(CLIENT_IDENTIFIER_NOT_VALID.because(format_args!(
            "a keep-alive of {asked} s is not from 1 to {cap} (mqtt.max_keep_alive_seconds)"
        )))
    }
}
