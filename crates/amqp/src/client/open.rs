//! From the protocol header to an open channel.

use std::time::Duration;

use ferrymq_message::{TableBuf, Value};
use ferrymq_net::{ClientError, ClientStream, KeepAlive, Stream};

use super::event::EventDecoder;
use super::{CHANNEL, Client};
use crate::Mechanism;
use crate::codec::{FRAME_END, FRAME_MIN, HEARTBEAT, LongString, Method, PROTOCOL_HEADER};
use crate::handshake::REFUSALS_IN_ORDER;

const FRAME_MAX: u32 = 128 << 10;
const HEARTBEAT_FRAME: &[u8] = &[HEARTBEAT, 0, 0, 0, 0, 0, 0, FRAME_END];
const CAPABILITIES: [&str; 5] = [
    "authentication_failure_close",
    "basic.nack",
    "connection.blocked",
    "consumer_cancel_notify",
    REFUSALS_IN_ORDER,
];
/// A server's names go into each message that is federated from it.
const MAX_NAME_BYTES: usize = 1024;

pub struct Login<'a> {
    /// Without this, the client's certificate is its login.
    pub user_and_password: Option<(&'a str, &'a str)>,
    pub vhost: &'a str,
    /// The server's operators see the connection under this name.
    pub connection_name: &'a str,
    /// The interval in seconds, or zero for none.
    pub heartbeat: u16,
}

/// What a server calls itself. Only FerryMQ tells an id.
#[derive(Clone, Default)]
pub struct ServerIdentity {
    pub name: Option<String>,
    pub id: Option<String>,
}

/// A connection whose server has introduced itself, and has been told nothing yet.
pub struct Opening {
    client: Client,
    pub server: ServerIdentity,
}

impl Opening {
    pub async fn start(socket: Box<dyn Stream>, max_body_size: u64) -> Result<Self, ClientError> {
        let mut stream = ClientStream::new(socket);
        stream.output.extend(PROTOCOL_HEADER);
        let decoder = EventDecoder::new(max_body_size);
        let mut client =
            Client { stream, decoder, frame_max: FRAME_MIN, server_refuses_in_order: false };
        let identify = |method: &Method| {
            let Method::ConnectionStart { properties, .. } = method else { return None };
            let [name, id] = ["cluster_name", "cluster_id"].map(|key| {
                let text = properties.get(key)?.as_str()?;
                (text.len() <= MAX_NAME_BYTES).then(|| text.to_owned())
            });
            let refuses_in_order = matches!(
                properties.get("capabilities"),
                Some(Value::Table(it)) if it.get(REFUSALS_IN_ORDER).is_some()
            );
            Some((ServerIdentity { name, id }, refuses_in_order))
        };
        let (server, refuses_in_order) = client.reply(identify).await?;
        client.server_refuses_in_order = refuses_in_order;
        Ok(Self { client, server })
    }

    pub async fn log_in(self, login: &Login<'_>) -> Result<(Client, ServerIdentity), ClientError> {
        let Self { mut client, server } = self;
        let capabilities: TableBuf =
            CAPABILITIES.iter().map(|it| (it, Value::Bool(true))).collect();
        let properties = TableBuf::from_iter([
            ("capabilities", Value::Table(capabilities.as_table())),
            ("connection_name", Value::text(login.connection_name)),
            ("product", Value::text("FerryMQ")),
            ("version", Value::text(env!("CARGO_PKG_VERSION"))),
        ]);
        let (mechanism, response) = match login.user_and_password {
            Some((user, password)) => (Mechanism::Plain, format!("\0{user}\0{password}")),
            None => (Mechanism::External, String::new()),
        };
        client.send(&Method::ConnectionStartOk {
            properties: properties.as_table(),
            mechanism: mechanism.name(),
            response: LongString(response.as_bytes()),
        });
        let choose_frame_max = |method: &Method| match *method {
            Method::ConnectionTune { frame_max: 0, .. } => Some(FRAME_MAX),
            Method::ConnectionTune { frame_max, .. } => Some(frame_max.clamp(FRAME_MIN, FRAME_MAX)),
            _ => None,
        };
        client.frame_max = client.reply(choose_frame_max).await?;
        client.send(&Method::ConnectionTuneOk {
            channel_max: CHANNEL,
            frame_max: client.frame_max,
            heartbeat: login.heartbeat,
        });
        client.call(&Method::ConnectionOpen { vhost: login.vhost }).await?;
        client.send(&Method::ChannelOpen);
        let interval = Duration::from_secs(login.heartbeat.into());
        client.stream.keep_alive(KeepAlive { interval, frame: HEARTBEAT_FRAME });
        Ok((client, server))
    }
}
