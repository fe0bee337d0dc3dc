//! Mosquitto's database, which is read and then imported, and its ACL and password files. The
//! first byte of an input says which.

#![no_main]

use std::pin::pin;
use std::sync::Arc;
use std::task::Waker;

use ferrymq_access::{Acl, PasswordFile, Right};
use ferrymq_fuzz::{Machine, steps};
use ferrymq_message::{RoutingKey, topic};
use ferrymq_mqtt::mosquitto_db::{Database, ImportSettings, import};
use ferrymq_task::poll_once;

struct Settings;

impl ImportSettings for Settings {
    fn vhost(&self) -> &str {
        "/"
    }

    fn max_session_expiry(&self) -> u32 {
        u32::MAX
    }

    fn realm_of_port(&self, _: u16) -> Option<Arc<str>> {
        None
    }

    fn is_bridge(&self, client_id: &str) -> bool {
        client_id == "b"
    }
}

fn read_database(file: &[u8]) {
    let database = match Database::read(file) {
        Ok(database) => database,
        Err(damage) => return assert!(damage.offset < file.len()),
    };
    let mut machine = Machine::without_disk();
    let broker = machine.broker.clone();
    let mut importing = pin!(import(&broker, &database, &Settings));
    while poll_once(&mut importing, Waker::noop()).is_none() {
        machine.work().unwrap();
    }
    machine.work().unwrap();
}

/// Each word of the file is tried as a topic, a user name and a client id.
fn read_acl(text: &str) {
    let Ok(acl) = Acl::parse((1..).zip(text.lines())) else { return };
    for word in text.split_whitespace().take(20) {
        let client = acl.of(Some(word), Some(word));
        for topic in [Some(word), None] {
            client.check(Right::Read, RoutingKey { dotted: &topic::to_key(word), topic });
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| match input {
    [b'A', text @ ..] => read_acl(&String::from_utf8_lossy(text)),
    [b'P', text @ ..] => {
        let mut file = PasswordFile::default();
        _ = String::from_utf8_lossy(text).lines().try_for_each(|line| file.add_line(line));
    }
    _ => steps(input).into_iter().for_each(|(_, file)| read_database(&file)),
});
