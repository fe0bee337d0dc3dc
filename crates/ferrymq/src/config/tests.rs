use std::collections::HashSet;
use std::path::Path;

use ferrymq_access::{AlternativeName, CertificateName};

use super::keys::{Handling, SECTIONS, Table};
use super::load::{MAX_PROBLEMS, QUOTES};
use super::*;
use crate::service::{BindOptions, Service};

fn load(text: &str) -> Result<(Config, Vec<String>), String> {
    let variables = [("REGION", "eu"), ("TRICKY", "a#'$(REGION)")];
    let environment = Environment {
        variables: variables.map(|(name, it)| (name.into(), it.into())).into(),
        ..Environment::default()
    };
    let mut findings = Findings::default();
    let lines = syntax::parse("f", text, &environment, &mut findings);
    Config::default()
        .with_lines(&lines, Path::new("/etc"), findings)
        .map_err(|error| error.to_string())
}

fn config(text: &str) -> Config {
    load(text).unwrap().0
}

fn described(text: &str) -> String {
    format!("{:?}", Config { families: BTreeSet::new(), ..config(text) })
}

/// A key that fits a pattern.
fn example(pattern: &str) -> String {
    let word =
        |part: &'_ str| if part.starts_with(['<', '*']) { "1".to_owned() } else { part.to_owned() };
    pattern.split('.').map(word).collect::<Vec<_>>().join(".")
}

#[test]
fn the_reference_page_is_current() {
    let is_current = include_str!("../../../../docs/settings.md") == reference::page();
    assert!(is_current, "run: cargo run -- config reference > docs/settings.md");
}

#[test]
fn the_page_of_mosquittos_keys_is_current() {
    let is_current =
        include_str!("../../../../docs/mosquitto-settings.md") == reference::mosquitto_page();
    assert!(
        is_current,
        "run: cargo run -- config reference --mosquitto > docs/mosquitto-settings.md"
    );
}

#[test]
fn no_key_is_declared_twice_or_hidden_by_another() {
    for table in [Table::new(), Table::of_mosquitto()] {
        let mut seen = HashSet::new();
        for (pattern, _) in &table.keys {
            assert!(seen.insert(pattern), "{pattern}");
            assert_eq!(table.find(&example(pattern)).unwrap().pattern, pattern);
        }
    }
}

#[test]
fn each_documented_default_of_mosquittos_keys_is_the_real_one() {
    let table = Table::of_mosquitto();
    let set = |config: &mut Config, key: &str, value: &str| {
        let [place, key, value] = ["f", key, value].map(str::to_owned);
        let line = syntax::Line { place, key, value, java_folder: None };
        table.find(&line.key).unwrap().set(config, &line, Path::new("")).unwrap();
    };
    let mut config = Config::default();
    keys::mosquitto::start(&mut config);
    config.mosquitto.listener();
    set(&mut config, "connection", "bridge");
    let untouched = format!("{config:?}");
    for (pattern, key) in &table.keys {
        if let Handling::Honoured { default, .. } = key.handling
            && !default.is_empty()
        {
            set(&mut config, pattern, default);
            assert!(format!("{config:?}") == untouched, "{pattern}");
        }
    }
}

#[test]
fn each_documented_default_is_the_real_one() {
    let untouched = described("");
    for key in SECTIONS.iter().flat_map(|(_, keys)| *keys) {
        if let Handling::Honoured { default, .. } = key.handling
            && !default.is_empty()
        {
            let lines =
                pattern::expand(key.pattern).into_iter().map(|it| format!("{it} = {default}\n"));
            assert!(described(&lines.collect::<String>()) == untouched, "{}", key.pattern);
        }
    }
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let clean =
        "mqtt.allow_anonymous = false\nmqtt.subscription_ttl = 1500\nlisteners.tcp.a = ::1:5000\n";
    for variant in [
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        clean.replace(' ', "\t").replace('\n', "  # caf\u{fffd}\n\n  "),
        clean.replace(' ', "\u{a0}"),
        clean.replace(' ', "").to_uppercase(),
        clean.replace("::1:", "[::1]:").trim_end().to_owned(),
    ] {
        assert_eq!(described(&variant), described(clean), "{variant:?}");
    }
    assert_eq!(config(clean).mqtt.max_session_expiry, 2);
}

#[test]
fn values_are_quoted_and_filled_in_and_names_keep_their_case() {
    let Config { broker, definitions, .. } = config(
        "default_pass = 'a#b = c' # note\nloopback_users.Ops\\.eu = true\n\
         cluster_name = shop-$(REGION)-$(TRICKY)\nload_definitions = d.json",
    );
    assert_eq!(broker.default_password, "a#b = c");
    assert_eq!(broker.login.loopback_users, ["guest", "Ops.eu"]);
    assert_eq!(broker.cluster_name.unwrap(), "shop-eu-a#'$(REGION)");
    assert_eq!(
        (definitions.path.unwrap().to_str(), broker.seeds_defaults),
        (Some("/etc/d.json"), false)
    );
}

#[test]
fn double_quotes_are_kept_with_a_warning() {
    let (config, warnings) = load("default_pass = \"a\"").unwrap();
    assert_eq!(config.broker.default_password, "\"a\"");
    assert_eq!(warnings, [format!("f:1: default_pass {QUOTES}")]);
}

#[test]
fn sizes_have_rabbitmqs_units() {
    for (text, bytes) in [
        ("7", 7),
        ("2kB", 2000),
        ("2 KiB", 2048),
        ("3MB", 3_000_000),
        ("1M", 1 << 20),
        ("1Mi", 1 << 20),
    ] {
        assert_eq!(config(&format!("max_message_size = {text}")).broker.max_message_size, bytes);
    }
    for text in ["", "MB", "1.5MB", "-1", "1GB", "1mbit", "99999999999999TB"] {
        assert!(load(&format!("max_message_size = {text}")).is_err(), "{text}");
    }
}

#[test]
fn a_fault_names_its_line_and_its_cause_and_no_secret() {
    for (line, cause) in [
        ("default_pass s3cret", "expected a line of the form key = value"),
        ("default_pass: s3cret==", "expected a line of the form key = value"),
        ("czNjcmV0czNjcmV0==", "this is not a setting; `ferrymq config reference`"),
        ("max_queues = 5", "max_queues is not a setting; `ferrymq config reference`"),
        ("default_pas = s3cret", "default_pas is not a setting; the nearest key is default_pass"),
        (
            "listener.tcp.own = 1",
            "listener.tcp.own is not a setting; the nearest key is listeners.tcp.own",
        ),
        (
            "mqtt.prefetch = 1 default_pass = s3cret",
            "mqtt.prefetch must be a whole number from 0 to 65535",
        ),
        ("heartbeat = \"5\"", "heartbeat has double quotes"),
        ("mqtt.vhost = # none", "mqtt.vhost must be a name of 1 to 255 bytes"),
        ("default_pass = 's3cret", "a value that starts with a single quote must end with one"),
        ("default_pass = ‘s3cret’", "the value starts with a typographic quote"),
        ("default_pass = s3cret\u{fffd}", "the line is not UTF-8 text"),
        ("default_pass = $(s3cret)", "the environment has no variable for $(…)"),
        ("default_pass = $(UNSET)", "the environment has no variable for $(UNSET)"),
        ("default_pass = encrypted:s3cret", "default_pass cannot be honoured: "),
        (
            "default_permissions.read = (s3cret",
            "default_permissions.read must be a regular expression",
        ),
        ("auth_backends.1 = amqp", "auth_backends.1 cannot be honoured: "),
        (
            "auth_ldap.ssl_options.key.RSAPrivateKey = s3cret",
            "auth_ldap.ssl_options.key.RSAPrivateKey cannot be",
        ),
        ("auth_http.user_path = ann:s3cret@host", "auth_http.user_path must be an address"),
        (
            "auth_http.ssl_options.crl_check = peer",
            "auth_http.ssl_options.crl_check cannot be honoured: ",
        ),
        ("web_mqtt.allow_origins.1 = example.com", "web_mqtt.allow_origins.1 must be an origin"),
    ] {
        let problem = load(&format!("# first\r\n\n{line}")).unwrap_err();
        assert!(problem.starts_with(&format!("f:3: {cause}")), "{problem}");
        assert!(!problem.contains("s3cret") && !problem.contains("czNj"), "{problem}");
    }
}

#[test]
fn all_problems_are_told_at_once_up_to_a_limit() {
    assert_eq!(load("a = 1\nheartbeat = x\nb").unwrap_err().lines().count(), 3);
    assert_eq!(load(&"a = 1\n".repeat(100)).unwrap_err().lines().count(), MAX_PROBLEMS + 1);
}

#[test]
fn only_the_last_line_of_a_key_counts() {
    let text = "auth_backends.1 = amqp\nerlang.K = true\nAUTH_BACKENDS.1 = internal\nerlang.K = false\n\
                log.exchange = false\nssl_options.crl_check = false";
    let (_, warnings) = load(text).unwrap();
    assert_eq!(
        warnings,
        ["f:4: erlang.K has no effect: it tunes Erlang, or RabbitMQ's own storage"]
    );
}

#[test]
fn keys_that_work_together_may_come_in_any_order() {
    let Config { broker, mqtt, amqp, .. } = config(
        "ssl_cert_login_san_index = 2\nssl_cert_login_san_type = uri\n\
         ssl_cert_login_from = subject_alternative_name\n\
         mqtt.ssl_cert_client_id_from = subject_alternative_name\n\
         anonymous_login_user = none\nanonymous_login_pass = x\n\
         auth_mechanisms.10 = PLAIN\nauth_mechanisms.9 = external",
    );
    assert_eq!(
        broker.login.certificate_name,
        CertificateName::Alternative(AlternativeName::Uri, 2)
    );
    assert_eq!(
        mqtt.certificate_client_id,
        Some(CertificateName::Alternative(AlternativeName::Dns, 0))
    );
    assert_eq!(broker.login.anonymous_login, None);
    assert_eq!(
        amqp.mechanisms,
        [ferrymq_amqp::Mechanism::External, ferrymq_amqp::Mechanism::Plain]
    );
}

#[test]
fn an_absolute_limit_beats_a_relative_one_in_any_order() {
    use crate::resources::Limit::Bytes;
    let mut lines = [
        "disk_free_limit.absolute = 2GB",
        "disk_free_limit.relative = 1.5",
        "vm_memory_high_watermark.absolute = 1GB",
        "vm_memory_high_watermark.relative = 0.4",
    ];
    for _ in 0..2 {
        let (Config { resource_limits, .. }, warnings) = load(&lines.join("\n")).unwrap();
        assert_eq!(resource_limits.disk_free, Bytes(2_000_000_000));
        assert_eq!(resource_limits.memory, Bytes(1_000_000_000));
        assert_eq!(warnings.iter().filter(|it| it.contains(".relative has no effect")).count(), 2);
        lines.reverse();
    }
}

#[test]
fn web_listeners_are_where_rabbitmq_would_put_them() {
    use Service::{Management, WebStomp};
    for (text, service, expected) in [
        ("management.ssl.port = 1", Management, &[(1, true)][..]),
        (
            "management.ssl.certfile = c\nmanagement.tcp.port = 2",
            Management,
            &[(2, false), (15671, true)],
        ),
        ("management.listener.port = 3", Management, &[(3, false)]),
        ("management.listener.port = 3\nmanagement.listener.ssl = true", Management, &[(3, true)]),
        ("web_stomp.ssl.port = 1", WebStomp, &[(15674, false), (1, true)]),
        ("web_stomp.tcp.listener = none\nweb_stomp.port = 4", WebStomp, &[]),
    ] {
        let endpoints = config(text).services.endpoints(service, BindOptions::default()).unwrap();
        assert_eq!(
            endpoints.iter().map(|it| (it.port, it.is_tls)).collect::<Vec<_>>(),
            expected,
            "{text}"
        );
    }
}
