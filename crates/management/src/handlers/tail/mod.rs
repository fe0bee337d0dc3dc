//! Endless bodies of the messages that pass, one line of JSON each.

mod feed;
mod other_nodes;

use std::convert::Infallible;

use bytes::Bytes;
use ferrymq_api::{Dropped, LiveLine};
use ferrymq_broker::TapSpec;
use ferrymq_message::exchange_name;
use http_body_util::{BodyExt, StreamBody};
use hyper::StatusCode;
use hyper::body::Frame;
use hyper::header::HeaderValue;

use self::feed::{Feed, Form, line};
pub(crate) use self::other_nodes::{Feeds, register_rpcs};
use self::other_nodes::{OtherNodes, Watch};
use crate::answer::{Answer, Error, Response, Typed, respond};
use crate::call::ApiCall;
use crate::names::checked_name;

const DEFAULT_TRUNCATE: usize = 64 << 10;

pub(crate) async fn tail(call: &ApiCall) -> Answer {
    open(call, Some(call.exchange("name")), Form::Tail).await.map(Typed::new)
}

pub(crate) async fn live(call: &ApiCall) -> Answer<LiveLine> {
    let exchange = call.option("exchange").map(exchange_name);
    let truncate = call.number("truncate")?.unwrap_or(DEFAULT_TRUNCATE);
    open(call, exchange, Form::Live { truncate }).await.map(Typed::new)
}

async fn open(call: &ApiCall, exchange: Option<&str>, form: Form) -> Result<Response, Error> {
    let pattern = checked_name("a pattern", call.option("key").unwrap_or("#"))?;
    let (mut gateway, spec) = (call.gateway()?, TapSpec { exchange, pattern, mode: form.mode() });
    gateway.prefetch_for_tap(spec).await;
    call.check_backend()?;
    let feed = Feed {
        reader: gateway.tap(spec)?,
        broker: call.broker().clone(),
        principal: call.principal.clone(),
        session: call.session.clone(),
        inbox: call.inbox.clone(),
        form,
    };
    let others = OtherNodes::watch(call.broker(), Watch::new(&gateway, spec, form)).await;
    let frames = futures_util::stream::unfold(Some((feed, others)), async |state| {
        let (feed, mut others) = state?;
        let (lines, rest) = match (next_lines(&feed, &mut others).await, feed.form) {
            (Ok(lines), _) => (lines, Some((feed, others))),
            (Err(_), Form::Tail) => return None,
            (Err(error), Form::Live { .. }) => (line(&LiveLine::End(error.into_body())), None),
        };
        Some((Ok::<_, Infallible>(Frame::data(Bytes::from(lines))), rest))
    });
    let mut response = respond(StatusCode::OK, "application/x-ndjson", "");
    // Or nginx would hold the lines back.
    response.headers_mut().insert("x-accel-buffering", HeaderValue::from_static("no"));
    Ok(response.map(|_| StreamBody::new(frames).boxed_unsync()))
}

/// The next lines of any node.
async fn next_lines(feed: &Feed, others: &mut OtherNodes) -> Result<String, Error> {
    loop {
        let from_others = tokio::select! {
            () = feed.wait_for_news() => String::new(),
            lines = others.next() => lines,
        };
        let lines = feed.next_here().await? + &from_others;
        if !lines.is_empty() {
            return Ok(lines);
        } else if feed.form != Form::Tail {
            return Ok(line(&LiveLine::Dropped(Dropped { dropped: 0 })));
        }
    }
}
