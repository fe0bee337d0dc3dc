//! What each of very many queues, bindings or retained messages costs to make, use and remove.

use anyhow::Result;

use super::Run;
use super::phase::Phase;
use crate::wire::amqp::Connection;

const TOPIC_EXCHANGE: &str = "amq.topic";
/// Names form a tree of groups this large.
const GROUP: u32 = 1000;

pub fn queues(run: &mut Run) -> Result<()> {
    let names = names(run, "");
    let mut connection = Connection::open(run.target)?;
    timed(run, "declare", |_| connection.declare_durable_queues(&names, "classic"))?;
    timed(run, "route", |run| connection.publish_to_each("", &names, &run.body))?;
    let held = timed(run, "delete", |_| connection.delete_queues(&names))?;
    run.report.set_faults("lost", held.abs_diff(names.len() as u64));
    connection.close()
}

/// They are not durable, since a sync for each would hide what the routing table costs.
pub fn bindings(run: &mut Run) -> Result<()> {
    let patterns = names(run, ".*");
    let keys = names(run, ".reading");
    let queue = [run.name("all")];
    let mut connection = Connection::open(run.target)?;
    connection.declare_exclusive_queue(&queue[0])?;
    timed(run, "declare", |_| connection.bind(&queue[0], TOPIC_EXCHANGE, &patterns))?;
    timed(run, "route", |run| connection.publish_to_each(TOPIC_EXCHANGE, &keys, &run.body))?;
    timed(run, "delete", |_| connection.unbind(&queue[0], TOPIC_EXCHANGE, &patterns))?;
    run.report.set_faults("lost", connection.delete_queues(&queue)?.abs_diff(keys.len() as u64));
    connection.close()
}

/// To route one is to subscribe to its topic and receive it.
pub fn retained(run: &mut Run) -> Result<()> {
    let topics: Vec<_> = names(run, "").iter().map(|it| it.replace('.', "/")).collect();
    let mut publisher = run.mqtt('p', 0)?;
    let groups = topics.chunks(GROUP as usize);
    timed(run, "declare", |run| groups.clone().try_for_each(|it| publisher.retain(it, &run.body)))?;
    timed(run, "route", |run| {
        groups.clone().try_for_each(|it| run.mqtt('s', 0)?.fetch_retained(it, &run.body))
    })?;
    timed(run, "delete", |_| groups.clone().try_for_each(|it| publisher.retain(it, &[])))
}

fn names(run: &mut Run, suffix: &str) -> Vec<String> {
    run.report.set("objects", run.options.objects);
    let name = |index| run.name(format_args!("{}.{}{suffix}", index / GROUP, index % GROUP));
    (0..run.options.objects).map(name).collect()
}

fn timed<T>(run: &mut Run, name: &str, work: impl FnOnce(&Run) -> Result<T>) -> Result<T> {
    let phase = Phase::start(run)?;
    let result = work(run)?;
    if let Some((_, after)) = phase.end(run, name, run.options.objects.into())? {
        run.report.set_mib("rss_peak_mib", after.peak_rss_bytes);
    }
    Ok(result)
}
