//! Who a CONNECT is from, and which virtual host it is for.

use std::sync::Arc;

use ferrymq_access::{Credentials, LoginError};
use ferrymq_broker::{Broker, ClientInfo, Gateway, Protocol};
use ferrymq_catalog::VhostError;
use ferrymq_message::{TableBuf, Value};
use ferrymq_net::Peer;

use crate::Settings;
use crate::codec::Version;
use crate::codec::connect::Connect;
use crate::codec::properties::AUTHENTICATION_METHOD;
use crate::codec::reason::{
    BAD_AUTHENTICATION_METHOD, BAD_USER_NAME_OR_PASSWORD, CLIENT_IDENTIFIER_NOT_VALID, MqttError,
    NOT_AUTHORIZED, QUOTA_EXCEEDED, SERVER_BUSY,
};

/// Global parameters that choose a virtual host: by a certificate's subject, and by the port.
const VHOST_BY_SUBJECT: &str = "mqtt_default_vhosts";
const VHOST_BY_PORT: &str = "mqtt_port_to_vhost_mapping";

/// A connection whose CONNECT has not been accepted yet.
pub(crate) struct NewConnection {
    pub broker: Arc<Broker>,
    pub settings: Arc<Settings>,
    pub peer: Peer,
}

impl NewConnection {
    pub(crate) async fn log_in(
        &self,
        packet: &Connect<'_>,
        version: Version,
        client_id: &str,
    ) -> Result<Gateway, MqttError> {
        let (credentials, named_vhost) = self.credentials(packet)?;
        let verdict = self.broker.logins.login(credentials, &self.peer).await;
        let principal = verdict.map_err(|error| match error {
            LoginError::LoopbackOnly(_) | LoginError::NotLocal { .. } => {
                NOT_AUTHORIZED.because(error)
            }
            LoginError::Busy => SERVER_BUSY.because(error),
            _ => BAD_USER_NAME_OR_PASSWORD.because(error),
        })?;
        let client_info = ClientInfo {
            protocol: match version {
                Version::V3_1 => &Protocol { name: "MQTT 3-1-0", label: "mqtt310" },
                Version::V3_1_1 => &Protocol { name: "MQTT 3-1-1", label: "mqtt311" },
                Version::V5 => &Protocol { name: "MQTT 5-0", label: "mqtt50" },
            },
            mechanism: credentials.mechanism(),
            client_id: Some(client_id.into()),
            properties: TableBuf::default(),
            heartbeat: packet.keep_alive.into(),
            frame_max: 0,
            channel_max: 0,
        };
        let vhost = named_vhost.unwrap_or_else(|| self.default_vhost());
        let gateway = Gateway::connect(&self.broker, principal, &vhost, &self.peer, client_info);
        gateway.map_err(|error| match error {
            VhostError::NotFound { .. } => BAD_USER_NAME_OR_PASSWORD.because(error),
            VhostError::Forbidden { .. } => NOT_AUTHORIZED.because(error),
            VhostError::Full { .. } => QUOTA_EXCEEDED.because(error),
        })
    }

    /// Also returns the virtual host that the credentials name.
    fn credentials<'a>(
        &self,
        packet: &Connect<'a>,
    ) -> Result<(Credentials<'a>, Option<String>), MqttError> {
        if packet.properties.get(AUTHENTICATION_METHOD).is_some() {
            return Err(BAD_AUTHENTICATION_METHOD.because("log in with a user name and password"));
        }
        self.check_client_id(packet.client_id)?;
        let certificate = self.peer.certificate().filter(|_| self.settings.certificate_login);
        match (packet.user_name, packet.password, certificate) {
            (Some(name), Some(password), _) => {
                let (vhost, user) = name.rsplit_once(':').unzip();
                Ok((
                    Credentials::Password { user: user.unwrap_or(name), password },
                    vhost.map(str::to_owned),
                ))
            }
            (None, None, Some(certificate)) => {
                Ok((Credentials::Certificate, self.look_up(VHOST_BY_SUBJECT, &certificate.subject)))
            }
            (None, None, None) if self.settings.allow_anonymous => {
                Ok((Credentials::Anonymous, None))
            }
            (None, None, None) => Err(BAD_USER_NAME_OR_PASSWORD
                .because("give a user name and password, since mqtt.allow_anonymous is false")),
            _ => Err(BAD_USER_NAME_OR_PASSWORD.because("give both a user name and a password")),
        }
    }

    /// A certificate fixes the client id, however its holder logs in.
    fn check_client_id(&self, client_id: &str) -> Result<(), MqttError> {
        if let Some(which) = self.settings.certificate_client_id
            && let Some(certificate) = self.peer.certificate()
            && certificate.name(which) != Some(client_id)
        {
            return Err(CLIENT_IDENTIFIER_NOT_VALID.because(
                "the client id is not the one in the certificate (mqtt.ssl_cert_client_id_from)",
            ));
        }
        Ok(())
    }

    fn default_vhost(&self) -> String {
        let by_port = self.look_up(VHOST_BY_PORT, &self.peer.local.port().to_string());
        by_port.unwrap_or_else(|| self.settings.vhost.clone())
    }

    fn look_up(&self, parameter: &str, key: &str) -> Option<String> {
        self.broker.catalog.parameter(parameter, |value| match value {
            Value::Table(mapping) => mapping.get(key)?.as_str().map(str::to_owned),
            _ => None,
        })
    }
}
