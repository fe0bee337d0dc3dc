//! Passing a request on to the other nodes, which run it in its caller's name.

use ferrymq_replication::{RemotePrincipal, Responses, Rpc};
use futures_util::FutureExt;
use http_body_util::BodyExt;
use hyper::StatusCode;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::answer::{JSON, Response, empty, respond};
use crate::call::{ApiCall, REASON_HEADER};
use crate::routes::Route;

pub(crate) const RELAY: Rpc<RelayedRequest, NodeResponse> = Rpc::new("api");

#[derive(Serialize, Deserialize)]
pub(crate) struct RelayedRequest {
    /// The method and the path, as the table has them.
    pub route: (String, String),
    pub caller: RemotePrincipal,
    pub parts: Vec<(String, String)>,
    pub query: Vec<(String, String)>,
    pub reason: Option<Vec<u8>>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct NodeResponse {
    pub status: u16,
    body: String,
}

pub(super) fn call_others(route: &Route, call: &ApiCall) -> Responses<NodeResponse> {
    let request = RelayedRequest {
        route: (route.method.to_owned(), route.path.to_owned()),
        caller: RemotePrincipal::new(&call.principal),
        parts: call.parts.clone(),
        query: call.query.clone(),
        reason: call.headers.get(REASON_HEADER).map(|it| it.as_bytes().to_vec()),
    };
    RELAY.call_others(call.broker(), &request)
}

impl NodeResponse {
    /// A refusal gives `None`.
    pub(super) fn json<T: DeserializeOwned>(&self) -> Option<T> {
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
impl From<Response> for NodeResponse {
    fn from(response: Response) -> Self {
        let status = response.status().as_u16();
        let body = response.into_body().collect().now_or_never().and_then(Result::ok);
        let body = body.unwrap_or_default().to_bytes();
        Self { status, body: String::from_utf8_lossy(&body).into_owned() }
    }
}
