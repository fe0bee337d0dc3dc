//! TLS between nodes. Each start of a node makes a key, and the others learn it from its heartbeats.
//! So whoever may use the cluster's subjects in NATS is let in, and nobody else.

use std::sync::Arc;

use aws_lc_rs::signature::Ed25519KeyPair;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::{
    CryptoProvider, aws_lc_rs::default_provider, verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::{
    CertificateDer, PrivatePkcs8KeyDer, ServerName, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::CertifiedKey;
use rustls::version::TLS13;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, ServerConfig,
    SignatureScheme,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

pub(super) struct Identity {
    provider: Arc<CryptoProvider>,
    key: Arc<CertifiedKey>,
}

/// Checks that the other end has the key that it shows, and that this is the `expected` one if there is one.
#[derive(Debug)]
struct KeyVerifier {
    provider: Arc<CryptoProvider>,
    expected: Option<Vec<u8>>,
}

impl Identity {
    pub(super) fn generate() -> Result<Self, Error> {
        let provider = Arc::new(default_provider());
        let pkcs8 = Ed25519KeyPair::generate().and_then(|it| it.to_pkcs8v1());
        let pkcs8 = pkcs8.map_err(|_| Error::FailedToGetRandomBytes)?;
        let key = provider
            .key_provider
            .load_private_key(PrivatePkcs8KeyDer::from(pkcs8.as_ref().to_vec()).into())?;
        let public = key.public_key().ok_or(Error::NoCertificatesPresented)?.to_vec();
        Ok(Self { provider, key: Arc::new(CertifiedKey::new(vec![public.into()], key)) })
    }

    pub(super) fn public_key(&self) -> Vec<u8> {
        self.key.cert[0].to_vec()
    }

    /// The caller has to look whose key a client has shown, before it reads anything.
    pub(super) fn acceptor(&self) -> Result<TlsAcceptor, Error> {
        let verifier = KeyVerifier { provider: self.provider.clone(), expected: None };
        let mut config = ServerConfig::builder_with_provider(self.provider.clone())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(Arc::new(verifier))
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(self.key.clone())));
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config).into())
    }

    pub(super) fn connector(&self, expected: Vec<u8>) -> Result<TlsConnector, Error> {
        let verifier = KeyVerifier { provider: self.provider.clone(), expected: Some(expected) };
        let mut config = ClientConfig::builder_with_provider(self.provider.clone())
            .with_protocol_versions(&[&TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(
                self.key.clone(),
            )));
        config.resumption = Resumption::disabled();
        Ok(Arc::new(config).into())
    }
}

impl KeyVerifier {
    fn check_key(&self, key: &CertificateDer) -> Result<(), Error> {
        match &self.expected {
            Some(expected) if **expected != **key => Err(CertificateError::UnknownIssuer.into()),
            _ => Ok(()),
        }
    }

    fn check_signature(
        &self,
        message: &[u8],
        key: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        verify_tls13_signature_with_raw_key(
            message,
            &SubjectPublicKeyInfoDer::from(&**key),
            signed,
            algorithms,
        )
    }
}

/// Both of rustls's traits have these methods.
macro_rules! signature_methods {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(Error::General("nodes speak only TLS 1.3".to_owned()))
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            key: &CertificateDer,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.check_signature(message, key, signed)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for KeyVerifier {
    fn verify_server_cert(
        &self,
        key: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check_key(key).map(|()| ServerCertVerified::assertion())
    }

    signature_methods!();
}

impl ClientCertVerifier for KeyVerifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        key: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check_key(key).map(|()| ClientCertVerified::assertion())
    }

    signature_methods!();
}
