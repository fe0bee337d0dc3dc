//! A server's key and certificates, as read from files and as decoded.

use std::path::PathBuf;

use rustls::pki_types::{CertificateDer, PrivateKeyDer};

pub(super) type Certificates = Vec<CertificateDer<'static>>;

/// A file as it was read.
#[derive(Clone, PartialEq)]
pub(super) struct Snapshot {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
}

pub(super) struct Credentials {
    pub chain: Certificates,
    pub authorities: Certificates,
    pub key: PrivateKeyDer<'static>,
}
