//! The core through its own interface, on a simulated disk and a clock that the test sets.

mod alarms;
mod backends;
mod clocks;
mod consumers;
mod dead_letters;
mod dead_message_queue;
mod in_flight;
mod log_threads;
mod memory;
mod model;
mod mqtt_client;
mod patterns;
mod policies;
mod queue_expiry;
mod recovery;
mod retained;
mod rig;
mod routes;
mod schedule;
mod sessions;
mod sizes;
mod streams;
mod taps;
mod transactions;
mod waiting_dead_letters;
