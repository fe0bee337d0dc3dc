//! One request for findings: what it covers, and where they go.

use std::sync::Arc;

use ferrymq_access::Role;
use ferrymq_api::{Finding, FindingKind, FindingSubject, Severity};
use ferrymq_broker::Broker;

use super::missing::MissingNames;
use crate::answer::Error;
use crate::call::ApiCall;

pub(super) struct Report<'a> {
    pub call: &'a ApiCall,
    pub broker: &'a Broker,
    /// Those that the caller may see and has asked for, in order.
    pub vhosts: Vec<Arc<str>>,
    pub only_queue: Option<&'a str>,
    pub is_for_monitor: bool,
    pub missing: MissingNames<'a>,
    found: &'a mut dyn FnMut(Finding),
}

/// The words of a finding.
pub(super) struct Diagnosis {
    pub problem: String,
    pub advice: String,
}

impl Diagnosis {
    pub(super) fn new(problem: String, advice: impl Into<String>) -> Self {
        Self { problem, advice: advice.into() }
    }
}

impl<'a> Report<'a> {
    pub(super) fn new(call: &'a ApiCall, found: &'a mut dyn FnMut(Finding)) -> Result<Self, Error> {
        Ok(Self {
            call,
            broker: call.broker(),
            vhosts: call.vhosts()?,
            only_queue: call.option("queue"),
            is_for_monitor: call.has_role(Role::Monitoring),
            missing: MissingNames::new(&call.broker().catalog),
            found,
        })
    }

    /// What belongs to no virtual host, or to one that is not there, is only for those who monitor
    /// the whole broker.
    pub(super) fn covers(&self, vhost: Option<&str>) -> bool {
        (self.is_for_monitor && self.call.part_if_any("vhost").is_none())
            || vhost.is_some_and(|name| self.vhosts.binary_search_by(|it| (**it).cmp(name)).is_ok())
    }

    pub(super) fn warn(
        &mut self,
        kind: FindingKind,
        subject: FindingSubject,
        diagnosis: Diagnosis,
    ) {
        self.add(Severity::Warning, kind, subject, diagnosis);
    }

    pub(super) fn add(
        &mut self,
        severity: Severity,
        kind: FindingKind,
        subject: FindingSubject,
        Diagnosis { problem, advice }: Diagnosis,
    ) {
        if self.only_queue.is_none() || self.only_queue == subject.queue.as_deref() {
            let node = self.call.node_name().clone();
            (self.found)(Finding { kind, severity, problem, advice, node, subject });
        }
    }
}
