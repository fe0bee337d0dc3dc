//! One connection, given turns as the driver would give them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;

use ferrymq_net::{Connection, Output, Session, WebSocketRules};
use ferrymq_queue::{CloseReason, Inbox};

/// So little that a partial frame sometimes fits there, and sometimes does not.
const HEADROOM: usize = 16;

pub(crate) struct Client {
    connection: Box<dyn Turns>,
    inbox: Arc<Inbox>,
    /// What each read will bring.
    pub reads: VecDeque<Vec<u8>>,
    pub has_ended: bool,
}

/// A [`Connection`], whatever its session.
trait Turns {
    fn wants_input(&self) -> bool;
    fn turn(&mut self, news: Result<&mut [u8], CloseReason>, out: &mut Output);
}

impl<S: Session> Turns for Connection<S> {
    fn wants_input(&self) -> bool {
        self.wants_input()
    }

    fn turn(&mut self, news: Result<&mut [u8], CloseReason>, out: &mut Output) {
        match news {
            Ok(buffer) => _ = self.turn(buffer, HEADROOM, out),
            Err(reason) => self.close(reason, out),
        }
    }
}

impl Client {
    pub(crate) fn new(
        session: impl Session,
        websocket: Option<WebSocketRules>,
        inbox: Arc<Inbox>,
    ) -> Self {
        let connection = Box::new(Connection::new(session, websocket.map(Arc::new)));
        Self { connection, inbox, reads: VecDeque::new(), has_ended: false }
    }

    /// Takes turns until it has to wait. Returns whether it took any.
    pub(crate) fn run(&mut self) -> bool {
        let mut has_turned = false;
        while !self.has_ended {
            let news = self.inbox.poll(Waker::noop(), !has_turned);
            let read = self.reads.pop_front_if(|_| self.connection.wants_input());
            if read.is_none() && (has_turned || news == Ok(false)) && news.is_ok() {
                // A request for a turn that this has taken is for the next round.
                if news == Ok(true) {
                    self.inbox.request_turn();
                }
                break;
            }
            let mut buffer = [&[0; HEADROOM], &read.unwrap_or_default()[..]].concat();
            let mut written = Vec::new();
            let mut out = Output::new(&mut written);
            self.connection.turn(news.map(|_| &mut buffer[..]), &mut out);
            self.has_ended = out.is_finished();
            has_turned = true;
        }
        has_turned
    }
}
