//! What the journal's writer, the reader and the checkpointer have in common.

use std::time::Duration;

use crate::Result;

pub(crate) const SHORTAGE_PAUSE: Duration = Duration::from_secs(1);

pub(crate) trait Worker: Send + 'static {
    const NAME: &'static str;

    /// Does one piece of work, and says whether there was any. After a
    /// [shortage](crate::Error::is_shortage), the next call tries the same piece again.
    fn step(&mut self) -> Result<bool>;

    /// On a thread this follows each piece of work. It may block briefly, so that more gathers.
    fn gather(&mut self) {}

    /// Blocks until there is work. Returns false once the store has closed.
    fn wait(&self) -> bool;
}
