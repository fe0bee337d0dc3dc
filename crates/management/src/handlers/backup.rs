//! A snapshot of the store for `ferrymq backup`. The command writes the copy, so it can go
//! wherever its user may write, however the broker is confined.

use std::io::Read;

use bytes::Bytes;
use futures_util::stream;
use http_body_util::{BodyExt, StreamBody};
use hyper::StatusCode;
use hyper::body::Frame;
use tokio::sync::mpsc;

use crate::answer::{Answer, Error, Typed, respond};
use crate::call::ApiCall;

const PIECE_BYTES: u64 = 256 << 10;

pub(crate) async fn backup(call: &ApiCall) -> Answer {
    let open = |call: &ApiCall| call.state.node.snapshot().map_err(Error::unavailable);
    let mut snapshot = call.on_blocking_pool(open).await?;
    let (sender, mut pieces) = mpsc::channel(2);
    // The copy ends when the command hangs up. A snapshot marks its own end, so one cut short shows.
    tokio::task::spawn_blocking(move || {
        loop {
            let mut piece = Vec::with_capacity(PIECE_BYTES as usize);
            if let Err(error) = snapshot.by_ref().take(PIECE_BYTES).read_to_end(&mut piece) {
                return tracing::error!("a backup has failed: {error}");
            }
            if piece.is_empty() || sender.blocking_send(Bytes::from(piece)).is_err() {
                return;
            }
        }
    });
    let frames =
        stream::poll_fn(move |cx| pieces.poll_recv(cx).map(|it| it.map(Frame::data).map(Ok)));
    let response = respond(StatusCode::OK, "application/octet-stream", "");
    Ok(Typed::new(response.map(|_| StreamBody::new(frames).boxed_unsync())))
}
