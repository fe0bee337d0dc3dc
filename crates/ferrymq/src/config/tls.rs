//! One family of TLS keys, such as `ssl_options.*`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use ferrymq_net::{
    ClientCertificates, RevocationCheck, RevocationSettings, TlsFiles, TlsSettings, TlsVersion,
};

use super::pattern::Rank;

const CRL_TIMEOUT: Duration = Duration::from_secs(5);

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
    pub(super) crl_check: Option<RevocationCheck>,
    pub(super) crl_sources: BTreeMap<String, CrlSource>,
}

/// Its keys come on lines of their own.
#[derive(Debug, Default)]
pub(super) struct CrlSource {
    pub is_http: Option<bool>,
    pub path: Option<PathBuf>,
    pub timeout: Option<Duration>,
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
            authorities: Vec::from_iter(self.authority_file.clone()),
        };
        let usual = TlsSettings::new(files, self.key_password.clone());
        Ok(TlsSettings {
            client_certificates,
            max_intermediates: self.depth,
            revocation: self.crl_check.map(|check| self.revocation(check, family)).transpose()?,
            versions: self.versions.clone().unwrap_or(usual.versions.clone()),
            ciphers: self.ciphers.values().cloned().collect(),
            prefers_own_ciphers: self.prefers_own_ciphers,
            resumes_sessions: !self.forgets_sessions,
            ..usual
        })
    }

    fn revocation(
        &self,
        check: RevocationCheck,
        family: &str,
    ) -> Result<RevocationSettings, String> {
        let http_timeout = self.crl_sources.is_empty().then_some(CRL_TIMEOUT);
        let mut settings = RevocationSettings { check, folders: Vec::new(), http_timeout };
        for (label, source) in &self.crl_sources {
            match source {
                CrlSource { is_http: Some(true), path: None, timeout } => {
                    settings.http_timeout = Some(timeout.unwrap_or(CRL_TIMEOUT));
                }
                CrlSource { is_http: Some(false), path: Some(path), timeout: None } => {
                    settings.folders.push(path.clone());
                }
                _ => {
                    return Err(format!(
                        "{family}.crl_sources.{label} must be dir with a .path, or http with at most a .timeout"
                    ));
                }
            }
        }
        Ok(settings)
    }
}
