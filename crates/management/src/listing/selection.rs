//! From all the items of a list to its answer. The work is done on the blocking pool.

use ferrymq_api::Listing;
use ferrymq_replication::remote_stats::QueueStatsRequest;
use hyper::StatusCode;
use regex::RegexBuilder;
use serde_json::Value;

use super::columns::{at, keep_columns};
use super::item::{Item, WithQueues};
use super::page::{Counts, Page, PartialList, Row, respond_with_rows, sort_rows};
use crate::answer::{Answer, Error, Typed, respond_json, to_json};
use crate::call::ApiCall;
use crate::cluster::ClusterMerge;

/// Lists what `gather` finds.
pub(crate) async fn list<T: Item>(
    call: &ApiCall,
    gather: impl FnOnce(&ApiCall) -> Result<Vec<T>, Error> + Send + 'static,
) -> Answer<Listing<T::Info>> {
    call.on_blocking_pool(|call| {
        let mut selection = Selection::new(call, gather(call)?)?;
        selection.sort(call);
        selection.answer(call)
    })
    .await
}

pub(crate) async fn list_of<T: Item>(call: &ApiCall, items: Vec<T>) -> Answer<Listing<T::Info>> {
    list(call, |_| Ok(items)).await
}

/// Like [`list`], but asks the other nodes for stats. It asks only about the items that are
/// shown, unless the order depends on the stats.
pub(crate) async fn list_with_remote_stats<T: WithQueues>(
    call: &ApiCall,
    gather: fn(&ApiCall) -> Result<Vec<T>, Error>,
) -> Answer<Listing<T::Info>> {
    let start = move |call: &ApiCall| {
        let mut selection = Selection::new(call, gather(call)?)?;
        if !is_sorted_by_stats(call) {
            selection.sort(call);
        }
        for item in selection.needing_stats(call) {
            item.find_queues(call.broker());
        }
        let queues = selection.needing_stats(call).flat_map(T::queues).map(|queue| &queue.info);
        let request = QueueStatsRequest::send(call.broker(), queues);
        Ok((selection, request))
    };
    let (mut selection, mut request) = call.on_blocking_pool(start).await?;
    request.wait().await;
    call.on_blocking_pool(move |call| {
        request.apply(selection.needing_stats(call).flat_map(T::queues).collect());
        if is_sorted_by_stats(call) {
            selection.sort(call);
        }
        selection.answer(call)
    })
    .await
}

fn is_sorted_by_stats(call: &ApiCall) -> bool {
    !matches!(call.option("sort"), None | Some("name" | "vhost" | "node"))
}

/// The items that match the query.
struct Selection<T> {
    rows: Vec<Row<T>>,
    /// How many items there were before the filters.
    total: usize,
    page: Option<Page>,
    /// Whether the rows will be joined with those of other nodes.
    is_partial: bool,
}

impl<T: Item> Selection<T> {
    fn new(call: &ApiCall, mut items: Vec<T>) -> Result<Self, Error> {
        let page = Page::of(call)?;
        let total = items.len();
        if let Some(wanted) = call.option("name").filter(|_| page.is_some()) {
            let pattern =
                if call.flag("use_regex") { wanted.to_owned() } else { regex::escape(wanted) };
            let pattern = RegexBuilder::new(&pattern)
                .case_insensitive(true)
                .build()
                .map_err(Error::bad_request)?;
            items.retain(|item| pattern.is_match(&item.name()));
        }
        if let Some(wanted) = call.option("search").map(str::to_lowercase) {
            let has_it = |text: &str| text.to_lowercase().contains(&wanted);
            items.retain(|item| {
                let mut others = T::SEARCHED.iter().filter_map(|it| item.quick_column(call, it));
                has_it(&item.name()) || others.any(|it| it.as_str().is_some_and(has_it))
            });
        }
        let rows = items.into_iter().map(|item| (Value::Null, item)).collect();
        Ok(Self { rows, total, page, is_partial: call.cluster_merge == ClusterMerge::Rows })
    }

    fn sort(&mut self, call: &ApiCall) {
        if let Some(column) = call.option("sort").or(self.is_partial.then_some("name")) {
            for (key, item) in &mut self.rows {
                *key = sort_key(call, item, column);
            }
        }
        sort_rows(call, &mut self.rows);
    }

    /// The items whose stats are needed. Any of a node's first rows may end up on a joined page.
    fn needing_stats(&mut self, call: &ApiCall) -> impl Iterator<Item = &mut T> + use<'_, T> {
        let (start, end) = match self.page.filter(|_| !is_sorted_by_stats(call)) {
            None => (0, usize::MAX),
            Some(page) if self.is_partial => (0, page.end()),
            Some(page) => (page.start(), page.end()),
        };
        self.rows.iter_mut().take(end).skip(start).map(|(_, item)| item)
    }

    fn answer(self, call: &ApiCall) -> Answer<Listing<T::Info>> {
        let counts = Counts { total: self.total, filtered: self.rows.len() };
        let text = |item: &T| keep_columns(call, to_json(&item.describe(call))).to_string();
        if !self.is_partial {
            return respond_with_rows(call, &counts, &self.rows, text).map(Typed::new);
        }
        let rows = self.rows.into_iter().take(self.page.map_or(usize::MAX, Page::end));
        let rows = rows.map(|(key, item)| (key, text(&item))).collect();
        Ok(Typed::new(respond_json(StatusCode::OK, &PartialList { counts, rows })))
    }
}

fn sort_key(call: &ApiCall, item: &impl Item, column: &str) -> Value {
    if column == "name" {
        return item.name().into();
    }
    let slowly = || at(&to_json(&item.describe(call)), column).cloned();
    item.quick_column(call, column).or_else(slowly).unwrap_or_default()
}
