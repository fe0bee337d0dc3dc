//! Who a CONNECT is from, and which virtual host it is for.

use std::sync::Arc;

use ferrymq_access::{Credentials, LoginError};
use ferrymq_broker::{Broker, ClientInfo, Gateway, Protocol};
use ferrymq_catalog::VhostError;
use ferrymq_message::{MAX_NAME_LEN, TableBuf, Value};
use ferrymq_net::{LoginContext, Peer};

use crate::codec::Version;
use crate::codec::connect::Connect;
use crate::codec::properties::AUTHENTICATION_METHOD;
use crate::codec::reason::{
    BAD_AUTHENTICATION_METHOD, BAD_USER_NAME_OR_PASSWORD, CLIENT_IDENTIFIER_NOT_VALID, MqttError,
    NOT_AUTHORIZED, QUOTA_EXCEEDED, SERVER_BUSY, SERVER_UNAVAILABLE,
};
use crate::settings::{RealmSettings, Settings};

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
        if packet.properties.get(AUTHENTICATION_METHOD).is_some() {
            return Err(BAD_AUTHENTICATION_METHOD.because("log in with a user name and password"));
        }
        let (credentials, named_vhost) = match &self.settings.realm {
            Some(realm) => {
                (self.realm_credentials(packet, realm)?, Some(self.settings.vhost.clone()))
            }
            None => self.credentials(packet)?,
        };
        let vhost = named_vhost.unwrap_or_else(|| self.default_vhost());
        let context =
            LoginContext { protocol: "mqtt", vhost: Some(&vhost), client_id: Some(client_id) };
        let verdict = self.broker.logins.login(credentials, &self.peer, context).await;
        let principal = verdict.map_err(|error| match error {
            LoginError::LoopbackOnly(_) | LoginError::NotLocal { .. } => {
                NOT_AUTHORIZED.because(error)
            }
            LoginError::Busy => SERVER_BUSY.because(error),
            LoginError::BackendDown => SERVER_UNAVAILABLE.because(error),
            _ if self.settings.realm.is_some() => NOT_AUTHORIZED.because(error),
            // These words are the same whether or not the virtual host is there.
            LoginError::BadCredentials
                if let Some((vhost, _)) = packet.user_name.and_then(|it| it.rsplit_once(':')) =>
            {
                BAD_USER_NAME_OR_PASSWORD
                    .because(format_args!("{error}, or there is no virtual host '{vhost}'"))
            }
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
        let gateway = Gateway::connect(&self.broker, principal, &vhost, &self.peer, client_info);
        gateway.await.map_err(|error| match error {
            VhostError::NotFound { .. } => BAD_USER_NAME_OR_PASSWORD.because(error),
            VhostError::Forbidden { .. } => NOT_AUTHORIZED.because(error),
            VhostError::BackendDown => SERVER_UNAVAILABLE.because(error),
            VhostError::Full { .. } => QUOTA_EXCEEDED.because(error),
        })
    }

    /// The user name, on a listener where that stands for the client id too.
    pub(crate) fn user_as_client_id<'a>(
        &'a self,
        packet: &Connect<'a>,
    ) -> Result<Option<String>, MqttError> {
        let Some(realm) = self.settings.realm.as_ref().filter(|it| it.user_is_client_id) else {
            return Ok(None);
        };
        let user = self.realm_credentials(packet, realm)?.user().map(str::to_owned);
        let needed = || NOT_AUTHORIZED.because("use_username_as_clientid needs a user name");
        user.ok_or_else(needed).map(Some)
    }

    fn realm_credentials<'a>(
        &'a self,
        packet: &Connect<'a>,
        RealmSettings { name: realm, certificate_name, .. }: &'a RealmSettings,
    ) -> Result<Credentials<'a>, MqttError> {
        let Some(which) = certificate_name else {
            let (user, password) = given_login(packet);
            return Ok(Credentials::InRealm { realm, user, password });
        };
        let user = self.peer.certificate().and_then(|it| it.name(*which)).ok_or_else(|| {
            BAD_USER_NAME_OR_PASSWORD.because("the client has shown no certificate with a name")
        })?;
        Ok(Credentials::CertifiedInRealm { realm, user })
    }

    /// Also returns the virtual host that the credentials name.
    fn credentials<'a>(
        &self,
        packet: &Connect<'a>,
    ) -> Result<(Credentials<'a>, Option<String>), MqttError> {
        self.check_client_id(packet.client_id)?;
        let certificate = self.peer.certificate().filter(|_| self.settings.certificate_login);
        let (name, password) = given_login(packet);
        match (name, password, certificate) {
            (Some(name), Some(password), _) => {
                let (vhost, user) = self.split_user_name(name, password).unzip();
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

    /// Splits `vhost:user`. A name with colons, such as a MAC address, is all the user's unless it
    /// starts with a virtual host that is there.
    fn split_user_name<'a>(&self, name: &'a str, password: &[u8]) -> Option<(&'a str, &'a str)> {
        // A token names its own user, so a mistyped virtual host must not pass for one.
        if self.broker.logins.takes_for_token(password) {
            return name.rsplit_once(':');
        }
        let colons = name.rmatch_indices(':').map(|(at, _)| at).filter(|at| *at <= MAX_NAME_LEN);
        let mut readings = colons.map(|at| (&name[..at], &name[at + 1..]));
        readings.find(|(vhost, _)| self.broker.catalog.has_vhost(vhost))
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

/// A login form that is left blank still sets the flags of both fields.
fn given_login<'a>(packet: &Connect<'a>) -> (Option<&'a str>, Option<&'a [u8]>) {
    let is_blank =
        packet.user_name.is_none_or(str::is_empty) && packet.password.is_none_or(<[u8]>::is_empty);
    if is_blank { (None, None) } else { (packet.user_name, packet.password) }
}
