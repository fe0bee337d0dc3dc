//! The broker that is being left. Its answers are read field by field, with no types, since every
//! release of RabbitMQ has other fields, and leaves some out.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use ferrymq_http_client::basic_authorization;
use http_body_util::Full;
use hyper::Request;
use hyper::header::{AUTHORIZATION, HOST};
use serde_json::Value;

use super::address::{AMQP, Address, HTTP, Tls};
use super::amqp::Connection;
use crate::http::{self, items};
use crate::{Error, password};

/// Exporting many thousands of queues takes RabbitMQ a while.
const API_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Debug, thiserror::Error)]
#[error("the source's AMQP listener, which --amqp can name, is out of reach")]
pub(super) struct Unreachable;

#[derive(Debug, thiserror::Error)]
#[error("{api} refused '{user}': the password is wrong, or that is no administrator")]
pub(super) struct Unauthorized {
    api: String,
    user: String,
}

pub(super) struct Source {
    pub api: Address,
    user: String,
    password: String,
    tls: Tls,
}

impl Source {
    pub(super) fn new(url: &str, tls: &Tls) -> Result<Self> {
        let (api, login) = Address::parse(url, HTTP)?;
        let (user, password) = match (login.user, login.password) {
            (Some(user), Some(password)) => (user, password),
            (Some(user), None) => (user, password::read()?),
            (None, _) => ("guest".to_owned(), "guest".to_owned()),
        };
        Ok(Self { api, user, password, tls: tls.clone() })
    }

    pub(super) fn get(&self, path: &str) -> Result<Value> {
        let Self { api, user, password, tls } = self;
        let request = Request::get(format!("{}{path}", api.path.trim_end_matches("/api")))
            .header(HOST, api.to_string())
            .header(AUTHORIZATION, basic_authorization(user, password))
            .body(Full::default())?;
        let answer = http::send(api.connect(tls)?, request, API_TIMEOUT);
        match answer.and_then(|body| http::read_json(body, API_TIMEOUT)) {
            Err(Error::Refused { status: 401 | 403, .. }) => {
                bail!(Unauthorized { api: api.to_string(), user: user.clone() })
            }
            other => other.with_context(|| format!("cannot get {path} from the API at {api}")),
        }
    }

    /// The listener that `url` names, or else the one that the API does. Where the API is reached
    /// by TLS, the password is not sent without it unasked.
    pub(super) fn find_amqp(&self, url: Option<&str>) -> Result<Address> {
        if let Some(url) = url {
            let (address, login) = Address::parse(url, AMQP).context("--amqp")?;
            if login.user.is_some() {
                bail!("--amqp takes no login, since that of the API is used");
            }
            return Ok(address);
        }
        let overview = self.get("/api/overview")?;
        let port_of = |protocol: &str| {
            let listener =
                items(&overview["listeners"]).iter().find(|it| it["protocol"] == protocol);
            u16::try_from(listener?["port"].as_u64()?).ok()
        };
        let (port, is_tls) =
            match (port_of("amqp").filter(|_| !self.api.is_tls), port_of("amqp/ssl")) {
                (Some(plain), _) => (plain, false),
                (None, Some(tls)) => (tls, true),
                (None, None) => {
                    bail!("{} lists no fitting AMQP listener; name one with --amqp", self.api)
                }
            };
        Ok(Address { port, is_tls, ..self.api.clone() })
    }

    pub(super) fn open(&self, amqp: &Address, vhost: &str) -> Result<Connection> {
        let stream = amqp.connect(&self.tls).context(Unreachable)?;
        Connection::open(stream, &self.user, &self.password, vhost)
    }
}
