//! The last hour of the figures that the console draws. It is in memory, and starts with the node.

mod sampler;
mod samples;
mod table;

pub(crate) use self::sampler::keep_sampling;
pub(crate) use self::samples::Charts;
