//! Endless bodies of the messages that pass, one line of JSON each.

mod other_nodes;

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
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

pub(crate) use self::other_nodes::{Feeds, register_rpcs};
use self::other_nodes::{OtherNodes, Watch};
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

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Form {
    /// Whole messages and `{"dropped": N}`, and nothing else.
    Tail,
    /// Also tells where each message went, and why the body ends. It is never silent for longer
    /// than a tick, so that a reader can tell a quiet broker from a lost one.
    Live { truncate: usize },
}

impl Form {
    fn mode(self) -> TapMode {
        if self == Self::Tail { TapMode::Full } else { TapMode::Sampled }
    }
}

/// What passes on this node.
struct Feed {
    broker: Arc<Broker>,
    principal: Principal,
    session: Option<Arc<ConsoleSession>>,
    reader: TapReader,
    inbox: Arc<Inbox>,
    form: Form,
}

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
        let (lines, rest) = match (feed.next(&mut others).await, feed.form) {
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

impl Feed {
    /// The next lines of any node.
    async fn next(&self, others: &mut OtherNodes) -> Result<String, Error> {
        loop {
            let from_others = tokio::select! {
                () = self.wait_for_news() => String::new(),
                lines = others.next() => lines,
            };
            let lines = self.next_here().await? + &from_others;
            if !lines.is_empty() {
                return Ok(lines);
            } else if self.form != Form::Tail {
                return Ok(line(&LiveLine::Dropped(Dropped { dropped: 0 })));
            }
        }
    }

    /// Returns after a tick at the latest.
    async fn wait_for_news(&self) {
        let news = poll_fn(|cx| match self.inbox.poll_without_deliveries(cx.waker()) {
            Ok(false) => Poll::Pending,
            _ => Poll::Ready(()),
        });
        _ = timeout(TICK, news).await;
    }

    /// The lines of what has passed here. Fails once the reader may no longer see them.
    async fn next_here(&self) -> Result<String, Error> {
        // Under a flood there is always news, and other tasks need the thread too.
        tokio::task::yield_now().await;
        let tapped = self.take().await?;
        if self.form != Form::Tail {
            let outcomes = tapped.seen.iter().filter_map(|it| it.accepted.as_ref());
            _ = timeout(OUTCOME_WAIT, Promise::all(outcomes.map(Promise::ended).collect())).await;
        }
        Ok(self.lines(&tapped))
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
        if *missed > 0 {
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
