//! The last hour of the figures that the console draws. It is in memory, and starts with the node.

mod sampler;
mod table;

pub(crate) use self::sampler::{Charts, keep_sampling};
