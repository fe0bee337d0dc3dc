//! A prepared XA branch stays on the node that prepared it, and its transaction manager may come
//! back through any other.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use ferrymq_broker::{Broker, Inbox, Link};
use ferrymq_net::nodes::{Inquiry, Voucher};
use tokio::time::timeout;

use crate::fault::{Fault, Status};

/// This limits the wait for a disk that has stopped answering.
const SYNC_TIME: Duration = Duration::from_secs(30);

type Xid = Vec<u8>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Decision {
    Commit,
    RollBack,
}

const RECOVER: Inquiry<Voucher, Option<Vec<Xid>>> = Inquiry::new("xa-recover");
/// The flag says whether to commit the branch. The answer is whether it was there.
const DECIDE: Inquiry<(Voucher, Xid, bool), Option<bool>> = Inquiry::new("xa-decide");

/// Answers the other nodes of a cluster.
pub(crate) fn offer_branches(broker: &Arc<Broker>) {
    RECOVER.offer(broker, broker, |broker, user| run_synced(broker, user, Link::prepared));
    DECIDE.offer(broker, broker, |broker, (user, xid, commits)| {
        run_synced(broker, user, move |link| link.decide(&xid, commits))
    });
}

/// Leaves out the branches of a node that is down, which a later scan finds.
pub(super) async fn prepared(link: &mut Link) -> Vec<Xid> {
    let user = Voucher::new(link.broker(), link.principal());
    let mut answers = RECOVER.ask_others(link.broker(), &user);
    let others = answers.all().await.into_iter().filter_map(|(_, it)| it).flatten();
    link.prepared().into_iter().chain(others).collect()
}

/// Returns whether there was such a branch.
pub(super) async fn decide(link: &mut Link, xid: &[u8], decision: Decision) -> Result<bool, Fault> {
    let commits = decision == Decision::Commit;
    let was_here = link.decide(xid, commits);
    let broker = link.broker();
    let Some(cluster) = broker.cluster().filter(|_| !was_here && !xid.is_empty()) else {
        return Ok(was_here);
    };
    let mut silent: Vec<_> = cluster.nodes().into_iter().map(|it| it.name).collect();
    silent.retain(|it| it != cluster.name());
    let question = (Voucher::new(broker, link.principal()), xid.to_vec(), commits);
    let mut answers = DECIDE.ask_others(broker, &question);
    while let Some((node, was_there)) = answers.next().await {
        match was_there {
            Some(true) => return Ok(true),
            Some(false) => silent.retain(|it| *it != node),
            None => {}
        }
    }
    // Told that there is none, a transaction manager would forget the branch for good.
    silent.first().map_or(Ok(false), |node| {
        Err(Status::Error.because(format_args!(
            "the branch may be on the node {node}, which does not answer; try again"
        )))
    })
}

/// Runs `act` on a link of its own, and returns its result once that is synced.
async fn run_synced<T>(
    broker: Arc<Broker>,
    user: Voucher,
    act: impl FnOnce(&mut Link) -> T,
) -> Option<T> {
    let inbox = Arc::<Inbox>::default();
    let link =
        broker.link(user.into_principal(), &broker.settings().default_vhost, "jms", inbox.clone());
    let mut link = link.ok()?;
    let outcome = act(&mut link);
    let ticket = link.barrier();
    link.flush();
    let synced = poll_fn(move |cx| {
        loop {
            match inbox.poll(cx.waker(), false) {
                Ok(true) => {}
                Ok(false) if link.last_safe() < ticket => return Poll::Pending,
                news => return Poll::Ready(news.ok()),
            }
        }
    });
    timeout(SYNC_TIME, synced).await.ok()?.map(|_| outcome)
}
