//! Holding a node's appends or purges back, as a backup needs.

use tokio::sync::watch;

/// Something goes on only while nobody has a [`Hold`] on it.
#[derive(Clone, Default)]
pub(crate) struct Holds(watch::Sender<usize>);

/// It is released when it is dropped.
pub struct Hold(Holds);

impl Holds {
    pub(crate) fn add(&self) -> Hold {
        self.0.send_modify(|count| *count += 1);
        Hold(self.clone())
    }

    pub(crate) async fn released(&self) {
        _ = self.0.subscribe().wait_for(|count| *count == 0).await;
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.0.send_modify(|count| *count -= 1);
    }
}
