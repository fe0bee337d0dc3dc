//! Runs one connection: reads, turns, writes, deadlines and back-pressure.
//!
//! A turn happens within one poll, so it borrows its buffers from the thread. The connection keeps
//! only a partial frame, and whatever its socket would not take.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use ferrymq_queue::{CloseReason, EndReason, Inbox};
use ferrymq_task::{Clock, SystemClock, Uptime};
use tokio::task::yield_now;

use crate::buffered::BufferedSocket;
use crate::deadlines::{Action, Deadlines};
use crate::hang_up::{HangUpWatch, Probe, Transport};
use crate::output::LongBodies;
use crate::registry::Registration;
use crate::{Connection, Heartbeat, Output, Session, coalescing};

/// One turn reads no more than this, which bounds how long it keeps the others waiting.
const READ_BYTES: usize = 128 << 10;
/// Long frames cost a turn little besides its system calls, so a client that has sent this much of
/// one is read from in larger pieces.
const LONG_FRAME: usize = 4 << 10;
const LONG_READ_BYTES: usize = 2 * READ_BYTES;
/// Room before the input for the partial frame of the last read.
const HEADROOM: usize = READ_BYTES;
/// A thread's write buffer shrinks back to this after a large message.
const WRITE_BYTES: usize = 1 << 20;
/// A client that does not read is still read from, so that one that writes and reads in turn
/// cannot deadlock, until this much in replies has piled up.
const MAX_UNREAD_REPLIES: usize = 4 << 20;

struct ThreadBuffers {
    input: Box<[u8]>,
    output: Vec<u8>,
}

thread_local! {
    static BUFFERS: RefCell<ThreadBuffers> =
        RefCell::new(ThreadBuffers { input: vec![0; HEADROOM + LONG_READ_BYTES].into(), output: Vec::new() });
}

pub(crate) struct Driver<T, S> {
    socket: BufferedSocket<T>,
    /// This is `None` once the session has ended.
    connection: Option<Connection<S>>,
    inbox: Arc<Inbox>,
    deadlines: Deadlines,
    /// The watch exists only while an alarm holds the client back.
    hang_up_watch: Option<Box<HangUpWatch>>,
    /// The last turn left work that nothing else would announce.
    has_more: bool,
    has_input_ended: bool,
    has_panicked: bool,
    /// This counts the turns since the connection last had to wait.
    turns_in_a_row: u8,
    /// This is dropped last, so that a shutdown waits for the session to be dropped.
    registration: Registration,
}

enum Turn {
    Short,
    /// The turn hit a bound or had no pause, so other connections go first now.
    Long,
    Last,
}

impl<T: Transport, S: Session> Driver<T, S> {
    /// Serves the connection in a task of its own.
    pub(crate) fn spawn(
        socket: T,
        connection: Connection<S>,
        inbox: Arc<Inbox>,
        login_deadline: Uptime,
        mut registration: Registration,
    ) {
        let deadlines = Deadlines::new(login_deadline);
        registration.wake_at(deadlines.next(Heartbeat::default()).0);
        let mut serving = Some(Box::new(Self {
            socket: BufferedSocket::new(socket),
            connection: Some(connection),
            inbox,
            deadlines,
            hang_up_watch: None,
            has_more: false,
            has_input_ended: false,
            has_panicked: false,
            turns_in_a_row: 0,
            registration,
        }));
        // A task's size is a multiple of 128 bytes, and one pointer fits in the smallest. An `async`
        // block would not, and so lingering gets a task of its own.
        tokio::spawn(poll_fn(move |cx| {
            let Some(driver) = &mut serving else { return Poll::Ready(()) };
            let outcome = ready!(driver.poll_turns(cx));
            // What the session held is back in its queues before the client sees the close.
            driver.connection = None;
            if let (Ok(()), Some(mut driver)) = (outcome, serving.take()) {
                tokio::spawn(async move { driver.socket.linger().await });
            }
            Poll::Ready(())
        }));
    }

    /// Takes turns until the connection has to wait, or its session ends.
    fn poll_turns(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        loop {
            let turn = || BUFFERS.with_borrow_mut(|buffers| self.poll_turn(cx, buffers));
            let turn = catch_unwind(AssertUnwindSafe(turn))
                .unwrap_or_else(|_| Poll::Ready(Ok(self.survive_panic())));
            match ready!(turn)? {
                Turn::Short => {}
                // Its first poll has the task woken once the others and the sockets have been served.
                Turn::Long => ready!(pin!(yield_now()).poll(cx)),
                Turn::Last => return Poll::Ready(Ok(())),
            }
        }
    }

    /// The panic is stopped here, and not by the runtime, so that the client can be told, and the
    /// session is not dropped while unwinding, when a second panic would abort the process.
    fn survive_panic(&mut self) -> Turn {
        if std::mem::replace(&mut self.has_panicked, true) {
            return Turn::Last;
        }
        tracing::error!("closing a connection after a panic");
        self.inbox.close(CloseReason::InternalError);
        Turn::Short
    }

    fn poll_turn(
        &mut self,
        cx: &mut Context,
        buffers: &mut ThreadBuffers,
    ) -> Poll<io::Result<Turn>> {
        let Some(connection) = &mut self.connection else { return Poll::Ready(Ok(Turn::Last)) };
        let tcp = self.socket.inner().tcp();
        let mut needs_heartbeat = false;
        if let Some(tcp) = tcp.filter(|_| self.inbox.is_blocked()) {
            let silence_limit = connection.session().heartbeat().and_then(|it| it.silence_limit);
            let watch = match &mut self.hang_up_watch {
                Some(watch) => watch,
                unset => unset.insert(Box::new(HangUpWatch::start(tcp, silence_limit)?)),
            };
            match watch.poll(tcp, cx)? {
                Poll::Ready(Probe::HungUp { unread }) => {
                    self.inbox.note_hang_up(unread + connection.unparsed_len() as u64);
                }
                Poll::Ready(Probe::NeedsHeartbeat) => needs_heartbeat = true,
                Poll::Pending => {}
            }
        } else if let Some((watch, tcp)) = self.hang_up_watch.take().zip(tcp) {
            watch.stop(tcp)?;
        }
        let has_sent = self.socket.send_unsent(cx);
        let is_stalled = self.socket.is_stalled();
        self.inbox.set_stalled(is_stalled);
        let may_deliver = !(is_stalled || self.has_input_ended || self.socket.is_broken());
        let news =
            self.inbox.poll(cx.waker(), may_deliver && connection.session().interest().deliveries);

        let is_reading =
            connection.wants_input() && self.socket.unread_replies() < MAX_UNREAD_REPLIES;
        let room =
            if connection.unparsed_len() < LONG_FRAME { READ_BYTES } else { LONG_READ_BYTES };
        let mut read = None;
        if is_reading
            && !self.has_input_ended
            && news.is_ok()
            && let Poll::Ready(len) =
                self.socket.read(cx, &mut buffers.input[HEADROOM..][..room])?
        {
            read = Some(len);
            self.has_input_ended = len == 0;
        }
        let has_work = needs_heartbeat || self.has_more;
        if !(has_sent || news != Ok(false) || read.is_some() || has_work) {
            self.turns_in_a_row = 0;
            return Poll::Pending;
        }
        self.turns_in_a_row = self.turns_in_a_row.saturating_add(1);

        buffers.output.clear();
        let mut out = if may_deliver && !self.has_input_ended {
            Output::new(&mut buffers.output)
        } else {
            Output::replies_only(&mut buffers.output)
        };
        out.bodies = Some(LongBodies::default());
        let had_room = out.has_room();
        let mut has_received = false;
        match news {
            Ok(_) => {
                has_received = connection.turn(
                    &mut buffers.input[..HEADROOM + read.unwrap_or(0)],
                    HEADROOM,
                    &mut out,
                )
            }
            Err(close_reason) => connection.close(close_reason, &mut out),
        }

        if needs_heartbeat && !is_stalled && !out.is_finished() {
            connection.write_heartbeat(&mut out);
        }

        let now = SystemClock.uptime();
        if read.is_some() {
            coalescing::note_read(self.deadlines.silence(now));
        }
        let heartbeat = connection.session().heartbeat();
        let has_just_logged_in = heartbeat.is_some() && self.deadlines.note_login(now);
        // While the broker is not reading, a client is alive for as long as it reads.
        if has_received || (!is_reading && (has_sent || !is_stalled)) {
            self.deadlines.note_received(now);
        }
        let (due, _) = self.deadlines.next(heartbeat.unwrap_or_default());
        let wakeup = self.registration.wakeup();
        if has_just_logged_in || wakeup <= now || due < wakeup {
            let next =
                act_on_deadlines(&mut self.deadlines, now, connection, &self.inbox, &mut out);
            self.registration.wake_at(next);
        }

        self.has_more = out.has_deferred_input || (had_room && !out.has_room());
        let owes_more =
            connection.session().interest().to_reply || connection.has_unprocessed_input();
        let is_last = out.is_finished() || (self.has_input_ended && !owes_more);
        let bodies = out.bodies.unwrap_or_default();
        let written = buffers.output.len() + bodies.bytes;
        self.inbox.count_bytes(read.unwrap_or(0), written, SystemClock.now());
        if written > 0 {
            self.deadlines.note_sent(now);
            if is_last {
                self.connection = None;
            }
            self.socket.send(cx, &buffers.output, bodies);
            buffers.output.clear();
            buffers.output.shrink_to(WRITE_BYTES);
        }
        let is_long = self.has_more || self.turns_in_a_row > 1 || read >= Some(READ_BYTES);
        let turn = if is_last {
            Turn::Last
        } else if is_long {
            Turn::Long
        } else {
            Turn::Short
        };
        Poll::Ready(Ok(turn))
    }
}

/// Returns when the next is due.
fn act_on_deadlines<S: Session>(
    deadlines: &mut Deadlines,
    now: Uptime,
    connection: &mut Connection<S>,
    inbox: &Inbox,
    out: &mut Output,
) -> Uptime {
    let heartbeat = connection.session().heartbeat().unwrap_or_default();
    loop {
        let (due, action) = deadlines.next(heartbeat);
        if due > now || out.is_finished() {
            return due;
        }
        match action {
            Action::Close => {
                inbox.note_end(EndReason::Closed(CloseReason::IdleTimeout));
                connection.close(CloseReason::IdleTimeout, out);
            }
            Action::SendHeartbeat => {
                connection.write_heartbeat(out);
                deadlines.note_sent(now);
            }
            Action::SendPing => {
                connection.ping(out);
                deadlines.note_ping();
            }
        }
    }
}
