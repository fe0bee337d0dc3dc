//! Starting the links of a node, and the tasks that look after them.

use std::sync::Arc;

use ferrymq_broker::Broker;
use ferrymq_supervisor::keep_running;

use crate::links::Links;
use crate::{Settings, sweep};

impl Links {
    /// Returns once what clients publish is kept for the links that need it.
    pub async fn start(broker: &Arc<Broker>, settings: Settings) -> Arc<Self> {
        let this = Arc::new(Self::new(broker, settings));
        let links = this.clone();
        tokio::spawn(async move { keep_running("links", || links.follow_catalog()).await });
        let links = this.clone();
        tokio::spawn(async move {
            keep_running("sweep of links", || sweep::keep_sweeping(&links)).await
        });
        this.settled().await;
        this.retire_former_bridges().await;
        this
    }
}
