//! Every node knows every queue, exchange and virtual host, but has only its own part of their
//! figures. A census asks the other nodes for theirs. On a single machine it is ready at once.

use std::collections::HashMap;
use std::ops::Add;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_broker::{Broker, ExchangeFacts, Figure, Figures, QueueFacts, Reading, VhostFacts};
use serde::{Deserialize, Serialize};

use super::inquiry::{Answers, Inquiry, other_nodes};

/// A virtual host, and a name in it.
type Key = (Arc<str>, Arc<str>);
/// Values with their rates, or `None` from a node that has no part in them.
type Part = Option<Vec<(u64, f64)>>;
/// For each node: what it is asked about, and the index of each among the caller's.
type Questions = HashMap<Arc<str>, Vec<(usize, Key)>>;

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Subject {
    Queue,
    Exchange,
    Vhost,
}

/// A node may take a census in order to answer another inquiry, and must still be in time for that.
const CENSUS: Inquiry<(Subject, Vec<Key>), Vec<Part>> =
    Inquiry::new("census").within(Duration::from_secs(2));

pub fn offer(broker: &Arc<Broker>) {
    CENSUS.offer_blocking(broker, broker, |broker, (subject, keys)| {
        let pairs = |part: Vec<Reading>| part.iter().map(|it| (it.value, it.rate)).collect();
        keys.iter().map(|key| own_part(&broker, subject, key).map(pairs)).collect()
    });
}

/// Each queue comes with whether it is up. If it is not, its figures are zero.
pub async fn queues(
    broker: &Broker,
    queues: impl IntoIterator<Item = QueueFacts>,
) -> Vec<(QueueFacts, bool)> {
    let mut queues: Vec<_> = queues.into_iter().map(|it| (it, false)).collect();
    let mut census = QueueCensus::start(broker, queues.iter().map(|(queue, _)| queue));
    census.wait().await;
    census.apply(queues.iter_mut().collect());
    queues
}

/// The steps of [`queues`], for a caller that has so many that it takes the first and the last step
/// on the blocking pool.
pub struct QueueCensus(Census);

impl QueueCensus {
    pub fn start<'a>(broker: &Broker, queues: impl IntoIterator<Item = &'a QueueFacts>) -> Self {
        let running = other_nodes(broker);
        let mut questions = Questions::new();
        for (index, queue) in queues.into_iter().enumerate() {
            if let Some(node) = queue.node.clone().filter(|it| running.contains(it)) {
                let key = (queue.vhost.clone(), queue.name.clone());
                questions.entry(node).or_default().push((index, key));
            }
        }
        Self(Census::start(broker, Subject::Queue, questions))
    }

    pub async fn wait(&mut self) {
        self.0.wait().await;
    }

    /// `queues` are those that it started with, in the same order.
    pub fn apply(self, mut queues: Vec<&mut (QueueFacts, bool)>) {
        for (queue, is_up) in &mut queues {
            *is_up = queue.is_here;
        }
        self.0.apply(|index, part| {
            let (queue, is_up) = &mut *queues[index];
            let (figures, levels) = part.split_first_chunk()?;
            let levels = <[Reading; 7]>::try_from(levels).ok()?;
            let [ready, unacknowledged, memory, consumers, hungry, is_measured, waiting] =
                levels.map(|it| it.value);
            *is_up = true;
            queue.figures = Figures(*figures);
            queue.ready_bytes = ready;
            queue.unacknowledged_bytes = unacknowledged;
            queue.memory = memory;
            queue.consumers = consumers as u32;
            queue.hungry_consumers = hungry as u32;
            queue.is_measured = is_measured == 1;
            queue.waiting_dead_letters = waiting;
            Some(())
        });
    }
}

/// Each exchange is given with its virtual host.
pub async fn exchanges(broker: &Broker, exchanges: &mut [(Arc<str>, ExchangeFacts)]) {
    let keys = exchanges.iter().map(|(vhost, it)| (vhost.clone(), it.name.clone()));
    let mut census = Census::start(broker, Subject::Exchange, to_every_node(broker, keys));
    census.wait().await;
    census.apply(|index, part| {
        let [published, routed] = part.try_into().ok()?;
        let (_, exchange) = &mut exchanges[index];
        exchange.published = exchange.published + published;
        exchange.routed = exchange.routed + routed;
        Some(())
    });
}

/// Their traffic also gains how many messages their queues on other nodes hold.
pub async fn vhosts(broker: &Broker, vhosts: &mut [VhostFacts]) {
    let keys = vhosts.iter().map(|it| (it.name.clone(), Arc::default()));
    let mut census = Census::start(broker, Subject::Vhost, to_every_node(broker, keys));
    census.wait().await;
    census.apply(|index, part| {
        vhosts[index].traffic = vhosts[index].traffic + Figures(part.try_into().ok()?);
        Some(())
    });
}

fn own_part(broker: &Broker, subject: Subject, (vhost, name): &Key) -> Option<Vec<Reading>> {
    Some(match subject {
        Subject::Queue => {
            let queue = broker.queue(vhost, name).filter(|it| it.is_here)?;
            let levels = [
                queue.ready_bytes,
                queue.unacknowledged_bytes,
                queue.memory,
                queue.consumers.into(),
                queue.hungry_consumers.into(),
                queue.is_measured.into(),
                queue.waiting_dead_letters,
            ];
            let levels = levels.map(|value| Reading { value, rate: 0.0 });
            queue.figures.0.into_iter().chain(levels).collect()
        }
        Subject::Exchange => {
            broker.exchange(vhost, name).map(|it| vec![it.published, it.routed])?
        }
        Subject::Vhost => {
            let mut traffic = broker.vhost(vhost)?.traffic;
            let queues = broker.queues(vhost);
            for depth in [Figure::Ready, Figure::Unacknowledged] {
                let depths = queues.iter().map(|it| it.figures[depth]);
                traffic.0[depth as usize] = depths.fold(Reading::default(), Add::add);
            }
            traffic.0.into()
        }
    })
}

fn to_every_node(broker: &Broker, keys: impl Iterator<Item = Key> + Clone) -> Questions {
    other_nodes(broker).into_iter().map(|node| (node, keys.clone().enumerate().collect())).collect()
}

struct Census {
    questions: Questions,
    pending: Answers<Vec<Part>>,
    received: Vec<(Arc<str>, Vec<Part>)>,
}

impl Census {
    fn start(broker: &Broker, subject: Subject, questions: Questions) -> Self {
        let keys = |of_node: &[(usize, Key)]| of_node.iter().map(|(_, it)| it.clone()).collect();
        let sent: Vec<_> = questions.iter().map(|(node, it)| (node, (subject, keys(it)))).collect();
        let sent = sent.iter().map(|(node, question)| (Arc::clone(node), question));
        let pending = CENSUS.ask_each(broker, sent);
        Self { questions, pending, received: Vec::new() }
    }

    async fn wait(&mut self) {
        self.received = self.pending.all().await;
    }

    /// `add` gives `None` for a part that lacks the figures which it expects.
    fn apply(self, mut add: impl FnMut(usize, &[Reading]) -> Option<()>) {
        for (node, parts) in self.received {
            let asked = &self.questions[&node];
            let mut is_whole = parts.len() == asked.len();
            for ((index, _), part) in asked.iter().zip(parts) {
                let Some(part) = part else { continue };
                let readings = part.into_iter().map(|(value, rate)| Reading { value, rate });
                is_whole &= add(*index, &readings.collect::<Vec<_>>()).is_some();
            }
            if !is_whole {
                tracing::error!(%node, "cannot read this node's figures, so they are left out");
            }
        }
    }
}
