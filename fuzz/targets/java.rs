//! The serialized object in a request to Open MQ's admin service.

#![no_main]

const CLASS: &str = "com.sun.messaging.jmq.util.admin.DestinationInfo";

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for (_, bytes) in ferrymq_fuzz::steps(input) {
        _ = ferrymq_openmq::read_object(&bytes, CLASS);
    }
});
