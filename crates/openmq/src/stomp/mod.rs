//! Open MQ's dialect of STOMP 1.2, in frames or in JSON. A command that fails gets an ERROR, and
//! the connection stays open unless the frame itself was at fault.

mod connected;
mod mapping;
mod session;
mod syntax;

pub(crate) use self::session::stomp_session;
pub(crate) use self::syntax::Syntax;
