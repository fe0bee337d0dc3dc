//! `mosquitto.db`, in which Mosquitto 1.6 and 2 keep sessions and retained messages.

mod chunks;
mod database;
mod import;
#[cfg(test)]
mod tests;

pub use self::chunks::Damage;
pub use self::database::Database;
pub use self::import::{ImportReport, ImportSettings, import};
