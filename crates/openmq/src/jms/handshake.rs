//! From HELLO to the login.
//!
//! The broker asks for basic authentication, because a digest would need the password itself.

use std::sync::Arc;

use base64::prelude::*;
use ferrymq_access::{Credentials, LoginError};
use ferrymq_broker::{ClientInfo, Gateway, Protocol};
use ferrymq_message::codec::Cursor;
use ferrymq_message::{TableBuf, Value};
use ferrymq_net::{LoginContext, Output, Peer};

use super::admin_service;
use super::offer::Offer;
use super::packet::{Packet, kind};
use super::reply::{Reply, Request};
use crate::client::Client;
use crate::error::{OpenMqError, Status};
use crate::{Service, java};

const PROTOCOL: Protocol = Protocol { name: "Open MQ JMS", label: "jms" };
const PROTOCOL_LEVEL: i32 = 500;
/// The release whose behaviour this follows.
const OPEN_MQ_VERSION: &str = "6.5.2";

pub(super) struct Handshake {
    connection_id: u64,
    /// What HELLO said, once it has come.
    client_properties: Option<TableBuf>,
    /// The connection that the client has lost, if it is reconnecting.
    predecessor: Option<u64>,
}

/// What an AUTHENTICATE says.
pub(super) struct Authenticate {
    pub request: Request,
    user: String,
    password: Vec<u8>,
}

impl Handshake {
    pub(super) fn new(connection_id: u64) -> Self {
        Self { connection_id, client_properties: None, predecessor: None }
    }

    /// Returns what [`Self::log_in`] needs, once that has come.
    pub(super) fn handle(
        &mut self,
        packet: &Packet,
        out: &mut Output,
    ) -> Result<Option<Authenticate>, OpenMqError> {
        match (packet.kind, &self.client_properties) {
            (kind::HELLO, None) => {
                // With no JMQBrokerSessionID, no two XA resources count as one, and so a branch
                // stays on the connection that started it.
                let hello = Reply::ok()
                    .long("JMQConnectionID", self.connection_id)
                    .int("JMQProtocolLevel", PROTOCOL_LEVEL)
                    .with("JMQVersion", Value::text(OPEN_MQ_VERSION));
                let challenge = Reply::ok()
                    .with("JMQAuthType", Value::text("basic"))
                    .with("JMQChallenge", Value::Bool(true));
                out.frame(|out| out.extend(hello.to(packet.into())));
                out.frame(|out| {
                    out.extend(challenge.into_packet(kind::AUTHENTICATE_REQUEST, packet.id))
                });
                self.client_properties = Some(packet.properties.clone());
                self.predecessor = packet.id_of("JMQConnectionID");
            }
            (kind::AUTHENTICATE, Some(_)) => {
                let mut body = Cursor::new(packet.body);
                let user = java::text(body.bytes16()?)?;
                let mut encoded = body.bytes16()?.to_vec();
                encoded.retain(|byte| !byte.is_ascii_whitespace());
                // A password that is not base64 is simply wrong.
                let password = BASE64_STANDARD.decode(encoded).unwrap_or_default();
                return Ok(Some(Authenticate {
                    request: packet.into(),
                    user: user.into(),
                    password,
                }));
            }
            (kind::PING, _) => {}
            (other, _) => {
                return Err(Status::BadRequest
                    .because(format_args!("a packet of type {other} came before the login")));
            }
        }
        Ok(None)
    }

    /// Also waits until the client's lost connection has gone.
    pub(super) async fn log_in(
        &mut self,
        Authenticate { user, password, .. }: &Authenticate,
        service: &Arc<Service>,
        offer: Offer,
        peer: &Peer,
    ) -> Result<Client, OpenMqError> {
        if service.is_stopping() {
            return Err(Status::Error.because("the broker is stopping"));
        }
        let credentials = if offer.admits_local_administrator {
            Credentials::PasswordOrLocalAdministrator { user, password }
        } else {
            Credentials::Password { user, password }
        };
        let verdict =
            service.broker.logins.login(credentials, peer, LoginContext::new(PROTOCOL.label)).await;
        let principal = verdict.map_err(|error| match error {
            LoginError::LoopbackOnly(_) | LoginError::NotLocal { .. } => {
                Status::Forbidden.because(error)
            }
            _ => Status::InvalidLogin.because(error),
        })?;
        if !offer.messaging {
            admin_service::authorize(&service.broker, &principal)?;
        }
        if let Some(lost) = self.predecessor {
            service.jms_connections.end(&service.broker, lost, &principal).await;
        }
        let client_info = ClientInfo {
            protocol: &PROTOCOL,
            mechanism: "PLAIN",
            client_id: None,
            properties: self.client_properties.take().unwrap_or_default(),
            heartbeat: 0,
            frame_max: 0,
            channel_max: 0,
        };
        let gateway =
            Gateway::connect(&service.broker, principal, service.vhost(), peer, client_info)
                .await?;
        Ok(Client::new(gateway, service.clone(), self.connection_id))
    }
}
