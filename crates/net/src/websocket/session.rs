//! A session that starts only once its WebSocket is open, so that every protocol's login knows
//! the request that opened it.

use ferrymq_queue::CloseReason;

use super::Upgrade;
use crate::{Heartbeat, Interest, Output, Peer, Session};

type Start = Box<dyn FnOnce(&Upgrade) -> Box<dyn Session> + Send>;

pub struct WebSocketSession {
    start: Option<Start>,
    started: Option<Box<dyn Session>>,
}

impl WebSocketSession {
    /// `new_session` is given the peer, and the path that it asked for.
    pub fn new(
        peer: Peer,
        new_session: impl FnOnce(Peer, &str) -> Box<dyn Session> + Send + 'static,
    ) -> Self {
        let start = move |upgrade: &Upgrade| {
            let request = Some(upgrade.request.clone());
            new_session(Peer { is_websocket: true, request, ..peer }, &upgrade.path)
        };
        Self { start: Some(Box::new(start)), started: None }
    }
}

impl Session for WebSocketSession {
    fn upgraded(&mut self, upgrade: Upgrade) {
        if let Some(start) = self.start.take() {
            self.started.insert(start(&upgrade)).upgraded(upgrade);
        }
    }

    fn receive(&mut self, input: &[u8], out: &mut Output) -> usize {
        self.started.as_mut().map_or(0, |it| it.receive(input, out))
    }

    fn advance(&mut self, out: &mut Output) {
        if let Some(session) = &mut self.started {
            session.advance(out);
        }
    }

    fn interest(&self) -> Interest {
        self.started.as_ref().map_or(Interest::ONLY_INPUT, |it| it.interest())
    }

    fn is_suspended(&self) -> bool {
        self.started.as_ref().is_some_and(|it| it.is_suspended())
    }

    fn heartbeat(&self) -> Option<Heartbeat> {
        self.started.as_ref()?.heartbeat()
    }

    fn write_heartbeat(&mut self, out: &mut Output) {
        if let Some(session) = &mut self.started {
            session.write_heartbeat(out);
        }
    }

    fn close(&mut self, close_reason: CloseReason, out: &mut Output) {
        if let Some(session) = &mut self.started {
            session.close(close_reason, out);
        }
    }
}
