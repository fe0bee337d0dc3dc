//! The console's files and the example pages. Neither holds anything of the broker's, so neither
//! needs a login.

use std::collections::BTreeMap;

use ferrymq_console::Site;
use http_body_util::{BodyExt, Full};
use hyper::StatusCode;
use hyper::header::{HeaderValue, LOCATION};
use hyper::http::request::Parts;

use crate::answer::{Answer, Error, Response, document, empty};
use crate::call::ApiCall;

/// Where the examples learn the ports that they connect to.
pub(crate) const EXAMPLE_PORTS: &str = "/ports.json";
/// Where RabbitMQ has its examples, and so where tutorials send their readers.
const RABBITMQ_EXAMPLES: [&str; 2] = ["/web-stomp-examples", "/web-mqtt-examples"];
const EXAMPLE_PROTOCOLS: [&str; 3] = ["http/web-stomp", "http/wsjms", "http/ums"];

/// `path` is what follows `prefix`.
pub(crate) fn console(head: &Parts, prefix: &str, path: &str) -> Option<Response> {
    if !path.is_empty() {
        return file(Site::Console, head, path);
    }
    // The pages' links are relative, and so need the slash.
    redirect(&format!("{prefix}/"))
}

pub(crate) fn example(head: &Parts) -> Result<Response, Error> {
    let path = head.uri.path();
    let is_in = |folder: &&str| {
        path.strip_prefix(*folder).is_some_and(|it| it.is_empty() || it.starts_with('/'))
    };
    let found = if RABBITMQ_EXAMPLES.iter().any(is_in) {
        redirect("/")
    } else {
        file(Site::Examples, head, path)
    };
    found.ok_or_else(Error::not_found)
}

fn redirect(location: &str) -> Option<Response> {
    let mut response = empty(StatusCode::FOUND);
    response.headers_mut().insert(LOCATION, HeaderValue::try_from(location).ok()?);
    Some(response)
}

pub(crate) async fn example_ports(call: &ApiCall) -> Answer<BTreeMap<&'static str, u16>> {
    let listeners = call.state.node.listeners().into_iter();
    let wanted = listeners.filter(|it| EXAMPLE_PROTOCOLS.contains(&it.protocol));
    document(wanted.map(|it| (it.protocol, it.address.port())).collect())
}

fn file(site: Site, head: &Parts, path: &str) -> Option<Response> {
    let response = site.respond(path, &head.headers).filter(|_| head.method.is_safe())?;
    Some(response.map(|body| Full::new(body).boxed_unsync()))
}
