//! The lines of `mosquitto.conf`, and of the files that it includes.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Findings;
use super::syntax::{Line, MAX_KEY_BYTES};
use crate::text::{self, MAX_SETTINGS_BYTES, NOT_UTF8};

/// This file beside `mosquitto.conf` has FerryMQ's other settings, which Mosquitto would refuse.
pub(super) const OWN_FILE: &str = "ferrymq.conf";
const MAX_LISTENERS: usize = 1000;

pub(super) struct MosquittoLine {
    pub line: Line,
    /// How many `listener` lines there were up to the one that it stands under, or else zero.
    pub listener: usize,
}

/// Whether a file of settings is Mosquitto's, by its first setting or else by its name. `is_key`
/// knows Mosquitto's keys.
pub(super) fn is_mosquitto(path: &Path, is_key: impl Fn(&str) -> bool) -> bool {
    // A pipe could not be read again.
    let text = path.is_file().then(|| text::read(path, MAX_SETTINGS_BYTES).ok()).flatten();
    let first = text.iter().flat_map(|it| text::lines(it)).find_map(|(_, line)| split(line));
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    match first {
        Some((key, value)) if key.contains('=') || value.starts_with('=') => false,
        first => name.contains("mosquitto") || first.is_some_and(|(key, _)| is_key(key)),
    }
}

pub(super) fn read(main: &Path, findings: &mut Findings) -> Result<Vec<MosquittoLine>> {
    let mut reader = Reader { main, lines: Vec::new(), listeners: 0, findings };
    reader.read_file(main)?;
    Ok(reader.lines)
}

/// Mosquitto starts a relative path at the working folder. What is not there is looked for in
/// `folder`, beside the main file.
pub(super) fn existing_path(written: &str, folder: &Path) -> PathBuf {
    let beside = folder.join(written);
    if !Path::new(written).exists() && beside.exists() { beside } else { written.into() }
}

struct Reader<'a> {
    main: &'a Path,
    lines: Vec<MosquittoLine>,
    listeners: usize,
    findings: &'a mut Findings,
}

impl Reader<'_> {
    /// As in Mosquitto, each file starts under no listener, and only the main one includes others.
    fn read_file(&mut self, path: &Path) -> Result<()> {
        let text = text::read(path, MAX_SETTINGS_BYTES)?;
        self.findings.files.push(path.to_owned());
        let mut listener = 0;
        for (number, line) in text::lines(&text) {
            let Some((key, value)) = split(line) else { continue };
            let place = format!("{}:{number}", path.display());
            let lower = key.to_ascii_lowercase();
            if let Err(problem) = self.check(&lower, value) {
                self.findings.problems.push(format!("{place}: {problem}"));
                continue;
            }
            match &*lower {
                "include_dir" if path == self.main => self.include(value, &place)?,
                "include_dir" => self.findings.warnings.push(format!(
                    "{place}: include_dir has no effect: it counts only in the main file"
                )),
                // These belong to a plugin, whose own line stops the start.
                _ if lower.starts_with("auth_opt_") || lower.starts_with("plugin_opt_") => {}
                _ => {
                    if lower == "listener" {
                        self.listeners += 1;
                        listener = self.listeners;
                    }
                    let (key, value) = (key.to_owned(), value.to_owned());
                    let line = Line { place, key, value, java_folder: None };
                    self.lines.push(MosquittoLine { line, listener });
                }
            }
        }
        Ok(())
    }

    fn check(&self, key: &str, value: &str) -> Result<(), String> {
        if [key, value].iter().any(|it| it.contains([char::REPLACEMENT_CHARACTER, '\0'])) {
            Err(NOT_UTF8.to_owned())
        } else if key.contains('=') || value.starts_with('=') {
            Err(format!("Mosquitto's lines have no =; FerryMQ's own settings go into {OWN_FILE}"))
        } else if key.len() > MAX_KEY_BYTES {
            Err("expected a key, a space and a value".to_owned())
        } else if key == "listener" && self.listeners == MAX_LISTENERS {
            Err(format!("there may be {MAX_LISTENERS} listeners"))
        } else {
            Ok(())
        }
    }

    fn include(&mut self, written: &str, place: &str) -> Result<()> {
        let folder = existing_path(written, self.main.parent().unwrap_or(self.main));
        let mut files = match text::files_in(&folder, Some("conf")) {
            Ok(files) => files,
            Err(error) => {
                self.findings.problems.push(format!("{place}: {error:#}"));
                return Ok(());
            }
        };
        let main = self.main.canonicalize().ok();
        files.retain(|it| !it.ends_with(OWN_FILE) && it.canonicalize().ok() != main);
        // Mosquitto sorts 00.conf, 01.conf, A.conf, a.conf, B.conf.
        files.sort_by_cached_key(|it| (it.to_string_lossy().to_lowercase(), it.clone()));
        files.iter().try_for_each(|file| self.read_file(file))
    }
}

/// The key and the value, unless the line has none. A `#` after a blank starts a comment, except in
/// a bridge's topic or password.
fn split(line: &str) -> Option<(&str, &str)> {
    const KEYS_WITH_HASH: [&str; 3] = ["topic", "password", "remote_password"];
    let line = Some(line.trim()).filter(|it| !it.is_empty() && !it.starts_with('#'))?;
    let (key, rest) = line.split_at(line.find(char::is_whitespace).unwrap_or(line.len()));
    let has_comments = !KEYS_WITH_HASH.iter().any(|it| key.eq_ignore_ascii_case(it));
    let is_comment =
        |(at, _): &(usize, &str)| has_comments && rest[..*at].ends_with(char::is_whitespace);
    let end = rest.match_indices('#').find(is_comment).map_or(rest.len(), |(at, _)| at);
    Some((key, rest[..end].trim()))
}
