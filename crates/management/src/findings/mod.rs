//! The broker's diagnosis of itself: what is wrong, and what to do about it.
//!
//! Findings are worked out when somebody asks, from figures that are kept anyway. Each node gives
//! those of its own queues, clients and resources.

mod clients;
mod discards;
mod node;
mod queues;
mod report;
mod routes;
mod stalls;
mod words;

use std::cmp::Ordering;

use ferrymq_api::{Finding, Listing};
use serde_json::Value;

use self::report::Report;
pub(crate) use self::stalls::Stalls;
use crate::answer::Answer;
use crate::call::ApiCall;
use crate::listing::{Item, Listed, list_each};

pub(crate) async fn all(call: &ApiCall) -> Answer<Listing<Finding>> {
    list_each(call, |call, found| {
        let report = &mut Report::new(call, found)?;
        queues::examine(report);
        discards::examine(report);
        routes::examine_unroutable(report);
        if report.only_queue.is_none() {
            routes::examine_alternates(report);
            clients::examine(report);
            node::examine(report);
        }
        Ok(())
    })
    .await
}

impl Listed for Finding {
    /// The lists of a cluster's nodes are joined by name, so this starts with the order.
    fn name(&self) -> String {
        format!("{:02} {}", self.kind as u8, self.problem)
    }

    fn quick_column(&self, _: &ApiCall, column: &str) -> Option<Value> {
        (column == "vhost").then(|| self.subject.vhost.as_deref().into())
    }

    fn compare(&self, other: &Self) -> Ordering {
        (self.kind as u8, &self.problem).cmp(&(other.kind as u8, &other.problem))
    }
}

impl Item for Finding {
    type Info = Self;

    fn describe(&self, _: &ApiCall) -> Self {
        self.clone()
    }
}
