//! Standing in for Mosquitto: its listeners, its files, its process and its command.

pub(crate) mod command;
pub(crate) mod listener;
pub(crate) mod process;
pub(crate) mod realms;
pub(crate) mod reload;
pub(crate) mod settings;
pub(crate) mod start;
