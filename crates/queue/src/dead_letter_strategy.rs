//! How sure a queue's dead letters are to arrive.

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum DeadLetterStrategy {
    /// The queue has no dead-letter exchange.
    Disabled,
    AtMostOnce,
    AtLeastOnce,
}
