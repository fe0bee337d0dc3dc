//! MQTT's packets, properties and topic filters, over TCP and WebSocket.

#![no_main]

use ferrymq_fuzz::{Protocol, converse};

libfuzzer_sys::fuzz_target!(|input: &[u8]| converse(input, &[Protocol::Mqtt, Protocol::WebMqtt]));
