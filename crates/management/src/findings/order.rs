//! The order of findings: one of each kind, and then the others. So many of one kind hide no other
//! from somebody who reads only the first few.

use std::cmp::Ordering;
use std::mem;

use ferrymq_api::Finding;
use serde_json::Value;

use crate::call::ApiCall;
use crate::listing::{Item, Listed};

pub(super) struct Ranked {
    /// Whether another of its kind comes before it.
    is_further: bool,
    finding: Finding,
}

/// It passes findings on as they come, and holds only the first of each kind.
pub(super) struct Ranking<'a> {
    firsts: Vec<Finding>,
    found: &'a mut dyn FnMut(Ranked),
}

impl<'a> Ranking<'a> {
    pub(super) fn new(found: &'a mut dyn FnMut(Ranked)) -> Self {
        Self { firsts: Vec::new(), found }
    }

    pub(super) fn add(&mut self, mut finding: Finding) {
        let Some(first) = self.firsts.iter_mut().find(|it| it.kind == finding.kind) else {
            return self.firsts.push(finding);
        };
        if finding.problem < first.problem {
            mem::swap(first, &mut finding);
        }
        (self.found)(Ranked { is_further: true, finding });
    }

    pub(super) fn finish(self) {
        for finding in self.firsts {
            (self.found)(Ranked { is_further: false, finding });
        }
    }
}

impl Ranked {
    fn key(&self) -> (u8, u8, &str) {
        (self.is_further.into(), self.finding.kind as u8, &self.finding.problem)
    }
}

impl Listed for Ranked {
    /// The lists of a cluster's nodes are joined by name, so this starts with the order.
    fn name(&self) -> String {
        let (round, kind, problem) = self.key();
        format!("{round}{kind:02} {problem}")
    }

    fn quick_column(&self, _: &ApiCall, column: &str) -> Option<Value> {
        (column == "vhost").then(|| self.finding.subject.vhost.as_deref().into())
    }

    fn compare(&self, other: &Self) -> Ordering {
        self.key().cmp(&other.key())
    }
}

impl Item for Ranked {
    type Info = Finding;

    fn describe(&self, _: &ApiCall) -> Finding {
        self.finding.clone()
    }
}
