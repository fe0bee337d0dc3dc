//! Which servers a TLS client trusts.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use ferrymq_trust::Authority;
pub use rustls::ClientConfig;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{DigitallySignedStruct, Error, SignatureScheme, version};
pub use tokio_rustls::TlsConnector;

pub enum Trust {
    /// A server's certificate must be for its name, and from one of these that is valid.
    Authorities(Vec<CertificateDer<'static>>),
    /// The same, but the certificate may be for any name.
    AnyName(Vec<CertificateDer<'static>>),
    /// Any certificate will do, so anybody on the path can pose as the server.
    Anybody,
}

/// What the client shows to a server that asks for a certificate.
pub struct Identity {
    pub chain: Vec<CertificateDer<'static>>,
    pub key: PrivateKeyDer<'static>,
}

impl Trust {
    /// Trusts [those authorities](load_authorities).
    pub fn load(file: Option<&Path>, key: &str) -> Result<Self, String> {
        load_authorities(file, key).map(Self::Authorities)
    }
}

/// The authorities in the file that the setting `key` names, or else the system's.
pub fn load_authorities(
    file: Option<&Path>,
    key: &str,
) -> Result<Vec<CertificateDer<'static>>, String> {
    let Some(file) = file else {
        let certificates = rustls_native_certs::load_native_certs().certs;
        if certificates.is_empty() {
            return Err(format!(
                "this system trusts no certificate authority, so no server can be verified: \
                 install ca-certificates, or set {key}"
            ));
        }
        return Ok(certificates);
    };
    let failure = |cause: &dyn std::fmt::Display| format!("{key}: {}: {cause}", file.display());
    let text = fs::read_to_string(file).map_err(|error| failure(&error))?;
    let text = text.trim_start_matches('\u{feff}');
    match CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err(failure(&"the file does not hold certificates in PEM")),
    }
}

pub fn connector(trust: Trust, identity: Option<Identity>) -> Result<TlsConnector, Error> {
    let offers_tls_1_2 = true;
    config(trust, identity, offers_tls_1_2).map(Into::into)
}

pub fn config(
    trust: Trust,
    identity: Option<Identity>,
    offers_tls_1_2: bool,
) -> Result<Arc<ClientConfig>, Error> {
    let provider = aws_lc_rs::default_provider();
    let algorithms = provider.signature_verification_algorithms;
    let builder = ClientConfig::builder_with_provider(provider.into());
    let versions = if offers_tls_1_2 { rustls::DEFAULT_VERSIONS } else { &[&version::TLS13] };
    let builder = builder.with_protocol_versions(versions)?;
    let checks_name = matches!(trust, Trust::Authorities(_));
    let verifier: Arc<dyn ServerCertVerifier> = match trust {
        Trust::Authorities(all) | Trust::AnyName(all) => {
            let authorities = all.iter().filter_map(Authority::new).collect();
            Arc::new(CertifiedServer { authorities, checks_name, algorithms })
        }
        Trust::Anybody => Arc::new(AnyServer(algorithms)),
    };
    let builder = builder.dangerous().with_custom_certificate_verifier(verifier);
    let config = match identity {
        Some(Identity { chain, key }) => builder.with_client_auth_cert(chain, key)?,
        None => builder.with_no_client_auth(),
    };
    Ok(Arc::new(config))
}

/// It makes the checks of rustls's own verifier, with the authorities that are valid at the time.
#[derive(Debug)]
struct CertifiedServer {
    authorities: Vec<Authority>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for CertifiedServer {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let own = ParsedCertificate::try_from(own)?;
        let (roots, _) = ferrymq_trust::valid_at(&self.authorities, now);
        verify_server_cert_signed_by_trust_anchor(
            &own,
            &roots,
            intermediates,
            now,
            self.algorithms.all,
        )?;
        if self.checks_name {
            verify_server_name(&own, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, own, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, own, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// It checks no signature either, since that would refuse the old certificates that rustls cannot
/// parse, and prove nothing.
#[derive(Debug)]
struct AnyServer(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyServer {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
