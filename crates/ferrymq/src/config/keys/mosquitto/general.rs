//! Mosquitto's keys that count for the whole broker.

use std::mem;
use std::time::Duration;

use tracing::level_filters::LevelFilter;

use super::values::{flag, input, limit, output, period, split};
use crate::config::Config;
use crate::config::keys::{Key, key, some, store};
use crate::config::value::{Parsed, Value, ValueError, expected};

/// What MQTT's length field can say, which is all that limits a message in Mosquitto.
pub(super) const MAX_BODY_BYTES: u32 = 256 << 20;

pub(super) const MESSAGES: &[Key] = &[
    key(
        "{persistence,retained_persistence}",
        "",
        "With `true`, the first start [imports `mosquitto.db`](moving-from-mosquitto.md#your-data). `false` gets a warning",
        |it, value| {
            it.mosquitto.has_persistence = flag(value)?;
            let is_stored =
                ValueError::Ignored("FerryMQ always stores sessions and retained messages");
            it.mosquitto.has_persistence.then_some(()).ok_or(is_stored)
        },
    ),
    key(
        "persistence_location",
        "",
        "The folder of that file. The data folder is `ferrymq` in there, unless `--data-dir` names another",
        |it, value| store(&mut it.mosquitto.persistence_location, Ok(input(value).ok())),
    ),
    key("persistence_file", "", "Its name, if not `mosquitto.db`", |it, value| {
        some(&mut it.mosquitto.persistence_file, output(value))
    }),
    key(
        "persistent_client_expiration",
        "",
        "A limit on how long a session outlives its connection, such as `14d`. The units are `s`, `h`, `d`, `w`, `m` and `y`",
        |it, value| store(&mut it.mqtt.max_session_expiry, period(value)),
    ),
    key(
        "max_queued_messages",
        "0",
        "How many messages may [wait in a session's queue](moving-from-mosquitto.md#what-is-different). 0 is all",
        |it, value| store(&mut it.mosquitto.max_queued_messages, limit(value)),
    ),
    key("max_queued_bytes", "0", "The same for the size of their bodies", |it, value| {
        store(&mut it.mosquitto.max_queued_bytes, limit(value))
    }),
    key(
        "max_inflight_messages",
        "20",
        "How many deliveries a client may have unacknowledged. 0 leaves that to the client",
        |it, value| {
            store(
                &mut it.mqtt.prefetch,
                limit(value).map(|it| it.map_or(0, |it| it.try_into().unwrap_or(u16::MAX))),
            )
        },
    ),
    key("message_size_limit", "0", "The longest body, in bytes. 0 is 256 MiB", |it, value| {
        store(
            &mut it.broker.max_message_size,
            limit(value).map(|it| it.unwrap_or(u32::MAX).min(MAX_BODY_BYTES)),
        )
    }),
    key("max_packet_size", "0", "The largest packet, in bytes. 0 is no limit", |it, value| {
        store(&mut it.mqtt.max_packet_size, limit(value).map(|it| it.map(|it| it as usize)))
    }),
    key(
        "max_keepalive",
        "0",
        "A [cap on keep-alive](mqtt.md#connecting), in seconds. 0 and 65535 are none",
        |it, value| {
            store(&mut it.mqtt.max_keep_alive, value.number(0..=u16::MAX).map(|it| it % u16::MAX))
        },
    ),
    key(
        "retain_available",
        "true",
        "With `false`, a client that publishes a retained message is disconnected",
        |it, value| store(&mut it.mqtt.allows_retain, flag(value)),
    ),
    key(
        "sys_interval",
        "10",
        "After how many seconds [`$SYS`](mqtt.md#sys) has new figures. 0 is no figures",
        |it, value| {
            let seconds = limit(value).map(|it| it.map(|it| Duration::from_secs(it.into())));
            store(&mut it.broker.sys_interval, seconds)
        },
    ),
];

pub(super) const PROCESS: &[Key] = &[
    key(
        "user",
        "",
        "The user that a broker which root has started becomes. If not set, `mosquitto` if that user owns `persistence_location`",
        |it, value| some(&mut it.mosquitto.user, value.name()),
    ),
    key("pid_file", "", "A file that has the process's id while it runs", |it, value| {
        store(&mut it.mosquitto.pid_file, Ok(output(value).ok()))
    }),
    key(
        "log_dest",
        "",
        "`stderr`, `stdout`, which is standard error too, `file` and a path, or `none`. There may be several. Any other gets a warning",
        log_destination,
    ),
    key(
        "log_type",
        "",
        "The most verbose one sets the level: `error`, `warning`, `notice` and `information`, or `debug` and `all`",
        |it, value| {
            let level = value.choice(&[
                ("none", LevelFilter::OFF),
                ("error", LevelFilter::ERROR),
                ("warning", LevelFilter::WARN),
                ("notice", LevelFilter::INFO),
                ("information", LevelFilter::INFO),
                ("subscribe", LevelFilter::INFO),
                ("unsubscribe", LevelFilter::INFO),
                ("websockets", LevelFilter::INFO),
                ("internal", LevelFilter::DEBUG),
                ("debug", LevelFilter::DEBUG),
                ("all", LevelFilter::DEBUG),
            ])?;
            it.mosquitto.log_level = it.mosquitto.log_level.max(Some(level));
            store(&mut it.log.level, Ok(it.mosquitto.log_level.unwrap_or(level)))
        },
    ),
    key(
        "connection_messages",
        "true",
        "Whether the log tells of each client that comes and goes",
        |it, value| store(&mut it.broker.logs_connections, flag(value)),
    ),
];

fn log_destination(config: &mut Config, value: &Value) -> Parsed<()> {
    let [kind, path] = split(value);
    if ["syslog", "topic", "dlt", "android"].iter().any(|it| kind.is(it)) {
        return Err(ValueError::Ignored("the log goes to standard error or a file"));
    }
    let log = &mut config.log;
    if kind.is("none") || !mem::replace(&mut config.mosquitto.has_log_dest, true) {
        (log.has_console, log.file_name) = (false, Some(None));
    }
    if kind.is("file") {
        let path = std::path::absolute(output(&path)?).map_err(|_| expected("a path"))?;
        log.file_name = Some(Some(path));
    } else if kind.is("stderr") || kind.is("stdout") {
        log.has_console = true;
    } else if !kind.is("none") {
        return Err(expected("stderr, stdout, none, or file and a path"));
    }
    Ok(())
}

pub(super) fn finish(config: &mut Config) {
    if config.mosquitto.is_verbose {
        (config.log.level, config.log.has_console) = (LevelFilter::DEBUG, true);
    }
    // Whoever names a user in FerryMQ's own file wants it made.
    let is_named = |family| config.families.contains(family);
    config.broker.seeds_defaults = is_named("default_pass") && config.definitions.path.is_none();
    config.log.is_reloaded_on_hangup = true;
}
