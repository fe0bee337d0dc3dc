//! AMQP's frames, methods, tables and properties, and the arguments of queues and exchanges.

#![no_main]

use ferrymq_fuzz::{Protocol, converse};

libfuzzer_sys::fuzz_target!(|input: &[u8]| converse(input, &[Protocol::Amqp]));
