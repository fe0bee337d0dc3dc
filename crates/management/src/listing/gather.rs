//! From all the items of a list to its answer. The work is done on the blocking pool.

use ferrymq_api::Listing;
use ferrymq_replication::Cluster;
use ferrymq_replication::remote_stats::{QueueStatsRequest, RemoteQueueStats};

use super::item::{Handle, Item};
use super::selection::{Selection, slow_column};
use crate::answer::{Answer, Error};
use crate::call::ApiCall;

/// Gives the callback each item of a list.
type Gather<T> = fn(&ApiCall, &mut dyn FnMut(T)) -> Result<(), Error>;

/// Lists what `gather` finds.
pub(crate) async fn list<T: Item>(
    call: &ApiCall,
    gather: impl FnOnce(&ApiCall) -> Result<Vec<T>, Error> + Send + 'static,
) -> Answer<Listing<T::Info>> {
    list_each(call, |call, found| {
        gather(call)?.into_iter().for_each(found);
        Ok(())
    })
    .await
}

pub(crate) async fn list_of<T: Item>(call: &ApiCall, items: Vec<T>) -> Answer<Listing<T::Info>> {
    list(call, |_| Ok(items)).await
}

/// Like [`list`], for items that may be too many to hold at once.
pub(crate) async fn list_each<T: Item>(
    call: &ApiCall,
    gather: impl FnOnce(&ApiCall, &mut dyn FnMut(T)) -> Result<(), Error> + Send + 'static,
) -> Answer<Listing<T::Info>> {
    call.on_blocking_pool(|call| {
        let mut selection = Selection::new(call)?;
        gather(call, &mut |item| {
            selection.push(call, item, |it, name| slow_column(call, it, name))
        })?;
        selection.finish(call).answer(call, |item| item)
    })
    .await
}

/// Like [`list_each`], for items that show the stats of queues. Only those of the items that are
/// shown are read, here or on other nodes, unless the order depends on them.
pub(crate) async fn list_with_stats<H: Handle>(
    call: &ApiCall,
    gather: Gather<H>,
) -> Answer<Listing<<H::Item as Item>::Info>> {
    if !matches!(call.option("sort"), None | Some("name" | "vhost")) {
        let remote = stats_of_all(call, gather).await?;
        return list_each(call, move |call, found| {
            gather(call, &mut |handle| found(handle.load(call.broker(), &remote)))
        })
        .await;
    }
    let select = move |call: &ApiCall| {
        let mut selection = Selection::new(call)?;
        gather(call, &mut |handle| selection.push(call, handle, |_, _| None))?;
        let selected = selection.finish(call);
        let queues = selected.rows.iter().flat_map(|(_, it)| it.queues(call.broker()));
        let request = QueueStatsRequest::for_handles(call.broker(), queues);
        Ok((selected, request))
    };
    let (selected, mut request) = call.on_blocking_pool(select).await?;
    request.wait().await;
    call.on_blocking_pool(|call| {
        let remote = request.finish();
        selected.answer(call, |handle| handle.load(call.broker(), &remote))
    })
    .await
}

/// What the other nodes know of the queues of all items that match the query.
async fn stats_of_all<H: Handle>(
    call: &ApiCall,
    gather: Gather<H>,
) -> Result<RemoteQueueStats, Error> {
    if Cluster::of(call.broker()).is_none() {
        return Ok(RemoteQueueStats::default());
    }
    let ask = move |call: &ApiCall| {
        let selection = Selection::new(call)?;
        let mut queues = Vec::new();
        gather(call, &mut |handle| {
            if selection.matches(call, &handle) {
                queues.extend(handle.queues(call.broker()));
            }
        })?;
        Ok(QueueStatsRequest::for_handles(call.broker(), queues))
    };
    let mut request = call.on_blocking_pool(ask).await?;
    request.wait().await;
    call.on_blocking_pool(|_| Ok(request.finish())).await
}
