//! What people write or keep in files: settings, plugins, Java's properties and key stores, and
//! selectors. The first byte of an input says which.

#![no_main]

use std::fs;
use std::sync::LazyLock;

use ferrymq_fuzz::{select, steps};
use ferrymq_net::{TlsFiles, TlsServer, TlsSettings};
use sha1::{Digest, Sha1};
use tempfile::TempDir;

const SETTINGS: [&str; 6] = [
    "rabbitmq.conf",
    "enabled_plugins",
    "config.properties",
    "passfile",
    "advanced.config",
    "rabbitmq-env.conf",
];
const JKS_MAGIC: &[u8] = b"\xfe\xed\xfe\xed";

static FOLDER: LazyLock<TempDir> = LazyLock::new(|| {
    let folder = TempDir::new().unwrap();
    SETTINGS.iter().for_each(|name| fs::write(folder.path().join(name), "").unwrap());
    folder
});

fn read_settings(name: &str, text: &[u8]) {
    let path = FOLDER.path().join(name);
    fs::write(&path, text).unwrap();
    _ = ferrymq::read_settings(FOLDER.path());
    fs::write(path, "").unwrap();
}

/// With the password `p`, whose digest a JKS store gets here.
fn open_key_store(mut bytes: Vec<u8>) {
    if bytes.starts_with(JKS_MAGIC) {
        bytes.extend(Sha1::digest([b"\0pMighty Aphrodite", &bytes[..]].concat()));
    }
    let path = FOLDER.path().join("keystore");
    fs::write(&path, bytes).unwrap();
    _ = TlsServer::load(TlsSettings::new(TlsFiles::KeyStore(path), Some("p".to_owned())));
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| match input {
    [kind @ b'0'..=b'5', text @ ..] => read_settings(SETTINGS[usize::from(kind - b'0')], text),
    [b'6', ..] => steps(input).into_iter().for_each(|(_, bytes)| open_key_store(bytes)),
    [_, text @ ..] => select(text),
    [] => {}
});
