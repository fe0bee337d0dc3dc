//! From HELLO to the login.
//!
//! The broker asks for basic authentication, because a digest would need the password itself.

use std::sync::Arc;

use base64::prelude::*;
use ferrymq_broker::codec::Cursor;
use ferrymq_broker::{
    Credentials, Introduction, Login, LoginError, Principal, Protocol, TableBuf, Value,
};
use ferrymq_net::{Output, Peer};

use super::packet::{Packet, kind};
use super::presence;
use super::reply::{Reply, Request};
use crate::client::Client;
use crate::fault::{Fault, Status};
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
    login: Option<(Request, Login)>,
    /// It waits here until the predecessor has gone.
    verdict: Option<Result<Principal, LoginError>>,
}

impl Handshake {
    pub(super) fn new(connection_id: u64) -> Self {
        Self {
            connection_id,
            client_properties: None,
            predecessor: None,
            login: None,
            verdict: None,
        }
    }

    pub(super) fn is_logging_in(&self) -> bool {
        self.login.is_some()
    }

    pub(super) fn handle(
        &mut self,
        packet: &Packet,
        service: &Service,
        peer: &Peer,
        out: &mut Output,
    ) -> Result<(), Fault> {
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
                let (user, mut encoded) = (java::text(body.bytes16()?)?, body.bytes16()?.to_vec());
                encoded.retain(|byte| !byte.is_ascii_whitespace());
                // One that is not base64 is simply wrong.
                let password = BASE64_STANDARD.decode(encoded).unwrap_or_default();
                let login = service
                    .broker
                    .login(Credentials::Password { user: &user, password: &password }, peer);
                self.login = Some((packet.into(), login));
            }
            (kind::PING, _) => {}
            (other, _) => {
                return Err(Status::BadRequest
                    .because(format_args!("a packet of type {other} came before the login")));
            }
        }
        Ok(())
    }

    /// `None` until the verdict has come, and the predecessor has gone.
    pub(super) fn finish(
        &mut self,
        service: &Arc<Service>,
        peer: &Peer,
    ) -> Option<(Request, Result<Client, Fault>)> {
        let verdict = self.verdict.take().or_else(|| self.login.as_ref()?.1.verdict())?;
        if let (Ok(user), Some(lost)) = (&verdict, self.predecessor) {
            let inbox = peer.inbox.clone();
            if service.presences.end(lost, user, move || inbox.nudge()) {
                self.verdict = Some(verdict);
                return None;
            }
            presence::end_elsewhere(&service.broker, lost, user);
        }
        let (request, _) = self.login.take()?;
        let principal = verdict.map_err(|error| match error {
            LoginError::LoopbackOnly(_) | LoginError::NotLocal { .. } => {
                Status::Forbidden.because(error)
            }
            _ => Status::InvalidLogin.because(error),
        });
        let introduction = Introduction {
            protocol: &PROTOCOL,
            mechanism: "PLAIN",
            client_id: None,
            properties: self.client_properties.take().unwrap_or_default(),
            heartbeat: 0,
            frame_max: 0,
            channel_max: 0,
        };
        let link = principal
            .and_then(|it| Ok(service.broker.connect(it, service.vhost(), peer, introduction)?));
        Some((request, link.map(|link| Client::new(link, service.clone(), self.connection_id))))
    }
}
