//! A request, run again on the other nodes in its caller's name.

use std::sync::Arc;

use ferrymq_net::nodes::{Answers, Inquiry, Voucher};
use futures_util::FutureExt;
use http_body_util::BodyExt;
use hyper::header::{HeaderName, HeaderValue};
use hyper::{HeaderMap, StatusCode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::answer::{Answer, Error, JSON, Response, empty, respond};
use crate::api::connections::REASON_HEADER;
use crate::call::Call;
use crate::routes::ROUTES;
use crate::{Management, wait};

const RELAY: Inquiry<Relayed, Reply> = Inquiry::new("api");

#[derive(Serialize, Deserialize)]
struct Relayed {
    /// Its method and path, as the table has them.
    route: Option<(String, String)>,
    caller: Voucher,
    parts: Vec<(String, String)>,
    query: Vec<(String, String)>,
    reason: Option<Vec<u8>>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Reply {
    pub status: u16,
    body: String,
}

pub(crate) fn offer(management: &Arc<Management>) {
    // These take no place among the handlers, or two busy nodes would wait for each other.
    RELAY.offer_blocking(&management.broker, management, |management, relayed| {
        run(management, relayed).unwrap_or_else(Error::into_response).into()
    });
}

pub(crate) fn ask_others(call: &Call) -> Answers<Reply> {
    let relayed = Relayed {
        route: call.route.map(|it| (it.method.to_owned(), it.path.to_owned())),
        caller: Voucher::new(call.broker(), &call.principal),
        parts: call.parts.clone(),
        query: call.query.clone(),
        reason: call.headers.get(REASON_HEADER).map(|it| it.as_bytes().to_vec()),
    };
    RELAY.ask_others(call.broker(), &relayed)
}

fn run(management: Arc<Management>, relayed: Relayed) -> Answer {
    let Relayed { route, caller, parts, query, reason } = relayed;
    let (method, path) = route.ok_or_else(Error::not_found)?;
    let route = ROUTES.iter().find(|it| it.method == method && it.path == path);
    let route = route.ok_or_else(Error::not_found)?;
    let reason = reason.and_then(|it| HeaderValue::try_from(it).ok());
    let call = Call {
        management,
        route: Some(route),
        is_relayed: true,
        principal: caller.into_principal(),
        session: None,
        parts,
        query,
        headers: HeaderMap::from_iter(
            reason.map(|it| (HeaderName::from_static(REASON_HEADER), it)),
        ),
        body: Default::default(),
        inbox: Arc::default(),
    };
    let response = (route.handler)(&call)?;
    if method != "GET" {
        wait::synced(call.broker(), wait::PATIENCE)?;
    }
    Ok(response)
}

impl Reply {
    /// `None` for a refusal.
    pub(crate) fn json<T: DeserializeOwned>(&self) -> Option<T> {
        if self.status != StatusCode::OK {
            return None;
        }
        let report = |_: &_| tracing::error!("cannot read a node's answer, so it is left out");
        serde_json::from_str(&self.body).inspect_err(report).ok()
    }

    pub(super) fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::BAD_GATEWAY);
        if self.body.is_empty() { empty(status) } else { respond(status, JSON, self.body) }
    }
}

/// No route that is relayed has an endless body, so all of it is there.
impl From<Response> for Reply {
    fn from(response: Response) -> Self {
        let status = response.status().as_u16();
        let body = response.into_body().collect().now_or_never().and_then(Result::ok);
        let body = body.unwrap_or_default().to_bytes();
        Self { status, body: String::from_utf8_lossy(&body).into_owned() }
    }
}
