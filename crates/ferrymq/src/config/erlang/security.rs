//! Which of the Erlang settings that FerryMQ does not have may restrict who gets in, or what a client
//! can pass off as the broker's word. Those stop the start.

/// A setting whose application or key has one of these in its name restricts something.
const SECURITY_WORDS: [&str; 19] = [
    "anonymous",
    "auth",
    "credential_validator",
    "default_pass",
    "default_permissions",
    "default_user",
    "definitions",
    "headers",
    "interceptor",
    "listener",
    "loopback",
    "origins",
    "proxy_protocol",
    "restrictions",
    "security",
    "ssl",
    "tcp_config",
    "tls",
    "trust_store",
];

/// A key that has one of these only tunes, whatever else it has.
const TUNING_WORDS: [&str; 4] =
    ["acceptors", "cowboy_opts", "ssl_handshake_timeout", "track_auth_attempt_source"];

/// These set up ports and connections that FerryMQ does not open.
const ABSENT_APPLICATIONS: [&str; 4] =
    ["rabbitmq_amqp1_0", "rabbitmq_federation", "rabbitmq_shovel", "rabbitmq_stream"];

pub(super) fn may_restrict(application: &str, key: &str) -> bool {
    let application = application.to_ascii_lowercase();
    let key = key.to_ascii_lowercase();
    if application == "ssl" {
        return key.contains("version");
    }
    let is_address = key.split('.').any(|word| ["ip", "ifaddr"].contains(&word));
    application.starts_with("rabbit")
        && !ABSENT_APPLICATIONS.contains(&&*application)
        && !TUNING_WORDS.iter().any(|it| key.contains(it))
        && (is_address
            || SECURITY_WORDS.iter().any(|it| application.contains(it) || key.contains(it)))
}
