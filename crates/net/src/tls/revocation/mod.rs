//! Whether a client's certificate has been revoked.
//!
//! This comes after the handshake, since a list may have to be fetched. So only an address that a
//! trusted authority has signed is ever asked, and a resumed session is checked too.

mod folder;
mod issuer;
mod list;
mod remote;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_trust::Authority;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::{CertificateDer, UnixTime};
use webpki::{EndEntityCert, KeyUsage};
use x509_parser::prelude::X509Certificate;

use self::folder::Folder;
use self::issuer::Issuer;
use self::list::{Status, distribution_points, status};
use self::remote::RemoteLists;
use super::certificate::{distinguished_name, is_root, parse};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RevocationCheck {
    /// Each certificate below the root needs a current list that does not have it.
    WholeChain,
    /// Only the client's own does.
    Peer,
    /// As `WholeChain`, but a certificate for which there is no current list passes.
    BestEffort,
}

#[derive(Clone)]
pub struct RevocationSettings {
    pub check: RevocationCheck,
    pub folders: Vec<PathBuf>,
    /// With this, lists are also fetched from the addresses in certificates.
    pub http_timeout: Option<Duration>,
}

pub(super) struct Revocation {
    check: RevocationCheck,
    folders: Vec<Folder>,
    remote: Option<RemoteLists>,
}

impl Revocation {
    pub(super) fn load(settings: &RevocationSettings) -> Result<Self, String> {
        Ok(Self {
            check: settings.check,
            folders: settings
                .folders
                .iter()
                .cloned()
                .map(Folder::load)
                .collect::<Result<_, _>>()?,
            remote: settings.http_timeout.map(RemoteLists::new),
        })
    }

    /// Reads the files that have changed.
    pub(super) fn renew(&self) {
        self.folders.iter().for_each(Folder::renew);
    }

    /// `shown` is what a client has shown, and TLS has verified.
    pub(super) async fn check(
        &self,
        shown: &[CertificateDer<'_>],
        authorities: &[Authority],
    ) -> Result<(), String> {
        let now = UnixTime::now();
        let path = verified_path(shown, authorities, now).ok_or("its issuer cannot be found")?;
        let path: Vec<_> = path.iter().filter_map(parse).collect();
        let depth = if self.check == RevocationCheck::Peer { 1 } else { usize::MAX };
        for [certificate, issuer] in path.array_windows().take(depth) {
            let signer = Issuer::of(issuer);
            let mut lists: Vec<_> = self.folders.iter().flat_map(Folder::lists).collect();
            if let Some(remote) = &self.remote {
                lists.extend(remote.lists_at(distribution_points(certificate), &signer).await);
            }
            let name = |it: &X509Certificate| distinguished_name(it.subject());
            match status(certificate, &signer, lists.iter().map(Arc::as_ref), now) {
                Status::Revoked => {
                    return Err(format!("the certificate of {} is revoked", name(certificate)));
                }
                Status::Unknown if self.check != RevocationCheck::BestEffort => {
                    return Err(format!("there is no current revocation list of {}", name(issuer)));
                }
                Status::Good | Status::Unknown => {}
            }
        }
        Ok(())
    }
}

/// The client's certificate, and each one's issuer up to a root. Any of the `authorities` vouches
/// for a client, but one that is no root may itself have been revoked.
fn verified_path(
    shown: &[CertificateDer],
    authorities: &[Authority],
    now: UnixTime,
) -> Option<Vec<CertificateDer<'static>>> {
    let (own, intermediates) = shown.split_first()?;
    let (anchors, _) = ferrymq_trust::valid_at(authorities, now);
    let algorithms = aws_lc_rs::default_provider().signature_verification_algorithms.all;
    let certificate = EndEntityCert::try_from(own).ok()?;
    let usage = KeyUsage::client_auth();
    let verified = certificate
        .verify_for_usage(algorithms, &anchors.roots, intermediates, now, usage, None, None)
        .ok()?;
    let mut path = vec![own.clone().into_owned()];
    path.extend(verified.intermediate_certificates().map(|it| it.der().into_owned()));
    path.push(issuer_of(path.last()?, authorities, now)?);
    while let Some(last) = path.last().filter(|it| !parse(it).is_some_and(|it| is_root(&it)))
        && let Some(issuer) = issuer_of(last, authorities, now).filter(|it| !path.contains(it))
    {
        path.push(issuer);
    }
    Some(path)
}

fn issuer_of(
    certificate: &CertificateDer,
    authorities: &[Authority],
    now: UnixTime,
) -> Option<CertificateDer<'static>> {
    let certificate = parse(certificate)?;
    let (signed, signature) =
        (certificate.tbs_certificate.as_ref(), &certificate.signature_value.data);
    let has_signed = |authority: &&Authority| {
        authority.subject == certificate.issuer().as_raw()
            && authority.is_in_date(now)
            && parse(&authority.der).is_some_and(|it| Issuer::of(&it).has_signed(signed, signature))
    };
    authorities.iter().find(has_signed).map(|it| it.der.clone())
}
