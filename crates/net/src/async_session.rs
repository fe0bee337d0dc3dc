//! The one way in which a session waits: for a login, the disk, or another node.
//!
//! A session handles publishes, acknowledgements and deliveries synchronously, straight from the
//! read buffer. It copies any frame that may have to wait into an *operation*, whose handler is an
//! `async fn`. The whole session moves into that handler's future, which is polled at once. On one
//! machine it is nearly always ready then. Otherwise the session is *suspended* until the future
//! wakes its inbox: it reads nothing and delivers nothing, so the frames keep their order.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::thread;

use ferrymq_queue::{CloseReason, Inbox};

use crate::output::Framing;
use crate::{Ending, Heartbeat, Input, Interest, Output, Session, Upgrade};

/// A protocol's side of a connection. [`Suspendable`] makes a [`Session`] of it, and the methods
/// that the two traits share mean the same.
pub trait AsyncSession: Send + 'static {
    /// See [`FrameHandler::Operation`](crate::FrameHandler::Operation).
    type Operation: Send + 'static;
    type Control: ControlFrames;

    fn upgraded(&mut self, _upgrade: Upgrade) {}

    /// [Feeds](Input::feed) the input to the session's frame handler.
    fn receive(&mut self, input: &mut Input, out: &mut Output) -> Option<Self::Operation>;

    /// An operation that no frame has asked for. Whoever causes one wakes the inbox.
    fn take_operation(&mut self) -> Option<Self::Operation> {
        None
    }

    /// What this writes to `out` is sent when it has finished. If the connection is closed before
    /// that, the future is dropped together with the session.
    fn perform(
        &mut self,
        operation: Self::Operation,
        out: &mut Output,
    ) -> impl Future<Output = ()> + Send;

    fn advance(&mut self, out: &mut Output);

    fn interest(&self) -> Interest;

    fn heartbeat(&self) -> Option<Heartbeat>;

    fn control(&self) -> Self::Control;

    fn inbox(&self) -> &Arc<Inbox>;
}

/// Writes the frames that a connection may need at any time, even while its session is suspended.
pub trait ControlFrames: Copy + Send + 'static {
    /// See [`Session::write_heartbeat`].
    fn write_heartbeat(self, out: &mut Output);

    /// See [`Session::close`].
    fn write_close(self, close_reason: CloseReason, out: &mut Output);
}

/// Holds either a session, or the future that owns it for the time of one operation.
pub struct Suspendable<S: AsyncSession> {
    session: Option<S>,
    suspended: Option<Box<Suspended<S>>>,
}

struct Suspended<S: AsyncSession> {
    future: Pin<Box<dyn Future<Output = Performed<S>> + Send>>,
    waker: Waker,
    /// These two are as they were when the operation began.
    heartbeat: Option<Heartbeat>,
    control: S::Control,
}

struct Performed<S> {
    session: S,
    /// What the operation wrote, already framed for the transport.
    bytes: Vec<u8>,
    ending: Option<Ending>,
    outcome: thread::Result<()>,
}

impl<S: AsyncSession> Suspendable<S> {
    pub fn new(session: S) -> Self {
        Self { session: Some(session), suspended: None }
    }

    #[cold]
    fn start(&mut self, operation: S::Operation, out: &mut Output) {
        let Some(session) = self.session.take() else { return };
        self.suspended = Some(Box::new(Suspended {
            waker: Waker::from(session.inbox().clone()),
            heartbeat: session.heartbeat(),
            control: session.control(),
            future: Box::pin(perform(session, operation, out.framing)),
        }));
        self.poll(out);
    }

    #[cold]
    fn poll(&mut self, out: &mut Output) {
        let Some(Suspended { future, waker, .. }) = self.suspended.as_deref_mut() else { return };
        if let Poll::Ready(performed) = future.as_mut().poll(&mut Context::from_waker(waker)) {
            self.suspended = None;
            self.session = Some(performed.session);
            if let Err(panic) = performed.outcome {
                resume_unwind(panic);
            }
            out.bytes.extend_from_slice(&performed.bytes);
            if let Some(ending) = performed.ending {
                out.finish(ending);
            }
        }
    }

    fn control(&self) -> Option<S::Control> {
        match &self.suspended {
            Some(suspended) => Some(suspended.control),
            None => self.session.as_ref().map(S::control),
        }
    }
}

/// A panic is caught here and raised again once the session is back in its place. The session
/// would otherwise be dropped while unwinding, when a second panic aborts the process.
async fn perform<S: AsyncSession>(
    mut session: S,
    operation: S::Operation,
    framing: Framing,
) -> Performed<S> {
    let mut bytes = Vec::new();
    let mut out = Output::replies_only(&mut bytes);
    out.framing = framing;
    let outcome = catch_panic(session.perform(operation, &mut out)).await;
    let ending = out.ending;
    Performed { session, bytes, ending, outcome }
}

async fn catch_panic(future: impl Future<Output = ()>) -> thread::Result<()> {
    let mut future = pin!(future);
    poll_fn(|cx| match catch_unwind(AssertUnwindSafe(|| future.as_mut().poll(cx))) {
        Ok(poll) => poll.map(Ok),
        Err(panic) => Poll::Ready(Err(panic)),
    })
    .await
}

impl<S: AsyncSession> Session for Suspendable<S> {
    fn upgraded(&mut self, upgrade: Upgrade) {
        if let Some(session) = &mut self.session {
            session.upgraded(upgrade);
        }
    }

    fn receive(&mut self, bytes: &[u8], out: &mut Output) -> usize {
        let mut input = Input(bytes);
        while let Some(session) = &mut self.session
            && let Some(operation) = session.receive(&mut input, out)
        {
            self.start(operation, out);
            if out.is_finished() {
                break;
            }
        }
        bytes.len() - input.0.len()
    }

    fn advance(&mut self, out: &mut Output) {
        if self.is_suspended() {
            self.poll(out);
            if out.is_finished() {
                return;
            }
        }
        if let Some(operation) = self.session.as_mut().and_then(S::take_operation) {
            self.start(operation, out);
        }
        if let Some(session) = &mut self.session {
            session.advance(out);
        }
    }

    fn interest(&self) -> Interest {
        self.session.as_ref().map_or(Interest::ONLY_TO_REPLY, S::interest)
    }

    fn is_suspended(&self) -> bool {
        self.suspended.is_some()
    }

    fn heartbeat(&self) -> Option<Heartbeat> {
        match &self.session {
            Some(session) => session.heartbeat(),
            None => self.suspended.as_ref()?.heartbeat,
        }
    }

    fn write_heartbeat(&mut self, out: &mut Output) {
        if let Some(control) = self.control() {
            control.write_heartbeat(out);
        }
    }

    fn close(&mut self, close_reason: CloseReason, out: &mut Output) {
        if let Some(control) = self.control() {
            control.write_close(close_reason, out);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use ferrymq_broker::Gateway;
    use tokio::sync::Semaphore;

    use super::*;
    use crate::{Connection, FrameHandler, Step, WebSocketRules};

    const WAITS: u8 = b'w';
    const PANICS: u8 = b'!';

    /// Echoes each byte. A `w` first waits for a permit.
    struct Echo {
        inbox: Arc<Inbox>,
        permits: Arc<Semaphore>,
        is_dropped: Arc<AtomicBool>,
    }

    #[derive(Clone, Copy)]
    struct Control;

    impl ControlFrames for Control {
        fn write_heartbeat(self, out: &mut Output) {
            out.frame(|out| out.push(b'.'));
        }

        fn write_close(self, _: CloseReason, out: &mut Output) {
            out.frame(|out| out.extend(b"bye"));
        }
    }

    impl FrameHandler for Echo {
        type Operation = u8;

        fn takes_frames(&self) -> bool {
            true
        }

        fn publishing_gateway(&mut self, _: &[u8]) -> Option<&mut Gateway> {
            None
        }

        fn handle_frame(&mut self, input: &mut &[u8], out: &mut Output) -> Step<u8> {
            let byte = *input.split_off_first().unwrap();
            if matches!(byte, WAITS | PANICS) {
                return Step::Await(byte);
            }
            out.frame(|out| out.push(byte));
            Step::Next
        }
    }

    impl AsyncSession for Echo {
        type Operation = u8;
        type Control = Control;

        fn receive(&mut self, input: &mut Input, out: &mut Output) -> Option<u8> {
            input.feed(self, out)
        }

        async fn perform(&mut self, byte: u8, out: &mut Output<'_>) {
            assert_ne!(byte, PANICS, "planted");
            self.permits.acquire().await.unwrap().forget();
            out.frame(|out| out.push(byte));
        }

        fn advance(&mut self, _: &mut Output) {}

        fn interest(&self) -> Interest {
            Interest { deliveries: true, ..Interest::ONLY_INPUT }
        }

        fn heartbeat(&self) -> Option<Heartbeat> {
            Some(Heartbeat::default())
        }

        fn control(&self) -> Control {
            Control
        }

        fn inbox(&self) -> &Arc<Inbox> {
            &self.inbox
        }
    }

    impl Drop for Echo {
        fn drop(&mut self) {
            self.is_dropped.store(true, Ordering::Relaxed);
        }
    }

    struct Client {
        connection: Connection<Suspendable<Echo>>,
        inbox: Arc<Inbox>,
        permits: Arc<Semaphore>,
        is_dropped: Arc<AtomicBool>,
        is_finished: bool,
    }

    impl Client {
        fn new(websocket: Option<WebSocketRules>) -> Self {
            let inbox = Arc::<Inbox>::default();
            let permits = Arc::new(Semaphore::new(0));
            let is_dropped = Arc::<AtomicBool>::default();
            let echo = Echo {
                inbox: inbox.clone(),
                permits: permits.clone(),
                is_dropped: is_dropped.clone(),
            };
            let connection = Connection::new(Suspendable::new(echo), websocket.map(Arc::new));
            Self { connection, inbox, permits, is_dropped, is_finished: false }
        }

        fn turn(&mut self, input: &[u8]) -> Vec<u8> {
            let mut bytes = Vec::new();
            let mut out = Output::new(&mut bytes);
            self.connection.turn(&mut input.to_vec(), 0, &mut out);
            self.is_finished = out.is_finished();
            bytes
        }
    }

    #[test]
    fn an_operation_that_is_ready_takes_no_further_turn() {
        let mut client = Client::new(None);
        client.permits.add_permits(2);
        assert_eq!(client.turn(b"awbwc"), b"awbwc");
        assert!(client.connection.wants_input());
    }

    #[test]
    fn later_frames_wait_for_a_pending_operation_which_nudges_the_inbox() {
        let mut client = Client::new(None);
        assert_eq!(client.turn(b"awbwc"), b"a");
        assert_eq!(client.connection.session().interest(), Interest::ONLY_TO_REPLY);
        assert_eq!(client.turn(b""), b"");
        assert_eq!(client.inbox.poll_without_deliveries(Waker::noop()), Ok(false));
        for expected in [b"wb", b"wc"] {
            client.permits.add_permits(1);
            assert_eq!(client.inbox.poll_without_deliveries(Waker::noop()), Ok(true));
            assert_eq!(client.turn(b""), expected);
        }
        assert!(client.connection.wants_input());
    }

    #[test]
    fn a_suspended_session_still_sends_heartbeats_and_says_goodbye() {
        let mut client = Client::new(None);
        client.turn(b"w");
        assert!(client.connection.session().heartbeat().is_some());
        let mut bytes = Vec::new();
        let mut out = Output::new(&mut bytes);
        client.connection.write_heartbeat(&mut out);
        client.connection.close(CloseReason::Shutdown, &mut out);
        assert_eq!(bytes, b".bye");
        drop(client.connection);
        assert!(client.is_dropped.load(Ordering::Relaxed));
    }

    #[test]
    fn a_panic_in_an_operation_does_not_drop_the_session_while_unwinding() {
        let mut client = Client::new(None);
        assert!(catch_unwind(AssertUnwindSafe(|| client.turn(b"!"))).is_err());
        assert!(!client.is_dropped.load(Ordering::Relaxed));
    }

    #[test]
    fn a_websocket_close_waits_for_the_operation_before_it() {
        let mut client = Client::new(Some(WebSocketRules::new("Echo", "/".to_owned())));
        client.turn(
            b"GET / HTTP/1.1\r\nHost: h\r\nUpgrade: websocket\r\nConnection: upgrade\r\n\
              Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n",
        );
        let message = b"\x82\x81\0\0\0\0w";
        let close = b"\x88\x80\0\0\0\0";
        assert_eq!(client.turn(&[&message[..], close].concat()), b"");
        assert!(!client.is_finished);
        client.permits.add_permits(1);
        assert_eq!(client.turn(b""), b"\x82\x01w\x88\x02\x03\xe8");
        assert!(client.is_finished);
    }
}
