//! The items of a list that match the query and are on its page.

use std::cmp::Ordering;

use ferrymq_access::NamePattern;
use ferrymq_api::Listing;
use hyper::StatusCode;
use serde_json::Value;

use super::columns::{at, keep_columns};
use super::first_rows::FirstRows;
use super::item::{Item, Listed};
use super::page::{Counts, Page, PartialList, Row, compare, respond_with_page};
use crate::answer::{Answer, Error, Typed, respond_json, to_json};
use crate::call::ApiCall;
use crate::cluster::ClusterMerge;

/// A row, with how many items came before it.
type NumberedRow<T> = (Row<T>, usize);
type Order<T> = fn(&NumberedRow<T>, &NumberedRow<T>) -> Ordering;

/// It takes the items one at a time, and keeps only those that may still be shown.
pub(super) struct Selection<T> {
    first: FirstRows<NumberedRow<T>, Order<T>>,
    counts: Counts,
    page: Option<Page>,
    name: Option<NameFilter>,
    search: Option<String>,
}

/// Neither kind tells upper case from lower.
enum NameFilter {
    /// A part of the name, in lower case.
    Text(String),
    Pattern(NamePattern),
}

impl NameFilter {
    fn matches(&self, name: &str) -> bool {
        match self {
            Self::Text(text) => name.to_lowercase().contains(text),
            Self::Pattern(pattern) => pattern.matches(name),
        }
    }
}

/// The rows to show. In a cluster, any of a node's first rows may end up on the joined page.
pub(super) struct Selected<T> {
    pub rows: Vec<Row<T>>,
    counts: Counts,
}

impl<T: Listed> Selection<T> {
    pub(super) fn new(call: &ApiCall) -> Result<Self, Error> {
        let page = Page::of(call)?;
        let name = call.option("name").filter(|_| page.is_some()).map(|wanted| {
            if !call.flag("use_regex") {
                return Ok(NameFilter::Text(wanted.to_lowercase()));
            }
            let pattern = NamePattern::new(&format!("(?i){wanted}"));
            pattern.map(NameFilter::Pattern).map_err(|it| Error::bad_request(it.detail))
        });
        let order: Order<T> =
            if call.flag("sort_reverse") { |one, other| ascending(other, one) } else { ascending };
        Ok(Self {
            first: FirstRows::new(page.map_or(usize::MAX, Page::end), order),
            counts: Counts::default(),
            page,
            name: name.transpose()?,
            search: call.option("search").map(str::to_lowercase),
        })
    }

    /// `column` gives a column of the item that is neither its name nor a quick one.
    pub(super) fn push(
        &mut self,
        call: &ApiCall,
        item: T,
        column: impl FnOnce(&T, &str) -> Option<Value>,
    ) {
        self.counts.total += 1;
        if !self.matches(call, &item) {
            return;
        }
        self.counts.filtered += 1;
        let key = match call.option("sort").or(is_partial(call).then_some("name")) {
            None => None,
            Some("name") => Some(item.name().into()),
            Some(name) => item.quick_column(call, name).or_else(|| column(&item, name)),
        };
        self.first.push(((key.unwrap_or_default(), item), self.counts.total));
    }

    pub(super) fn matches(&self, call: &ApiCall, item: &T) -> bool {
        let is_found = |wanted: &String| {
            let has_it = |text: &str| text.to_lowercase().contains(wanted);
            let mut others = T::SEARCHED.iter().filter_map(|it| item.quick_column(call, it));
            has_it(&item.name()) || others.any(|it| it.as_str().is_some_and(has_it))
        };
        self.name.as_ref().is_none_or(|filter| filter.matches(&item.name()))
            && self.search.as_ref().is_none_or(is_found)
    }

    pub(super) fn finish(self, call: &ApiCall) -> Selected<T> {
        let skipped = self.page.filter(|_| !is_partial(call)).map_or(0, Page::start);
        let rows = self.first.finish(skipped).into_iter().map(|(row, _)| row).collect();
        Selected { rows, counts: self.counts }
    }
}

impl<T> Selected<T> {
    /// `load` makes the item of a row, just before it is described.
    pub(super) fn answer<I: Item>(
        self,
        call: &ApiCall,
        load: impl Fn(T) -> I,
    ) -> Answer<Listing<I::Info>> {
        let Self { rows, counts } = self;
        let text = |row: T| keep_columns(call, to_json(&load(row).describe(call))).to_string();
        if !is_partial(call) {
            let texts = rows.into_iter().map(|(_, item)| text(item));
            return respond_with_page(call, &counts, texts).map(Typed::new);
        }
        let rows = rows.into_iter().map(|(key, item)| (key, text(item))).collect();
        Ok(Typed::new(respond_json(StatusCode::OK, &PartialList { counts, rows })))
    }
}

/// Any column of an item, found by describing all of it.
pub(super) fn slow_column(call: &ApiCall, item: &impl Item, column: &str) -> Option<Value> {
    at(&to_json(&item.describe(call)), column).cloned()
}

/// Whether the rows will be joined with those of other nodes.
fn is_partial(call: &ApiCall) -> bool {
    call.cluster_merge == ClusterMerge::Rows
}

fn ascending<T: Listed>(
    ((key, item), number): &NumberedRow<T>,
    ((other_key, other), other_number): &NumberedRow<T>,
) -> Ordering {
    compare(key, other_key).then_with(|| item.compare(other)).then(number.cmp(other_number))
}
