//! The settings of a listener's TLS.

use super::files::TlsFiles;
use super::revocation::RevocationSettings;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TlsVersion {
    V1_2,
    V1_3,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ClientCertificates {
    NotAsked,
    Optional,
    Required,
}

#[derive(Clone)]
pub struct TlsSettings {
    pub files: TlsFiles,
    pub key_password: Option<String>,
    pub client_certificates: ClientCertificates,
    /// How many certificates may lie between a client's and its authority.
    pub max_intermediates: Option<usize>,
    pub revocation: Option<RevocationSettings>,
    pub versions: Vec<TlsVersion>,
    /// These are IANA's or OpenSSL's names, the most preferred first. An empty list stands for all.
    pub ciphers: Vec<String>,
    pub prefers_own_ciphers: bool,
    pub resumes_sessions: bool,
}

impl TlsSettings {
    /// Offers all versions and ciphers, and asks no client for a certificate.
    pub fn new(files: TlsFiles, key_password: Option<String>) -> Self {
        Self {
            files,
            key_password,
            client_certificates: ClientCertificates::NotAsked,
            max_intermediates: None,
            revocation: None,
            versions: vec![TlsVersion::V1_3, TlsVersion::V1_2],
            ciphers: Vec::new(),
            prefers_own_ciphers: false,
            resumes_sessions: true,
        }
    }
}
