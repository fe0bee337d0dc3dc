//! How the broker verifies a server that it dials, and what it shows to that.

use std::path::PathBuf;
use std::sync::Arc;

use ferrymq_http_client::tls::{self, ClientConfig, Identity, Trust, load_authorities};

use super::credentials::Certificates;
use super::files::{read, read_authorities};
use super::pem_files;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Verification {
    #[default]
    Full,
    /// The certificate has to be from a trusted authority, and may be for any name.
    AnyName,
    Off,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ClientTls {
    pub verification: Verification,
    pub authority_file: Option<PathBuf>,
    pub authority_folder: Option<PathBuf>,
    /// The system's authorities count if this is set, or if no other is named.
    pub trusts_system: bool,
    pub certificate_file: Option<PathBuf>,
    /// Without this, the key is in the certificate's file.
    pub key_file: Option<PathBuf>,
    pub key_password: Option<String>,
    /// This is `None` unless the settings list versions.
    pub offers_tls_1_2: Option<bool>,
    pub alpn: Option<String>,
}

impl ClientTls {
    /// Reads the files. `authority_key` is the setting that names the file of authorities.
    pub fn config(&self, authority_key: &str) -> Result<Arc<ClientConfig>, String> {
        let trust = match self.verification {
            Verification::Full => Trust::Authorities(self.authorities(authority_key)?),
            Verification::AnyName => Trust::AnyName(self.authorities(authority_key)?),
            Verification::Off => Trust::Anybody,
        };
        let config = tls::config(trust, self.identity()?, self.offers_tls_1_2.unwrap_or(true));
        let mut config =
            config.map_err(|error| format!("cannot use the client's certificate: {error}"))?;
        Arc::make_mut(&mut config).alpn_protocols.extend(self.alpn.clone().map(String::into_bytes));
        Ok(config)
    }

    fn authorities(&self, key: &str) -> Result<Certificates, String> {
        let mut all = Vec::new();
        if let Some(file) = &self.authority_file {
            all.extend(load_authorities(Some(file), key)?);
        }
        if let Some(joined) = read_authorities(self.authority_folder.as_slice())? {
            all.extend(pem_files::certificates(&joined)?);
        }
        if self.trusts_system || all.is_empty() {
            all.extend(load_authorities(None, key)?);
        }
        Ok(all)
    }

    fn identity(&self) -> Result<Option<Identity>, String> {
        let Some(certificate) = &self.certificate_file else { return Ok(None) };
        let chain = pem_files::certificates(&read(certificate)?)?;
        let key_file = read(self.key_file.as_ref().unwrap_or(certificate))?;
        Ok(Some(Identity { chain, key: pem_files::key(&key_file, self.key_password.as_deref())? }))
    }
}
