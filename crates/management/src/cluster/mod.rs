//! Answers for the whole cluster. A route whose objects lie on several nodes says so by its
//! [`Reach`]. Its handler knows only its own node, runs on each, and the answers are merged here.
//! Queues, exchanges and virtual hosts are known everywhere, and take only a
//! [census](ferrymq_net::nodes::census) of their figures.

mod relay;
mod sum;

use hyper::StatusCode;

use self::relay::Reply;
pub(crate) use self::relay::{ask_others, offer};
use crate::answer::{Answer, Error, document};
use crate::call::Call;
use crate::listing;
use crate::routes::Handler;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    Here,
    /// A list, of which each node has some rows.
    Rows,
    /// This node's document, with the others' values of these fields [added](sum::add).
    Sum(&'static [&'static str]),
    /// The first answer that has another status than this. This node's own comes first, so what it
    /// refuses goes no further.
    FirstBut(StatusCode),
}

pub(crate) fn run(handler: Handler, call: &Call) -> Answer {
    let own = handler(call).unwrap_or_else(Error::into_response);
    match call.reach() {
        Reach::FirstBut(usual) if own.status() == usual => {
            let mut others = ask_others(call);
            let found = others.find(|(_, reply)| reply.status != usual);
            match (found, others.silent().first()) {
                (Some((_, reply)), _) => Ok(reply.into_response()),
                (None, Some(node)) if call.route.is_some_and(|it| it.method != "GET") => {
                    Err(silence(node))
                }
                (None, _) => Ok(own),
            }
        }
        Reach::Rows if own.status().is_success() => {
            let own = (call.management.machine.node_name.as_str().into(), Reply::from(own));
            let mut others = ask_others(call);
            let mut replies: Vec<_> = others.by_ref().chain([own]).collect();
            if let Some(node) = others.silent().first().filter(|_| call.flag("complete")) {
                return Err(silence(node));
            }
            // So that every node cuts the same pages.
            replies.sort_by(|(one, _), (other, _)| one.cmp(other));
            listing::join(call, replies.iter().filter_map(|(_, it)| it.json()).collect())
        }
        Reach::Sum(fields) if own.status().is_success() => {
            let mut whole = Reply::from(own).json().unwrap_or_default();
            let others = ask_others(call).filter_map(|(_, reply)| reply.json());
            others.for_each(|more| sum::add_fields(&mut whole, more, fields));
            document(whole)
        }
        _ => Ok(own),
    }
}

fn silence(node: &str) -> Error {
    Error::unavailable(format_args!("the node {node} does not answer"))
}
