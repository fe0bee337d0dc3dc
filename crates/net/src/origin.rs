//! Where an HTTP request says that it comes from, and which pages a service admits.

use std::net::IpAddr;

use ferrymq_access::{HeaderHost, WebRequest};
use hyper::HeaderMap;
use hyper::http::uri::Authority;

/// An origin or a host goes into refusals and the log, and is cut to this length there.
const MAX_QUOTED_BYTES: usize = 300;
/// Besides these, every header with `forwarded` in its name shows a proxy.
const PROXY_HEADERS: [&str; 8] = [
    "via",
    "x-real-ip",
    "x-client-ip",
    "x-cluster-client-ip",
    "x-envoy-external-address",
    "true-client-ip",
    "cf-connecting-ip",
    "fastly-client-ip",
];

/// The origins that the settings list for one service.
#[derive(Clone, Copy)]
pub struct Origins<'a> {
    /// The key that lists them.
    pub setting: &'a str,
    /// Each is in lower case, as browsers write it, or is `*`.
    pub listed: &'a [String],
    /// Whether an entry stands for every port of its host, as in Open MQ.
    pub ignores_ports: bool,
}

impl<'a> Origins<'a> {
    pub fn new(setting: &'a str, listed: &'a [String]) -> Self {
        Self { setting, listed, ignores_ports: false }
    }

    /// Whether pages of `origin` may use the service. An empty list admits all, as `*` does.
    pub fn admits(&self, origin: &[u8]) -> bool {
        self.listed.is_empty()
            || self.listed.iter().any(|it| it == "*")
            || self.names(&lower_case(origin))
    }

    /// What the core's login needs to know of a request with these headers.
    pub fn describe(&self, headers: &HeaderMap) -> WebRequest {
        self.describe_raw(headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes())))
    }

    pub(crate) fn describe_raw<'h>(
        &self,
        headers: impl Iterator<Item = (&'h str, &'h [u8])>,
    ) -> WebRequest {
        let headers: Vec<_> = headers.collect();
        // A repeated header is one list, as in HTTP, and a list names no host.
        let value = |wanted: &str| {
            let named = headers.iter().filter(|(name, _)| name.eq_ignore_ascii_case(wanted));
            let values: Vec<_> = named.map(|(_, value)| lower_case(value)).collect();
            (!values.is_empty()).then(|| values.join(", "))
        };
        // A browser sends no `Origin` for a link or an image, and the page may withhold `Referer`.
        let is_cross_site = value("sec-fetch-site").is_some_and(|it| it == "cross-site");
        let origin = value("origin")
            .or_else(|| value("referer").map(|url| without_path(&url).to_owned()))
            .or_else(|| is_cross_site.then(|| "null".to_owned()));
        let origin = origin.map(|origin| site(&origin, self.names(&origin)));
        let host = value("host").map(|authority| {
            let is_listed = host_of(&authority).is_some_and(|host| {
                self.listed.iter().any(|it| it.contains("://") && host_of(it) == Some(host.clone()))
            });
            site(&authority, is_listed)
        });
        let mut names = headers.iter().map(|(name, _)| truncated(&name.to_ascii_lowercase()));
        WebRequest {
            origin,
            host,
            forwarding_header: names
                .find(|name| name.contains("forwarded") || PROXY_HEADERS.contains(&name.as_str())),
            origins_setting: self.setting.to_owned(),
        }
    }

    /// Whether an entry spells `origin` out, which `*` does not.
    fn names(&self, origin: &str) -> bool {
        let scheme_and_host =
            |url: &str| Some((url.split_once("://")?.0.to_owned(), host_of(url)?));
        let site = scheme_and_host(origin).filter(|_| self.ignores_ports);
        let mut entries = self.listed.iter().filter(|it| *it != "*");
        entries.any(|it| it == origin || (site.is_some() && scheme_and_host(it) == site))
    }
}

/// Whether `origin` has the host that the request was sent to, which Open MQ always admits. Anybody
/// can point a name of theirs at this machine, so only an address or `localhost` counts.
pub(crate) fn is_own_host(origin: &[u8], host: &[u8]) -> bool {
    let Some(name) = host_of(&lower_case(origin)) else { return false };
    (name == "localhost" || name.parse::<IpAddr>().is_ok())
        && host_of(&lower_case(host)) == Some(name)
}

pub(crate) fn truncated(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_QUOTED_BYTES)].to_owned()
}

fn site(text: &str, is_listed: bool) -> HeaderHost {
    HeaderHost {
        text: truncated(text),
        host: truncated(&host_of(text).unwrap_or_default()),
        is_listed,
    }
}

fn lower_case(value: &[u8]) -> String {
    String::from_utf8_lossy(value).to_ascii_lowercase()
}

fn without_path(url: &str) -> &str {
    url.match_indices('/').nth(2).map_or(url, |(end, _)| &url[..end])
}

/// The name or address in an origin or a `Host` header, with no port, brackets or final dot.
fn host_of(text: &str) -> Option<String> {
    let authority = text.split_once("://").map_or(text, |(_, rest)| rest).trim_end_matches('/');
    let authority: Authority = authority.parse().ok().filter(|_| !authority.contains('@'))?;
    let host = authority.host().trim_matches(['[', ']']).trim_end_matches('.');
    // DNS has no longer names, and one that was cut short might pass for another.
    (host.len() <= 253).then(|| host.to_owned())
}
