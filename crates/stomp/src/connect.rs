//! CONNECT: the version, the login and the heart-beats.

use std::sync::Arc;

use ferrymq_broker::{
    Broker, Credentials, Introduction, Login, LoginError, Principal, Protocol, TableBuf,
    VhostError, is_token,
};
use ferrymq_net::{Output, Peer, Pulse};

use crate::connected::Connected;
use crate::error::Error;
use crate::heart_beats::HeartBeats;
use crate::parser::{Frame, is_connect};
use crate::writer::Writer;
use crate::{Settings, Version};

type Dialect = (&'static str, Version, Protocol);

static DIALECTS: [Dialect; 3] = [
    ("1.2", Version::V1_2, Protocol { name: "STOMP 1.2", label: "stomp" }),
    ("1.1", Version::V1_1, Protocol { name: "STOMP 1.1", label: "stomp" }),
    ("1.0", Version::V1_0, Protocol { name: "STOMP 1.0", label: "stomp" }),
];
const SERVER: &str = concat!("FerryMQ/", env!("CARGO_PKG_VERSION"));

/// A CONNECT whose login is being checked.
pub(crate) struct Connecting {
    pub login: Login,
    user: String,
    mechanism: &'static str,
    vhost: String,
    dialect: &'static Dialect,
    heart_beats: HeartBeats,
    is_implicit: bool,
}

impl Connecting {
    pub(crate) fn new(
        frame: &Frame,
        http_login: Option<(String, Vec<u8>)>,
        broker: &Arc<Broker>,
        settings: &Settings,
        peer: &Peer,
    ) -> Result<Self, Error> {
        let offered = frame.text("accept-version")?.unwrap_or("1.0");
        let dialect =
            DIALECTS.iter().find(|(name, ..)| offered.split(',').any(|it| it.trim() == *name));
        let dialect = dialect.ok_or_else(|| {
            Error::new("Version mismatch", "Supported versions are 1.0,1.1,1.2\n")
        })?;
        let heart_beats = HeartBeats::asked(frame.text("heart-beat")?)?;
        let padding: &[char] = if dialect.1 == Version::V1_0 { &[' '] } else { &[] };
        let name = |header| frame.text(header).map(|it| Some(it?.trim_start_matches(padding)));
        let (login, passcode) = match &http_login {
            Some((user, password)) => (Some(user.as_str()), Some(password.as_slice())),
            None => (name("login")?, frame.get("passcode")),
        };
        let vhost = name("host")?.unwrap_or(&settings.default_vhost).to_owned();
        let credentials = match (login, passcode, &settings.default_login) {
            (Some(user), Some(password), _) => Credentials::Password { user, password },
            (None, None, _) if settings.certificate_login && peer.certificate().is_some() => {
                Credentials::Certificate
            }
            (None, None, Some((user, password))) => {
                Credentials::Configured { user, password: password.as_bytes() }
            }
            (None | Some("guest"), None, _) => Credentials::Anonymous,
            // A token names its own user.
            (None, Some(token), _) if broker.settings().tokens.is_some() => {
                Credentials::Token(token)
            }
            _ => {
                return Err(Error::new(
                    "Bad CONNECT",
                    "Give both a login and a passcode, or neither",
                ));
            }
        };
        Ok(Self {
            login: broker.login(credentials, peer),
            user: login.unwrap_or("guest").to_owned(),
            mechanism: credentials.mechanism(),
            vhost,
            dialect,
            heart_beats,
            is_implicit: !is_connect(frame.command),
        })
    }

    pub(crate) fn finish(
        &self,
        verdict: Result<Principal, LoginError>,
        broker: &Arc<Broker>,
        settings: &Settings,
        peer: &Peer,
        out: &mut Output,
    ) -> Result<(Connected, Pulse), Error> {
        let Self { user, vhost, dialect: (version_name, version, protocol), .. } = self;

        let principal = verdict.map_err(|error| {
            // The refusal is logged, and a client may have put its token in the wrong header.
            if is_token(user.as_bytes()) {
                let detail = format_args!("Access refused: {error}. A token belongs in passcode");
                return Error::new("Bad CONNECT", detail);
            }
            let remedy = if error == LoginError::BadCredentials {
                String::new()
            } else {
                format!(": {error}")
            };
            Error::new("Bad CONNECT", format_args!("Access refused for user '{user}'{remedy}"))
        })?;
        let introduction = Introduction {
            protocol,
            mechanism: self.mechanism,
            client_id: None,
            properties: TableBuf::default(),
            heartbeat: self.heart_beats.from_client.as_secs() as u32,
            frame_max: 0,
            channel_max: 0,
        };
        let link =
            broker.connect(principal, vhost, peer, introduction).map_err(|error| match error {
                VhostError::Full { .. } => Error::new("Bad CONNECT", error),
                _ => {
                    Error::new("Bad CONNECT", format_args!("Virtual host '{vhost}' access denied"))
                }
            })?;

        let session = format!("session-{}", broker.unique_name());
        out.frame(|out| {
            if self.is_implicit {
                return;
            }
            let mut connected = Writer::new("CONNECTED", Version::V1_0, out);
            if !settings.hides_server {
                connected.header("server", SERVER.as_bytes());
            }
            connected.header("session", session.as_bytes());
            connected.header("heart-beat", self.heart_beats.granted().as_bytes());
            connected.header("version", version_name.as_bytes());
            connected.finish(b"");
        });
        Ok((Connected::new(link, peer, *version, session), self.heart_beats.pulse()))
    }
}
