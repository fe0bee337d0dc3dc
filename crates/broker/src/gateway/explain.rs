//! Explaining the route of a message that is not sent.

use ferrymq_message::{Draft, Message, MessageParts, Refusal};

use crate::gateway::Gateway;
use crate::gateway::publish_options::PublishOptions;
use crate::gateway::routes::{Route, resolve};
use crate::trace::{Trace, TraceScope, trace};

pub struct Explanation {
    pub exchange: Box<str>,
    pub key: Box<str>,
    /// Why this gateway could not publish the message, whatever its route.
    pub refusal: Option<Refusal>,
    pub trace: Trace,
}

impl Gateway {
    /// Says where a message would go. That needs no permission beyond the gateway's, since it tells
    /// no more than the list of bindings.
    pub fn explain(&self, draft: &Draft, scope: TraceScope) -> Result<Explanation, Refusal> {
        let requester = &self.requester;
        let options = PublishOptions::of(draft, requester)?;
        let (exchange, key) = resolve(requester, &draft.address)?;
        let message = Message::new(&MessageParts {
            bcc_keys: options.bcc_keys.unwrap_or_default(),
            ..options.parts(draft, exchange, &key, requester.core.now())
        });
        let route = Route::new(requester, &draft.address, None);
        let refusal = route.and_then(|it| it.authorize_whole_route(requester, &message)).err();
        let trace = trace(&requester.core.catalog, &requester.vhost, exchange, &message, scope)?;
        Ok(Explanation { exchange: exchange.into(), key, refusal, trace })
    }
}
