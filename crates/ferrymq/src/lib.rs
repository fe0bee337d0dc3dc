//! The binary but for its allocator. It is a library only so that a fuzzer can read settings.

mod announce;
mod backup;
mod cluster_node;
mod command;
mod config;
mod control;
mod definitions;
mod detach;
mod imqbrokerd;
mod listeners;
mod log_allowance;
mod log_queue;
mod logging;
mod mosquitto;
mod node;
mod open_mq;
mod plugins;
mod rabbitmq_server;
mod reclaimer;
mod resources;
mod restart;
mod runtime;
mod serve;
mod service;
mod text;
mod timers;

pub use command::main;
pub use config::read_settings;
