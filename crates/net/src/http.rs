//! HTTP/1.1 on one connection, with the limits that all HTTP services share.

use std::convert::Infallible;
use std::future::{pending, ready};
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use bytes::Bytes;
use ferrymq_catalog::VhostError;
use http_body_util::{BodyExt, Full, Limited};
use hyper::StatusCode;
use hyper::body::{Body, Incoming};
use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io;
use tokio::time::{sleep_until, timeout};

use crate::buffered::{BufferedSocket, LINGER};
use crate::output::LongBodies;
use crate::{Peer, Socket};

const MAX_HEAD_BYTES: usize = 64 << 10;
/// A request's head may take this long after the last response, and its body as long again.
const READ_TIMEOUT: Duration = Duration::from_secs(60);
pub(crate) const TOO_LATE: &[u8] =
    b"HTTP/1.1 408 Request Timeout\r\nConnection: close\r\nContent-Length: 0\r\n\r\n";

pub type Request = hyper::Request<Incoming>;
pub type Response = hyper::Response<Full<Bytes>>;

/// Serves until the connection ends, or `closed` does. If a client hangs up before it has been
/// answered, the future that `respond` gave is dropped. The head of the first request is due by
/// `deadline`.
pub async fn serve<F, B>(
    mut stream: impl Socket,
    deadline: Option<Instant>,
    closed: impl Future,
    respond: impl Fn(Request) -> F,
) where
    F: Future<Output = hyper::Response<B>>,
    B: Body<Data = Bytes, Error = Infallible> + 'static,
{
    let mut closed = pin!(closed);
    let has_asked = AtomicBool::new(false);
    let respond = |request| {
        has_asked.store(true, Ordering::Relaxed);
        respond(request)
    };
    let late = async {
        if let Some(deadline) = deadline {
            sleep_until(deadline.into()).await;
        }
        if deadline.is_none() || has_asked.load(Ordering::Relaxed) {
            pending().await
        }
    };
    let final_bytes = tokio::select! {
        must_linger = serve_requests(&mut stream, closed.as_mut(), respond) => {
            if must_linger { &[][..] } else { return }
        }
        () = late => TOO_LATE,
    };
    let mut socket = BufferedSocket::new(stream);
    socket.send(&mut Context::from_waker(Waker::noop()), final_bytes, LongBodies::default());
    tokio::select! {
        () = socket.linger() => {}
        _ = closed => {}
    }
}

/// Returns whether the connection ended by the protocol, with a client that may still be writing.
async fn serve_requests<F, B>(
    stream: &mut impl Socket,
    closed: impl Future,
    respond: impl Fn(Request) -> F,
) -> bool
where
    F: Future<Output = hyper::Response<B>>,
    B: Body<Data = Bytes, Error = Infallible> + 'static,
{
    let service = service_fn(move |request| {
        let response = respond(request);
        async move { Ok::<_, Infallible>(response.await) }
    });
    // Hyper does not see a hang-up behind input that it has not used, such as a stray line break.
    let (mut input, output) = io::split(stream);
    let (piped, mut pipe) = io::duplex(MAX_HEAD_BYTES);
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(READ_TIMEOUT)
            .max_buf_size(MAX_HEAD_BYTES)
            .serve_connection(TokioIo::new(io::join(piped, output)), service)
    );
    let served = async {
        tokio::select! {
            _ = &mut connection => return true,
            _ = closed => connection.as_mut().graceful_shutdown(),
        }
        _ = timeout(LINGER, connection).await;
        false
    };
    // A request gets no further turn once its client has gone.
    tokio::select! {
        biased;
        _ = io::copy(&mut input, &mut pipe) => false,
        is_over = served => is_over,
    }
}

/// Answers a client that is past its service's limit of connections.
pub(crate) async fn refuse_over_limit(stream: impl Socket, peer: Peer, cause: VhostError) {
    let respond = |_| {
        let mut response = Response::new(format!("{cause}\n").into());
        *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
        let headers = [(CONNECTION, "close"), (CONTENT_TYPE, "text/plain")];
        response
            .headers_mut()
            .extend(headers.map(|(name, it)| (name, HeaderValue::from_static(it))));
        ready(response)
    };
    serve(stream, peer.login_deadline, crate::closed(&peer.inbox), respond).await;
}

#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    #[error("the body of a request may have {0} bytes")]
    TooLarge(usize),
    #[error("the body did not come within {} seconds", READ_TIMEOUT.as_secs())]
    TooSlow,
    #[error("{0}")]
    Broken(Box<hyper::Error>),
}

pub async fn read_body(body: Incoming, limit: usize) -> Result<Bytes, BodyError> {
    if body.size_hint().lower() > limit as u64 {
        return Err(BodyError::TooLarge(limit));
    }
    match timeout(READ_TIMEOUT, Limited::new(body, limit).collect()).await {
        Ok(Ok(whole)) => Ok(whole.to_bytes()),
        Ok(Err(error)) => {
            Err(error.downcast().map_or(BodyError::TooLarge(limit), BodyError::Broken))
        }
        Err(_) => Err(BodyError::TooSlow),
    }
}
