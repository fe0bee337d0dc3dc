//! What `ferrymq backup` copies. The command writes the copy, so it can go wherever its user may
//! write, however the broker is confined.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::StatusCode;
use hyper::body::Frame;
use tokio::sync::mpsc;

use crate::answer::{Answer, Error, Typed, respond};
use crate::call::ApiCall;

pub(crate) async fn backup(call: &ApiCall) -> Answer {
    let (sender, mut pieces) = mpsc::channel(2);
    let sending = call.state.node.clone().back_up(sender);
    // It ends when the command hangs up. A backup marks its own end, so one cut short shows.
    let sending = tokio::spawn(async {
        sending.await.inspect_err(|error| tracing::error!("a backup has failed: {error}"))
    });
    let Some(first) = pieces.recv().await else {
        return Err(Error::unavailable(sending.await?.err().unwrap_or_default()));
    };
    let pieces = stream::iter([first]).chain(stream::poll_fn(move |cx| pieces.poll_recv(cx)));
    let frames = pieces.map(|it| Ok(Frame::data(Bytes::from(it))));
    let response = respond(StatusCode::OK, "application/octet-stream", "");
    Ok(Typed::new(response.map(|_| StreamBody::new(frames).boxed_unsync())))
}
