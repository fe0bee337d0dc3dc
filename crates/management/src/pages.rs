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
const EXAMPLE_PROTOCOLS: [&str; 3] = ["http/web-stomp", "http/wsjms", "http/ums"];

/// `path` is what follows `prefix`.
pub(crate) fn console(head: &Parts, prefix: &str, path: &str) -> Option<Response> {
    if !path.is_empty() {
        return file(Site::Console, head, path);
    }
    // The pages' links are relative, and so need the slash.
    let mut response = empty(StatusCode::FOUND);
    response.headers_mut().insert(LOCATION, HeaderValue::try_from(format!("{prefix}/")).ok()?);
    Some(response)
}

pub(crate) fn example(head: &Parts) -> Result<Response, Error> {
    file(Site::Examples, head, head.uri.path()).ok_or_else(Error::not_found)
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
