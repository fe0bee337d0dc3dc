//! Lists, filtered, sorted, paged and narrowed as the query asks.
//!
//! Items become JSON one at a time, and only those that are needed, so a page of a long list is cheap.
//! In a cluster each node does that for its own items, and gives no more than could be on the page.

mod columns;
mod item;
mod page;
mod selection;

pub(crate) use self::columns::narrowed;
pub(crate) use self::item::{Item, WithQueues};
pub(crate) use self::page::join;
pub(crate) use self::selection::{list, list_of, list_with_remote_stats};
