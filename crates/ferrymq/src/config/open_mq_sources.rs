//! Where Open MQ's settings come from: `config.properties`, then the passfile, then standard
//! input, then `-D`.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use encoding_rs::WINDOWS_1252;

use super::properties::{self, Property};
use super::syntax::{Line, MAX_KEY_BYTES};
use super::{Environment, Findings};
use crate::text::{self, MAX_SETTINGS_BYTES};

/// How the key of a line ends that `imqusermgr encode` has obfuscated, after `{` and a salt.
const OBFUSCATED: &str = "4D5101F4}";
/// References may be nested this deep, and so cannot go round for ever.
const MAX_DEPTH: usize = 4;
const MAX_PATH_BYTES: usize = 4096;
const READ_AS_LATIN_1: &str = "the line is not ASCII, and is read as Latin-1, as in Java; if the file \
    is UTF-8, save it with a byte order mark, or write \\u escapes";

#[derive(clap::Args, Debug, Default, Clone)]
pub(crate) struct OpenMqSources {
    /// Open MQ's config.properties
    #[arg(long, value_name = "FILE")]
    pub properties: Option<PathBuf>,
    /// Open MQ's file of passwords, with imq.keystore.password
    #[arg(long, value_name = "FILE")]
    pub passfile: Option<PathBuf>,
    /// A setting, which beats those in files
    #[arg(short = 'D', value_name = "NAME=VALUE")]
    pub definitions: Vec<String>,
    #[arg(skip)]
    pub reads_stdin: bool,
    /// Whether GlassFish has started the broker.
    #[arg(skip)]
    pub is_managed: bool,
}

impl OpenMqSources {
    /// Adds to `lines`, which are RabbitMQ's. `folder` is that of `rabbitmq.conf`.
    pub(super) fn read(
        &self,
        lines: &mut Vec<Line>,
        folder: &Path,
        environment: &Environment,
        findings: &mut Findings,
    ) -> Result<()> {
        if let Some(path) = &self.properties {
            let found = read_file(path, findings)?;
            lines.extend(found.into_iter().map(|it| line(it, parent(path))));
            report_user_files(path, findings);
        }
        let end_of_files = lines.len();
        if self.reads_stdin {
            let found = read_file(Path::new("/dev/stdin"), findings)?;
            lines.extend(found.into_iter().map(|it| line(it, Path::new(""))));
        }
        for definition in &self.definitions {
            let (key, value) = definition.split_once('=').unwrap_or_default();
            ensure!((1..=MAX_KEY_BYTES).contains(&key.len()), "-D must be followed by name=value");
            lines.push(argument(key, value));
        }
        if self.passfile.is_none() && !lines.iter().any(|it| it.family() == "imq") {
            return Ok(());
        }
        let folder = self.properties.as_deref().map_or(folder, parent);
        let references = References { lines, folder, environment };
        let key_store = references.file("imq.keystore.file", "keystore")?;
        let is_enabled = (references.last("imq.passfile.enabled"))
            .is_some_and(|it| ["true", "on"].contains(&&*it.value.to_ascii_lowercase()));
        let passfile = match &self.passfile {
            None if is_enabled => Some(references.file("imq.passfile", "passfile")?),
            chosen => chosen.clone(),
        };
        if let Some(path) = passfile {
            let found = read_file(&path, findings)?
                .into_iter()
                .map(|it| Ok(line(reveal(it)?, parent(&path))));
            lines.splice(end_of_files..end_of_files, found.collect::<Result<Vec<_>>>()?);
        }
        // The whole path, which the keys then take as they would any other.
        lines.push(argument("imq.keystore.file.name", &key_store.to_string_lossy()));
        Ok(())
    }
}

fn parent(file: &Path) -> &Path {
    file.parent().unwrap_or(file)
}

fn read_file(path: &Path, findings: &mut Findings) -> Result<Vec<Property>> {
    // Java reads properties as Latin-1, and WINDOWS_1252 is what the web's standard has for that.
    let bytes = text::read_bytes(path, MAX_SETTINGS_BYTES)?;
    let (text, encoding, _) = WINDOWS_1252.decode(&bytes);
    findings.files.push(path.to_owned());
    let mut properties = properties::parse(&path.display().to_string(), &text, findings);
    // Open MQ's own default.properties has a comment that has lost its `#`.
    let is_stray = |it: &mut Property| it.value.is_empty() && it.key.starts_with('(');
    for stray in properties.extract_if(.., is_stray) {
        findings.warnings.push(format!("{}: the line has no value, and is left out", stray.place));
    }
    if encoding == WINDOWS_1252 {
        let ambiguous = properties.iter().filter(|it| !it.is_ascii);
        findings.warnings.extend(ambiguous.map(|it| format!("{}: {READ_AS_LATIN_1}", it.place)));
    }
    Ok(properties)
}

/// Java keeps the blanks at the end of a value, which only a password can have meant.
fn line(Property { place, key, mut value, .. }: Property, folder: &Path) -> Line {
    if !key.to_ascii_lowercase().ends_with("password") {
        value.truncate(value.trim_end().len());
    }
    Line { place, key, value, java_folder: Some(folder.to_owned()) }
}

fn argument(key: &str, value: &str) -> Line {
    let place = "the command line".to_owned();
    line(
        Property {
            place,
            key: key.to_owned(),
            value: value.to_owned(),
            is_ascii: value.is_ascii(),
        },
        Path::new(""),
    )
}

/// An obfuscated value is a check, a colon, and the password in base64.
fn reveal(property: Property) -> Result<Property> {
    let Some((key, _)) = property.key.strip_suffix(OBFUSCATED).and_then(|it| it.rsplit_once('{'))
    else {
        return Ok(property);
    };
    let encoded = property.value.split_once(':').map(|(_, encoded)| encoded.trim_end());
    let value = encoded.and_then(|it| String::from_utf8(BASE64_STANDARD.decode(it).ok()?).ok());
    let value = value.ok_or_else(|| {
        anyhow!("{}: the obfuscated password is damaged; write it in the clear", property.place)
    })?;
    Ok(Property { key: key.to_owned(), value, ..property })
}

/// An instance keeps these in `etc`, beside the `props` that holds its properties.
fn report_user_files(properties: &Path, findings: &mut Findings) {
    if !parent(properties).ends_with("props") {
        return;
    }
    for (name, verb) in [("passwd", "add_user"), ("accesscontrol.properties", "set_permissions")] {
        let path = parent(properties).with_file_name("etc").join(name);
        if path.exists() {
            findings.warnings.push(format!(
                "{} has no effect: FerryMQ has its own users and permissions; use `ferrymq {verb}`",
                path.display()
            ));
        }
    }
}

/// What `${name}` stands for in the place of a file.
struct References<'a> {
    lines: &'a [Line],
    /// Where `imq.etchome` is if nothing says.
    folder: &'a Path,
    environment: &'a Environment,
}

impl References<'_> {
    fn last(&self, key: &str) -> Option<&Line> {
        self.lines.iter().rfind(|it| it.key.eq_ignore_ascii_case(key))
    }

    /// The one that `<family>.dirpath` and `<family>.name` give.
    fn file(&self, family: &str, usual_name: &str) -> Result<PathBuf> {
        let [dirpath, name] = ["dirpath", "name"].map(|it| self.last(&format!("{family}.{it}")));
        let expand = |line: Option<&Line>, usual| {
            self.expand(line.map_or(usual, |it| &it.value), MAX_DEPTH).ok_or_else(|| {
                let (place, key) = line.map_or(("the settings", family), |it| (&it.place, &it.key));
                anyhow!("{place}: {key} has a ${{reference}} to a key that is not set")
            })
        };
        let start =
            dirpath.map_or(Path::new(""), |it| it.java_folder.as_deref().unwrap_or(self.folder));
        Ok(start.join(expand(dirpath, "${imq.etchome}")?).join(expand(name, usual_name)?))
    }

    fn expand(&self, mut text: &str, depth: usize) -> Option<String> {
        let mut whole = String::new();
        while let Some((before, rest)) = text.split_once("${") {
            let (name, after) = rest.split_once('}').filter(|_| whole.len() < MAX_PATH_BYTES)?;
            whole.extend([before, &self.expand(&self.value(name)?, depth.checked_sub(1)?)?]);
            text = after;
        }
        Some(whole + text)
    }

    fn value(&self, name: &str) -> Option<String> {
        let absolute = |path: &Path| {
            Some(std::path::absolute(Path::new(".").join(path)).ok()?.to_str()?.to_owned())
        };
        let home = |variable| match self.last(name) {
            Some(line) => {
                absolute(&line.java_folder.as_deref().unwrap_or(self.folder).join(&line.value))
            }
            None => absolute(Path::new(self.environment.get(variable)?)),
        };
        match (name, self.last(name)) {
            (_, Some(line)) if line.value.starts_with("${") => Some(line.value.clone()),
            ("imq.home", _) => home("IMQ_HOME"),
            ("imq.varhome", _) => home("IMQ_VARHOME"),
            ("imq.etchome", _) => (home("IMQ_ETCHOME"))
                .or_else(|| Some(self.value("imq.home")? + "/etc"))
                .or_else(|| absolute(self.folder)),
            (_, Some(line)) => Some(line.value.clone()),
            ("/", _) => Some("/".to_owned()),
            ("imq.instanceshome", _) => Some("${imq.varhome}/instances".to_owned()),
            ("imq.instancename", _) => Some(ferrymq_ctl::USUAL_INSTANCE.to_owned()),
            _ => None,
        }
    }
}
