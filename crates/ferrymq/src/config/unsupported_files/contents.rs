//! The result of looking through a text that FerryMQ takes no settings from.

/// What a text that FerryMQ does not read has in it.
#[derive(Debug, PartialEq)]
pub(super) enum Contents {
    Nothing,
    Harmless,
    /// `what` names the setting, and never its value. `offset` is where it starts in the text.
    Restriction {
        what: String,
        offset: usize,
    },
}
