//! What the log says of a connection, in the same words on every protocol.

use ferrymq_queue::EndReason;
use tracing::{Level, event};

use crate::connections::info::ConnectionInfo;

/// A level is part of a line's place in the code, so it cannot be a function's argument.
macro_rules! log_about {
    ($connection:ident, $level:expr, $($rest:tt)+) => {
        event!(
            $level,
            peer = %$connection.address(),
            protocol = $connection.protocol_name(),
            user = ?$connection.user,
            vhost = ?$connection.vhost,
            client_id = $connection.client_id.as_ref().map(tracing::field::debug),
            name = $connection.client_provided_name().map(tracing::field::debug),
            $($rest)+
        )
    };
}

pub(crate) fn log_start(connection: &ConnectionInfo) {
    log_about!(connection, Level::INFO, mechanism = connection.mechanism, "a client has logged in");
}

pub(crate) fn log_refusal(connection: &ConnectionInfo, cause: &str) {
    log_about!(connection, Level::WARN, ?cause, "refused a request");
}

pub(crate) fn log_end(connection: &ConnectionInfo, logs_all: bool) {
    match connection.inbox.end_reason() {
        EndReason::ClientError(cause) => {
            log_about!(connection, Level::WARN, ?cause, "closed a connection");
        }
        reason if logs_all => {
            log_about!(connection, Level::INFO, cause = ?reason.to_string(), "a connection has ended");
        }
        _ => {}
    }
}
