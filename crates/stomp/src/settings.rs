//! What operators can set.

#[derive(Debug, Clone)]
pub struct Settings {
    /// The virtual host for a CONNECT with no `host`.
    pub default_vhost: String,
    /// The user name and password for a CONNECT with neither. Without them it is an anonymous login.
    pub default_login: Option<(String, String)>,
    /// Whether such a CONNECT logs in by the client's certificate, if it has shown one.
    pub certificate_login: bool,
    /// Whether the login of a WebSocket's upgrade takes the place of that in CONNECT.
    pub uses_http_login: bool,
    /// Whether any other first frame stands for a CONNECT with no headers, and gets no CONNECTED.
    pub implicit_connect: bool,
    /// Whether CONNECTED leaves out `server`.
    pub hides_server: bool,
    /// The exchange of `/topic/` destinations.
    pub topic_exchange: String,
    /// Whether a NACK with no `requeue` requeues.
    pub nack_requeues: bool,
    /// This counts only if it is less than the longest body that the broker takes.
    pub max_body: Option<usize>,
    pub max_body_before_login: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            default_vhost: "/".to_owned(),
            default_login: None,
            certificate_login: false,
            uses_http_login: false,
            implicit_connect: false,
            hides_server: false,
            topic_exchange: "amq.topic".to_owned(),
            nack_requeues: true,
            max_body: None,
            // Before the login no frame has a use for a body.
            max_body_before_login: 4096,
        }
    }
}
