//! What the server offers and demands in a handshake.

use std::sync::Arc;

use ferrymq_trust::Authority;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ServerConfig, SupportedCipherSuite, version};

use super::authorities::Authorities;
use super::certificate::LoadedCertificate;
use super::credentials::Credentials;
use super::files::Contents;
use super::{ClientCertificates, TlsFiles, TlsSettings, TlsVersion, certificate};

#[derive(Clone)]
pub(super) struct Configuration {
    pub server: Arc<ServerConfig>,
    /// This is the verifier inside `server`, which rustls does not give back.
    pub verifier: Arc<dyn ClientCertVerifier>,
    pub certificates: Arc<[LoadedCertificate]>,
    pub authorities: Arc<[Authority]>,
}

pub(super) fn configure(
    settings: &TlsSettings,
    contents: &Contents,
) -> Result<Configuration, String> {
    let credentials = &contents.open(settings.key_password.as_deref())?;
    let mut provider = aws_lc_rs::default_provider();
    if !settings.ciphers.is_empty() {
        let known = provider.cipher_suites;
        let find = |wanted: &String| known.iter().copied().find(|it| is_called(*it, wanted));
        provider.cipher_suites = settings.ciphers.iter().filter_map(find).collect();
    }
    // A version with no cipher must not be offered, or clients that prefer it would fail.
    let versions = settings.versions.iter().map(|it| match it {
        TlsVersion::V1_2 => &version::TLS12,
        TlsVersion::V1_3 => &version::TLS13,
    });
    let has_cipher =
        |version: &&_| provider.cipher_suites.iter().any(|it| it.version() == *version);
    let versions: Vec<_> = versions.filter(has_cipher).collect();

    let identity = identity(settings, credentials, &provider)?;
    let provider = Arc::new(provider);
    let verifier = verifier(settings, credentials, provider.clone())?;
    let builder = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&versions)
        .map_err(|_| {
            "the versions and ciphers leave nothing to offer; FerryMQ has TLS 1.2 and 1.3, \
             with ECDHE and AES-GCM or ChaCha20"
        })?
        .with_client_cert_verifier(verifier.clone());
    let mut config = builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
    config.ignore_client_order = settings.prefers_own_ciphers;
    if settings.resumes_sessions {
        // Without tickets rustls remembers the sessions of only its last 128 clients.
        config.ticketer = aws_lc_rs::Ticketer::new()
            .map_err(|error| format!("no key for session tickets can be made: {error}"))?;
    } else {
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
    }
    let (own_file, _) = settings.files.identity();
    let trusted = certificate::loaded(settings.files.authorities(), &credentials.authorities);
    let certificates = certificate::loaded(own_file, &credentials.chain).chain(trusted).collect();
    let authorities = credentials.authorities.iter().filter_map(Authority::new).collect();
    Ok(Configuration { server: Arc::new(config), verifier, certificates, authorities })
}

/// The pair is matched here, since rustls would refuse a certificate of version 1, which clients
/// still take.
fn identity(
    settings: &TlsSettings,
    Credentials { chain, authorities, key }: &Credentials,
    provider: &CryptoProvider,
) -> Result<CertifiedKey, String> {
    let (certificate_file, key_file) = settings.files.identity();
    let certificate_file = certificate_file.display();
    let key_file = key_file.display();
    let key = provider.key_provider.load_private_key(key.clone_key()).map_err(|_| {
        format!("the key in {key_file} is not RSA of 2048 bits or more, ECDSA or Ed25519")
    })?;
    let certified = chain.first().and_then(certificate::public_key);
    if key.public_key().as_deref() != certified {
        return Err(format!(
            "the key in {key_file} is not that of the first certificate in {certificate_file}"
        ));
    }
    Ok(CertifiedKey::new(certificate::complete(chain, authorities), key))
}

fn verifier(
    settings: &TlsSettings,
    Credentials { authorities, .. }: &Credentials,
    provider: Arc<CryptoProvider>,
) -> Result<Arc<dyn ClientCertVerifier>, String> {
    let is_mandatory = match settings.client_certificates {
        ClientCertificates::NotAsked => return Ok(WebPkiClientVerifier::no_client_auth()),
        ClientCertificates::Optional => false,
        ClientCertificates::Required => true,
    };
    let trusts_holders = matches!(settings.files, TlsFiles::KeyStore(_));
    let authorities = Authorities::new(authorities, trusts_holders, is_mandatory, provider)
        .ok_or("verifying clients needs a cacertfile with an authority's certificate")?;
    Ok(Arc::new(authorities))
}

/// Returns IANA's name for the suite.
pub(super) fn name(suite: SupportedCipherSuite) -> String {
    format!("{:?}", suite.suite()).replace("TLS13_", "TLS_")
}

fn is_called(suite: SupportedCipherSuite, wanted: &str) -> bool {
    let iana = name(suite);
    let openssl = (iana.trim_start_matches("TLS_").replace("_WITH", "").replace("AES_", "AES"))
        .replace("POLY1305_SHA256", "POLY1305")
        .replace('_', "-");
    wanted.eq_ignore_ascii_case(&iana) || wanted.eq_ignore_ascii_case(&openssl)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cipher_answers_to_both_of_its_names() {
        for (wanted, iana) in [
            ("TLS_AES_256_GCM_SHA384", "TLS_AES_256_GCM_SHA384"),
            ("ECDHE-RSA-AES128-GCM-SHA256", "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"),
            ("ecdhe-ecdsa-chacha20-poly1305", "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256"),
        ] {
            let found = aws_lc_rs::ALL_CIPHER_SUITES.iter().filter(|it| is_called(**it, wanted));
            assert_eq!(found.copied().map(name).collect::<Vec<_>>(), [iana]);
        }
    }
}
