//! Who a request is from.

mod check;
mod form;
mod headers;
mod sessions;

pub(crate) use self::check::allow_role;
pub(crate) use self::form::{MAX_FORM_BYTES, SESSION_PATH, answer_session};
pub(crate) use self::headers::{identify, is_offered};
pub(crate) use self::sessions::{ConsoleSession, ConsoleSessions};
