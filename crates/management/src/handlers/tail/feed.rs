//! The lines of the messages that pass on this node, for one reader.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use ferrymq_access::{Principal, Role};
use ferrymq_api::{Dropped, LiveLine, LiveMessage};
use ferrymq_broker::{Broker, TapReader};
use ferrymq_catalog::{TapMode, TappedMessage, TappedMessages};
use ferrymq_queue::Inbox;
use ferrymq_task::Promise;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::answer::{Error, to_json};
use crate::handlers::message;
use crate::login::{ConsoleSession, allow_role};

/// While no message comes, this is how often it looks at the reader's rights.
pub(super) const TICK: Duration = Duration::from_secs(1);
/// A queue on another node has this long to say whether it has refused a message.
const OUTCOME_WAIT: Duration = Duration::from_secs(3);
/// How many of a message's queues are named.
const MAX_QUEUES: usize = 10;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Form {
    /// Whole messages and `{"dropped": N}`, and nothing else.
    Tail,
    /// Also tells where each message went, and why the body ends. It is never silent for longer
    /// than a tick, so that a reader can tell a quiet broker from a lost one.
    Live { truncate: usize },
}

impl Form {
    pub(super) fn mode(self) -> TapMode {
        if self == Self::Tail { TapMode::Full } else { TapMode::Sampled }
    }
}

/// What passes on this node.
pub(super) struct Feed {
    pub broker: Arc<Broker>,
    pub principal: Principal,
    pub session: Option<Arc<ConsoleSession>>,
    pub reader: TapReader,
    pub inbox: Arc<Inbox>,
    pub form: Form,
}

impl Feed {
    /// Returns after a tick at the latest.
    pub(super) async fn wait_for_news(&self) {
        let news = poll_fn(|cx| match self.inbox.poll_without_deliveries(cx.waker()) {
            Ok(false) => Poll::Pending,
            _ => Poll::Ready(()),
        });
        _ = timeout(TICK, news).await;
    }

    /// The lines of what has passed here. Fails once the reader may no longer see them.
    pub(super) async fn next_here(&self) -> Result<String, Error> {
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

pub(super) fn line(body: &impl Serialize) -> String {
    to_json(body).to_string() + "\n"
}
