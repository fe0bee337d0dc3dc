//! Certificates and keys in PEM files.

use pkcs8::EncryptedPrivateKeyInfoRef;
use rustls::pki_types::{PrivateKeyDer, PrivatePkcs8KeyDer};

use super::credentials::{Certificates, Snapshot};

pub(super) fn key(
    file: &Snapshot,
    password: Option<&str>,
) -> Result<PrivateKeyDer<'static>, String> {
    let section = sections(file, "PRIVATE KEY")?.swap_remove(0);
    let file = file.path.display();
    let der = section.contents();
    let unusable = |cause: &dyn std::fmt::Display| {
        format!("cannot use the key in {file}: {cause}; `openssl pkcs8 -topk8` converts keys")
    };
    if section.headers().get("DEK-Info").is_some() {
        return Err(unusable(&"it is encrypted in OpenSSL's old way"));
    }
    if section.tag() != "ENCRYPTED PRIVATE KEY" {
        return PrivateKeyDer::try_from(der.to_vec()).map_err(|cause| unusable(&cause));
    }
    let password = password
        .ok_or_else(|| format!("the key in {file} is encrypted, and no password is set"))?;
    let sealed = EncryptedPrivateKeyInfoRef::try_from(der).map_err(|cause| unusable(&cause))?;
    let key = (sealed.decrypt(password))
        .map_err(|_| format!("the password does not open the key in {file}"))?;
    Ok(PrivatePkcs8KeyDer::from(key.as_bytes().to_vec()).into())
}

pub(super) fn certificates(file: &Snapshot) -> Result<Certificates, String> {
    Ok(sections(file, "CERTIFICATE")?.into_iter().map(|it| it.into_contents().into()).collect())
}

/// Fails unless there is at least one section of that kind.
fn sections(Snapshot { path, bytes }: &Snapshot, kind: &str) -> Result<Vec<pem::Pem>, String> {
    let file = path.display();
    let mut sections =
        all_sections(bytes).ok_or_else(|| format!("{file} is damaged or cut short"))?;
    sections.retain(|section| section.tag().ends_with(kind));
    if sections.is_empty() {
        return Err(format!("{file} holds no {} in PEM form", kind.to_lowercase()));
    }
    Ok(sections)
}

/// The parser stops in silence at a section with no end, as a file has while it is written. This
/// gives `None` then.
pub(super) fn all_sections(bytes: &[u8]) -> Option<Vec<pem::Pem>> {
    const BEGIN: &[u8] = b"-----BEGIN ";
    let begun = bytes.windows(BEGIN.len()).filter(|it| *it == BEGIN).count();
    pem::parse_many(bytes).ok().filter(|sections| sections.len() == begun)
}
