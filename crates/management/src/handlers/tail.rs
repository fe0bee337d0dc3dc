//! Endless bodies of the messages that pass, one line of JSON each.

use std::convert::Infallible;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use ferrymq_access::{Principal, Role};
use ferrymq_api::{Dropped, LiveLine, LiveMessage};
use ferrymq_broker::{Broker, TapReader, TapSpec};
use ferrymq_catalog::{TapMode, TappedMessage, TappedMessages};
use ferrymq_message::exchange_name;
use ferrymq_queue::Inbox;
use ferrymq_task::Promise;
use http_body_util::{BodyExt, StreamBody};
use hyper::StatusCode;
use hyper::body::Frame;
use hyper::header::HeaderValue;
use serde::Serialize;
use tokio::time::timeout;

use super::message;
use crate::answer::{Answer, Error, Response, Typed, respond, to_json};
use crate::call::ApiCall;
use crate::login::{ConsoleSession, allow_role};
use crate::names::checked_name;

/// While no message comes, this is how often it looks at the reader's rights.
const TICK: Duration = Duration::from_secs(1);
/// A queue on another node has this long to say whether it has refused a message.
const OUTCOME_WAIT: Duration = Duration::from_secs(3);
const DEFAULT_TRUNCATE: usize = 64 << 10;
/// How many of a message's queues are named.
const MAX_QUEUES: usize = 10;

#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// Whole messages and `{"dropped": N}`, and nothing else.
    Tail,
    /// Also tells where each message went, and why the body ends. It is never silent for longer
    /// than a tick, so that a reader can tell a quiet broker from a lost one.
    Live { truncate: usize },
}

struct Feed {
    broker: Arc<Broker>,
    principal: Principal,
    session: Option<Arc<ConsoleSession>>,
    reader: TapReader,
    inbox: Arc<Inbox>,
    form: Form,
}

pub(crate) async fn tail(call: &ApiCall) -> Answer {
    open(call, Some(call.exchange("name")), TapMode::Full, Form::Tail).await.map(Typed::new)
}

pub(crate) async fn live(call: &ApiCall) -> Answer<LiveLine> {
    let exchange = call.option("exchange").map(exchange_name);
    let truncate = call.number("truncate")?.unwrap_or(DEFAULT_TRUNCATE);
    open(call, exchange, TapMode::Sampled, Form::Live { truncate }).await.map(Typed::new)
}

async fn open(
    call: &ApiCall,
    exchange: Option<&str>,
    mode: TapMode,
    form: Form,
) -> Result<Response, Error> {
    let pattern = checked_name("a pattern", call.option("key").unwrap_or("#"))?;
    let (mut gateway, spec) = (call.gateway()?, TapSpec { exchange, pattern, mode });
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
    let frames = futures_util::stream::unfold(Some(feed), async |feed| {
        let (lines, feed) = feed?.next().await?;
        Some((Ok::<_, Infallible>(Frame::data(Bytes::from(lines))), feed))
    });
    let mut response = respond(StatusCode::OK, "application/x-ndjson", "");
    // Or nginx would hold the lines back.
    response.headers_mut().insert("x-accel-buffering", HeaderValue::from_static("no"));
    Ok(response.map(|_| StreamBody::new(frames).boxed_unsync()))
}

impl Feed {
    /// The next lines, and the feed unless they are its last.
    async fn next(self) -> Option<(String, Option<Self>)> {
        loop {
            let news = poll_fn(|cx| match self.inbox.poll_without_deliveries(cx.waker()) {
                Ok(false) => Poll::Pending,
                _ => Poll::Ready(()),
            });
            _ = timeout(TICK, news).await;
            // Under a flood there is always news, and other tasks need the thread too.
            tokio::task::yield_now().await;
            let lines = match (self.take().await, self.form) {
                (Ok(tapped), Form::Tail) => self.lines(&tapped),
                (Ok(tapped), Form::Live { .. }) => {
                    let outcomes = tapped.seen.iter().filter_map(|it| it.accepted.as_ref());
                    _ = timeout(OUTCOME_WAIT, Promise::all(outcomes.map(Promise::ended).collect()))
                        .await;
                    self.lines(&tapped)
                }
                (Err(_), Form::Tail) => return None,
                (Err(error), Form::Live { .. }) => {
                    return Some((line(&LiveLine::End(error.into_body())), None));
                }
            };
            if !lines.is_empty() {
                return Some((lines, Some(self)));
            }
        }
    }

    async fn take(&self) -> Result<TappedMessages, Error> {
        self.session.iter().try_for_each(|session| session.check(&self.broker))?;
        if self.principal.expires().is_some_and(|it| it <= self.broker.now()) {
            return Err(Error::unauthorized("the token has expired"));
        }
        if let Some(permissions) = self.principal.external_permissions()
            && !permissions.confirm_answers().await
        {
            return Err(Error::unauthorized("the login back end no longer allows this"));
        }
        allow_role(&self.broker, &self.principal, Role::Management)?;
        Ok(self.reader.take()?)
    }

    fn lines(&self, TappedMessages { seen, missed }: &TappedMessages) -> String {
        let mut lines: String = seen.iter().map(|it| self.describe(it)).collect();
        let is_heartbeat = seen.is_empty() && self.form != Form::Tail;
        if *missed > 0 || is_heartbeat {
            lines += &line(&LiveLine::Dropped(Dropped { dropped: *missed }));
        }
        lines
    }

    fn describe(&self, tapped: &TappedMessage) -> String {
        let Form::Live { truncate } = self.form else {
            return line(&message::describe(&tapped.message, None));
        };
        line(&LiveLine::Message(Box::new(LiveMessage {
            message: message::describe(&tapped.message, Some(truncate)),
            seen_at: tapped.time.0,
            origin: tapped.origin,
            delayed: tapped.is_delayed,
            refused: tapped.accepted.as_ref().and_then(Promise::outcome) == Some(false),
            queues: tapped.queues().take(MAX_QUEUES).map(str::to_owned).collect(),
            queue_count: tapped.queues().len(),
        })))
    }
}

fn line(body: &impl Serialize) -> String {
    to_json(body).to_string() + "\n"
}
