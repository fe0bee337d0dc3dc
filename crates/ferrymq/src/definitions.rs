//! `load_definitions`: the files that are imported at each start.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Error, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use ferrymq_access::Principal;
use ferrymq_api::ImportReport;
use ferrymq_broker::{Broker, Settings};
use ferrymq_message::Value;
use sha2::{Digest, Sha256};

use crate::text;

const MAX_FILE_BYTES: u64 = 256 << 20;

/// The global parameter that holds the digest of the last import, under RabbitMQ's name.
const DIGEST_PARAMETER: &str = "imported_definition_hash_value";

#[derive(Debug, Default)]
pub(crate) struct DefinitionsSettings {
    /// A file or a folder.
    pub path: Option<PathBuf>,
    pub skips_if_unchanged: bool,
}

#[derive(Default)]
pub(crate) struct Definitions {
    /// Each is well-formed JSON.
    files: Vec<(PathBuf, Vec<u8>)>,
    /// The digest of all files, if they are to be imported only once.
    digest: Option<String>,
}

impl Definitions {
    pub(crate) fn read(settings: &DefinitionsSettings) -> Result<Self> {
        let Some(path) = &settings.path else { return Ok(Self::default()) };
        let paths =
            if path.is_dir() { text::files_in(path, Some("json"))? } else { vec![path.to_owned()] };
        // With no default user either, nobody could log in.
        ensure!(!paths.is_empty(), "load_definitions: {} has no .json file", path.display());
        let read = |path: PathBuf| {
            let json = text::read_bytes(&path, MAX_FILE_BYTES)?;
            ferrymq_management::parse_json::<serde::de::IgnoredAny>(&json)
                .map_err(|cause| anyhow!("{} is not JSON: {cause}", path.display()))?;
            Ok((path, json))
        };
        let files: Vec<_> =
            paths.into_iter().map(read).collect::<Result<_>>().context("load_definitions")?;
        let digest = settings.skips_if_unchanged.then(|| digest(&files));
        Ok(Self { files, digest })
    }

    /// Tries the import as on a new data folder, and returns its warnings.
    pub(crate) fn check(self, settings: &Settings) -> Result<Vec<String>> {
        let broker =
            ferrymq_management::broker_for_dry_run(settings.clone()).map_err(Error::msg)?;
        let runtime = tokio::runtime::Builder::new_current_thread().build()?;
        let mut warnings = Vec::new();
        for (file, report) in runtime.block_on(import_files(self.files, &broker))? {
            warnings.extend(report.warnings.iter().map(|it| format!("{}: {it}", file.display())));
        }
        Ok(warnings)
    }

    pub(crate) async fn import(self, broker: &Arc<Broker>) -> Result<()> {
        let last =
            broker.catalog.parameter(DIGEST_PARAMETER, |value| value.as_str().map(str::to_owned));
        if self.digest.is_some() && self.digest == last {
            tracing::info!("the definitions have not changed, and are not imported again");
            return Ok(());
        }
        for (file, report) in import_files(self.files, broker).await? {
            for warning in &report.warnings {
                tracing::warn!(?file, ?warning, "left out a definition");
            }
            tracing::info!(?file, outcome = ?report.to_string(), "imported definitions");
        }
        // The digest is logged last, so an import that a crash cuts short is made again.
        if let Some(digest) = &self.digest {
            let administration = broker.administer(&Principal::operator())?;
            administration.set_parameter(DIGEST_PARAMETER, Some(Value::text(digest))).await?;
        }
        Ok(())
    }
}

async fn import_files(
    files: Vec<(PathBuf, Vec<u8>)>,
    broker: &Arc<Broker>,
) -> Result<Vec<(PathBuf, ImportReport)>> {
    let mut reports = Vec::new();
    for (file, json) in files {
        let report = ferrymq_management::import_definitions(broker, json)
            .await
            .map_err(|cause| anyhow!("cannot import {}: {cause}", file.display()))?;
        reports.push((file, report));
    }
    Ok(reports)
}

fn digest(files: &[(PathBuf, Vec<u8>)]) -> String {
    let mut digest = Sha256::new();
    for (_, json) in files {
        digest.update(json);
    }
    BASE64_STANDARD.encode(digest.finalize())
}
