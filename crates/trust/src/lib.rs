//! Which certificate authorities are valid at a time. To rustls each is a trust anchor, whose dates
//! it never looks at, so it is given only these.

use std::ops::RangeInclusive;

use rustls::RootCertStore;
use rustls::pki_types::{CertificateDer, UnixTime};

#[derive(Debug)]
pub struct Authority {
    pub der: CertificateDer<'static>,
    pub subject: Vec<u8>,
    pub issuer: Vec<u8>,
    /// Both ends are in seconds since 1970.
    validity: RangeInclusive<i64>,
}

impl Authority {
    /// Returns `None` if the certificate cannot be read.
    pub fn new(der: &CertificateDer<'static>) -> Option<Self> {
        let (_, parsed) = x509_parser::parse_x509_certificate(der).ok()?;
        let validity = parsed.validity();
        Some(Self {
            der: der.clone(),
            subject: parsed.subject().as_raw().to_vec(),
            issuer: parsed.issuer().as_raw().to_vec(),
            validity: validity.not_before.timestamp()..=validity.not_after.timestamp(),
        })
    }

    pub fn is_in_date(&self, now: UnixTime) -> bool {
        self.validity.contains(&now.as_secs().cast_signed())
    }
}

/// Returns the valid authorities, and the others. One is valid while it is in date, and its issuer is
/// valid too or is not among `all`.
pub fn valid_at(all: &[Authority], now: UnixTime) -> (RootCertStore, Vec<&Authority>) {
    let (mut valid, mut expired): (Vec<_>, Vec<_>) = all.iter().partition(|it| it.is_in_date(now));
    // A renewed issuer has the subject of the one that it replaces.
    let has_subject = |among: &[&Authority], name: &[u8]| among.iter().any(|it| it.subject == name);
    while let Some(orphan) = valid
        .iter()
        .position(|it| has_subject(&expired, &it.issuer) && !has_subject(&valid, &it.issuer))
    {
        expired.push(valid.swap_remove(orphan));
    }
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(valid.iter().map(|it| it.der.clone()));
    (roots, expired)
}
