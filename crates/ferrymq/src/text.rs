//! Text that people wrote.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

/// The size that a file of settings or plugins may have.
pub(crate) const MAX_SETTINGS_BYTES: u64 = 4 << 20;
pub(crate) const NOT_UTF8: &str = "the line is not UTF-8 text; save the file as UTF-8";

/// Reads UTF-8, or what a byte order mark says. A byte that is neither becomes U+FFFD, which does no
/// harm in a comment.
pub(crate) fn read(path: &Path, max_bytes: u64) -> Result<String> {
    Ok(encoding_rs::UTF_8.decode(&read_bytes(path, max_bytes)?).0.into_owned())
}

/// As [`read`], for a text whose values may span lines. Each line then ends in a line feed.
pub(crate) fn read_with_line_feeds(path: &Path, max_bytes: u64) -> Result<String> {
    Ok(lines(&read(path, max_bytes)?).map(|(_, line)| line).collect::<Vec<_>>().join("\n"))
}

pub(crate) fn read_bytes(path: &Path, max_bytes: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(max_bytes + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() as u64 <= max_bytes, "{} is over {} MiB", path.display(), max_bytes >> 20);
    Ok(bytes)
}

/// A file that cannot be looked at counts as there, so that reading it fails and says why.
pub(crate) fn is_there(path: &Path) -> bool {
    path.try_exists().unwrap_or(true)
}

/// The lines are numbered from 1, whichever way they end.
pub(crate) fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines().flat_map(|line| line.split('\r')))
}

/// The files of a folder in the order of their names, without hidden ones. With no `extension`,
/// any will do.
pub(crate) fn files_in(folder: &Path, extension: Option<&str>) -> Result<Vec<PathBuf>> {
    let paths = folder.read_dir().and_then(|entries| entries.map(|it| Ok(it?.path())).collect());
    let mut paths: Vec<_> = paths.with_context(|| format!("cannot read {}", folder.display()))?;
    paths.retain(|path| {
        let ends_in = |wanted| path.extension().is_some_and(|it| it.eq_ignore_ascii_case(wanted));
        extension.is_none_or(ends_in)
            && !path.is_dir()
            && !path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"."))
    });
    paths.sort();
    Ok(paths)
}

/// Finds the word that is most like `typed`, and the number of edits between the two.
pub(crate) fn nearest<T: AsRef<str>>(
    typed: &str,
    known: impl IntoIterator<Item = T>,
) -> Option<(T, usize)> {
    let typed = typed.to_lowercase();
    let measure = |known: T| {
        let distance = strsim::osa_distance(&typed, &known.as_ref().to_lowercase());
        (known, distance)
    };
    known.into_iter().map(measure).min_by_key(|(_, distance)| *distance)
}
