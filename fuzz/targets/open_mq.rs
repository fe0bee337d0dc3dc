//! Open MQ's packets and bodies, Java's serialization, the port mapper, and UMS with its SOAP.

#![no_main]

use ferrymq_fuzz::{Protocol, converse};

libfuzzer_sys::fuzz_target!(|input: &[u8]| converse(
    input,
    &[Protocol::Jms, Protocol::WebJms, Protocol::Ums, Protocol::PortMapper]
));
