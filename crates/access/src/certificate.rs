//! A client's certificate, and which of its names stands for a user.

use ferrymq_message::Timestamp;

#[derive(Debug, Default)]
pub struct Certificate {
    /// Distinguished names, as RFC 4514 writes them.
    pub subject: String,
    pub issuer: String,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    pub common_name: Option<String>,
    pub alternative_names: Vec<(AlternativeName, String)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AlternativeName {
    Dns,
    Ip,
    Email,
    Uri,
}

/// Which of a certificate's names stands for its holder.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum CertificateName {
    #[default]
    Distinguished,
    Common,
    /// The alternative name at this index among those of its kind.
    Alternative(AlternativeName, usize),
}

impl Certificate {
    pub fn name(&self, which: CertificateName) -> Option<&str> {
        let name = match which {
            CertificateName::Distinguished => Some(&self.subject),
            CertificateName::Common => self.common_name.as_ref(),
            CertificateName::Alternative(kind, index) => {
                let of_kind = self.alternative_names.iter().filter(|(it, _)| *it == kind);
                of_kind.map(|(_, name)| name).nth(index)
            }
        };
        name.map(String::as_str).filter(|name| !name.is_empty())
    }
}
