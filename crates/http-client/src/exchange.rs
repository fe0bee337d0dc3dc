//! One request and its response, on a connection that is open.

use std::io;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;

use crate::connect::Stream;

/// Returns once the head of the response is here. The connection lasts until the body has been
/// read, or until the body or this future is dropped.
pub async fn send(
    stream: Box<dyn Stream>,
    request: Request<Full<Bytes>>,
) -> io::Result<Response<Incoming>> {
    let handshake = http1::handshake(TokioIo::new(stream));
    let (mut sender, connection) = handshake.await.map_err(io::Error::other)?;
    tokio::spawn(connection);
    sender.send_request(request).await.map_err(io::Error::other)
}

pub async fn read_body(body: Incoming, max_bytes: usize) -> io::Result<Bytes> {
    match Limited::new(body, max_bytes).collect().await {
        Ok(whole) => Ok(whole.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => {
            Err(io::Error::other(format!("the body is larger than {max_bytes} bytes")))
        }
        Err(error) => Err(io::Error::other(error)),
    }
}

/// The value of the header `Authorization`.
pub fn basic_authorization(user: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}
