//! An authority, as far as its signatures need it.

use rustls::crypto::aws_lc_rs;
use x509_parser::prelude::X509Certificate;

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Issuer {
    pub name: Vec<u8>,
    key: Vec<u8>,
}

impl Issuer {
    pub(super) fn of(certificate: &X509Certificate) -> Self {
        let key = certificate.public_key().subject_public_key.data.to_vec();
        Self { name: certificate.subject().as_raw().to_vec(), key }
    }

    /// Each algorithm that TLS takes is tried. One for another kind of key fails at once.
    pub(super) fn has_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        let algorithms = aws_lc_rs::default_provider().signature_verification_algorithms.all;
        algorithms.iter().any(|it| it.verify_signature(&self.key, message, signature).is_ok())
    }
}
