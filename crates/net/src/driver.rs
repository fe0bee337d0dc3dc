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

use ferrymq_broker::{Clock, Closure, Inbox, SystemClock};
use tokio::time::{Instant, Sleep, sleep_until};

use crate::liveness::{Finding, HangUpWatch, OverTcp};
use crate::output::Bodies;
use crate::vigil::{Duty, Vigil};
use crate::wire::Wire;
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

struct Scratch {
    input: Box<[u8]>,
    output: Vec<u8>,
}

thread_local! {
    static SCRATCH: RefCell<Scratch> =
        RefCell::new(Scratch { input: vec![0; HEADROOM + LONG_READ_BYTES].into(), output: Vec::new() });
}

pub(crate) struct Driver<T, S> {
    wire: Wire<T>,
    /// `None` once the session has ended.
    connection: Option<Connection<S>>,
    inbox: Arc<Inbox>,
    vigil: Vigil,
    /// It is there while an alarm holds the client back.
    hang_up_watch: Option<Box<HangUpWatch>>,
    /// The last turn left work that nothing else would announce.
    has_more: bool,
    has_input_ended: bool,
    has_panicked: bool,
    /// Since it last had to wait.
    turns_in_a_row: u8,
}

enum Turn {
    Light,
    /// It hit a bound or had no pause, so other connections go first now.
    Full,
    Last,
}

impl<T: OverTcp, S: Session> Driver<T, S> {
    pub(crate) fn new(
        socket: T,
        connection: Connection<S>,
        inbox: Arc<Inbox>,
        login_deadline: Instant,
    ) -> Self {
        let wire = Wire::new(socket);
        let (connection, vigil) = (Some(connection), Vigil::new(login_deadline));
        Self {
            wire,
            connection,
            inbox,
            vigil,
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
            pin!(sleep_until(self.vigil.next().map_or_else(Instant::now, |(due, _)| due)));
        let outcome = loop {
            let poll = |cx: &mut Context| {
                let turn = || SCRATCH.with_borrow_mut(|it| self.poll_turn(cx, it, timer.as_mut()));
                catch_unwind(AssertUnwindSafe(turn))
                    .unwrap_or_else(|_| Poll::Ready(Ok(self.survive_panic())))
            };
            match poll_fn(poll).await {
                Ok(Turn::Light) => {}
                Ok(Turn::Full) => tokio::task::yield_now().await,
                Ok(Turn::Last) => break Ok(()),
                Err(error) => break Err(error),
            }
        };
        self.connection = None;
        outcome
    }

    pub(crate) async fn linger(&mut self) {
        self.wire.linger().await;
    }

    /// The panic is stopped here, and not by the runtime, so that the client can be told, and the
    /// session is not dropped while unwinding, when a second panic would abort the process.
    fn survive_panic(&mut self) -> Turn {
        if std::mem::replace(&mut self.has_panicked, true) {
            return Turn::Last;
        }
        tracing::error!("closing a connection after a panic");
        self.inbox.close(Closure::Fault);
        Turn::Light
    }

    fn poll_turn(
        &mut self,
        cx: &mut Context,
        scratch: &mut Scratch,
        mut timer: Pin<&mut Sleep>,
    ) -> Poll<io::Result<Turn>> {
        let Some(connection) = &mut self.connection else { return Poll::Ready(Ok(Turn::Last)) };
        let socket = self.wire.socket().tcp();
        let mut needs_heartbeat = false;
        if self.inbox.is_held_back() {
            let silence_limit = self.vigil.pulse.and_then(|it| it.silence_limit);
            let watch = match &mut self.hang_up_watch {
                Some(watch) => watch,
                unset => unset.insert(Box::new(HangUpWatch::start(socket, silence_limit)?)),
            };
            match watch.poll(socket, cx)? {
                Poll::Ready(Finding::HungUp { unread }) => {
                    self.inbox.note_hang_up(unread + connection.unused_input() as u64);
                }
                Poll::Ready(Finding::NeedsHeartbeat) => needs_heartbeat = true,
                Poll::Pending => {}
            }
        } else if let Some(watch) = self.hang_up_watch.take() {
            watch.stop(socket)?;
        }
        let has_sent = self.wire.send_unsent(cx);
        let is_stalled = self.wire.is_stalled();
        self.inbox.set_stalled(is_stalled);
        let may_deliver = !(is_stalled || self.has_input_ended || self.wire.is_broken);
        let news =
            self.inbox.poll(cx.waker(), may_deliver && connection.session().wants().deliveries);

        let is_reading = connection.wants_input() && self.wire.unread_replies < MAX_UNREAD_REPLIES;
        let room =
            if connection.unused_input() < LONG_FRAME { READ_BYTES } else { LONG_READ_BYTES };
        let mut read = None;
        if is_reading
            && !self.has_input_ended
            && news.is_ok()
            && let Poll::Ready(len) = self.wire.read(cx, &mut scratch.input[HEADROOM..][..room])?
        {
            (read, self.has_input_ended) = (Some(len), len == 0);
        }
        let is_due = self.vigil.has_duties() && timer.as_mut().poll(cx).is_ready();
        let has_work = is_due || needs_heartbeat || self.has_more;
        if !(has_sent || news != Ok(false) || read.is_some() || has_work) {
            self.turns_in_a_row = 0;
            return Poll::Pending;
        }
        self.turns_in_a_row = self.turns_in_a_row.saturating_add(1);

        scratch.output.clear();
        let mut out = Output::new(&mut scratch.output, may_deliver && !self.has_input_ended);
        out.bodies = Some(Bodies::default());
        let had_room = out.has_room();
        let mut has_heard = false;
        match news {
            Ok(_) => {
                has_heard = connection.turn(
                    &mut scratch.input[..HEADROOM + read.unwrap_or(0)],
                    HEADROOM,
                    &mut out,
                )
            }
            Err(closure) => connection.close(closure, &mut out),
        }

        if needs_heartbeat && !is_stalled && !out.is_finished() {
            connection.heartbeat(&mut out);
        }

        let (now, pulse) = (Instant::now(), connection.session().pulse());
        let has_new_pulse = std::mem::replace(&mut self.vigil.pulse, pulse) != pulse;
        // While the broker is not listening, a client is alive for as long as it reads.
        if has_heard || has_new_pulse || (!is_reading && (has_sent || !is_stalled)) {
            self.vigil.heard(now);
        }
        if is_due || has_new_pulse {
            keep_vigil(&mut self.vigil, now, connection, &mut out);
            self.vigil.next().into_iter().for_each(|(due, _)| timer.as_mut().reset(due));
        }

        self.has_more = out.has_put_off_input || (had_room && !out.has_room());
        let owes_more = connection.session().wants().to_reply || connection.is_behind();
        let is_last = out.is_finished() || (self.has_input_ended && !owes_more);
        let bodies = out.bodies.unwrap_or_default();
        let written = scratch.output.len() + bodies.bytes();
        self.inbox.count_octets(read.unwrap_or(0), written, SystemClock.now());
        if written > 0 {
            self.vigil.spoke(now);
            if is_last {
                self.connection = None;
            }
            if bodies.is_empty() {
                self.wire.send(cx, &scratch.output);
            } else {
                self.wire.send_pieces(cx, &mut bodies.among(&scratch.output));
            }
            scratch.output.clear();
            scratch.output.shrink_to(WRITE_BYTES);
        }
        let is_full = self.has_more || self.turns_in_a_row > 1 || read >= Some(READ_BYTES);
        Poll::Ready(Ok(match (is_last, is_full) {
            (true, _) => Turn::Last,
            (false, true) => Turn::Full,
            (false, false) => Turn::Light,
        }))
    }
}

fn keep_vigil<S: Session>(
    vigil: &mut Vigil,
    now: Instant,
    connection: &mut Connection<S>,
    out: &mut Output,
) {
    while !out.is_finished()
        && let Some((_, duty)) = vigil.next().filter(|(due, _)| *due <= now)
    {
        match duty {
            Duty::GiveUp => connection.close(Closure::Silence, out),
            Duty::Heartbeat => {
                connection.heartbeat(out);
                vigil.spoke(now);
            }
            Duty::Ping => {
                connection.ping(out);
                vigil.pinged();
            }
        }
    }
}
