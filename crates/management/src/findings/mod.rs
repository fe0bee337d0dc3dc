//! The broker's diagnosis of itself: what is wrong, and what to do about it.
//!
//! Findings are worked out when somebody asks, from figures that are kept anyway. Each node gives
//! those of its own queues, clients and resources.

mod clients;
mod discards;
mod links;
mod missing;
mod node;
mod order;
mod queues;
mod report;
mod routes;
mod stalls;
mod words;

use ferrymq_api::{Finding, Listing};

use self::order::Ranking;
use self::report::Report;
pub(crate) use self::stalls::Stalls;
use crate::answer::Answer;
use crate::call::ApiCall;
use crate::listing::list_each;

pub(crate) async fn all(call: &ApiCall) -> Answer<Listing<Finding>> {
    list_each(call, |call, found| {
        let mut ranking = Ranking::new(found);
        examine(&mut Report::new(call, &mut |it| ranking.add(it))?);
        ranking.finish();
        Ok(())
    })
    .await
}

fn examine(report: &mut Report) {
    // These are few, so they go first, before the queues can use up the search for names.
    routes::examine_unroutable(report);
    queues::examine(report);
    discards::examine(report);
    if report.only_queue.is_none() {
        routes::examine_alternates(report);
        clients::examine(report);
        links::examine(report);
        node::examine(report);
    }
}
