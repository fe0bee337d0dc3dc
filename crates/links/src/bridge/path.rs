//! The brokers that a message has been at, by which it comes to none twice.

use ferrymq_mqtt::client::Publication;

/// No real path is this long, so a longer one counts as none.
const MAX_PATH_BYTES: usize = 4096;

/// The message's path once it has left the broker `from`. `None` if it has been at `to` already.
pub(super) fn extend_path<'a>(
    buffer: &'a mut Vec<u8>,
    message: &Publication,
    from: &[u8],
    to: &[u8],
) -> Option<&'a [u8]> {
    let earlier = Some(message.path()).filter(|it| (1..=MAX_PATH_BYTES).contains(&it.len()));
    buffer.clear();
    if let Some(earlier) = earlier {
        if earlier.split(|it| *it == b',').any(|it| it == to) {
            return None;
        }
        buffer.extend_from_slice(earlier);
        buffer.push(b',');
    }
    buffer.extend_from_slice(from);
    Some(buffer)
}
