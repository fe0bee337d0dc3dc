//! STOMP's frames and destinations in both dialects, JSON STOMP, and WebSocket's text messages.

#![no_main]

use ferrymq_fuzz::{Protocol, converse};

libfuzzer_sys::fuzz_target!(|input: &[u8]| converse(
    input,
    &[Protocol::Stomp, Protocol::WebStomp, Protocol::OpenMqStomp, Protocol::OpenMqJson]
));
