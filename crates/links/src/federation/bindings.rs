//! Repeating a federated exchange's bindings upstream.
//!
//! They lead to an internal exchange, which feeds the link's queue. A link that connects cannot ask
//! which bindings are there, so it fills a second such exchange and then deletes the first. No
//! message is missed meanwhile, and no stale binding stays.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_amqp::client::ACCESS_REFUSED;
use ferrymq_amqp::codec::{Binding, Method};
use ferrymq_catalog::{ExchangeKind, ExchangeSpec};
use ferrymq_message::{TableBuf, Value};
use tokio::time::{Instant, sleep_until};

use super::hops::{BOUND_FROM, Place};
use crate::amqp::end::AmqpEnd;
use crate::amqp::headers::{entries, with_entry};
use crate::amqp::own_queue::own_queue_arguments;
use crate::binding_watch::{BindingWatch, Change, Criteria};
use crate::failure::Failure;
use crate::link::Link;

pub(super) const SUFFIXES: [&str; 2] = ["A", "B"];
/// So many requests are sent before their replies are read.
const BATCH_LEN: usize = 200;
/// Nothing tells a link that an exchange has been deleted, with its bindings. So it repeats those this
/// often, or after so many times as long as that takes.
const CHECK_INTERVAL: Duration = Duration::from_secs(10);
const REST_FACTOR: u32 = 100;

pub(super) struct UpstreamBindings<'a> {
    link: &'a Link,
    /// A connection of its own, on which no request waits behind a delivery.
    end: AmqpEnd,
    watch: Arc<BindingWatch>,
    exchange: &'a str,
    queue: &'a str,
    max_hops: u16,
    upstream: Place,
    /// The suffix of the internal exchange that is being filled or kept up to date.
    suffix: &'static str,
}

pub(super) fn internal_exchange(queue: &str, suffix: &str) -> String {
    format!("{queue} {suffix}")
}

impl<'a> UpstreamBindings<'a> {
    /// Returns once the upstream `exchange` feeds `queue` by the bindings that there are now.
    pub(super) async fn establish(
        link: &'a Link,
        mut end: AmqpEnd,
        [exchange, queue]: [&'a str; 2],
        max_hops: u16,
    ) -> Result<Self, Failure> {
        let (catalog, key) = (&link.broker().catalog, &link.key);
        let watch = link.shared.watch.watch_bindings(catalog, &key.vhost, &key.name)?;
        let [first, second] = SUFFIXES;
        let has_first = end.has_exchange(&internal_exchange(queue, first)).await?;
        let has_second = end.has_exchange(&internal_exchange(queue, second)).await?;
        let upstream = Place::upstream(&end);
        let mut this =
            Self { link, end, watch, exchange, queue, max_hops, upstream, suffix: first };
        if has_first && has_second {
            // The last change from one to the other was cut short, so either may lack bindings.
            this.declare_internal_exchange().await?;
            this.send_all().await?;
            this.end.delete_exchange(&internal_exchange(queue, second)).await?;
        }
        let (old, new) = if has_first { (first, second) } else { (second, first) };
        this.suffix = new;
        this.declare_internal_exchange().await?;
        this.send_changes().await?;
        this.end.delete_exchange(&internal_exchange(queue, old)).await?;
        Ok(this)
    }

    /// Passes each change on, until that fails.
    pub(super) async fn keep_up(&mut self) -> Failure {
        let mut next_check = Instant::now() + CHECK_INTERVAL;
        loop {
            let outcome = tokio::select! {
                () = self.watch.has_changes.notified() => self.send_changes().await,
                () = sleep_until(next_check) => {
                    let started = Instant::now();
                    let checked = self.check().await;
                    next_check = Instant::now() + CHECK_INTERVAL.max(started.elapsed() * REST_FACTOR);
                    checked
                }
                failure = listen(&mut self.end) => Err(failure),
            };
            if let Err(failure) = outcome {
                return failure;
            }
        }
    }

    pub(super) async fn close(mut self) {
        _ = self.end.client.close().await;
    }

    /// The exchange goes by itself when the queue does.
    async fn declare_internal_exchange(&mut self) -> Result<(), Failure> {
        let name = internal_exchange(self.queue, self.suffix);
        let spec = ExchangeSpec {
            auto_delete: true,
            internal: true,
            arguments: own_queue_arguments("federation"),
            ..ExchangeSpec::durable(ExchangeKind::Fanout)
        };
        self.end.declare_exchange(&name, &spec).await?;
        self.end.bind_queue(self.queue, &name, "").await
    }

    async fn check(&mut self) -> Result<(), Failure> {
        for name in [self.exchange, &internal_exchange(self.queue, self.suffix)] {
            if !self.end.has_exchange(name).await? {
                let upstream = &self.end.name;
                return Err(Failure::new(format_args!(
                    "{upstream} no longer has the exchange '{name}'"
                )));
            }
        }
        self.send_all().await
    }

    async fn send_all(&mut self) -> Result<(), Failure> {
        let all: Vec<_> = self.watch.all().into_iter().map(|it| (Change::Bind, it)).collect();
        for batch in all.chunks(BATCH_LEN) {
            self.send(batch).await?;
        }
        Ok(())
    }

    async fn send_changes(&mut self) -> Result<(), Failure> {
        loop {
            let batch = self.watch.take_changes(BATCH_LEN);
            if batch.is_empty() {
                return Ok(());
            }
            self.send(&batch).await?;
        }
    }

    /// A binding that the upstream's permissions forbid is passed over. Whoever may bind here could
    /// otherwise stop the link for everybody.
    async fn send(&mut self, changes: &[(Change, Criteria)]) -> Result<(), Failure> {
        let destination = internal_exchange(self.queue, self.suffix);
        let with_arguments = |(change, criteria): &'_ (Change, Criteria)| {
            Some((*change, criteria.key.clone(), self.upstream_arguments(criteria)?))
        };
        let all: Vec<_> = changes.iter().filter_map(with_arguments).collect();
        let mut answered = 0;
        while answered < all.len() {
            for (change, key, arguments) in &all[answered..] {
                let binding = Binding {
                    destination: destination.as_str().into(),
                    source: self.exchange.into(),
                    key,
                    no_wait: false,
                    arguments: arguments.as_table(),
                };
                self.end.client.send(&match change {
                    Change::Bind => Method::ExchangeBind(binding),
                    Change::Unbind => Method::ExchangeUnbind(binding),
                });
            }
            // After a refusal the upstream ignores the requests that follow.
            while answered < all.len() {
                answered += 1;
                let Err(error) = self.end.client.reply(|_| Some(())).await else { continue };
                let failure = Failure::of(&self.end.name, error);
                if failure.code != Some(ACCESS_REFUSED) {
                    return Err(failure);
                }
                self.link.note_error(&format_args!("a binding is left out, since {failure}"));
                break;
            }
        }
        Ok(())
    }

    /// `None` for a binding that has come from the upstream, or has no hop left.
    fn upstream_arguments(&self, criteria: &Criteria) -> Option<TableBuf> {
        let arguments = criteria.arguments.as_table();
        if entries(arguments, BOUND_FROM).any(|it| self.upstream.is_named_by(it)) {
            return None;
        }
        let earlier = entries(arguments, BOUND_FROM).next().map(|it| it.get("hops")?.as_integer());
        let left = earlier.map_or(i64::MAX, |hops| hops.unwrap_or(0).saturating_sub(1));
        let hops = Some(left.min(self.max_hops.into())).filter(|it| *it > 0)?;
        let key = &self.link.key;
        let mut entry = Place::downstream(self.link).fields();
        entry.push("exchange", Value::text(&format!("{}:{} {}", key.vhost, key.name, self.suffix)));
        entry.push_number("hops", b's', Value::Integer(hops));
        Some(with_entry(arguments, BOUND_FROM, &entry, |_| true))
    }
}

/// Keeps a connection that has no request open, until it fails.
async fn listen(AmqpEnd { client, name, .. }: &mut AmqpEnd) -> Failure {
    loop {
        let outcome = match client.next_event() {
            Ok(Some(_)) => Ok(()),
            Ok(None) => client.stream.exchange(true).await,
            Err(error) => Err(error),
        };
        if let Err(error) = outcome {
            return Failure::of(name, error);
        }
    }
}
