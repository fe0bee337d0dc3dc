//! The clients. Each is a future that outlives the broker's crashes, and tells the ledger what it
//! asks before it asks, and what it has been told after.

mod amqp;
mod jms;
mod mqtt;
mod stomp;
mod topology;
mod ums;
mod worker;
mod xa;

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Waker};

pub(crate) use self::mqtt::SHARED_QUEUE;
pub(crate) use self::xa::transaction_of;
use crate::connection::Connection;
use crate::workload::{EXPIRING, Message, PLAIN, PRIORITY, QUORUM, STREAM, To, WORK_QUEUES};
use crate::world::World;

/// Longer than any message is delayed.
pub(crate) const LONGEST_DELAY: u64 = 100_000;
/// Within this many rounds a broker that is left alone must have answered all that it was asked.
const FINAL_ROUNDS: usize = 500;

type Script = Pin<Box<dyn Future<Output = ()>>>;

pub(crate) struct Actor {
    pub connection: Connection,
    /// Whether it may come back through another node. What it has left unanswered at the last one
    /// may then take effect at any later time.
    pub roams: bool,
    script: Option<Script>,
    /// Whether its script ends once the run winds down.
    ends: bool,
}

impl Actor {
    pub(crate) fn poll(&mut self) {
        let context = &mut Context::from_waker(Waker::noop());
        self.script.take_if(|script| script.as_mut().poll(context).is_ready());
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.ends && self.script.is_some()
    }
}

/// Whether every client is done, and MQTT's subscribers have all that is theirs, after that round
/// of winding down.
pub(crate) fn have_finished(actors: &[Actor], world: &World, round: usize) -> bool {
    let busy = actors.iter().find(|actor| actor.is_busy()).map(|it| it.connection.name);
    match (busy, world.ledger().undelivered()) {
        (None, None) => true,
        _ if round < FINAL_ROUNDS => false,
        (Some(name), _) => panic!("{name} never gets its answer"),
        (_, Some((number, queue))) => panic!("m{number} is lost on its way from {queue}"),
    }
}

type Role = fn(Connection) -> Script;

/// A few of all the roles, so that each seed goes deep into some.
pub(crate) fn choose_clients(world: &Rc<World>) -> Vec<Actor> {
    fn source(connection: &Connection, choices: &[&'static str]) -> &'static str {
        let queue = connection.world.pick(choices);
        *connection.world.ledger().consumers.entry(queue).or_default() += 1;
        queue
    }
    fn work<C: worker::Client + 'static>(connection: Connection) -> Script {
        let queue = source(&connection, &WORK_QUEUES);
        Box::pin(worker::work::<C>(connection, queue))
    }
    let roles: [(_, Role); 15] = [
        ("amqp", work::<amqp::Amqp>),
        ("amqp-2", |connection| {
            let queue = source(&connection, &[PLAIN, PRIORITY, QUORUM, EXPIRING, STREAM, STREAM]);
            Box::pin(worker::work::<amqp::Amqp>(connection, queue))
        }),
        ("stomp", work::<stomp::Stomp<false>>),
        ("mqstomp", work::<stomp::Stomp<true>>),
        ("jms", work::<jms::Jms>),
        ("ums", work::<ums::Ums>),
        ("xa", |connection| {
            let queue = source(&connection, &WORK_QUEUES);
            Box::pin(xa::manage(connection, queue))
        }),
        ("topology", |connection| Box::pin(topology::change_topology(connection))),
        ("sessions", |connection| Box::pin(mqtt::change_sessions(connection))),
        ("publisher", |connection| Box::pin(mqtt::publish(connection))),
        ("publisher-2", |connection| Box::pin(mqtt::publish(connection))),
        ("subscriber", |connection| {
            mqtt::subscribe(connection, "t", "mqtt-subscription-subscriberqos1")
        }),
        ("subscriber-2", |connection| {
            mqtt::subscribe(connection, "t", "mqtt-subscription-subscriber-2qos1")
        }),
        ("subscriber-3", |connection| {
            mqtt::subscribe(connection, "$share/g/t", mqtt::SHARED_QUEUE)
        }),
        ("subscriber-4", |connection| {
            mqtt::subscribe(connection, "$share/g/t", mqtt::SHARED_QUEUE)
        }),
    ];
    let share = world.pick(&[15, 35, 70]);
    let sure = world.pick(&roles[..11]).0;
    let chosen = roles.into_iter().filter(|(name, _)| world.chance(share) || *name == sure);
    let actor = |(name, script): (&'static str, fn(Connection) -> Script)| {
        let connection = Connection::new(name, world.clone());
        Actor {
            script: Some(script(connection.clone())),
            connection,
            roams: !["xa", "topology", "sessions"].contains(&name),
            ends: !name.starts_with("subscriber"),
        }
    };
    chosen.map(actor).collect()
}

/// A persistent message with nothing special about it, which the ledger has yet to number.
fn plain_message(connection: &Connection, to: To) -> Message {
    let publisher = connection.name;
    let is_persistent = true;
    Message { number: 0, publisher, to, priority: 0, is_persistent, due: None, is_held_back: false }
}

/// Any message. Those to the topic are persistent, or MQTT would deliver them at QoS 0.
fn any_message(connection: &Connection) -> Message {
    let world = &connection.world;
    let queue = world.pick(&[PLAIN, PRIORITY, QUORUM, EXPIRING, STREAM]);
    let to = if world.chance(30) { To::Topic } else { To::Queue(queue) };
    let delay = world.number(1..world.pick(&[100, 3000, 90_000]));
    Message {
        priority: world.pick(&[0, 4, 7]),
        is_persistent: to == To::Topic || world.chance(88),
        due: world.chance(12).then(|| world.now() + delay),
        ..plain_message(connection, to)
    }
}
