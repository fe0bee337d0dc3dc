//! Checks of the names that a request gives.

use ferrymq_message::MAX_NAME_LEN;

use crate::answer::Error;

/// AMQP's framing keeps names and keys this short, and so everything behind it counts on that.
pub(crate) fn checked_name<'a>(what: &str, name: &'a str) -> Result<&'a str, Error> {
    if name.len() > MAX_NAME_LEN {
        return Err(Error::bad_request(format_args!("{what} may have {MAX_NAME_LEN} bytes")));
    }
    Ok(name)
}
