//! What the fuzzers share: a broker in one thread, and a notation for talking to it.

mod client;
mod conversation;
mod machine;
mod protocol;
mod script;
mod selector;
mod ums;

use std::alloc::System;

use cap::Cap;
pub use conversation::{Conversation, converse};
pub use machine::Machine;
pub use protocol::Protocol;
pub use script::steps;
pub use selector::select;

/// No input is larger than 4 KiB, so needing more than this is a finding, and so is a leak.
/// libFuzzer's own limit sees allocations only through a sanitizer.
#[global_allocator]
static ALLOCATOR: Cap<System> = Cap::new(System, 64 << 20);
