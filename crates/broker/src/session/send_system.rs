//! Sending the figures under `$SYS`: all of them to a new subscription, and then those that change.

use std::collections::BTreeMap;
use std::iter;
use std::mem;
use std::sync::Arc;

use ferrymq_message::{Pattern, RoutingKey, topic};

use crate::session::in_flight::{OutgoingPublish, StoredIn};
use crate::session::locked::LockedSession;
use crate::session::sink::PacketSink;
use crate::session::subscriptions::TopicFilter;
use crate::session::system_reader::{Served, SystemReader};
use crate::system_topics::figures::Figures;

impl LockedSession<'_> {
    pub(super) fn start_sending_system(&mut self, filter: TopicFilter, wants_retained: bool) {
        if !topic::is_system(filter.as_written) {
            return;
        }
        let serial = self.connection.serial();
        let connection = &mut *self.connection;
        if connection.system.is_none() {
            let inbox = connection.gateway.inbox.clone();
            let watch =
                connection.gateway.core().system_topics.watch(&self.key.vhost, serial, inbox);
            connection.system =
                watch.map(|watch| Box::new(SystemReader { watch, by_filter: BTreeMap::new() }));
        }
        if let Some(reader) = &mut connection.system {
            let served = reader.by_filter.entry(filter.as_written.into());
            let served = served.or_insert(Served::NotWanted);
            if wants_retained {
                *served = Served::Nothing;
            }
        }
    }

    pub(super) fn stop_sending_system(&mut self, filter: TopicFilter) {
        self.connection.system.take_if(|reader| {
            reader.by_filter.remove(filter.as_written);
            reader.by_filter.is_empty()
        });
    }

    /// A client that reads slowly skips figures, and so has nothing waiting for it.
    #[cold]
    pub(super) fn send_system_topics(&mut self, sink: &mut impl PacketSink) {
        let Some(mut reader) = self.connection.system.take() else { return };
        if let Some(latest) = reader.watch.latest() {
            for (filter, served) in &mut reader.by_filter {
                if matches!(served, Served::Figures(it) if Arc::ptr_eq(it, &latest)) {
                    continue;
                } else if !sink.has_room() {
                    self.connection.gateway.inbox.request_turn();
                    break;
                }
                match mem::replace(served, Served::Figures(latest.clone())) {
                    Served::Nothing => self.send_figures(filter, &latest, None, sink),
                    Served::NotWanted => {}
                    Served::Figures(known) => {
                        self.send_figures(filter, &latest, Some(&known), sink)
                    }
                }
            }
        }
        self.connection.system = Some(reader);
    }

    fn send_figures(
        &mut self,
        filter: &str,
        figures: &Figures,
        known: Option<&Figures>,
        sink: &mut impl PacketSink,
    ) {
        let options = self.state.subscriptions.get(filter).unwrap_or_default();
        let acl = self.connection.gateway.topic_acl(iter::once(Pattern::Filter(filter)));
        for (index, message) in figures.iter().enumerate() {
            let name = message.topic();
            let key = || topic::to_key(&name);
            if topic::matches(filter, &name)
                && known.is_none_or(|it| it[index].body() != message.body())
                && (acl.as_ref())
                    .is_none_or(|it| it.allows(RoutingKey { dotted: &key(), topic: Some(&name) }))
            {
                let publication = options.apply(message.clone());
                let retain = publication.retain || known.is_none();
                self.send(OutgoingPublish { retain, ..publication }, StoredIn::Nowhere, sink);
            }
        }
    }
}
