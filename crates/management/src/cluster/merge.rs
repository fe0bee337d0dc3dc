//! Making one answer of those of several nodes.

use std::sync::Arc;

use hyper::StatusCode;
use serde_json::Value;

use super::merge_kind::ClusterMerge;
use super::relay::{NodeResponse, call_others};
use super::sum;
use crate::answer::{Error, Response, respond_json};
use crate::call::ApiCall;
use crate::listing;
use crate::routes::Route;

/// Runs the route's handler here, and on the other nodes as far as the call's reach says.
pub(crate) async fn run(route: &Route, call: &ApiCall) -> Result<Response, Error> {
    let own = route.handler.run(call).await.unwrap_or_else(Error::into_response);
    match call.cluster_merge {
        ClusterMerge::FirstOtherThan(usual) if own.status() == usual => {
            let mut others = call_others(route, call);
            let found = others.find(|it| it.status != usual).await;
            match (found, others.unresponsive_nodes().first()) {
                (Some(response), _) => Ok(response.into_response()),
                (None, Some(node)) if route.method != "GET" => Err(no_answer_from(node)),
                (None, _) => Ok(own),
            }
        }
        ClusterMerge::Rows if own.status().is_success() => {
            let mut others = call_others(route, call);
            let responses = others.all().await;
            if let Some(node) =
                others.unresponsive_nodes().first().filter(|_| call.safeguard("complete"))
            {
                return Err(no_answer_from(node));
            }
            call.on_blocking_pool(|call| join_rows(call, own, responses)).await
        }
        ClusterMerge::Sum(fields) if own.status().is_success() => {
            let responses = call_others(route, call).all().await;
            call.on_blocking_pool(move |_| Ok(add_up(own, &responses, fields))).await
        }
        _ => Ok(own),
    }
}

fn join_rows(
    call: &ApiCall,
    own: Response,
    mut responses: Vec<(Arc<str>, NodeResponse)>,
) -> Result<Response, Error> {
    responses.push((call.node_name().clone(), own.into()));
    // With one order of the nodes, every node cuts the same pages.
    responses.sort_by(|(one, _), (other, _)| one.cmp(other));
    listing::join(call, responses.iter().filter_map(|(_, it)| it.json()).collect())
}

fn add_up(own: Response, others: &[(Arc<str>, NodeResponse)], fields: &[&str]) -> Response {
    let mut whole: Value = NodeResponse::from(own).json().unwrap_or_default();
    for more in others.iter().filter_map(|(_, it)| it.json()) {
        sum::add_fields(&mut whole, more, fields);
    }
    respond_json(StatusCode::OK, &whole)
}

fn no_answer_from(node: &str) -> Error {
    Error::unavailable(format_args!("the node {node} does not answer"))
}
