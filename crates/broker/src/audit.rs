//! The log's record of who has changed users, permissions, virtual hosts, parameters and policies.

/// The target of these lines, by which the log knows to leave none of them out.
pub const AUDIT: &str = "audit";

/// Logs a change that `$principal` has made.
macro_rules! audit {
    ($principal:expr, $($rest:tt)+) => {
        tracing::info!(target: $crate::audit::AUDIT, by = ?$principal.name, $($rest)+)
    };
}

pub(crate) use audit;
