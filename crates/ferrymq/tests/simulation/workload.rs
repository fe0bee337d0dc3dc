//! The messages of the workload, and the queues that they go to.

/// Numbers rise in the order of sending.
pub(crate) type Number = u64;

pub(crate) const PLAIN: &str = "plain";
pub(crate) const PRIORITY: &str = "priority";
pub(crate) const QUORUM: &str = "quorum";
/// Its messages expire, and are pushed out by newer ones.
pub(crate) const EXPIRING: &str = "expiring";
pub(crate) const STREAM: &str = "stream";
/// Nobody consumes from it, so a message that was published twice is there twice.
pub(crate) const ARCHIVE: &str = "archive";
/// Each has a queue for its dead letters.
pub(crate) const WORK_QUEUES: [&str; 4] = [PLAIN, PRIORITY, QUORUM, EXPIRING];

pub(crate) const TOPIC: &str = "t";
/// MQTT sessions subscribe to it too.
pub(crate) const ON_TOPIC: [&str; 4] = [ARCHIVE, PLAIN, QUORUM, STREAM];

/// Whether an MQTT session has that queue to itself.
pub(crate) fn is_session_queue(queue: &str) -> bool {
    queue.starts_with("mqtt") && !queue.ends_with(":shared")
}

pub(crate) fn dead_letters_of(queue: &str) -> String {
    format!("{queue}.dead")
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum To {
    Queue(&'static str),
    Topic,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Message {
    pub number: Number,
    pub publisher: &'static str,
    pub to: To,
    pub priority: u8,
    pub is_persistent: bool,
    /// When it is to be delivered, if not at once.
    pub due: Option<u64>,
    /// Whether it is delivered only once it is synced, as in a transaction or at QoS 2.
    pub is_held_back: bool,
}

/// Most are small. Some span sectors, and some are large enough to stay shared in a pack.
pub(crate) fn body(number: Number) -> Vec<u8> {
    let padding = match number % 29 {
        0 => 4200,
        1..5 => 700,
        other => other as usize * 3,
    };
    [format!("m{number}.").as_bytes(), &vec![b'A' + (number % 26) as u8; padding]].concat()
}

pub(crate) fn number_in(bytes: &[u8]) -> Number {
    let digits = bytes.get(1..).and_then(|rest| rest.split(|byte| *byte == b'.').next());
    let number = digits.and_then(|it| str::from_utf8(it).ok()?.parse().ok());
    let whole = number.filter(|number| body(*number) == bytes);
    whole.unwrap_or_else(|| panic!("a body is damaged: {}", bytes.escape_ascii()))
}
