//! CONNECT: the version, the login and the heart-beats.

use std::sync::Arc;

use ferrymq_access::{Credentials, LoginError, is_token};
use ferrymq_broker::{Broker, ClientInfo, Gateway, Protocol};
use ferrymq_catalog::VhostError;
use ferrymq_message::TableBuf;
use ferrymq_net::{LoginContext, Output, Peer};

use crate::connected::{Connected, Negotiated};
use crate::error::Error;
use crate::heart_beats::HeartBeats;
use crate::parser::{Frame, is_connect};
use crate::writer::Writer;
use crate::{Settings, Version};

/// Each version with its name in a header. The most preferred comes first.
static VERSIONS: [(&str, Version, Protocol); 3] = [
    ("1.2", Version::V1_2, Protocol { name: "STOMP 1.2", label: "stomp" }),
    ("1.1", Version::V1_1, Protocol { name: "STOMP 1.1", label: "stomp" }),
    ("1.0", Version::V1_0, Protocol { name: "STOMP 1.0", label: "stomp" }),
];
const SERVER: &str = concat!("FerryMQ/", env!("CARGO_PKG_VERSION"));

/// A connection that has not logged in.
pub(crate) struct NewConnection {
    pub broker: Arc<Broker>,
    pub settings: Arc<Settings>,
    pub peer: Peer,
    /// The user name and password of a WebSocket's upgrade, if they count.
    pub http_login: Option<(String, Vec<u8>)>,
}

impl NewConnection {
    /// An implicit CONNECT is an empty frame, and gets no CONNECTED.
    pub(crate) async fn connect(
        &self,
        frame: &Frame<'_>,
        out: &mut Output<'_>,
    ) -> Result<Connected, Error> {
        let Self { broker, settings, peer, http_login } = self;
        let offered = frame.text("accept-version")?.unwrap_or("1.0");
        let is_offered = |name| offered.split(',').any(|it| it.trim() == name);
        let (version_name, version, protocol) =
            VERSIONS.iter().find(|(name, ..)| is_offered(*name)).ok_or_else(|| {
                Error::new("Version mismatch", "Supported versions are 1.0,1.1,1.2\n")
            })?;
        let heart_beats = HeartBeats::asked(frame.text("heart-beat")?)?;
        let padding: &[char] = if *version == Version::V1_0 { &[' '] } else { &[] };
        let name = |header| frame.text(header).map(|it| Some(it?.trim_start_matches(padding)));
        let (login, passcode) = match http_login {
            Some((user, password)) => (Some(user.as_str()), Some(password.as_slice())),
            None => (name("login")?, frame.get("passcode")),
        };
        let vhost = self.vhost(name("host")?);

        let credentials = self.credentials(login, passcode)?;
        let context = LoginContext { protocol: "stomp", vhost: Some(vhost), client_id: None };
        let verdict = broker.logins.login(credentials, peer, context).await;
        let principal = verdict.map_err(|error| refusal(login.unwrap_or("guest"), &error))?;
        let client_info = ClientInfo {
            protocol,
            mechanism: credentials.mechanism(),
            client_id: None,
            properties: TableBuf::default(),
            heartbeat: heart_beats.from_client.as_secs() as u32,
            frame_max: 0,
            channel_max: 0,
        };
        let gateway = Gateway::connect(broker, principal, vhost, peer, client_info).await.map_err(
            |error| match error {
                VhostError::Full { .. } | VhostError::BackendDown => {
                    Error::new("Bad CONNECT", error)
                }
                _ => {
                    Error::new("Bad CONNECT", format_args!("Virtual host '{vhost}' access denied"))
                }
            },
        )?;

        let session = format!("session-{}", broker.ids.unique_name());
        if is_connect(frame.command) {
            out.frame(|out| {
                let mut connected = Writer::new("CONNECTED", Version::V1_0, out);
                if !settings.hides_server {
                    connected.header("server", SERVER.as_bytes());
                }
                connected.header("session", session.as_bytes());
                connected.header("heart-beat", heart_beats.granted().as_bytes());
                connected.header("version", version_name.as_bytes());
                connected.finish(b"");
            });
        }
        let negotiated = Negotiated {
            version: *version,
            heartbeat: heart_beats.deadlines(),
            vhost: vhost.into(),
            session,
        };
        Ok(Connected::new(gateway, settings.clone(), peer, negotiated))
    }

    /// The standard advises a client to send the name of the machine that it has connected to.
    fn vhost<'a>(&'a self, host: Option<&'a str>) -> &'a str {
        let Self { broker, settings, peer, .. } = self;
        let own_name = broker.settings.login.host_name.as_deref();
        let is_vhost = |host: &&str| {
            broker.catalog.has_vhost(host)
                || !(host.is_empty() || peer.is_name_of_broker(host, own_name))
        };
        host.filter(is_vhost).unwrap_or(&settings.default_vhost)
    }

    fn credentials<'a>(
        &'a self,
        login: Option<&'a str>,
        passcode: Option<&'a [u8]>,
    ) -> Result<Credentials<'a>, Error> {
        let Self { broker, settings, peer, .. } = self;
        // A login form that is left blank still sends both headers.
        let is_blank = login.is_none_or(str::is_empty) && passcode.is_none_or(<[u8]>::is_empty);
        let (login, passcode) = if is_blank { (None, None) } else { (login, passcode) };
        match (login, passcode, &settings.default_login) {
            (Some(user), Some(password), _) => Ok(Credentials::Password { user, password }),
            (None, None, _) if settings.certificate_login && peer.certificate().is_some() => {
                Ok(Credentials::Certificate)
            }
            (None, None, Some((user, password))) => {
                Ok(Credentials::DefaultUser { user, password: password.as_bytes() })
            }
            (None | Some("guest"), None, _) => Ok(Credentials::Anonymous),
            // A token names its own user.
            (None, Some(token), _) if broker.settings.login.tokens.is_some() => {
                Ok(Credentials::Token(token))
            }
            _ => Err(Error::new("Bad CONNECT", "Give both a login and a passcode, or neither")),
        }
    }
}

fn refusal(user: &str, error: &LoginError) -> Error {
    // The refusal is logged, and a client may have put its token in the wrong header.
    let detail = if is_token(user.as_bytes()) {
        format!("Access refused: {error}. A token belongs in passcode")
    } else if *error == LoginError::BadCredentials {
        format!("Access refused for user '{user}'")
    } else {
        format!("Access refused for user '{user}': {error}")
    };
    Error::new("Bad CONNECT", detail)
}
