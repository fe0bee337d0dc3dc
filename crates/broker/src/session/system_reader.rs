//! How far a connection's subscriptions under `$SYS` have been served.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::system_topics::figures::Figures;
use crate::system_topics::watch::Watch;

pub(super) struct SystemReader {
    pub watch: Watch,
    pub by_filter: BTreeMap<Arc<str>, Served>,
}

pub(super) enum Served {
    /// It gets every figure next, as a retained message.
    Nothing,
    /// It has asked for no retained messages, and starts with what changes.
    NotWanted,
    Figures(Arc<Figures>),
}
