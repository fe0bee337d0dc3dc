//! The keys of `rabbitmq.conf` that a setting of an Erlang application stands for.

use super::term::{Kind, Term};

/// The applications whose settings FerryMQ has, and what their keys start with.
const APPLICATIONS: [(&str, &str); 12] = [
    ("rabbit", ""),
    ("rabbitmq_auth_backend_cache", "auth_cache."),
    ("rabbitmq_auth_backend_http", "auth_http."),
    ("rabbitmq_auth_backend_ldap", "auth_ldap."),
    ("rabbitmq_auth_backend_oauth2", "auth_oauth2."),
    ("rabbitmq_event_exchange", "event_exchange."),
    ("rabbitmq_management", "management."),
    ("rabbitmq_mqtt", "mqtt."),
    ("rabbitmq_prometheus", "prometheus."),
    ("rabbitmq_stomp", "stomp."),
    ("rabbitmq_web_mqtt", "web_mqtt."),
    ("rabbitmq_web_stomp", "web_stomp."),
];

/// The last words of a key in Erlang, and what `rabbitmq.conf` has for them. All others are alike.
const RENAMED: [(&str, &str); 32] = [
    ("tcp_listeners", "listeners.tcp"),
    ("ssl_listeners", "listeners.ssl"),
    ("tcp_config", "tcp"),
    ("ssl_config", "ssl"),
    ("ssl.ssl_opts", "ssl"),
    ("definitions.local_path", "definitions.local.path"),
    ("log_root", "log.dir"),
    ("log.categories", "log"),
    ("log.console.enabled", "log.console"),
    ("log.file.file", "log.file"),
    ("cors_allow_origins", "cors.allow_origins"),
    ("cors_max_age", "cors.max_age"),
    ("max_http_body_size", "http.max_body_size"),
    ("stomp.default_user.login", "stomp.default_user"),
    ("stomp.default_user.passcode", "stomp.default_pass"),
    ("auth_ldap.pool_size", "auth_ldap.connection_pool_size"),
    ("vhost_access_query", "queries.vhost_access"),
    ("resource_access_query", "queries.resource_access"),
    ("topic_access_query", "queries.topic_access"),
    ("tag_queries", "queries.tags"),
    ("ssl_hostname_verification", "ssl_options.hostname_verification"),
    ("server_name_indication", "sni"),
    ("extra_scopes_source", "additional_scopes_key"),
    ("key_config.algorithms", "algorithms"),
    ("key_config.default_key", "default_key"),
    ("key_config.jwks_url", "jwks_url"),
    ("key_config.signing_keys", "signing_keys"),
    ("key_config.cacertfile", "https.cacertfile"),
    ("key_config.depth", "https.depth"),
    ("key_config.hostname_verification", "https.hostname_verification"),
    ("key_config.peer_verification", "https.peer_verification"),
    ("key_config.verify", "https.verify"),
];

/// What a term asks for.
#[derive(Debug, PartialEq)]
pub(super) enum Step {
    /// A list takes the place of all earlier lines for that key, and for those below it.
    Clear {
        key: String,
    },
    Set {
        line: usize,
        key: String,
        value: String,
    },
    /// The term has no counterpart in `rabbitmq.conf`.
    Unreadable {
        line: usize,
        key: String,
    },
}

/// The steps for the setting `name` of `application`. `None` if FerryMQ has no such application.
pub(super) fn steps(application: &str, name: &str, value: &Term) -> Option<Vec<Step>> {
    let (_, prefix) = APPLICATIONS.iter().find(|(it, _)| *it == application)?;
    let mut steps = Steps(Vec::new());
    steps.add(&format!("{prefix}{name}"), value);
    Some(steps.0)
}

struct Steps(Vec<Step>);

impl Steps {
    fn add(&mut self, erlang_key: &str, term: &Term) {
        let key = renamed(erlang_key);
        let before = self.0.len();
        if self.try_add(&key, term).is_none() {
            self.0.truncate(before);
            self.0.push(Step::Unreadable { line: term.line, key });
        }
    }

    /// Gives `None` if the term does not have the form that its key takes.
    fn try_add(&mut self, key: &str, term: &Term) -> Option<()> {
        let last_word = key.rsplit('.').next()?;
        let is_empty = term.items().is_some_and(<[_]>::is_empty);
        match last_word {
            "tcp" | "ssl" if key.contains("listeners.") => self.listeners(key, term),
            "tcp" if is_empty => self.set(format!("{key}.listener"), "none", term),
            "loopback_users" | "default_user_tags" => self.members(key, term),
            "default_permissions" => self.permissions(key, term),
            "vm_memory_high_watermark" | "disk_free_limit" => self.limit(key, term),
            "auth_backends" => self.backends(key, term),
            "cached_backend" => self.backend(key, term),
            "dn_lookup_bind" | "other_bind" => self.bind(key, term),
            "crl_cache" => self.crl_sources(&key.replace("crl_cache", "crl_sources"), term),
            _ if key.starts_with("auth_ldap.queries.") => {
                self.set(key.to_owned(), term.to_string(), term)
            }
            // FerryMQ always takes a wildcard in a server's name, which is all that this is used for.
            "customize_hostname_check" if key.starts_with("auth_") => Some(()),
            "scope_aliases" => self.scope_aliases(key, term),
            "additional_scopes_key" => self.set(key.to_owned(), words(term)?, term),
            "formatter" => {
                let is_json = term.pair()?.0 == "rabbit_logger_json_fmt";
                self.set(key.to_owned(), if is_json { "json" } else { "plaintext" }, term)
            }
            "load_definitions" if term.is_atom("none") => Some(()),
            _ if key.contains("interceptor") => is_empty.then_some(()),
            _ if key.contains("signing_keys.") => {
                let (_, file) = term.pair().filter(|(form, _)| *form == "pem_file")?;
                self.set(key.to_owned(), file.text()?, term)
            }
            // For these two it means "never", and for any other key that it is not set.
            "consumer_timeout" | "subscription_ttl" => self.set(key.to_owned(), term.text()?, term),
            _ if term.is_atom("undefined") => Some(()),
            _ => match term.items() {
                Some(items) => self.list(key, items),
                None => self.set(key.to_owned(), term.text()?, term),
            },
        }
    }

    fn set(&mut self, key: String, value: impl Into<String>, term: &Term) -> Option<()> {
        self.0.push(Step::Set { line: term.line, key, value: value.into() });
        Some(())
    }

    fn clear(&mut self, key: &str) {
        self.0.push(Step::Clear { key: key.to_owned() });
    }

    /// Pairs are options, and join those of earlier lines. Other items are numbered.
    fn list(&mut self, key: &str, items: &[Term]) -> Option<()> {
        if items.iter().all(|it| it.pair().is_none()) && !key.ends_with("options") {
            self.clear(key);
        }
        for (number, item) in (1..).zip(items) {
            match item.pair() {
                Some((name, value)) => self.add(&format!("{key}.{}", escaped(name)), value),
                None => self.add(&format!("{key}.{number}"), item),
            }
        }
        Some(())
    }

    /// The first is called `default`, so that `RABBITMQ_NODE_PORT` moves it.
    fn listeners(&mut self, key: &str, term: &Term) -> Option<()> {
        let listeners = term.items()?;
        self.clear(key);
        if listeners.is_empty() {
            return self.set(key.to_owned(), "none", term);
        }
        listeners.iter().enumerate().try_for_each(|(index, listener)| {
            let address = match &listener.kind {
                Kind::Tuple(parts) => match (parts.first()?.text()?, parts.get(1)?.text()?) {
                    (host, port) if host == "auto" => port,
                    (host, port) => format!("{host}:{port}"),
                },
                _ => listener.text()?,
            };
            let name = if index == 0 { "default".to_owned() } else { index.to_string() };
            self.set(format!("{key}.{name}"), address, listener)
        })
    }

    /// The list also replaces the one member that there is by default.
    fn members(&mut self, key: &str, term: &Term) -> Option<()> {
        self.clear(key);
        let default = if key == "loopback_users" { "guest" } else { "administrator" };
        self.set(format!("{key}.{default}"), "false", term)?;
        (term.items()?.iter())
            .try_for_each(|it| self.set(format!("{key}.{}", escaped(&it.text()?)), "true", it))
    }

    fn permissions(&mut self, key: &str, term: &Term) -> Option<()> {
        let patterns = term.items().filter(|it| it.len() == 3)?;
        let mut rights = ["configure", "write", "read"].into_iter().zip(patterns);
        rights.try_for_each(|(right, it)| self.set(format!("{key}.{right}"), it.text()?, it))
    }

    fn limit(&mut self, key: &str, term: &Term) -> Option<()> {
        let (kind, value) = match term.pair() {
            Some(("absolute", value)) => ("absolute", value),
            Some(("relative" | "mem_relative", value)) => ("relative", value),
            Some(_) => return None,
            None if key == "disk_free_limit" => ("absolute", term),
            None => ("relative", term),
        };
        self.clear(key);
        self.set(format!("{key}.{kind}"), value.text()?, value)
    }

    fn backends(&mut self, key: &str, term: &Term) -> Option<()> {
        self.clear(key);
        (1..).zip(term.items()?).try_for_each(|(at, it)| self.backend(&format!("{key}.{at}"), it))
    }

    /// It is one module, or a pair of the one that logs users in and the one that has their rights.
    fn backend(&mut self, key: &str, term: &Term) -> Option<()> {
        self.clear(key);
        let Some((for_logins, for_rights)) = term.pair() else {
            return self.set(key.to_owned(), term.text()?, term);
        };
        self.set(format!("{key}.authn"), for_logins, term)?;
        self.set(format!("{key}.authz"), words(for_rights)?, term)
    }

    /// It is an atom, or a DN and its password.
    fn bind(&mut self, key: &str, term: &Term) -> Option<()> {
        self.clear(key);
        let Some((dn, password)) = term.pair() else {
            return self.set(key.to_owned(), term.text()?, term);
        };
        self.set(format!("{key}.user_dn"), dn, term)?;
        self.set(format!("{key}.password"), password.text()?, term)
    }

    /// It is `{module, {internal, [{http, timeout} or {dir, path}]}}`.
    fn crl_sources(&mut self, key: &str, term: &Term) -> Option<()> {
        let is_known =
            |(module, _): &(&str, _)| ["ssl_crl_cache", "ssl_crl_hash_dir"].contains(module);
        let (_, sources) = term.pair().filter(is_known)?.1.pair()?;
        self.clear(key);
        (1..).zip(sources.items()?).try_for_each(|(number, source)| {
            let (kind, value) = source.pair()?;
            let option = if kind == "dir" { "path" } else { "timeout" };
            self.set(format!("{key}.{number}"), kind, source)?;
            self.set(format!("{key}.{number}.{option}"), value.text()?, source)
        })
    }

    fn scope_aliases(&mut self, key: &str, term: &Term) -> Option<()> {
        self.clear(key);
        (1..).zip(term.items()?).try_for_each(|(number, entry)| {
            let (alias, scopes) = entry.pair()?;
            self.set(format!("{key}.{number}.alias"), alias, entry)?;
            self.set(format!("{key}.{number}.scope"), words(scopes)?, entry)
        })
    }
}

fn renamed(key: &str) -> String {
    let rename = |(in_erlang, in_conf): &(&str, &str)| {
        let start = key.strip_suffix(in_erlang).filter(|it| it.is_empty() || it.ends_with('.'))?;
        Some(format!("{start}{in_conf}"))
    };
    RENAMED.iter().find_map(rename).unwrap_or_else(|| key.to_owned())
}

fn escaped(word: &str) -> String {
    word.replace('.', "\\.")
}

/// One value, or the values of a list with spaces between them.
fn words(term: &Term) -> Option<String> {
    let Some(items) = term.items() else { return term.text() };
    Some(items.iter().map(Term::text).collect::<Option<Vec<_>>>()?.join(" "))
}
