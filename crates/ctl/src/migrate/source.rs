//! The broker that is being left. Its answers are read field by field, with no types, since every
//! release of RabbitMQ has other fields, and leaves some out.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use ferrymq_http_client::basic_authorization;
use http_body_util::Full;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use hyper::{Method, Request};
use serde_json::Value;

use super::address::{AMQP, Address, HTTP, Stream, Tls};
use super::amqp::Connection;
use crate::http::{self, items, path, text};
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

    pub(super) fn login(&self) -> (&str, &str) {
        (&self.user, &self.password)
    }

    pub(super) fn get(&self, path: &str) -> Result<Value> {
        self.request(Method::GET, path, Vec::new())
    }

    /// The one that is `chosen`, or else all.
    pub(super) fn vhosts(&self, chosen: Option<&str>) -> Result<Vec<String>> {
        if let Some(vhost) = chosen {
            return Ok(vec![vhost.to_owned()]);
        }
        let listed = self.get("/api/vhosts?columns=name")?;
        Ok(items(&listed).iter().map(|it| text(&it["name"]).to_owned()).collect())
    }

    pub(super) fn serves_mqtt(&self) -> Result<bool> {
        let overview = self.get("/api/overview")?;
        Ok(items(&overview["listeners"]).iter().any(|it| text(&it["protocol"]).contains("mqtt")))
    }

    pub(super) fn request(&self, method: Method, path: &str, body: Vec<u8>) -> Result<Value> {
        let verb = method.as_str().to_lowercase();
        let Self { api, user, password, tls } = self;
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", api.path.trim_end_matches("/api")))
            .header(CONTENT_TYPE, "application/json")
            .header(HOST, api.to_string())
            .header(AUTHORIZATION, basic_authorization(user, password))
            .body(Full::from(body))?;
        let answer = http::send(api.connect(tls)?, request, API_TIMEOUT);
        match answer.and_then(|body| http::read_json(body, API_TIMEOUT)) {
            Err(Error::Refused { status: 401 | 403, .. }) => {
                bail!(Unauthorized { api: api.to_string(), user: user.clone() })
            }
            other => {
                other.with_context(|| format!("cannot {verb} {path} through the API at {api}"))
            }
        }
    }

    /// The listener that `url` names, or else the one that the API does.
    pub(super) fn find_amqp(&self, url: Option<&str>) -> Result<Address> {
        if let Some(url) = url {
            let (address, login) = Address::parse(url, AMQP).context("--amqp")?;
            if login.user.is_some() {
                bail!("--amqp takes no login, since that of the API is used");
            }
            return Ok(address);
        }
        self.listener(["amqp", "amqp/ssl"])
            .map_err(|error| anyhow!("{error:#}; name one with --amqp"))
    }

    /// Where the API is reached by TLS, the password is not sent without it unasked.
    pub(super) fn listener(&self, [plain, tls]: [&str; 2]) -> Result<Address> {
        let overview = self.get("/api/overview")?;
        let port_of = |protocol: &str| {
            let listener =
                items(&overview["listeners"]).iter().find(|it| it["protocol"] == protocol);
            u16::try_from(listener?["port"].as_u64()?).ok()
        };
        let (port, is_tls) = match (port_of(plain).filter(|_| !self.api.is_tls), port_of(tls)) {
            (Some(plain), _) => (plain, false),
            (None, Some(tls)) => (tls, true),
            (None, None) => {
                bail!("{} lists no fitting {} listener", self.api, plain.to_uppercase())
            }
        };
        Ok(Address { port, is_tls, ..self.api.clone() })
    }

    pub(super) fn connect(&self, listener: &Address) -> Result<Box<dyn Stream>> {
        listener.connect(&self.tls)
    }

    /// What a shovel of this broker reaches the source by.
    pub(super) fn amqp_uri(&self, amqp: &Address, vhost: &str) -> Result<String> {
        let (login, vhost) = (path!("{}:{}", &self.user, &self.password), path!("{}", vhost));
        Ok(match amqp.is_tls {
            true => format!("amqps://{login}@{amqp}/{vhost}?{}", self.tls.as_query()?),
            false => format!("amqp://{login}@{amqp}/{vhost}"),
        })
    }

    pub(super) fn open(&self, amqp: &Address, vhost: &str) -> Result<Connection> {
        let stream = self.connect(amqp).context(Unreachable)?;
        Connection::open(stream, &self.user, &self.password, vhost)
    }
}
