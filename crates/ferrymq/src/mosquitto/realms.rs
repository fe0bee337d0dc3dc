//! Reading the password files and the ACL files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use ferrymq_access::{Acl, PasswordFile, Realm, Realms};

use crate::config::Config;
use crate::text;

/// That is some two million users or rules.
const MAX_FILE_BYTES: u64 = 256 << 20;

/// The realms of the settings, if those are Mosquitto's. An ACL that is the same as in `previous`
/// is shared with that, so that subscribers can see at once that it has not changed.
pub(crate) fn read(config: &Config, previous: Option<&Realms>) -> Result<Option<Arc<Realms>>> {
    if !config.mosquitto.is_on {
        return Ok(None);
    }
    let known_acls = || previous.iter().flat_map(|it| it.by_name.values()).flat_map(|it| &it.acl);
    let read_acl = |path: &Path| {
        let acl = Arc::new(read_acl(path)?);
        Ok(known_acls().map(|(_, it)| it).find(|it| **it == acl).cloned().unwrap_or(acl))
    };
    let (mut passwords, mut acls) = (BTreeMap::new(), BTreeMap::new());
    let mut by_name = BTreeMap::new();
    for (name, security) in config.mosquitto.realms() {
        let realm = Realm {
            allows_anonymous: security.allow_anonymous == Some(true),
            passwords: read_once(security.password_file, &mut passwords, read_passwords)?,
            acl: read_once(security.acl_file, &mut acls, read_acl)?,
        };
        by_name.insert(name, realm);
    }
    Ok(Some(Arc::new(Realms { vhost: config.mqtt.vhost.as_str().into(), by_name })))
}

/// What each file holds, for the log.
pub(crate) fn describe(realms: &Realms) -> String {
    let mut files = BTreeMap::new();
    for Realm { passwords, acl, .. } in realms.by_name.values() {
        files.extend(passwords.iter().map(|(path, it)| (path, ("users", it.users().len()))));
        files.extend(acl.iter().map(|(path, it)| (path, ("rules", it.rule_count()))));
    }
    let parts =
        files.iter().map(|(path, (what, count))| format!("{} ({what}: {count})", path.display()));
    if files.is_empty() { "none".to_owned() } else { parts.collect::<Vec<_>>().join(", ") }
}

fn read_once<T>(
    path: Option<PathBuf>,
    known: &mut BTreeMap<PathBuf, Arc<T>>,
    read: impl FnOnce(&Path) -> Result<Arc<T>>,
) -> Result<Option<(PathBuf, Arc<T>)>> {
    let Some(path) = path else { return Ok(None) };
    if !known.contains_key(&path) {
        known.insert(path.clone(), read(&path)?);
    }
    Ok(Some((path.clone(), known[&path].clone())))
}

fn read_passwords(path: &Path) -> Result<Arc<PasswordFile>> {
    let mut file = PasswordFile::default();
    for (number, line) in text::lines(&read_text(path)?) {
        file.add_line(line).map_err(|cause| anyhow!("{}:{number}: {cause}", path.display()))?;
    }
    Ok(Arc::new(file))
}

fn read_acl(path: &Path) -> Result<Acl> {
    Acl::parse(text::lines(&read_text(path)?))
        .map_err(|(number, cause)| anyhow!("{}:{number}: {cause}", path.display()))
}

/// A name in another encoding would match nothing, and so a rule that denies would not hold.
fn read_text(path: &Path) -> Result<String> {
    let text = text::read(path, MAX_FILE_BYTES)?;
    let is_garbled = |line: &str| {
        !line.trim_start().starts_with('#') && line.contains([char::REPLACEMENT_CHARACTER, '\0'])
    };
    if let Some((number, _)) = text::lines(&text).find(|(_, line)| is_garbled(line)) {
        bail!("{}:{number}: {}", path.display(), text::NOT_UTF8);
    }
    Ok(text)
}
