//! Placing a tap, and reading what it has seen.

use std::sync::Arc;

use ferrymq_catalog::{Tap, TapBuffer, TapMode, TappedMessages};
use ferrymq_message::{Refusal, RefusalKind};

use crate::core::Core;
use crate::gateway::Gateway;

/// One user may have this many taps in one virtual host.
const MAX_TAPS: usize = 32;

/// What to watch.
#[derive(Debug, Clone, Copy)]
pub struct TapSpec<'a> {
    /// The exchange, or `None` for all that the user may read, except that of the broker's events.
    pub exchange: Option<&'a str>,
    /// A binding key or an MQTT filter, which counts on every type of exchange.
    pub pattern: &'a str,
    pub mode: TapMode,
}

/// The reader's end of a tap. Dropping it removes the tap.
pub struct TapReader {
    core: Arc<Core>,
    vhost: Arc<str>,
    tap: Arc<Tap>,
}

impl Gateway {
    /// Asks the user's back end about all that a tap would watch now. It sees nothing else.
    pub async fn prefetch_for_tap(&mut self, spec: TapSpec<'_>) {
        self.prefetch(|Gateway { requester, inbox, .. }| {
            let buffer = TapBuffer::new(spec.mode, inbox.clone());
            let tap = Tap::new(requester.principal.clone(), spec.exchange, spec.pattern, buffer);
            if let Ok(vhost) = requester.core.catalog.read().vhost(&requester.vhost) {
                vhost.check_all_for_tap(&tap);
                _ = vhost.authorize_tap(&tap);
            }
        })
        .await;
    }

    /// Places a tap, which sees every message that is routed after this returns. The gateway's
    /// inbox is woken when there is one to [take](TapReader::take).
    pub fn tap(&self, spec: TapSpec) -> Result<TapReader, Refusal> {
        let core = self.requester.core.clone();
        let vhost = self.requester.vhost.clone();
        core.limits().check_levels(spec.pattern)?;
        let buffer = TapBuffer::new(spec.mode, self.inbox.clone());
        let principal = self.requester.principal.map_external(|it| it.snapshot().into());
        let tap = Arc::new(Tap::new(principal, spec.exchange, spec.pattern, buffer));
        let (placed, _) = core.edit_locally(|edit| {
            let in_vhost = edit.definitions.vhost(&vhost)?;
            in_vhost.authorize_tap(&tap)?;
            let own = in_vhost.taps.iter().filter(|it| it.principal.name == tap.principal.name);
            if own.count() >= MAX_TAPS {
                return Err(RefusalKind::PreconditionFailed.because(format_args!(
                    "a user may watch {MAX_TAPS} times at once in one virtual host"
                )));
            }
            edit.change_taps(&vhost, |taps| taps.push(tap.clone()));
            Ok(())
        });
        placed.map(|()| TapReader { core, vhost, tap })
    }
}

impl TapReader {
    /// The oldest of what the tap has seen. Fails once its exchange or its user's right to it is
    /// gone.
    pub fn take(&self) -> Result<TappedMessages, Refusal> {
        let definitions = self.core.catalog.read();
        let vhost = definitions.vhost(&self.vhost)?;
        if !vhost.taps.iter().any(|it| Arc::ptr_eq(it, &self.tap)) {
            return Err(
                RefusalKind::NotFound.because(format_args!("vhost '{}' was deleted", self.vhost))
            );
        }
        vhost.authorize_tap(&self.tap)?;
        Ok(self.tap.buffer.take(self.core.now()))
    }
}

impl Drop for TapReader {
    fn drop(&mut self) {
        self.core.edit_locally(|edit| {
            edit.change_taps(&self.vhost, |taps| taps.retain(|it| !Arc::ptr_eq(it, &self.tap)));
        });
    }
}
