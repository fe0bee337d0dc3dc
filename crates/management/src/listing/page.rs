//! Ordering rows, and cutting a page out of those of one node or of several.

use std::cmp::Ordering;

use ferrymq_api::PageCounts;
use hyper::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::answer::{Error, JSON, Response, respond, to_json};
use crate::call::ApiCall;

const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 500;

/// An item, after the key that it is sorted by.
pub(super) type Row<T> = (Value, T);

#[derive(Clone, Copy)]
pub(super) struct Page {
    /// The first page is 1.
    number: usize,
    size: usize,
}

/// One node's part of a list.
#[derive(Serialize, Deserialize)]
pub(crate) struct PartialList {
    pub(super) counts: Counts,
    /// The JSON of the node's first items, in order.
    pub(super) rows: Vec<Row<String>>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Counts {
    pub total: usize,
    pub filtered: usize,
}

impl Page {
    /// The page that the query asks for, if any.
    pub(super) fn of(call: &ApiCall) -> Result<Option<Self>, Error> {
        let Some(number) = call.number("page")? else { return Ok(None) };
        let size = call.number("page_size")?.unwrap_or(DEFAULT_PAGE_SIZE);
        if !(1..=MAX_PAGE_SIZE).contains(&size) {
            return Err(Error::bad_request(format_args!(
                "page_size must be from 1 to {MAX_PAGE_SIZE}"
            )));
        }
        Ok(Some(Self { number, size }))
    }

    /// The index of its first row.
    pub(super) fn start(self) -> usize {
        self.end().saturating_sub(self.size)
    }

    pub(super) fn end(self) -> usize {
        self.number.saturating_mul(self.size)
    }
}

pub(crate) fn join(call: &ApiCall, parts: Vec<PartialList>) -> Result<Response, Error> {
    let mut counts = Counts::default();
    let mut rows = Vec::new();
    for mut part in parts {
        counts.total += part.counts.total;
        counts.filtered += part.counts.filtered;
        // Rows with equal keys would otherwise be turned twice, and come on the wrong page.
        if call.flag("sort_reverse") {
            part.rows.reverse();
        }
        rows.append(&mut part.rows);
    }
    rows.sort_by(|(one, _), (other, _)| compare(one, other));
    if call.flag("sort_reverse") {
        rows.reverse();
    }
    let (start, end) = Page::of(call)?.map_or((0, usize::MAX), |page| (page.start(), page.end()));
    respond_with_page(call, &counts, rows.into_iter().take(end).skip(start).map(|(_, text)| text))
}

/// The body is that of a [`ferrymq_api::Listing`]. `shown` has the JSON of each item.
pub(super) fn respond_with_page(
    call: &ApiCall,
    counts: &Counts,
    shown: impl ExactSizeIterator<Item = String>,
) -> Result<Response, Error> {
    let Some(Page { number, size }) = Page::of(call)? else {
        return Ok(respond(StatusCode::OK, JSON, array(shown)));
    };
    let page_count = counts.filtered.div_ceil(size);
    if !(1..=page_count.max(1)).contains(&number) {
        let reason = format_args!("there is no page {number} of {page_count}");
        return Err(Error::new(StatusCode::BAD_REQUEST, "page_out_of_range", reason));
    }
    let counts = to_json(&PageCounts {
        item_count: shown.len(),
        filtered_count: counts.filtered,
        total_count: counts.total,
        page: number,
        page_count,
        page_size: size,
    });
    // The items are text already, and go in front of the counts' fields.
    let body = format!("{{\"items\":{},{}", array(shown), &counts.to_string()[1..]);
    Ok(respond(StatusCode::OK, JSON, body))
}

fn array(items: impl Iterator<Item = String>) -> String {
    let mut array = "[".to_owned();
    for (index, item) in items.enumerate() {
        if index > 0 {
            array.push(',');
        }
        array.push_str(&item);
    }
    array + "]"
}

/// What is missing comes first, then flags, numbers and texts.
pub(super) fn compare(one: &Value, other: &Value) -> Ordering {
    if one.is_null() && other.is_null() {
        return Ordering::Equal;
    }
    let rank = |it: &Value| (it.is_string(), it.is_number(), it.as_bool());
    let [number, other_number] = [one, other].map(|it| it.as_f64().unwrap_or_default());
    rank(one)
        .cmp(&rank(other))
        .then(number.total_cmp(&other_number))
        .then(one.as_str().cmp(&other.as_str()))
}
