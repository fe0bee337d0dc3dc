//! Where the other broker is, and connecting to it.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
pub(super) use ferrymq_http_client::Stream;
use ferrymq_http_client::tls::{self, Identity, TlsConnector, Trust};
use hyper::Uri;
use percent_encoding::percent_decode_str;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::http::path;
use crate::wait::within;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The schemes of one protocol, plain and with TLS, each with its usual port.
pub(super) type Schemes = [(&'static str, u16); 2];
pub(super) const HTTP: Schemes = [("http", 15672), ("https", 15671)];
pub(super) const AMQP: Schemes = [("amqp", 5672), ("amqps", 5671)];

/// A URL without its login, so that it can be shown.
#[derive(Clone)]
pub(super) struct Address {
    pub host: String,
    pub port: u16,
    pub is_tls: bool,
    /// The path has no slash at its end.
    pub path: String,
}

#[derive(Default)]
pub(super) struct UserInfo {
    pub user: Option<String>,
    pub password: Option<String>,
}

impl Address {
    /// No error quotes the URL, which may hold a password.
    pub(super) fn parse(url: &str, schemes: Schemes) -> Result<(Self, UserInfo)> {
        let [(plain, _), (tls, _)] = schemes;
        let expected = || format!("write the URL as {plain}://HOST:PORT or {tls}://HOST:PORT");
        let (scheme, rest) = url.split_once("://").with_context(expected)?;
        let known = schemes.iter().find(|(name, _)| scheme.eq_ignore_ascii_case(name));
        let (scheme, usual_port) = *known.with_context(expected)?;
        // Split at the last @, a password may hold any character.
        let (login, rest) =
            rest.rsplit_once('@').map_or((None, rest), |(it, rest)| (Some(it), rest));
        let uri: Uri = format!("{scheme}://{rest}").parse().ok().with_context(expected)?;
        let authority = uri.authority().with_context(expected)?;
        let port = match authority.port_u16() {
            Some(port) => port,
            None if authority.as_str() == authority.host() => usual_port,
            None => bail!(expected()),
        };
        let path = uri.path().trim_end_matches('/').to_owned();
        let address = Self { host: authority.host().to_owned(), port, is_tls: scheme == tls, path };
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let mut parts = login.into_iter().flat_map(|login| login.splitn(2, ':')).map(decoded);
        Ok((address, UserInfo { user: parts.next(), password: parts.next() }))
    }

    pub(super) fn connect(&self, tls: &Tls) -> Result<Box<dyn Stream>> {
        let connector = self.is_tls.then(|| tls.connector()).transpose()?;
        let connecting = ferrymq_http_client::connect(&self.host, self.port, connector.as_ref());
        within(CONNECT_TIMEOUT, connecting).with_context(|| format!("cannot connect to {self}"))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}:{}", self.host, self.port)
    }
}

#[derive(clap::Args, Clone)]
pub(super) struct Tls {
    /// The authorities to trust, as PEM [default: the system's]
    #[arg(long, value_name = "FILE")]
    cacert: Option<PathBuf>,
    /// A client certificate, as PEM, for a source that asks for one
    #[arg(long, value_name = "FILE", requires = "key")]
    cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
}

impl Tls {
    /// The same, as the query of an AMQP URI.
    pub(super) fn as_query(&self) -> Result<String> {
        let mut options = Vec::new();
        for (key, file) in
            [("cacertfile", &self.cacert), ("certfile", &self.cert), ("keyfile", &self.key)]
        {
            if let Some(file) = file.as_ref().map(std::path::absolute).transpose()? {
                options.push(path!("{}={}", key, &file.to_string_lossy()).clone());
            }
        }
        Ok(options.join("&"))
    }

    fn connector(&self) -> Result<TlsConnector> {
        let unreadable = |file: &PathBuf| format!("cannot read {}", file.display());
        let certificates = |file| {
            CertificateDer::pem_file_iter(file)
                .and_then(Iterator::collect::<Result<Vec<_>, _>>)
                .with_context(|| unreadable(file))
        };
        let authorities = match &self.cacert {
            Some(file) => certificates(file)?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        let identity = match self.cert.as_ref().zip(self.key.as_ref()) {
            Some((cert, key)) => {
                let key = PrivateKeyDer::from_pem_file(key).with_context(|| unreadable(key))?;
                Some(Identity { chain: certificates(cert)?, key })
            }
            None => None,
        };
        Ok(tls::connector(Trust::Authorities(authorities), identity)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_may_be_typed_as_it_is_or_encoded() {
        for url in ["HTTPS://ann:p@s/s:#@[::1]/mq/", "https://ann:p%40s%2Fs%3A%23@[::1]:15671/mq"] {
            let (address, login) = Address::parse(url, HTTP).unwrap();
            assert_eq!((address.to_string(), address.is_tls), ("[::1]:15671".to_owned(), true));
            assert_eq!(address.path, "/mq");
            assert_eq!(login.user.zip(login.password), Some(("ann".into(), "p@s/s:#".into())));
        }
    }

    #[test]
    fn a_bad_url_is_not_quoted() {
        for url in ["ann:secret@host", "amqp://ann:secret@host", "http://ann:secret", "http://"] {
            let error = Address::parse(url, HTTP).err().expect(url);
            assert!(!format!("{error:#}").contains("secret"));
        }
    }
}
