//! Runs one connection: reads, turns, writes, deadlines and back-pressure.
//!
//! A turn happens within one poll, so it borrows its buffers from the thread. The connection keeps
//! only a partial frame, and whatever its socket would not take.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use ferrymq_queue::{CloseReason, Inbox};
use ferrymq_task::{Clock, SystemClock};
use tokio::time::{Instant, Sleep, sleep_until};

use crate::buffered::BufferedSocket;
use crate::deadlines::{Action, Deadlines};
use crate::hang_up::{HangUpWatch, OverTcp, Probe};
use crate::output::LongBodies;
use crate::{Connection, Output, Session};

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
}

enum Turn {
    Short,
    /// The turn hit a bound or had no pause, so other connections go first now.
    Long,
    Last,
}

impl<T: OverTcp, S: Session> Driver<T, S> {
    pub(crate) fn new(
        socket: T,
        connection: Connection<S>,
        inbox: Arc<Inbox>,
        login_deadline: Instant,
    ) -> Self {
        Self {
            socket: BufferedSocket::new(socket),
            connection: Some(connection),
            inbox,
            deadlines: Deadlines::new(login_deadline),
            hang_up_watch: None,
            has_more: false,
            has_input_ended: false,
            has_panicked: false,
            turns_in_a_row: 0,
        }
    }

    /// Serves the connection until its session ends. The session is dropped before this returns,
    /// so what it held is back in its queues by the time the client sees the connection close.
    pub(crate) async fn serve(&mut self) -> io::Result<()> {
        let mut timer =
            pin!(sleep_until(self.deadlines.next().map_or_else(Instant::now, |(due, _)| due)));
        let outcome = loop {
            let poll = |cx: &mut Context| {
                let turn = || BUFFERS.with_borrow_mut(|it| self.poll_turn(cx, it, timer.as_mut()));
                catch_unwind(AssertUnwindSafe(turn))
                    .unwrap_or_else(|_| Poll::Ready(Ok(self.survive_panic())))
            };
            match poll_fn(poll).await {
                Ok(Turn::Short) => {}
                Ok(Turn::Long) => tokio::task::yield_now().await,
                Ok(Turn::Last) => break Ok(()),
                Err(error) => break Err(error),
            }
        };
        self.connection = None;
        outcome
    }

    pub(crate) async fn linger(&mut self) {
        self.socket.linger().await;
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
        mut timer: Pin<&mut Sleep>,
    ) -> Poll<io::Result<Turn>> {
        let Some(connection) = &mut self.connection else { return Poll::Ready(Ok(Turn::Last)) };
        let tcp = self.socket.inner().tcp();
        let mut needs_heartbeat = false;
        if self.inbox.is_blocked() {
            let silence_limit = self.deadlines.heartbeat.and_then(|it| it.silence_limit);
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
        } else if let Some(watch) = self.hang_up_watch.take() {
            watch.stop(tcp)?;
        }
        let has_sent = self.socket.send_unsent(cx);
        let is_stalled = self.socket.is_stalled();
        self.inbox.set_stalled(is_stalled);
        let may_deliver = !(is_stalled || self.has_input_ended || self.socket.is_broken);
        let news =
            self.inbox.poll(cx.waker(), may_deliver && connection.session().interest().deliveries);

        let is_reading =
            connection.wants_input() && self.socket.unread_replies < MAX_UNREAD_REPLIES;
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
        let is_due = self.deadlines.has_next() && timer.as_mut().poll(cx).is_ready();
        let has_work = is_due || needs_heartbeat || self.has_more;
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

        let now = Instant::now();
        let heartbeat = connection.session().heartbeat();
        let has_new_heartbeat =
            std::mem::replace(&mut self.deadlines.heartbeat, heartbeat) != heartbeat;
        // While the broker is not reading, a client is alive for as long as it reads.
        if has_received || has_new_heartbeat || (!is_reading && (has_sent || !is_stalled)) {
            self.deadlines.note_received(now);
        }
        if is_due || has_new_heartbeat {
            act_on_deadlines(&mut self.deadlines, now, connection, &mut out);
            if let Some((due, _)) = self.deadlines.next() {
                timer.as_mut().reset(due);
            }
        }

        self.has_more = out.has_deferred_input || (had_room && !out.has_room());
        let owes_more =
            connection.session().interest().to_reply || connection.has_unprocessed_input();
        let is_last = out.is_finished() || (self.has_input_ended && !owes_more);
        let bodies = out.bodies.unwrap_or_default();
        let written = buffers.output.len() + bodies.bytes();
        self.inbox.count_bytes(read.unwrap_or(0), written, SystemClock.now());
        if written > 0 {
            self.deadlines.note_sent(now);
            if is_last {
                self.connection = None;
            }
            if bodies.is_empty() {
                self.socket.send(cx, &buffers.output);
            } else {
                self.socket.send_pieces(cx, &mut bodies.interleave(&buffers.output));
            }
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

fn act_on_deadlines<S: Session>(
    deadlines: &mut Deadlines,
    now: Instant,
    connection: &mut Connection<S>,
    out: &mut Output,
) {
    while !out.is_finished()
        && let Some((_, action)) = deadlines.next().filter(|(due, _)| *due <= now)
    {
        match action {
            Action::Close => connection.close(CloseReason::IdleTimeout, out),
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
