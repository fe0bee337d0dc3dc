//! Definitions, the management API, metrics and logs.

use std::mem;
use std::time::Duration;

use tracing::level_filters::LevelFilter;

use super::unsupported::NO_STAMPS;
use super::{Key, ValueError, key, some, store};
use crate::config::Config;
use crate::config::partial::{AlarmLimit, AlarmLimits};
use crate::config::value::{Parsed, Value, expected};
use crate::resources::Limit;

pub(super) const KEYS: &[Key] = &[
    key(
        "{load_definitions,management.load_definitions,definitions.local.path}",
        "",
        "A file of definitions, or a folder of `.json` files, to import at each start before any listener opens. No default user or virtual host is made then",
        |it, value| {
            it.broker.seeds_defaults = false;
            some(&mut it.definitions.path, value.path())
        },
    ),
    key(
        "definitions.skip_if_unchanged",
        "false",
        "Whether they are imported only when they differ from those of the last such start, so that what was deleted or changed since stays so",
        |it, value| store(&mut it.definitions.skips_if_unchanged, value.flag()),
    ),
    key("definitions.import_backend", "local_filesystem", "There is no other", |_, value| {
        let is_local = value.is("local_filesystem")
            || value.is("local")
            || value.is("rabbit_definitions_import_local_filesystem");
        is_local
            .then_some(())
            .ok_or(ValueError::Refused("FerryMQ loads definitions only from a file or folder"))
    }),
    key(
        "management.path_prefix",
        "",
        "What the paths of the API and the console start with, behind a proxy",
        |it, value| {
            let prefix = value.url_path().map(|path| path.trim_end_matches('/').to_owned());
            store(&mut it.management.path_prefix, prefix)
        },
    ),
    key(
        "management.login_session_timeout",
        "480",
        "How many minutes a login to the [console](console.md) lasts",
        |it, value| {
            let lifetime = value.number(1..=525_600).map(Duration::from_mins);
            store(&mut it.management.session_lifetime, lifetime)
        },
    ),
    key(
        "management.cors.allow_origins.<name>",
        "",
        "An origin whose pages may call the API, or `*`",
        |it, value| {
            it.management.allowed_origins.push(value.origin()?);
            Ok(())
        },
    ),
    key("management.cors.allow_origins", "none", "No page of another origin may", |it, value| {
        value.none().map(|()| it.management.allowed_origins.clear())
    }),
    key("prometheus.path", "/metrics", "The path of the metrics", |it, value| {
        store(&mut it.management.metrics_path, value.url_path())
    }),
    key(
        "prometheus.return_per_object_metrics",
        "false",
        "Whether that path gives each queue and connection its own figures",
        |it, value| store(&mut it.management.metrics_per_object, value.flag()),
    ),
    key(
        "prometheus.authentication.enabled",
        "false",
        "Whether the metrics need a login",
        |it, value| store(&mut it.management.metrics_need_login, value.flag()),
    ),
    key(
        "vm_memory_high_watermark.relative",
        "0.6",
        "The share of the machine's memory, or the container's, above which an [alarm](reliability.md#overload) holds publishers back",
        |it, value| some(&mut it.alarms.memory.relative, share(value)),
    ),
    key(
        "vm_memory_high_watermark.absolute",
        "",
        "The same as a size, which counts if both are set",
        |it, value| {
            some(&mut it.alarms.memory.absolute, value.size(0..=u64::MAX).map(Limit::Bytes))
        },
    ),
    key("disk_free_limit.absolute", "50MB", "The free space below which one does", |it, value| {
        some(&mut it.alarms.disk.absolute, value.size(0..=u64::MAX).map(Limit::Bytes))
    }),
    key(
        "disk_free_limit.relative",
        "",
        "The same as a multiple of the machine's memory, unless that is set",
        |it, value| some(&mut it.alarms.disk.relative, share(value)),
    ),
    key(
        "message_interceptors.incoming.<name>.overwrite",
        "",
        "FerryMQ stamps no messages. `true` stops the start, since consumers would trust what a publisher wrote. `false` gets a warning",
        |_, value| match value.flag()? {
            true => Err(ValueError::Refused(NO_STAMPS)),
            false => Err(ValueError::Ignored("FerryMQ adds no headers to messages")),
        },
    ),
    key("cluster_name", "", "What the API calls this broker", |it, value| {
        some(&mut it.broker.cluster_name, value.name())
    }),
    key(
        "event_exchange.vhost",
        "",
        "The virtual host whose `amq.rabbitmq.event` hears the events of all others too",
        |it, value| some(&mut it.broker.event_vhost, value.name()),
    ),
];

pub(super) const LOGS: &[Key] = &[
    key(
        "log.console",
        "true",
        "Whether the log goes to standard error. If not, it goes to a file",
        |it, value| store(&mut it.log.has_console, value.flag()),
    ),
    key("log.file", "", "A file to append the log to, or `false`", |it, value| {
        let file = (!value.is("false")).then(|| value.path().map(|_| value.text.into()));
        some(&mut it.log.file_name, file.transpose())
    }),
    key(
        "log.dir",
        "",
        "The folder of that file, which is `ferrymq.log` unless named. If not set, `log` in the data folder",
        |it, value| some(&mut it.log.folder, value.path()),
    ),
    key(
        "log.default.level",
        "info",
        "`debug`, `info`, `warning`, `error` or `none`",
        |it, value| store(&mut it.log.level, level(value)),
    ),
    key("log.console.level", "", "The same, for the console alone", |it, value| {
        some(&mut it.log.console.level, level(value))
    }),
    key("log.file.level", "", "The same, for the file alone", |it, value| {
        some(&mut it.log.file.level, level(value))
    }),
    key(
        "log.console.formatter",
        "plaintext",
        "`json` writes an object on each line",
        |it, value| store(&mut it.log.console.is_json, is_json(value)),
    ),
    key("log.file.formatter", "plaintext", "The same, for the file", |it, value| {
        store(&mut it.log.file.is_json, is_json(value))
    }),
];

pub(super) fn finish(config: &mut Config, warnings: &mut Vec<String>) {
    let AlarmLimits { memory, disk } = mem::take(&mut config.alarms);
    for (family, AlarmLimit { absolute, relative }, limit) in [
        ("vm_memory_high_watermark", memory, &mut config.resource_limits.memory),
        ("disk_free_limit", disk, &mut config.resource_limits.disk_free),
    ] {
        if absolute.is_some() && relative.is_some() {
            warnings.push(format!("{family}.relative has no effect: {family}.absolute is set"));
        }
        *limit = absolute.or(relative).unwrap_or(*limit);
    }
}

fn share(value: &Value) -> Parsed<Limit> {
    let share = value.text.parse().ok().filter(|share| (0.0..=100.0).contains(share));
    share.map(Limit::ShareOfMemory).ok_or_else(|| expected("a number such as 0.6, with a point"))
}

fn level(value: &Value) -> Parsed<LevelFilter> {
    value.choice(&[
        ("debug", LevelFilter::DEBUG),
        ("info", LevelFilter::INFO),
        ("notice", LevelFilter::WARN),
        ("warning", LevelFilter::WARN),
        ("error", LevelFilter::ERROR),
        ("critical", LevelFilter::ERROR),
        ("alert", LevelFilter::ERROR),
        ("emergency", LevelFilter::ERROR),
        ("none", LevelFilter::OFF),
    ])
}

fn is_json(value: &Value) -> Parsed<bool> {
    value.choice(&[("plaintext", false), ("json", true)])
}
