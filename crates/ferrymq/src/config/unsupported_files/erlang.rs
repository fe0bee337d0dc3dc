//! Finds the names of the settings in Erlang terms, without working out their values.

use std::sync::LazyLock;

use regex::{Match, Regex};

use super::Contents;
use crate::service::Service;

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

/// These have such a word, and only tune.
const TUNING_KEYS: [&str; 3] =
    ["num_ssl_acceptors", "ssl_handshake_timeout", "track_auth_attempt_source"];

/// These set up ports and connections that FerryMQ does not have.
const ABSENT_APPLICATIONS: [&str; 5] = [
    "rabbitmq_amqp1_0",
    "rabbitmq_auth_backend_cache",
    "rabbitmq_federation",
    "rabbitmq_shovel",
    "rabbitmq_stream",
];

/// A comment, a string, a quoted atom, a character, a word or a bracket.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?s)%[^\n]*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\$\\?.|\w[\w@.#]*|[\[\]{}]"#)
        .expect("the pattern is valid")
});

/// A flag of `erl`, such as `-rabbit` or `+S`.
static FLAG: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?:^|\s)[-+]([A-Za-z]\w*)").expect("the pattern is valid"));

/// The file is `[{application, [{key, value}, …]}, …]`.
pub(super) fn examine_file(text: &str) -> Contents {
    let mut contents = Contents::Nothing;
    let mut tokens = tokens(text).into_iter();
    let mut application = "";
    let mut depth = 0;
    while let Some(token) = tokens.next() {
        let restriction = |what| Contents::Restriction { what, offset: token.start() };
        match (token.as_str(), depth) {
            ("[" | "]", _) => {}
            ("{", 0) => {
                application = tokens.next().map_or("", |it| unquoted(it.as_str()));
                depth = 1;
            }
            ("{", _) => {
                let key = tokens.next().map_or("", |it| unquoted(it.as_str()));
                let value = words_of_term(&mut tokens, 1);
                if restricts(application, key, &value) {
                    return restriction(format!("{application}'s {key}"));
                }
                contents = Contents::Harmless;
            }
            ("}", 1) => depth = 0,
            // A string here names another file. Anything else leaves it unclear what is set.
            _ => return restriction("what stands there".to_owned()),
        }
    }
    if depth > 0 {
        let offset = text.trim_end().len();
        return Contents::Restriction { what: "a term that is not closed".to_owned(), offset };
    }
    contents
}

/// The arguments are flags, of which `-application key value key value …` is one kind.
pub(super) fn examine_arguments(text: &str) -> Contents {
    // Single quotes and backslashes are there for a shell.
    let text = text.replace(['\'', '\\'], "");
    let flags = FLAG.captures_iter(&text).map(|flag| flag.extract::<1>().1[0]);
    for (flag, operands) in flags.zip(FLAG.split(&text).skip(1)) {
        let restriction = |what| Contents::Restriction { what, offset: 0 };
        if ["args_file", "config", "configfd"].contains(&flag) {
            return restriction(format!("what -{flag} names"));
        }
        // A value may be written so that it looks like several, so any word may be a key.
        let tokens = tokens(operands);
        let mut tokens = tokens.iter().copied();
        while let Some(key) = tokens.next() {
            let mut rest = tokens.clone();
            let value = words_of_term(&mut rest, 0);
            let is_atom = key.as_str().starts_with(|it: char| it.is_ascii_lowercase());
            if is_atom && restricts(flag, key.as_str(), &value) {
                return restriction(format!("{flag}'s {}", key.as_str()));
            }
            if tokens.clone().next().is_some_and(|it| matches!(it.as_str(), "[" | "{")) {
                tokens = rest;
            }
        }
    }
    if text.trim().is_empty() { Contents::Nothing } else { Contents::Harmless }
}

fn tokens(text: &str) -> Vec<Match<'_>> {
    TOKEN.find_iter(text).filter(|token| !token.as_str().starts_with('%')).collect()
}

fn unquoted(atom: &str) -> &str {
    atom.trim_matches('\'')
}

/// Takes the tokens of one term, of which `open` brackets have been taken already.
fn words_of_term<'a>(
    tokens: &mut impl Iterator<Item = Match<'a>>,
    mut open: usize,
) -> Vec<&'a str> {
    let mut words = Vec::new();
    for token in tokens {
        match token.as_str() {
            "[" | "{" => open += 1,
            "]" | "}" => open = open.saturating_sub(1),
            word => words.push(unquoted(word)),
        }
        if open == 0 {
            break;
        }
    }
    words
}

/// `value` has the words of the value, without its brackets.
fn restricts(application: &str, key: &str, value: &[&str]) -> bool {
    let application = application.to_ascii_lowercase();
    let key = key.to_ascii_lowercase();
    if application == "ssl" {
        return key.contains("version");
    }
    if !application.starts_with("rabbit")
        || ABSENT_APPLICATIONS.contains(&&*application)
        || TUNING_KEYS.contains(&&*key)
        || is_no_stricter_than_default(&key, value)
    {
        return false;
    }
    let has_address = value.iter().any(|word| ["ip", "ifaddr"].contains(word));
    has_address || SECURITY_WORDS.iter().any(|it| application.contains(it) || key.contains(it))
}

fn is_no_stricter_than_default(key: &str, value: &[&str]) -> bool {
    let is_usual_place = |word: &&str| {
        let is_usual_port = |port: u16| Service::ALL.iter().any(|it| it.info().port.plain == port);
        ["port", "ip", "ssl", "false", "\"0.0.0.0\"", "\"::\""].contains(word)
            || word.parse().is_ok_and(is_usual_port)
    };
    match (key, value) {
        ("tcp_listeners" | "listener" | "tcp_config", [_, ..]) => value.iter().all(is_usual_place),
        _ => matches!(
            (key, value),
            ("loopback_users" | "ssl_listeners" | "ssl_options" | "cors_allow_origins", [])
                | ("loopback_users" | "default_user" | "default_pass", ["\"guest\""])
                | ("default_user_tags", ["administrator"])
                | ("default_permissions", ["\".*\"", "\".*\"", "\".*\""])
                | ("auth_backends", ["rabbit_auth_backend_internal"])
                | ("allow_anonymous", ["true"])
                | ("proxy_protocol" | "ssl_cert_login", ["false"])
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn restriction(contents: Contents) -> Option<String> {
        match contents {
            Contents::Restriction { what, .. } => Some(what),
            Contents::Nothing | Contents::Harmless => None,
        }
    }

    #[test]
    fn a_setting_is_judged_alike_in_a_file_and_as_arguments() {
        for (application, key, value, restricts) in [
            ("rabbit", "tcp_listeners", r#"[{"127.0.0.1",5672}]"#, true),
            ("rabbit", "tcp_listeners", "[]", true),
            ("rabbit", "tcp_listeners", "[5672]", false),
            ("rabbit", "tcp_listen_options", "[{backlog,128}, {ip,{127,0,0,1}}]", true),
            ("rabbit", "tcp_listen_options", "[{backlog,128}]", false),
            ("rabbit", "loopback_users", r#"[<<"guest">>,<<"ops">>]"#, true),
            ("rabbit", "loopback_users", "[]", false),
            ("rabbit", "default_pass", r#"<<"50%">>"#, true),
            ("rabbit", "default_pass", r#"<<"guest">>"#, false),
            ("rabbit", "log", r#"[{file,[{file,"/auth/ssl.log"}]}]"#, false),
            ("rabbit", "consumer_timeout", "undefined", false),
            ("rabbit", "ssl_handshake_timeout", "5000", false),
            ("rabbitmq_management", "load_definitions", r#""/d.json""#, true),
            ("rabbitmq_management", "listener", "[{port,15672},{ssl,false}]", false),
            ("rabbitmq_management", "listener", "[{port,15672},{ssl,true}]", true),
            ("rabbitmq_prometheus", "tcp_config", r#"[{ip,"127.0.0.1"}]"#, true),
            ("rabbitmq_mqtt", "allow_anonymous", "false", true),
            ("rabbitmq_mqtt", "allow_anonymous", "true", false),
            ("rabbitmq_stream", "tcp_listeners", "[]", false),
            ("kernel", "inet_dist_use_interface", "{127,0,0,1}", false),
            ("ssl", "versions", "['tlsv1.3']", true),
        ] {
            let expected = restricts.then(|| format!("{application}'s {key}"));
            let file = format!("[{{{application}, [{{a, \"%}}\"}}, {{'{key}', {value}}}]}}].");
            assert_eq!(restriction(examine_file(&file)), expected, "{file}");
            let arguments = format!("+S 2:2 -{application} a 0.5 {key} {value} -noinput");
            assert_eq!(restriction(examine_arguments(&arguments)), expected, "{arguments}");
        }
    }

    #[test]
    fn every_setting_of_a_login_back_end_restricts() {
        let file = r#"[{rabbitmq_auth_backend_ldap, [{servers, ["ldap"]}]}]."#;
        assert_eq!(
            restriction(examine_file(file)).unwrap(),
            "rabbitmq_auth_backend_ldap's servers"
        );
    }

    #[test]
    fn what_cannot_be_seen_counts_as_a_restriction() {
        for file in [r#"[{rabbit, []}, "more.config"]."#, "[{rabbit, [{a, [1}", "a = 1"] {
            assert!(restriction(examine_file(file)).is_some(), "{file}");
        }
        assert!(restriction(examine_arguments("-config /etc/more")).is_some());
    }

    #[test]
    fn tls_between_erlang_nodes_restricts_no_client() {
        let arguments = "-pa /ssl/ebin -proto_dist inet_tls -ssl_dist_optfile /etc/tls.config";
        assert_eq!(examine_arguments(arguments), Contents::Harmless);
    }
}
