//! What an operator can set for the API and the metrics.

use std::time::Duration;

#[derive(Debug, Clone)]
pub struct Settings {
    /// What comes before `/api`: nothing, or a slash and more.
    pub path_prefix: String,
    /// The web pages of other sites that may call the API. `*` is all.
    pub allowed_origins: Vec<String>,
    /// How long a login to the console lasts.
    pub session_lifetime: Duration,
    pub max_body_size: usize,
    pub metrics_path: String,
    /// Whether that path gives a series for each queue and connection, and not their sums.
    pub metrics_per_object: bool,
    pub metrics_need_login: bool,
    /// Whether the operator asked for the service. If not, other machines get only its sums
    /// without a login.
    pub metrics_were_requested: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            path_prefix: String::new(),
            allowed_origins: Vec::new(),
            session_lifetime: Duration::from_hours(8),
            max_body_size: 64 << 20,
            metrics_path: "/metrics".to_owned(),
            metrics_per_object: false,
            metrics_need_login: false,
            metrics_were_requested: false,
        }
    }
}
