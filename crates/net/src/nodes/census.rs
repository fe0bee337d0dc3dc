//! Every node knows every queue, exchange and virtual host, but has only its own part of their
//! figures. These add the parts of the others, and block for that. On a single machine there is
//! nothing to add.

use std::collections::HashMap;
use std::ops::Add;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_broker::{Broker, ExchangeFacts, Figure, Figures, QueueFacts, Reading, VhostFacts};
use serde::{Deserialize, Serialize};

use super::Inquiry;
use super::inquiry::others;

/// A virtual host, and a name in it.
type Key = (Arc<str>, Arc<str>);
/// Values with their rates, or `None` from a node that has no part in them.
type Part = Option<Vec<(u64, f64)>>;

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Subject {
    Queue,
    Exchange,
    Vhost,
}

/// A node may take one in order to answer another inquiry, and must still be in time for that.
const CENSUS: Inquiry<(Subject, Vec<Key>), Vec<Part>> =
    Inquiry::new("census").within(Duration::from_secs(2));

pub fn offer(broker: &Arc<Broker>) {
    CENSUS.offer_blocking(broker, broker, |broker, (subject, keys)| {
        let pairs = |part: Vec<Reading>| part.iter().map(|it| (it.value, it.rate)).collect();
        keys.iter().map(|key| own_part(&broker, subject, key).map(pairs)).collect()
    });
}

/// Each comes with whether it is up. If not, its figures are zero.
pub fn queues(
    broker: &Broker,
    queues: impl IntoIterator<Item = QueueFacts>,
) -> Vec<(QueueFacts, bool)> {
    let mut queues: Vec<_> = queues.into_iter().map(|it| (it, false)).collect();
    count(broker, queues.iter_mut().collect());
    queues
}

/// The same, in place.
pub fn count(broker: &Broker, mut queues: Vec<&mut (QueueFacts, bool)>) {
    let (mut places, running) = (HashMap::<_, Vec<_>>::new(), others(broker));
    for (index, (queue, is_up)) in queues.iter_mut().enumerate() {
        *is_up = queue.is_here;
        if let Some(node) = queue.node.clone().filter(|it| running.contains(it)) {
            places
                .entry(node)
                .or_default()
                .push((index, (queue.vhost.clone(), queue.name.clone())));
        }
    }
    gather(broker, Subject::Queue, places, |index, part| {
        let (queue, is_up) = &mut *queues[index];
        let (figures, levels) = part.split_first_chunk()?;
        let levels = <[Reading; 7]>::try_from(levels).ok()?;
        let [ready, unacknowledged, memory, consumers, hungry, is_measured, waiting] =
            levels.map(|it| it.value);
        (queue.figures, queue.memory, *is_up) = (Figures(*figures), memory, true);
        (queue.ready_bytes, queue.unacknowledged_bytes) = (ready, unacknowledged);
        (queue.consumers, queue.hungry_consumers) = (consumers as u32, hungry as u32);
        queue.is_measured = is_measured == 1;
        queue.waiting_dead_letters = waiting;
        Some(())
    });
}

/// Each is given with its virtual host.
pub fn exchanges(broker: &Broker, exchanges: &mut [(Arc<str>, ExchangeFacts)]) {
    let keys = exchanges.iter().map(|(vhost, it)| (vhost.clone(), it.name.clone()));
    gather(broker, Subject::Exchange, everywhere(broker, keys), |index, part| {
        let [published, routed] = part.try_into().ok()?;
        let (_, it) = &mut exchanges[index];
        (it.published, it.routed) = (it.published + published, it.routed + routed);
        Some(())
    });
}

/// Their traffic also gains how many messages their queues on other nodes hold.
pub fn vhosts(broker: &Broker, vhosts: &mut [VhostFacts]) {
    let keys = vhosts.iter().map(|it| (it.name.clone(), Arc::default()));
    gather(broker, Subject::Vhost, everywhere(broker, keys), |index, part| {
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
            let (mut traffic, queues) = (broker.vhost(vhost)?.traffic, broker.queues(vhost));
            for depth in [Figure::Ready, Figure::Unacknowledged] {
                let depths = queues.iter().map(|it| it.figures[depth]);
                traffic.0[depth as usize] = depths.fold(Reading::default(), Add::add);
            }
            traffic.0.into()
        }
    })
}

/// For each node: what it is asked about, and the index of each among the caller's.
type Places = HashMap<Arc<str>, Vec<(usize, Key)>>;

fn everywhere(broker: &Broker, keys: impl Iterator<Item = Key> + Clone) -> Places {
    others(broker).into_iter().map(|node| (node, keys.clone().enumerate().collect())).collect()
}

/// `add` gives `None` for a part that has not the figures which it expects.
fn gather(
    broker: &Broker,
    subject: Subject,
    places: Places,
    mut add: impl FnMut(usize, &[Reading]) -> Option<()>,
) {
    let question = |of_node: &[(usize, Key)]| of_node.iter().map(|(_, it)| it.clone()).collect();
    let questions: Vec<_> =
        places.iter().map(|(node, it)| (node, (subject, question(it)))).collect();
    let questions = questions.iter().map(|(node, question)| (Arc::clone(node), question));
    for (node, parts) in CENSUS.ask_each(broker, questions) {
        let mut is_whole = parts.len() == places[&node].len();
        for ((index, _), part) in places[&node].iter().zip(parts) {
            let Some(part) = part else { continue };
            let readings = part.into_iter().map(|(value, rate)| Reading { value, rate });
            is_whole &= add(*index, &readings.collect::<Vec<_>>()).is_some();
        }
        if !is_whole {
            tracing::error!(%node, "cannot read this node's figures, so they are left out");
        }
    }
}
