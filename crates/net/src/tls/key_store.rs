//! Java's key stores, JKS and PKCS #12. One password opens the store and its key.

use std::collections::BTreeMap;

use p12_keystore::error::Error as Pkcs12Error;
use p12_keystore::{KeyStoreEntry, Pkcs12ImportPolicy};
use rustls::pki_types::PrivatePkcs8KeyDer;
use sha1::{Digest, Sha1};

use super::credentials::{Certificates, Credentials};

/// What Open MQ's `imqkeytool` calls its key.
const USUAL_ALIAS: &str = "imq";
const WRONG_PASSWORD: &str = "the password does not open it, or it is damaged";

#[derive(Default)]
struct Entries {
    /// For each alias, this has the key as PKCS #8 if the password opens it, and its chain.
    keys: BTreeMap<String, (Option<Vec<u8>>, Certificates)>,
    trusted: Certificates,
}

pub(super) fn open(bytes: &[u8], password: &str) -> Result<Credentials, String> {
    let Entries { mut keys, trusted: mut authorities } = match bytes {
        [0xfe, 0xed, 0xfe, 0xed, ..] => read_jks(bytes, password)?,
        [0x30, ..] => read_pkcs12(bytes, password)?,
        _ => return Err("it is not a JKS or PKCS #12 key store".to_owned()),
    };
    authorities.extend(keys.values().filter_map(|(_, chain)| chain.first().cloned()));
    let (alias, (key, chain)) = (keys.remove_entry(USUAL_ALIAS).or_else(|| keys.pop_first()))
        .ok_or("it holds no private key; `keytool -genkeypair` makes one")?;
    let key = key.ok_or_else(|| {
        format!("its key {alias:?} has a password of its own; `keytool -keypasswd` changes that")
    })?;
    Ok(Credentials { chain, authorities, key: PrivatePkcs8KeyDer::from(key).into() })
}

fn read_jks(bytes: &[u8], password: &str) -> Result<Entries, String> {
    // The library takes a byte for each character.
    let password: Result<Vec<u8>, _> = password.chars().map(u8::try_from).collect();
    let password = password.map_err(|_| "the password of a JKS store must be in Latin-1")?;
    // The library checks this last, after it has allocated what a damaged length asks for.
    let (body, digest) = bytes.split_last_chunk::<20>().ok_or(WRONG_PASSWORD)?;
    let wide: Vec<_> = password.iter().flat_map(|byte| [0, *byte]).collect();
    if Sha1::digest([&wide[..], b"Mighty Aphrodite", body].concat())[..] != digest[..] {
        return Err(WRONG_PASSWORD.to_owned());
    }
    let mut store = jks::KeyStore::new();
    let mut entries = Entries::default();
    store.load(bytes, &password).map_err(|error| error.to_string())?;
    for alias in store.aliases() {
        if let Ok(entry) = store.get_trusted_certificate_entry(&alias) {
            entries.trusted.push(entry.certificate.content.into());
        } else if let Ok(chain) = store.get_private_key_entry_certificate_chain(&alias) {
            let key = store.get_private_key_entry(&alias, &password).ok().map(|it| it.private_key);
            entries
                .keys
                .insert(alias, (key, chain.into_iter().map(|it| it.content.into()).collect()));
        }
    }
    Ok(entries)
}

fn read_pkcs12(bytes: &[u8], password: &str) -> Result<Entries, String> {
    let store = p12_keystore::KeyStore::from_pkcs12(bytes, password, Pkcs12ImportPolicy::Strict);
    let store = store.map_err(|error| match error {
        Pkcs12Error::MacError(_) => WRONG_PASSWORD.to_owned(),
        other => format!("it cannot be read as PKCS #12: {other}"),
    })?;
    let der = |certificate: &p12_keystore::Certificate| certificate.as_der().to_vec().into();
    let mut entries = Entries::default();
    for (alias, entry) in store.entries() {
        match entry {
            KeyStoreEntry::PrivateKeyChain(it) => {
                let key = it.key().as_der().to_vec();
                let chain = it.certs().iter().map(der);
                entries.keys.insert(alias.clone(), (Some(key), chain.collect()));
            }
            KeyStoreEntry::Certificate(it) => entries.trusted.push(der(it)),
            KeyStoreEntry::Secret(_) => {}
        }
    }
    Ok(entries)
}
