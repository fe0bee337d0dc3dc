//! Answering the requests that other nodes pass on.

use std::sync::Arc;

use bytes::Bytes;
use hyper::HeaderMap;
use hyper::header::HeaderValue;

use crate::answer::{Error, Response};
use crate::call::{ApiCall, REASON_HEADER};
use crate::cluster::{NodeResponse, RELAY, RelayedRequest};
use crate::routes::ROUTES;
use crate::runtime::task_spawner;
use crate::state::State;
use crate::wait::{self, DISK_TIMEOUT};

/// These requests take no permit, or two busy nodes would wait for each other.
pub(crate) fn register_rpcs(state: &Arc<State>) {
    RELAY.register_on(task_spawner(), &state.broker, state, |state, request| async {
        NodeResponse::from(run(state, request).await.unwrap_or_else(Error::into_response))
    });
}

async fn run(state: Arc<State>, request: RelayedRequest) -> Result<Response, Error> {
    let RelayedRequest { route: (method, path), caller, parts, query, reason } = request;
    let route = ROUTES.iter().find(|it| it.method == method && it.path == path);
    let route = route.ok_or_else(Error::not_found)?;
    let mut headers = HeaderMap::new();
    if let Some(reason) = reason.and_then(|it| HeaderValue::try_from(it).ok()) {
        headers.insert(REASON_HEADER, reason);
    }
    let call = ApiCall {
        state,
        cluster_merge: route.cluster_merge,
        is_relayed: true,
        principal: caller.into_principal(),
        session: None,
        peer: None,
        parts,
        query,
        headers,
        body: Bytes::new(),
        inbox: Arc::default(),
    };
    let response = route.handler.run(&call).await?;
    if method != "GET" {
        wait::synced(call.broker(), DISK_TIMEOUT).await?;
    }
    Ok(response)
}
