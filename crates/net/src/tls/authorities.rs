//! Who vouches for a client's certificate today.
//! The verifier is made anew whenever an authority comes into date or goes out of it.

use std::sync::Arc;

use ferrymq_trust::Authority;
use parking_lot::Mutex;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};

use super::certificate;
use super::credentials::Certificates;

#[derive(Debug)]
pub(super) struct Authorities {
    all: Vec<Authority>,
    /// Whether a client may also show one of the certificates as its own, whoever issued it, as it
    /// may with a key store.
    trusts_holders: bool,
    is_mandatory: bool,
    /// A client shows only a certificate whose issuer is named here.
    hints: Vec<DistinguishedName>,
    provider: Arc<CryptoProvider>,
    anchors: Mutex<Anchors>,
}

#[derive(Debug, Default)]
struct Anchors {
    /// Which authorities were in date when `verifier` was made.
    in_date: Vec<bool>,
    /// This is `None` if no authority is valid.
    verifier: Option<Arc<dyn ClientCertVerifier>>,
}

impl Authorities {
    /// Returns `None` if no certificate can be read.
    pub(super) fn new(
        certificates: &Certificates,
        trusts_holders: bool,
        is_mandatory: bool,
        provider: Arc<CryptoProvider>,
    ) -> Option<Self> {
        let all: Vec<_> = certificates.iter().filter_map(Authority::new).collect();
        let issuers = all.iter().filter(|_| trusts_holders).map(|it| &it.issuer);
        let mut names: Vec<_> = all.iter().map(|it| &it.subject).chain(issuers).collect();
        names.sort();
        names.dedup();
        let hints = names.into_iter().map(|name| name.clone().into()).collect();
        let anchors = Mutex::default();
        (!all.is_empty()).then(|| Self {
            all,
            trusts_holders,
            is_mandatory,
            hints,
            provider,
            anchors,
        })
    }

    fn verifier(&self, now: UnixTime) -> Option<Arc<dyn ClientCertVerifier>> {
        let in_date: Vec<_> = self.all.iter().map(|it| it.is_in_date(now)).collect();
        let mut anchors = self.anchors.lock();
        if anchors.in_date != in_date {
            let (roots, expired) = ferrymq_trust::valid_at(&self.all, now);
            for authority in expired.iter().filter_map(|it| certificate::parse(&it.der)) {
                tracing::warn!(
                    subject = ?certificate::distinguished_name(authority.subject()),
                    "an authority vouches for no client, since it or its issuer is out of date"
                );
            }
            let builder =
                WebPkiClientVerifier::builder_with_provider(Arc::new(roots), self.provider.clone());
            *anchors = Anchors { in_date, verifier: builder.build().ok() };
        }
        anchors.verifier.clone()
    }
}

impl ClientCertVerifier for Authorities {
    fn client_auth_mandatory(&self) -> bool {
        self.is_mandatory
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.hints
    }

    fn verify_client_cert(
        &self,
        own: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        if self.trusts_holders && self.all.iter().any(|it| it.der == *own && it.is_in_date(now)) {
            return Ok(ClientCertVerified::assertion());
        }
        let verifier = self.verifier(now).ok_or(CertificateError::UnknownIssuer)?;
        verifier.verify_client_cert(own, intermediates, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        verify_tls12_signature(message, own, signature, algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        verify_tls13_signature(message, own, signature, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
