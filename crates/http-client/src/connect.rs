//! Opening a TCP connection, with or without TLS.

use std::error::Error;
use std::io;
use std::net::IpAddr;

use hyper::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tower_service::Service;

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// `host` is as a URL has it, so an IPv6 address is in brackets.
pub async fn connect(
    host: &str,
    port: u16,
    tls: Option<&TlsConnector>,
) -> io::Result<Box<dyn Stream>> {
    let tcp = connect_tcp(host, port, None).await?;
    match tls {
        Some(tls) => start_tls(tcp, host, tls).await,
        None => Ok(Box::new(tcp)),
    }
}

/// A host's IPv6 and IPv4 addresses are tried side by side. `from` is an address of this machine.
pub async fn connect_tcp(host: &str, port: u16, from: Option<IpAddr>) -> io::Result<TcpStream> {
    let address: Uri = format!("http://{host}:{port}").parse().map_err(io::Error::other)?;
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    connector.set_local_address(from);
    // The connector's own error names only the step that has failed.
    let cause = |error: &dyn Error| io::Error::other(error.source().unwrap_or(error).to_string());
    Ok(connector.call(address).await.map_err(|error| cause(&error))?.into_inner())
}

/// The server is asked for the name `host`, and has to have a certificate for that.
pub async fn start_tls(
    tcp: TcpStream,
    host: &str,
    tls: &TlsConnector,
) -> io::Result<Box<dyn Stream>> {
    let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned());
    Ok(Box::new(tls.connect(name.map_err(io::Error::other)?, tcp).await?))
}
