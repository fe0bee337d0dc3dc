//! Open MQ's HTTP API. Its listeners have the keys of every HTTP service.

use std::time::Duration;

use ferrymq_openmq::UmsSettings;

use super::{Key, key, store};

pub(super) const KEYS: &[Key] = &[
    key(
        "ums.allow_origins.<name>",
        "",
        "An [origin](tls.md#allowed-origins) whose pages may call [UMS](ums.md), also as the stock `guest`. With none, any may call",
        |it, value| {
            it.ums.allowed_origins.push(value.origin()?);
            Ok(())
        },
    ),
    key(
        "ums.cache.duration",
        "420000",
        "Milliseconds without a request, after which a sid ends",
        |it, value| store(&mut it.ums.idle_time, value.milliseconds()),
    ),
    key(
        "ums.receive.timeout",
        "7000",
        "Milliseconds that a receive waits if it has no `timeout`, up to 60000",
        |it, value| {
            let millis = value.number(1..=UmsSettings::MAX_RECEIVE_TIME.as_millis() as u64);
            store(&mut it.ums.receive_time, millis.map(Duration::from_millis))
        },
    ),
];
