//! One family of TLS keys, such as `ssl_options.*`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use ferrymq_net::{ClientCertificates, TlsFiles, TlsSettings, TlsVersion};

use super::pattern::Rank;

#[derive(Debug, Default)]
pub(crate) struct TlsOptions {
    pub(super) certificate_file: Option<PathBuf>,
    pub(super) key_file: Option<PathBuf>,
    pub(super) key_password: Option<String>,
    pub(super) authority_file: Option<PathBuf>,
    pub(super) verifies_clients: bool,
    pub(super) needs_certificate: Option<bool>,
    pub(super) depth: Option<usize>,
    /// If the settings list any, those that FerryMQ has.
    pub(super) versions: Option<Vec<TlsVersion>>,
    pub(super) ciphers: BTreeMap<Rank, String>,
    pub(super) prefers_own_ciphers: bool,
    pub(super) forgets_sessions: bool,
}

impl TlsOptions {
    /// `family` is how the keys start.
    pub(crate) fn settings(&self, family: &str) -> Result<TlsSettings, String> {
        let certificate_file = (self.certificate_file.clone())
            .ok_or_else(|| format!("a TLS listener needs {family}.certfile"))?;
        let client_certificates = match (self.verifies_clients, self.needs_certificate) {
            (false, Some(true)) => {
                return Err(format!(
                    "{family}.fail_if_no_peer_cert needs {family}.verify = verify_peer"
                ));
            }
            (false, _) => ClientCertificates::NotAsked,
            (true, _) if self.authority_file.is_none() => {
                return Err(format!("{family}.verify = verify_peer needs {family}.cacertfile"));
            }
            (true, Some(false)) => ClientCertificates::Optional,
            (true, _) => ClientCertificates::Required,
        };
        let files = TlsFiles::Pem {
            key: self.key_file.clone().unwrap_or_else(|| certificate_file.clone()),
            certificate: certificate_file,
            authorities: self.authority_file.clone(),
        };
        let usual = TlsSettings::new(files, self.key_password.clone());
        Ok(TlsSettings {
            client_certificates,
            max_intermediates: self.depth,
            versions: self.versions.clone().unwrap_or(usual.versions.clone()),
            ciphers: self.ciphers.values().cloned().collect(),
            prefers_own_ciphers: self.prefers_own_ciphers,
            resumes_sessions: !self.forgets_sessions,
            ..usual
        })
    }
}
