//! One revocation list, and what lists say of a certificate.
//!
//! The lists of rustls are not used. They refuse version 1, which OpenSSL writes by default, and
//! have their signature checked in each handshake.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::pki_types::UnixTime;
use x509_parser::extensions::{DistributionPointName, IssuingDistributionPoint, ParsedExtension};
use x509_parser::num_bigint::BigUint;
use x509_parser::parse_x509_crl;
use x509_parser::prelude::{GeneralName, ReasonCode, X509Certificate};

use super::issuer::Issuer;
use crate::tls::certificate::distinguished_name;
use crate::tls::pem_files::all_sections;

pub(super) const MAX_LIST_BYTES: usize = 64 << 20;

pub(super) struct RevocationList {
    der: Vec<u8>,
    issuer: Vec<u8>,
    /// Both are in seconds since 1970.
    pub this_update: i64,
    next_update: Option<i64>,
    revoked: HashSet<BigUint>,
    /// A list that is not whole for any certificate, such as a delta, has none.
    scope: Option<Scope>,
    /// Each issuer of its name that has been tried, and whether that has signed it.
    signers: Mutex<Vec<(Issuer, bool)>>,
}

/// The certificates that a list is whole for.
#[derive(Default)]
struct Scope {
    /// Whether it is only for authorities, or only for others.
    is_for_authorities: Option<bool>,
    /// Unless this is empty, a certificate has to name one of these.
    distribution_points: Vec<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Status {
    Good,
    Revoked,
    Unknown,
}

/// Reads one list in DER, or any number in PEM.
pub(super) fn read_lists(bytes: &[u8]) -> Result<Vec<Arc<RevocationList>>, String> {
    let unreadable = || "it is no revocation list, or is cut short".to_owned();
    let sections = all_sections(bytes).ok_or_else(unreadable)?;
    let ders: Vec<_> = if sections.is_empty() {
        vec![bytes.to_vec()]
    } else {
        sections
            .into_iter()
            .filter(|it| it.tag() == "X509 CRL")
            .map(|it| it.into_contents())
            .collect()
    };
    let lists = ders.into_iter().map(|der| RevocationList::new(der).map(Arc::new));
    lists.collect::<Option<_>>().ok_or_else(unreadable)
}

pub(super) fn status<'a>(
    certificate: &X509Certificate,
    issuer: &Issuer,
    lists: impl Iterator<Item = &'a RevocationList>,
    now: UnixTime,
) -> Status {
    let is_current = |list: &&RevocationList| {
        list.next_update.is_none_or(|it| now.as_secs().cast_signed() <= it)
    };
    let (current, outdated): (Vec<_>, Vec<_>) =
        lists.filter(|it| it.is_signed_by(issuer)).partition(is_current);
    let has_it = |list: &&RevocationList| list.revoked.contains(&certificate.serial);
    if current.iter().any(has_it) {
        Status::Revoked
    } else if current.iter().any(|it| it.scope.as_ref().is_some_and(|it| it.has(certificate))) {
        Status::Good
    } else if outdated.iter().any(has_it) {
        Status::Revoked
    } else {
        Status::Unknown
    }
}

/// The addresses at which a certificate says that its issuer's list is.
pub(super) fn distribution_points(certificate: &X509Certificate) -> Vec<String> {
    let points = certificate.extensions().iter().filter_map(|it| match it.parsed_extension() {
        ParsedExtension::CRLDistributionPoints(points) => Some(points.iter()),
        _ => None,
    });
    points.flatten().flat_map(|it| addresses(it.distribution_point.as_ref())).collect()
}

impl RevocationList {
    fn new(der: Vec<u8>) -> Option<Self> {
        let (_, list) = parse_x509_crl(&der).ok()?;
        let mut scope = Some(Scope::default());
        for extension in list.extensions() {
            match extension.parsed_extension() {
                ParsedExtension::IssuingDistributionPoint(it) => scope = scope.and(Scope::new(it)),
                // The mark of a delta is critical too.
                _ if extension.critical => scope = None,
                _ => {}
            }
        }
        let revoked = list.iter_revoked_certificates().filter(|it| {
            it.reason_code().is_none_or(|(_, code)| code != ReasonCode::RemoveFromCRL)
        });
        Some(Self {
            issuer: list.issuer().as_raw().to_vec(),
            this_update: list.last_update().timestamp(),
            next_update: list.next_update().map(|it| it.timestamp()),
            revoked: revoked.map(|it| it.serial().clone()).collect(),
            scope,
            signers: Mutex::default(),
            der,
        })
    }

    /// Only authorities on a verified path get here, so few keys are ever tried.
    pub(super) fn is_signed_by(&self, issuer: &Issuer) -> bool {
        if self.issuer != issuer.name {
            return false;
        }
        let known = self.signers.lock().iter().find(|(it, _)| it == issuer).map(|it| it.1);
        known.unwrap_or_else(|| {
            let Ok((_, list)) = parse_x509_crl(&self.der) else { return false };
            let has_signed =
                issuer.has_signed(list.tbs_cert_list.as_ref(), &list.signature_value.data);
            if !has_signed {
                tracing::warn!(
                    issuer = ?distinguished_name(list.issuer()),
                    "a revocation list does not count: it is signed with another key, or with SHA-1"
                );
            }
            self.signers.lock().push((issuer.clone(), has_signed));
            has_signed
        })
    }
}

impl Scope {
    fn new(point: &IssuingDistributionPoint) -> Option<Self> {
        let is_whole = point.only_some_reasons.is_none()
            && !point.indirect_crl
            && !point.only_contains_attribute_certs;
        let distribution_points = addresses(point.distribution_point.as_ref());
        let is_understood = point.distribution_point.is_none() || !distribution_points.is_empty();
        let is_limited = point.only_contains_ca_certs || point.only_contains_user_certs;
        (is_whole && is_understood).then(|| Self {
            is_for_authorities: is_limited.then_some(point.only_contains_ca_certs),
            distribution_points,
        })
    }

    fn has(&self, certificate: &X509Certificate) -> bool {
        self.is_for_authorities.is_none_or(|it| it == certificate.is_ca())
            && (self.distribution_points.is_empty()
                || distribution_points(certificate)
                    .iter()
                    .any(|it| self.distribution_points.contains(it)))
    }
}

fn addresses(name: Option<&DistributionPointName>) -> Vec<String> {
    let Some(DistributionPointName::FullName(names)) = name else { return Vec::new() };
    let address = |name: &GeneralName| match name {
        GeneralName::URI(address) => Some((*address).to_owned()),
        _ => None,
    };
    names.iter().filter_map(address).collect()
}
