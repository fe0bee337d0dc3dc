//! The one loop in which a session takes frames off its input, and stops at an alarm.

use ferrymq_broker::Gateway;

use crate::Output;

/// A turn's input. A session reaches it only through [`Input::feed`], and so no protocol's
/// messages get past an alarm.
pub struct Input<'a>(pub(crate) &'a [u8]);

pub trait FrameHandler {
    /// Work that may have to wait, with a copy of what it needs from the input.
    type Operation;

    /// Whether the next frame may be handled now.
    fn takes_frames(&self) -> bool;

    /// If `input` starts with a message, even a partial one, returns the gateway that would publish it.
    fn publishing_gateway(&mut self, input: &[u8]) -> Option<&mut Gateway>;

    /// Takes one frame off `input`, and handles it unless that may have to wait.
    fn handle_frame(&mut self, input: &mut &[u8], out: &mut Output) -> Step<Self::Operation>;
}

pub enum Step<O> {
    /// The frame has been handled, and the next may follow.
    Next,
    /// Nothing more can be done with the input in this turn.
    Stop,
    /// The operation must finish before the next frame is handled.
    Await(O),
}

impl Input<'_> {
    /// Hands frames to `handler` until it stops, or gives an operation. During an alarm a message
    /// stays in the input, which comes again when the alarm has ended.
    #[inline]
    pub fn feed<H: FrameHandler>(
        &mut self,
        handler: &mut H,
        out: &mut Output,
    ) -> Option<H::Operation> {
        while !self.0.is_empty() && handler.takes_frames() && !out.is_finished() {
            if handler.publishing_gateway(self.0).is_some_and(|gateway| !gateway.may_publish()) {
                out.defer_input();
                break;
            }
            match handler.handle_frame(&mut self.0, out) {
                Step::Next => {}
                Step::Stop => break,
                Step::Await(operation) => return Some(operation),
            }
        }
        None
    }
}
