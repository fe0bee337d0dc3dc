//! A transaction manager over JMS. It sees each branch through to its end, across any crashes.

use super::jms::{COMMIT, Jms, Property, ROLLBACK};
use super::worker::{Subscription, fill};
use crate::connection::{Connection, Cut, Outcome};
use crate::ledger::TransactionId;
use crate::world::Event;

const CREATE_DESTINATION: u16 = 34;
const PREPARE: u16 = 56;
const END: u16 = 58;
const RECOVER: u16 = 60;
const START_SCAN: u64 = 0x0100_0000;
const XID_LEN: usize = 136;

/// The manager's log of the branch that is under way.
struct Branch {
    id: TransactionId,
    /// Once it is prepared: whether it is to commit.
    decision: Option<bool>,
}

fn xid(id: TransactionId) -> Vec<u8> {
    format!("{id:0XID_LEN$}").into_bytes()
}

pub(crate) fn transaction_of(xid: &[u8]) -> TransactionId {
    str::from_utf8(xid).unwrap().parse().unwrap()
}

pub(super) async fn manage(connection: Connection, queue: &'static str) {
    let mut branch = None;
    let mut queues_made = 0;
    while branch.is_some() || !connection.world.is_winding_down.get() {
        _ = connect(&connection, queue, &mut branch, &mut queues_made).await;
    }
}

async fn connect(
    connection: &Connection,
    queue: &'static str,
    log: &mut Option<Branch>,
    queues_made: &mut u32,
) -> Outcome {
    let world = &connection.world;
    let mut client = Jms::log_in(Subscription::new(connection, queue, true)).await?;
    if let Some(branch) = log {
        finish(&mut client, connection, branch, true).await?;
        *log = None;
    }
    if *queues_made < 3 {
        create_queue(&mut client, connection, &format!("made{queues_made}")).await?;
        *queues_made += 1;
    }
    client.subscribe().await?;
    while !world.is_winding_down.get() {
        let id = world.ledger().reserve();
        client.start(&xid(id)).await?;
        let transaction = fill(&mut client).await?;
        for (queue, number, _) in &transaction.settled {
            world.ledger().exempt_from_order(queue, *number);
        }

        world.ledger().enter(id, transaction);
        // A branch that has ended is prepared by the broker if its connection goes.
        world.ledger().ask(&format!("prepared {id}"), 1);
        let branch = log.insert(Branch { id, decision: None });
        client.call(END, &[], &xid(id)).await?;
        finish(&mut client, connection, branch, false).await?;
        *log = None;
    }
    Ok(())
}

/// Each answer is taken at its word, as a real manager takes it before it forgets the branch.
async fn finish(
    client: &mut Jms,
    connection: &Connection,
    branch: &mut Branch,
    is_retry: bool,
) -> Outcome {
    let world = &connection.world;
    let xid = xid(branch.id);
    let name = format!("prepared {}", branch.id);
    let mut is_there = true;
    if is_retry && world.chance(50) {
        let listed =
            client.call(RECOVER, &[("JMQXAFlags", Property::Number(START_SCAN))], b"").await?;
        is_there = listed.body().chunks(XID_LEN).any(|it| it == xid);
        // A scan does not wait for a prepare that is on its way to a shard. The next one finds that.
        if !is_there && branch.decision.is_none() && world.is_cluster() {
            return Err(Cut);
        }

        learn_presence(connection, &name, is_there)?;
    } else if branch.decision.is_none() {
        is_there = client.ask(PREPARE, &[], &xid).await?.is_ok();
        assert!(is_there || is_retry, "a branch that is open cannot be prepared");
        learn_presence(connection, &name, is_there)?;
    }
    if is_there {
        let is_repeated = branch.decision.is_some();
        let commits = *branch.decision.get_or_insert_with(|| world.chance(70));
        world.ledger().ask(&name, 0);
        if commits {
            world.ledger().ask_commit(branch.id);
        }
        let reply = client.ask(if commits { COMMIT } else { ROLLBACK }, &[], &xid).await?;
        assert!(reply.is_ok() || is_repeated, "{name} is lost");
        world.ledger().learn(&name, 0);
        world.count(Event::XaDecision);
    }
    if branch.decision == Some(true) {
        world.ledger().confirm_commit(branch.id);
    }
    Ok(())
}

/// Another node may still be preparing the branch of a connection that has gone, so the manager asks again.
fn learn_presence(connection: &Connection, name: &str, is_there: bool) -> Outcome {
    let world = &connection.world;
    let is_calm = world.is_winding_down.get() && !connection.has_seen_fault();
    if !is_there && world.is_cluster() && !is_calm {
        return Err(Cut);
    }
    world.ledger().learn(name, is_there.into());
    Ok(())
}

async fn create_queue(client: &mut Jms, connection: &Connection, queue: &str) -> Outcome {
    let destination =
        [("JMQDestination", Property::Text(queue)), ("JMQDestType", Property::Number(1))];
    connection.world.ledger().ask(&format!("queue {queue}"), 1);
    client.call(CREATE_DESTINATION, &destination, b"").await?;
    connection.world.ledger().learn(&format!("queue {queue}"), 1);
    Ok(())
}
