//! The HTTP request that opens a WebSocket, and the answers to one that does not.

use std::iter;
use std::sync::Arc;

use base64::prelude::*;
use httparse::{EMPTY_HEADER, Request, Status};
use sha1::{Digest, Sha1};

use super::{Upgrade, WebSocketRules};
use crate::origin;

const MAX_REQUEST_BYTES: usize = 32 << 10;
const MAX_HEADERS: usize = 100;
const NOT_FOUND: &str = "404 Not Found";
const KEY_SUFFIX: &str = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";

pub(super) struct Refused;

pub(super) struct Accepted {
    /// The length of the request.
    pub len: usize,
    /// The rules of the path that the request names.
    pub rules: Arc<WebSocketRules>,
    pub upgrade: Upgrade,
}

type Refusal = (&'static str, String);

/// Answers `request` if it is complete.
pub(super) fn answer(
    request: &[u8],
    rules: &Arc<WebSocketRules>,
    out: &mut Vec<u8>,
) -> Result<Option<Accepted>, Refused> {
    let all = || iter::once(rules).chain(&rules.other_paths);
    let mut headers = [EMPTY_HEADER; MAX_HEADERS];
    let mut parsed = Request::new(&mut headers);
    let (status, advice) = match parsed.parse(&request[..request.len().min(MAX_REQUEST_BYTES)]) {
        Ok(Status::Partial) if request.len() < MAX_REQUEST_BYTES => return Ok(None),
        Ok(Status::Partial) | Err(httparse::Error::TooManyHeaders) => (
            "431 Request Header Fields Too Large",
            format!("A request may have {MAX_HEADERS} headers and {MAX_REQUEST_BYTES} bytes."),
        ),
        Err(_) => ("400 Bad Request", "That was not an HTTP request.".to_owned()),
        Ok(Status::Complete(len)) => {
            let path = parsed.path.and_then(|path| path.split('?').next());
            let found = all().find(|it| it.takes_any_path || Some(&*it.path) == path);
            match found.map(|it| (it, upgrade(&parsed, it))) {
                Some((rules, Ok(response))) => {
                    out.extend_from_slice(response.as_bytes());
                    let headers = parsed.headers.iter().map(|it| (it.name, it.value));
                    let upgrade = Upgrade {
                        path: rules.path.clone(),
                        request: Arc::new(rules.origins().describe_raw(headers)),
                        login: basic_login(&parsed),
                    };
                    return Ok(Some(Accepted { len, rules: rules.clone(), upgrade }));
                }
                Some((_, Err((_, advice)))) if rules.follows_open_mq => (NOT_FOUND, advice),
                Some((_, Err(refusal))) => refusal,
                None => (
                    NOT_FOUND,
                    "Nothing is here, and there is no SockJS: use a plain WebSocket.".to_owned(),
                ),
            }
        }
    };
    let protocol = rules.protocol;
    let paths = all().map(|it| &*it.path).collect::<Vec<_>>().join(" or ");
    let body =
        format!("{advice}\nThis port speaks {protocol} over WebSocket, at the path {paths}.\n");
    // Any page may read this, so that a SockJS client's author finds it in the console.
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Length: {}\r\n\
         Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\nAccess-Control-Allow-Origin: *\r\n\
         Connection: upgrade, close\r\n\r\n{body}",
        body.len()
    );
    out.extend_from_slice(response.as_bytes());
    Err(Refused)
}

fn upgrade(request: &Request, rules: &WebSocketRules) -> Result<String, Refusal> {
    let tokens = |name: &'static str| {
        let headers =
            request.headers.iter().filter(move |header| header.name.eq_ignore_ascii_case(name));
        headers.flat_map(|header| header.value.split(|byte| *byte == b',')).map(<[u8]>::trim_ascii)
    };
    let has = |name, token: &str| tokens(name).any(|it| it.eq_ignore_ascii_case(token.as_bytes()));

    let is_upgrade = request.method == Some("GET")
        && has("Upgrade", "websocket")
        && has("Connection", "upgrade");
    let key = tokens("Sec-WebSocket-Key")
        .next()
        .filter(|_| is_upgrade && has("Sec-WebSocket-Version", "13"));
    let key = key.ok_or_else(|| {
        ("426 Upgrade Required", "Connect with a WebSocket client (version 13).".to_owned())
    })?;
    let is_well_formed = request.version == Some(1)
        && tokens("Host").next().is_some()
        && BASE64_STANDARD.decode(key).is_ok_and(|it| it.len() == 16);
    if !is_well_formed {
        return Err((
            "400 Bad Request",
            "An upgrade needs HTTP/1.1, a Host, and a key of 16 bytes.".to_owned(),
        ));
    }
    // Only browsers send an origin, and only they need stopping: any other client could lie.
    let host = tokens("Host").next().unwrap_or_default();
    let is_allowed = |origin: &[u8]| {
        rules.origins().admits(origin)
            || (rules.follows_open_mq && origin::is_own_host(origin, host))
    };
    if let Some(origin) = tokens("Origin").find(|origin| !is_allowed(origin)) {
        let origin = origin::truncated(&String::from_utf8_lossy(origin));
        tracing::warn!(?origin, protocol = rules.protocol, "refused a WebSocket for its origin");
        return Err(("403 Forbidden", "Pages of this origin may not connect.".to_owned()));
    }
    let is_offered =
        |name: &&&str| tokens("Sec-WebSocket-Protocol").any(|it| it == name.as_bytes());
    let subprotocol = rules.subprotocols.iter().find(is_offered);
    if subprotocol.is_none() && rules.needs_subprotocol {
        return Err((
            "400 Bad Request",
            format!("Offer the subprotocol {}.", rules.subprotocols.join(" or ")),
        ));
    }
    let proof =
        BASE64_STANDARD.encode(Sha1::new().chain_update(key).chain_update(KEY_SUFFIX).finalize());
    let header =
        |name, value: Option<&str>| value.map(|it| format!("{name}: {it}\r\n")).unwrap_or_default();
    let subprotocol = header("Sec-WebSocket-Protocol", subprotocol.copied());
    let policy = header("Strict-Transport-Security", rules.strict_transport.as_deref());
    Ok(format!(
        "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
         Sec-WebSocket-Accept: {proof}\r\n{subprotocol}{policy}\r\n"
    ))
}

fn basic_login(request: &Request) -> Option<(String, Vec<u8>)> {
    let header = request.headers.iter().find(|it| it.name.eq_ignore_ascii_case("Authorization"))?;
    let (scheme, encoded) = str::from_utf8(header.value).ok()?.split_once(' ')?;
    let pair = BASE64_STANDARD.decode(encoded.trim()).ok()?;
    let colon = pair.iter().position(|byte| *byte == b':')?;
    let user = str::from_utf8(&pair[..colon]).ok()?;
    scheme.eq_ignore_ascii_case("Basic").then(|| (user.to_owned(), pair[colon + 1..].to_vec()))
}
