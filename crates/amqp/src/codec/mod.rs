//! The wire format of AMQP 0-9-1, for the broker's sessions and for clients alike.
//!
//! Decoding borrows from the input, and encoding appends to a buffer. Nothing here knows the broker.

mod error;
mod field;
mod frame;
mod method;
#[cfg(test)]
mod tests;

pub use error::DecodeError;
pub use field::{LongString, MAX_SHORT_STRING, Name};
pub use frame::{
    BODY, FRAME_END, FRAME_MIN, Frame, Frames, HEADER, HEARTBEAT, METHOD, PROTOCOL_HEADER,
    body_pieces, content_header, put_content, put_content_header, put_heartbeat, start_body_frame,
};
pub use method::{
    BASIC_PUBLISH, Binding, CONNECTION_CLASS, Close, Consume, Deliver, EXCHANGE_DECLARE, Fields,
    Method, MethodId, Publish, QUEUE_DECLARE, START_OK, Side, message_count, peek_method,
};
