//! The names in certificates.

use std::fmt::Write;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use ferrymq_access::{AlternativeName, Certificate};
use ferrymq_message::Timestamp;
use rustls::pki_types::CertificateDer;
use x509_parser::asn1_rs::{BmpString, Tag, ToDer};
use x509_parser::prelude::{
    ASN1Time, AttributeTypeAndValue, GeneralName, X509Certificate, X509Name,
};

use super::credentials::Certificates;

/// The names that RabbitMQ gives to attributes, which its users' names are made of.
const ATTRIBUTES: [(&str, &str); 18] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.4", "SN"),
    ("2.5.4.5", "SERIALNUMBER"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("2.5.4.12", "TITLE"),
    ("2.5.4.42", "GIVENNAME"),
    ("2.5.4.43", "INITIALS"),
    ("2.5.4.44", "GENERATIONQUALIFIER"),
    ("2.5.4.46", "DNQUALIFIER"),
    ("2.5.4.65", "PSEUDONYM"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
    ("1.2.840.113549.1.9.1", "EMAILADDRESS"),
];

/// `chain` is what a client showed, and TLS has verified.
pub(super) fn describe(
    chain: &[CertificateDer],
    max_intermediates: Option<usize>,
) -> Result<Option<Certificate>, String> {
    let Some((own, others)) = chain.split_first() else { return Ok(None) };
    let intermediates = || others.iter().filter(|it| !parse(it).is_some_and(|it| is_root(&it)));
    if let Some(depth) = max_intermediates.filter(|depth| intermediates().count() > *depth) {
        return Err(format!("its certificate has more intermediates than the depth of {depth}"));
    }
    let own = parse(own).ok_or("its certificate cannot be read")?;
    let alternatives = own.subject_alternative_name().ok().flatten();
    let alternatives = alternatives.iter().flat_map(|it| &it.value.general_names);
    let common_names: Vec<_> = own.subject().iter_common_name().filter_map(text).collect();
    Ok(Some(Certificate {
        subject: distinguished_name(own.subject()),
        issuer: distinguished_name(own.issuer()),
        not_before: timestamp(own.validity().not_before),
        not_after: timestamp(own.validity().not_after),
        common_name: (!common_names.is_empty()).then(|| common_names.join(",")),
        alternative_names: alternatives.filter_map(alternative_name).collect(),
    }))
}

/// Adds the intermediates that `chain` lacks, as RabbitMQ does from its `cacertfile`. One that is
/// in date is chosen before an expired one of the same name.
pub(super) fn complete(chain: &Certificates, authorities: &Certificates) -> Certificates {
    let mut chain = chain.clone();
    while let Some(last) = chain.last().and_then(parse)
        && let Some((issuer, _)) = (authorities.iter())
            .filter(|der| !chain.contains(der))
            .filter_map(|der| Some((der, parse(der)?)))
            .filter(|(_, it)| it.subject() == last.issuer() && !is_root(it))
            .min_by_key(|(_, it)| !it.validity().is_valid())
    {
        chain.push(issuer.clone());
    }
    chain
}

/// A certificate that a listener shows or trusts.
#[derive(Debug, Clone)]
pub struct LoadedCertificate {
    pub file: PathBuf,
    pub subject: String,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
}

pub(super) fn loaded(file: &Path, all: &Certificates) -> impl Iterator<Item = LoadedCertificate> {
    all.iter().filter_map(parse).map(move |it| LoadedCertificate {
        file: file.to_owned(),
        subject: distinguished_name(it.subject()),
        not_before: timestamp(it.validity().not_before),
        not_after: timestamp(it.validity().not_after),
    })
}

fn timestamp(time: ASN1Time) -> Timestamp {
    Timestamp(u64::try_from(time.timestamp()).unwrap_or(0) * 1000)
}

pub(super) fn public_key<'a>(der: &'a CertificateDer) -> Option<&'a [u8]> {
    parse(der).map(|certificate| certificate.tbs_certificate.subject_pki.raw)
}

pub(super) fn parse<'a>(der: &'a CertificateDer) -> Option<X509Certificate<'a>> {
    x509_parser::parse_x509_certificate(der).ok().map(|(_, certificate)| certificate)
}

pub(super) fn is_root(certificate: &X509Certificate) -> bool {
    certificate.subject() == certificate.issuer()
}

fn alternative_name(name: &GeneralName) -> Option<(AlternativeName, String)> {
    Some(match *name {
        GeneralName::DNSName(name) => (AlternativeName::Dns, name.to_owned()),
        GeneralName::RFC822Name(name) => (AlternativeName::Email, name.to_owned()),
        GeneralName::URI(name) => (AlternativeName::Uri, name.to_owned()),
        GeneralName::IPAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            let ip = v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from));
            (AlternativeName::Ip, ip.ok()?.to_string())
        }
        _ => return None,
    })
}

/// Writes a name as RFC 4514 does: the last part first, and escaped so that no two names read the same.
pub(super) fn distinguished_name(name: &X509Name) -> String {
    let parts = name.iter().map(|part| part.iter().map(attribute).collect::<Vec<_>>().join("+"));
    let mut parts: Vec<_> = parts.collect();
    parts.reverse();
    parts.join(",")
}

fn attribute(attribute: &AttributeTypeAndValue) -> String {
    let oid = attribute.attr_type().to_id_string();
    let kind = ATTRIBUTES.iter().find(|(id, _)| *id == oid).map_or(&*oid, |(_, name)| name);
    let value = text(attribute).map(|it| escape(&it)).unwrap_or_else(|| {
        let der = attribute.attr_value().to_der_vec().unwrap_or_default();
        der.iter().fold("#".to_owned(), |mut hex, byte| {
            _ = write!(hex, "{byte:02x}");
            hex
        })
    });
    format!("{kind}={value}")
}

fn text(attribute: &AttributeTypeAndValue) -> Option<String> {
    let value = attribute.attr_value();
    match value.tag() {
        Tag::BmpString => BmpString::try_from(value.clone()).ok().map(|it| it.string()),
        Tag::TeletexString => Some(value.data.iter().copied().map(char::from).collect()),
        _ => attribute.as_str().ok().map(str::to_owned),
    }
}

/// What is not ASCII goes byte by byte, as RabbitMQ writes it.
fn escape(value: &str) -> String {
    let mut escaped = String::new();
    for (at, byte) in value.bytes().enumerate() {
        let is_at_edge = at == 0 || at + 1 == value.len();
        match byte {
            ..b' ' | b'~'.. => _ = write!(escaped, "\\{byte:02X}"),
            b',' | b'+' | b'"' | b'\\' | b'<' | b'>' | b';' => escaped.extend(['\\', byte.into()]),
            b'#' if at == 0 => escaped.push_str("\\#"),
            b' ' if is_at_edge => escaped.push_str("\\ "),
            _ => escaped.push(byte.into()),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_cannot_pass_for_two() {
        assert_eq!(escape("Acme, Inc.+O=x"), r"Acme\, Inc.\+O=x");
        assert_eq!(escape("# a#b "), r"\# a#b\ ");
        assert_eq!(escape(" é\0"), r"\ \C3\A9\00");
    }
}
