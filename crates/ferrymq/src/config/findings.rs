//! What reading the settings has found.

use std::path::PathBuf;

/// Each warning and problem starts with its place, and never
/// quotes a value, since any line may hold a secret.
#[derive(Debug, Default, Clone)]
pub(crate) struct Findings {
    pub warnings: Vec<String>,
    pub problems: Vec<String>,
    pub files: Vec<PathBuf>,
}
