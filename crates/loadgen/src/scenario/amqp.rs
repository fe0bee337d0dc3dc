//! AMQP scenarios.

use anyhow::Result;

use super::Run;
use super::queues::Queues;
use super::stream::{CONFIRM_WINDOW, LOCKSTEP_PUBLISHERS, Load, WINDOW, drive, measure};
use crate::engine::Engine;
use crate::wire::amqp::{Acks, Connection, Delivery, Route};

const FANOUT_QUEUES: usize = 20;
const FANOUT_WINDOW: u64 = 1000;
const PARALLEL_QUEUES: usize = 100;

pub fn transient(run: &mut Run) -> Result<()> {
    let load = Load::Flood { window: WINDOW };
    one_queue(run, "classic", Delivery::Transient, Acks::Automatic, load)
}

pub fn acked(run: &mut Run) -> Result<()> {
    let load = Load::Flood { window: WINDOW };
    one_queue(run, "classic", Delivery::Transient, Acks::Batched, load)
}

pub fn durable(run: &mut Run) -> Result<()> {
    let queue_type = run.options.queue_type.as_str();
    run.report.set("queue_type", queue_type);
    let load = Load::Flood { window: CONFIRM_WINDOW };
    one_queue(run, queue_type, Delivery::Confirmed, Acks::Batched, load)
}

pub fn latency(run: &mut Run) -> Result<()> {
    one_queue(run, "classic", Delivery::Transient, Acks::Automatic, Load::LATENCY)
}

pub fn fanout(run: &mut Run) -> Result<()> {
    let exchange = run.name("fanout");
    let route = Route { exchange: &exchange, key: "" };
    let mut queues = Queues::new(run.target);
    let mut source = Connection::open(run.target)?;
    source.declare_fanout(&exchange)?;

    let mut consumers = Vec::new();
    for index in 0..FANOUT_QUEUES {
        let queue = run.name(index);
        let mut connection = queues.declare(&queue, "classic")?;
        connection.bind(&queue, &exchange, &[String::new()])?;
        consumers.push(connection.into_consumer(&queue, Acks::Automatic)?);
    }
    let publisher = source.into_publisher(route, Delivery::Transient, &run.body)?;
    measure(run, vec![publisher], consumers, Load::Flood { window: FANOUT_WINDOW })
}

pub fn lockstep(run: &mut Run) -> Result<()> {
    let queue = run.name(0);
    let queue_type = run.options.queue_type.as_str();
    run.report.set("queue_type", queue_type);
    let mut queues = Queues::new(run.target);
    let consumer = queues.declare(&queue, queue_type)?.into_consumer(&queue, Acks::Batched)?;
    let publisher = |_| {
        let source = Connection::open(run.target)?;
        source.into_publisher(Route::to_queue(&queue), Delivery::Confirmed, &run.body)
    };
    let publishers = (0..LOCKSTEP_PUBLISHERS).map(publisher).collect::<Result<_>>()?;
    measure(run, publishers, vec![consumer], Load::Flood { window: LOCKSTEP_PUBLISHERS as u64 })
}

pub fn parallel_queues(run: &mut Run) -> Result<()> {
    let mut queues = Queues::new(run.target);
    let mut publishers = Vec::new();
    let mut consumers = Vec::new();
    for index in 0..PARALLEL_QUEUES {
        let queue = run.name(index);
        consumers.push(queues.declare(&queue, "classic")?.into_consumer(&queue, Acks::Batched)?);
        let source = Connection::open(run.target)?;
        let route = Route::to_queue(&queue);
        publishers.push(source.into_publisher(route, Delivery::Transient, &run.body)?);
    }
    let mut engine = run.engine(publishers, 1, WINDOW)?;
    engine.add_subscriber(consumers)?;
    drive(run, engine, Load::Flood { window: WINDOW }, Engine::run_until)
}

fn one_queue(
    run: &mut Run,
    queue_type: &str,
    mode: Delivery,
    acks: Acks,
    load: Load,
) -> Result<()> {
    let queue = run.name(0);
    let mut queues = Queues::new(run.target);
    let consumer = queues.declare(&queue, queue_type)?.into_consumer(&queue, acks)?;
    let source = Connection::open(run.target)?;
    let publisher = source.into_publisher(Route::to_queue(&queue), mode, &run.body)?;
    measure(run, vec![publisher], vec![consumer], load)
}
