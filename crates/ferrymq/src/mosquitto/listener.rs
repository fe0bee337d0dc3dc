//! One listener of `mosquitto.conf`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, ToSocketAddrs, UdpSocket};
use std::path::PathBuf;

use ferrymq_access::CertificateName;
use ferrymq_message::Qos;
use ferrymq_net::{
    ClientCertificates, RevocationCheck, RevocationSettings, TlsFiles, TlsSettings, TlsVersion,
};

pub(crate) const USUAL_PORT: u16 = 1883;

const TLS_1_3_CIPHERS: &str =
    "TLS_AES_256_GCM_SHA384:TLS_AES_128_GCM_SHA256:TLS_CHACHA20_POLY1305_SHA256";
const TLS_1_2_CIPHERS: &str = "ECDHE-ECDSA-AES256-GCM-SHA384:ECDHE-ECDSA-AES128-GCM-SHA256:\
    ECDHE-ECDSA-CHACHA20-POLY1305:ECDHE-RSA-AES256-GCM-SHA384:ECDHE-RSA-AES128-GCM-SHA256:\
    ECDHE-RSA-CHACHA20-POLY1305";

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Listener {
    pub port: Option<u16>,
    pub host: Option<String>,
    pub interface: Option<String>,
    pub is_ipv6: Option<bool>,
    pub protocol: Protocol,
    pub max_connections: Option<usize>,
    pub max_qos: Option<Qos>,
    pub max_aliases: Option<u16>,
    pub is_proxied: bool,
    pub allowed_origins: Vec<String>,
    pub tls: Tls,
    pub user_is_client_id: bool,
    /// These hold even if the listener has no `security` of its own.
    pub allow_anonymous: Option<bool>,
    pub assigned_id_prefix: Option<String>,
    pub security: Security,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Protocol {
    #[default]
    Mqtt,
    WebSockets,
    /// FerryMQ does not open it.
    Other,
}

/// What `per_listener_settings` gives each listener for itself.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Security {
    pub allow_anonymous: Option<bool>,
    pub password_file: Option<PathBuf>,
    pub acl_file: Option<PathBuf>,
    pub needs_client_id: bool,
    pub assigned_id_prefix: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Tls {
    pub certfile: Option<PathBuf>,
    pub keyfile: Option<PathBuf>,
    pub cafile: Option<PathBuf>,
    pub capath: Option<PathBuf>,
    pub crlfile: Option<PathBuf>,
    pub needs_certificate: bool,
    pub needs_tls_1_3: bool,
    /// Names with colons between them, for TLS 1.2 and for TLS 1.3.
    pub ciphers: [Option<String>; 2],
    pub uses_identity: bool,
    pub uses_subject: bool,
}

impl Listener {
    pub(crate) fn port(&self) -> u16 {
        self.port.unwrap_or(USUAL_PORT)
    }

    /// This is unique among listeners that can all be opened.
    pub(crate) fn name(&self) -> String {
        let domain = self.is_ipv6.map(|is_ipv6| if is_ipv6 { "ipv6" } else { "ipv4" });
        let place = self.interface.as_deref().or(self.host.as_deref()).or(domain);
        place.map_or_else(|| self.port().to_string(), |place| format!("{} {place}", self.port()))
    }

    /// Finds the addresses of its interface or its host. `None` stands for all.
    pub(crate) fn resolve(&self) -> Result<Vec<Option<IpAddr>>, String> {
        let mut ips: Vec<IpAddr> = match (&self.interface, self.host.as_deref(), self.is_ipv6) {
            (Some(interface), ..) => addresses_of(interface)?,
            (_, Some("localhost"), _) => {
                vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]
            }
            (_, Some(host), _) => {
                let found = (host.trim_matches(['[', ']']), 0).to_socket_addrs();
                found
                    .map_err(|_| format!("{host} is not a known host"))?
                    .map(|it| it.ip())
                    .collect()
            }
            (_, _, Some(true)) => vec![Ipv6Addr::UNSPECIFIED.into()],
            (_, _, Some(false)) => vec![Ipv4Addr::UNSPECIFIED.into()],
            (None, None, None) => return Ok(vec![None]),
        };
        ips.retain(|ip| self.is_ipv6.is_none_or(|is_ipv6| is_ipv6 == ip.is_ipv6()));
        ips.sort();
        ips.dedup();
        // A name may stand for IPv6 too, on a machine that has that switched off.
        if ips.len() > 1 {
            ips.retain(|ip| UdpSocket::bind((*ip, 0)).is_ok());
        }
        if ips.is_empty() {
            return Err("it has no address on this machine".to_owned());
        }
        Ok(ips.into_iter().map(Some).collect())
    }
}

fn addresses_of(interface: &str) -> Result<Vec<IpAddr>, String> {
    let all =
        nix::ifaddrs::getifaddrs().map_err(|error| format!("cannot list interfaces: {error}"))?;
    let own = all.filter(|it| it.interface_name == interface).filter_map(|it| it.address);
    let ips = own.filter_map(|it| {
        let v4 = it.as_sockaddr_in().map(|it| it.ip().into());
        v4.or_else(|| it.as_sockaddr_in6().map(|it| it.ip().into()))
    });
    Ok(ips.collect())
}

impl Tls {
    pub(crate) fn is_on(&self) -> bool {
        self.certfile.is_some()
    }

    /// Which name in a client's certificate is its user.
    pub(crate) fn certificate_name(&self) -> Option<CertificateName> {
        let identity = self.uses_identity.then_some(CertificateName::Common);
        let subject = self.uses_subject.then_some(CertificateName::Distinguished);
        identity.or(subject).filter(|_| self.is_on())
    }

    /// Says which key is missing, if one is.
    pub(crate) fn check(&self) -> Result<(), &'static str> {
        if !self.is_on() && (self.keyfile.is_some() || self.needs_certificate) {
            return Err("TLS needs a certfile");
        }
        if self.needs_certificate && self.cafile.is_none() && self.capath.is_none() {
            return Err("require_certificate needs a cafile or a capath");
        }
        Ok(())
    }

    pub(crate) fn settings(&self) -> Option<TlsSettings> {
        let certificate = self.certfile.clone()?;
        let key = self.keyfile.clone().unwrap_or_else(|| certificate.clone());
        // A capath is often the system's, whose authorities say nothing of this listener otherwise.
        let capath = self.capath.iter().filter(|_| self.needs_certificate);
        let authorities = self.cafile.iter().chain(capath).cloned().collect();
        let mut settings = TlsSettings::new(TlsFiles::Pem { certificate, key, authorities }, None);
        if self.needs_certificate {
            settings.client_certificates = ClientCertificates::Required;
            settings.revocation = self.crlfile.clone().map(|file| RevocationSettings {
                check: RevocationCheck::Peer,
                folders: vec![file],
                http_timeout: None,
            });
        }
        if self.needs_tls_1_3 {
            settings.versions = vec![TlsVersion::V1_3];
        }
        let lists = self.ciphers.iter().zip([TLS_1_2_CIPHERS, TLS_1_3_CIPHERS]).rev();
        let names = lists.flat_map(|(given, usual)| given.as_deref().unwrap_or(usual).split(':'));
        settings.ciphers = names.map(str::to_owned).collect();
        Some(settings)
    }
}
