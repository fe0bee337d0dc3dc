//! Lists, filtered, sorted, paged and narrowed as the query asks.
//!
//! Items pass by one at a time, and only those that may be on the page are kept or become JSON.
//! In a cluster each node does that for its own items, and gives no more than could be on the page.

mod columns;
mod first_rows;
mod gather;
mod item;
mod page;
mod selection;

pub(crate) use self::columns::narrowed;
pub(crate) use self::gather::{list, list_each, list_of, list_with_stats};
pub(crate) use self::item::{Handle, Item, Listed};
pub(crate) use self::page::join;
