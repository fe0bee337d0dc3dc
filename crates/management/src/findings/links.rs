//! Links to other brokers that move no messages.

use ferrymq_api::{FindingKind, FindingSubject, LinkState};

use super::report::{Diagnosis, Report};
use crate::handlers::links::may_see;

pub(super) fn examine(report: &mut Report) {
    let call = report.call;
    if !may_see(call) {
        return;
    }
    let links = report.vhosts.iter().flat_map(|vhost| call.state.links.of_vhost(vhost));
    for link in links.filter_map(|it| it.info(call.node_name())).collect::<Vec<_>>() {
        let (state, advice) = match link.state {
            LinkState::Down => {
                ("is down", "See to the other broker, or to the link's address and login.")
            }
            LinkState::Blocked => {
                ("is blocked", "Make room at its destination. Its messages wait meanwhile.")
            }
            LinkState::Paused => ("is paused", "Finish `ferrymq migrate`, or restart the link."),
            LinkState::Starting | LinkState::Running => continue,
        };
        let cause = link.last_error.map(|it| format!(": {}", it.text)).unwrap_or_default();
        let problem = format!("The {} “{}” {state}{cause}.", link.kind, link.name);
        let subject = FindingSubject { vhost: Some(link.vhost), ..FindingSubject::default() };
        report.warn(FindingKind::LinkDown, subject, Diagnosis::new(problem, advice));
    }
}
