//! Lists, filtered, sorted, paged and narrowed as the query asks.
//!
//! Items become JSON one at a time, and only those that are needed, so a page of a long list is cheap.
//! In a cluster each node does that for its own items, and gives no more than could be on the page.

use std::cmp::Ordering;

use hyper::StatusCode;
use regex::RegexBuilder;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::answer::{Answer, Error, JSON, document, respond};
use crate::call::Call;
use crate::cluster::Reach;

const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 500;

/// One node's share of a list.
#[derive(Serialize, Deserialize)]
pub(crate) struct Share {
    counts: Counts,
    /// The first, in order: the key that each is sorted by, and its JSON.
    rows: Vec<(Value, String)>,
}

#[derive(Default, Serialize, Deserialize)]
struct Counts {
    total: usize,
    filtered: usize,
}

/// For what has no name to be filtered by.
pub(crate) fn list<T>(call: &Call, items: Vec<T>, render: impl Fn(&T) -> Value) -> Answer {
    named_list(call, items, |_| String::new(), render)
}

pub(crate) fn named_list<T>(
    call: &Call,
    items: Vec<T>,
    name: impl Fn(&T) -> String,
    render: impl Fn(&T) -> Value,
) -> Answer {
    long_list(call, items, name, &[], |_, _| None, render)
}

/// `peek` gives some columns of an item without rendering it, which makes sorting by them quick.
/// `search` looks into those that are `searched`, as well as the name.
pub(crate) fn long_list<T>(
    call: &Call,
    items: Vec<T>,
    name: impl Fn(&T) -> String,
    searched: &[&str],
    peek: impl Fn(&T, &str) -> Option<Value>,
    render: impl Fn(&T) -> Value,
) -> Answer {
    counted_list(call, items, |_| (), name, searched, peek, render)
}

/// `count` gives items their figures, which may take other nodes. It is called once, and only
/// with those that are shown, unless the order depends on it.
pub(crate) fn counted_list<T>(
    call: &Call,
    mut items: Vec<T>,
    count: impl Fn(Vec<&mut T>),
    name: impl Fn(&T) -> String,
    searched: &[&str],
    peek: impl Fn(&T, &str) -> Option<Value>,
    render: impl Fn(&T) -> Value,
) -> Answer {
    let (page, total) = (page(call)?, items.len());
    if let Some(wanted) = call.option("name").filter(|_| page.is_some()) {
        let pattern =
            if call.flag("use_regex") { wanted.to_owned() } else { regex::escape(wanted) };
        let pattern = RegexBuilder::new(&pattern)
            .case_insensitive(true)
            .build()
            .map_err(Error::bad_request)?;
        items.retain(|item| pattern.is_match(&name(item)));
    }
    if let Some(wanted) = call.option("search").map(str::to_lowercase) {
        let has_it = |text: &str| text.to_lowercase().contains(&wanted);
        items.retain(|item| {
            let mut others = searched.iter().filter_map(|column| peek(item, column));
            has_it(&name(item)) || others.any(|it| it.as_str().is_some_and(has_it))
        });
    }
    let counts_all = !matches!(call.option("sort"), None | Some("name" | "vhost" | "node"));
    if counts_all {
        count(items.iter_mut().collect());
    }
    let is_share = call.reach() == Reach::Rows;
    let key = |item: &T| match call.option("sort").or(is_share.then_some("name")) {
        None => Value::Null,
        Some("name") => name(item).into(),
        Some(column) => {
            peek(item, column).or_else(|| at(&render(item), column).cloned()).unwrap_or_default()
        }
    };
    let mut rows = ordered(call, items.into_iter().map(|item| (key(&item), item)).collect());
    let end = page.map_or(usize::MAX, |(page, size)| page.saturating_mul(size));
    if !counts_all {
        let start = page.filter(|_| !is_share).map_or(0, |(_, size)| end.saturating_sub(size));
        count(rows.iter_mut().take(end).skip(start).map(|(_, item)| item).collect());
    }
    let counts = Counts { total, filtered: rows.len() };
    let text = |item: &T| narrowed(call, render(item)).to_string();
    if !is_share {
        return paged(call, &counts, &rows, text);
    }
    let rows = rows.into_iter().take(end);
    document(json!(Share { counts, rows: rows.map(|(key, item)| (key, text(&item))).collect() }))
}

pub(crate) fn join(call: &Call, shares: Vec<Share>) -> Answer {
    let (mut counts, mut rows) = (Counts::default(), Vec::new());
    for mut share in shares {
        counts.total += share.counts.total;
        counts.filtered += share.counts.filtered;
        // Rows with equal keys would otherwise be turned twice, and come on the wrong page.
        if call.flag("sort_reverse") {
            share.rows.reverse();
        }
        rows.append(&mut share.rows);
    }
    paged(call, &counts, &ordered(call, rows), String::clone)
}

fn ordered<T>(call: &Call, mut rows: Vec<(Value, T)>) -> Vec<(Value, T)> {
    rows.sort_by(|(one, _), (other, _)| compare(one, other));
    if call.flag("sort_reverse") {
        rows.reverse();
    }
    rows
}

/// Its number and size.
fn page(call: &Call) -> Result<Option<(usize, usize)>, Error> {
    let Some(page) = call.number("page")? else { return Ok(None) };
    let size = call.number("page_size")?.unwrap_or(DEFAULT_PAGE_SIZE);
    if !(1..=MAX_PAGE_SIZE).contains(&size) {
        return Err(Error::bad_request(format_args!(
            "page_size must be from 1 to {MAX_PAGE_SIZE}"
        )));
    }
    Ok(Some((page, size)))
}

fn paged<T>(
    call: &Call,
    counts: &Counts,
    rows: &[(Value, T)],
    text: impl Fn(&T) -> String,
) -> Answer {
    let array = |rows: &[(Value, T)]| {
        format!("[{}]", rows.iter().map(|(_, item)| text(item)).collect::<Vec<_>>().join(","))
    };
    let Some((page, size)) = page(call)? else {
        return Ok(respond(StatusCode::OK, JSON, array(rows)));
    };
    let pages = counts.filtered.div_ceil(size);
    if !(1..=pages.max(1)).contains(&page) {
        let reason = format_args!("there is no page {page} of {pages}");
        return Err(Error::new(StatusCode::BAD_REQUEST, "page_out_of_range", reason));
    }
    let shown = rows.chunks(size).nth(page - 1).unwrap_or_default();
    let counts = json!({
        "item_count": shown.len(),
        "filtered_count": counts.filtered,
        "total_count": counts.total,
        "page": page,
        "page_count": pages,
        "page_size": size,
    });
    Ok(respond(
        StatusCode::OK,
        JSON,
        format!("{{\"items\":{},{}", array(shown), &counts.to_string()[1..]),
    ))
}

/// Only the `columns` that the query names. A dot leads into an object.
pub(crate) fn narrowed(call: &Call, item: Value) -> Value {
    let Some(columns) = call.option("columns") else { return item };
    let mut kept = Value::Object(Map::new());
    for column in columns.split(',').map(str::trim) {
        if let Some(value) = at(&item, column) {
            *column.split('.').fold(&mut kept, |object, name| &mut object[name]) = value.clone();
        }
    }
    kept
}

fn at<'a>(item: &'a Value, column: &str) -> Option<&'a Value> {
    column.split('.').try_fold(item, |object, name| object.get(name))
}

/// What is missing comes first, then flags, numbers and texts.
fn compare(one: &Value, other: &Value) -> Ordering {
    let rank = |it: &Value| (it.is_string(), it.is_number(), it.as_bool());
    let [number, other_number] = [one, other].map(|it| it.as_f64().unwrap_or_default());
    rank(one)
        .cmp(&rank(other))
        .then(number.total_cmp(&other_number))
        .then(one.as_str().cmp(&other.as_str()))
}
