//! Real panics, and what each of them ends.

mod connections;
mod tasks;
