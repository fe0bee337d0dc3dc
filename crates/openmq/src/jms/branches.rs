//! A prepared XA branch stays on the node that prepared it, and its transaction manager may come
//! back through any other.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use ferrymq_broker::{Inbox, Link};
use ferrymq_net::nodes::{Inquiry, Voucher};
use tokio::time::timeout;

use crate::Service;
use crate::fault::{Fault, Status};

/// For a disk that has stopped answering.
const SYNC_TIME: Duration = Duration::from_secs(30);

type Xid = Vec<u8>;

const RECOVER: Inquiry<Voucher, Option<Vec<Xid>>> = Inquiry::new("xa-recover");
/// With whether to commit it. The answer is whether it was there.
const DECIDE: Inquiry<(Voucher, Xid, bool), Option<bool>> = Inquiry::new("xa-decide");

pub(super) fn offer(service: &Arc<Service>) {
    RECOVER.offer(&service.broker, service, |service, user| safely(service, user, Link::prepared));
    DECIDE.offer(&service.broker, service, |service, (user, xid, commits)| {
        safely(service, user, move |link| link.decide(&xid, commits))
    });
}

/// Without those of a node that is down, which a later scan finds.
pub(super) fn prepared(link: &mut Link) -> Vec<Xid> {
    let others = RECOVER.ask_others(link.broker(), &Voucher::new(link.broker(), link.principal()));
    link.prepared().into_iter().chain(others.filter_map(|(_, it)| it).flatten()).collect()
}

/// Returns whether there was such a branch.
pub(super) fn decide(link: &mut Link, xid: &[u8], commits: bool) -> Result<bool, Fault> {
    let (was_here, broker) = (link.decide(xid, commits), link.broker());
    let Some(cluster) = broker.cluster().filter(|_| !was_here && !xid.is_empty()) else {
        return Ok(was_here);
    };
    let mut unheard: Vec<_> = cluster.nodes().into_iter().map(|it| it.name).collect();
    unheard.retain(|it| it != cluster.name());
    let question = (Voucher::new(broker, link.principal()), xid.to_vec(), commits);
    for (node, was_there) in DECIDE.ask_others(broker, &question) {
        match was_there {
            Some(true) => return Ok(true),
            Some(false) => unheard.retain(|it| *it != node),
            None => {}
        }
    }
    // Told that there is none, a transaction manager would forget the branch for good.
    unheard.first().map_or(Ok(false), |node| {
        Err(Status::Error.because(format_args!(
            "the branch may be on the node {node}, which does not answer; try again"
        )))
    })
}

/// What `act` comes to on a link of its own, once that is safe to tell.
async fn safely<T>(
    service: Arc<Service>,
    user: Voucher,
    act: impl FnOnce(&mut Link) -> T,
) -> Option<T> {
    let inbox = Arc::<Inbox>::default();
    let link = service.broker.link(user.into_principal(), service.vhost(), "jms", inbox.clone());
    let mut link = link.ok()?;
    let (outcome, ticket) = (act(&mut link), link.barrier());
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
