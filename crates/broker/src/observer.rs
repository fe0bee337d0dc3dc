//! Telling a part outside the core of each change of the catalogue.

use ferrymq_catalog::{Definition, Definitions};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CatalogChange {
    /// The definition is about to be added, or to replace one.
    Addition,
    /// The definition was there, and goes.
    Removal,
}

pub trait CatalogObserver: Send + Sync {
    /// Every edit calls this, other nodes' edits too, with the catalogue locked for writing.
    fn observe(&self, change: CatalogChange, definition: &Definition, all: &Definitions);
}
