//! The server's side of TLS, from files that may be renewed while it runs.

mod authorities;
mod certificate;
mod client;
mod config;
mod credentials;
mod files;
mod key_store;
mod pem_files;
mod revocation;
mod settings;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferrymq_login::Tls;
use parking_lot::Mutex;
use rustls::pki_types::UnixTime;
use rustls::{HandshakeKind, ProtocolVersion};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

pub use self::certificate::LoadedCertificate;
pub use self::client::{ClientTls, Verification};
use self::config::Configuration;
use self::files::Contents;
pub use self::files::TlsFiles;
use self::revocation::Revocation;
pub use self::revocation::{RevocationCheck, RevocationSettings};
pub use self::settings::{ClientCertificates, TlsSettings, TlsVersion};

/// The files are looked at only when a client comes, and no more often than this.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(1);

pub struct TlsServer {
    settings: TlsSettings,
    revocation: Option<Revocation>,
    current: Mutex<Current>,
    /// What the files held when last read, usable or not, so that each fault is reported once.
    last_read: Mutex<Result<Contents, String>>,
}

struct Current {
    config: Configuration,
    checked: Instant,
}

impl TlsServer {
    pub fn load(settings: TlsSettings) -> Result<Arc<Self>, String> {
        let contents = settings.files.read()?;
        let config = config::configure(&settings, &contents)?;
        let current = Mutex::new(Current { config, checked: Instant::now() });
        let revocation = settings.revocation.as_ref().map(Revocation::load).transpose()?;
        Ok(Arc::new(Self { settings, revocation, current, last_read: Mutex::new(Ok(contents)) }))
    }

    /// What the next client would be shown, and checked against. This reads the files.
    pub fn certificates(&self) -> Vec<LoadedCertificate> {
        self.renew();
        self.current.lock().config.certificates.to_vec()
    }

    pub(crate) async fn accept(
        self: &Arc<Self>,
        socket: TcpStream,
    ) -> io::Result<(TlsStream<TcpStream>, Tls)> {
        if self.claim_renewal_check() {
            let server = self.clone();
            tokio::task::spawn_blocking(move || server.renew()).await?;
        }
        let Configuration { server, verifier, authorities, .. } =
            self.current.lock().config.clone();
        let stream = (TlsAcceptor::from(server).accept(socket).await)
            .map_err(|error| io::Error::new(error.kind(), format!("TLS failed: {error}")))?;
        let (_, connection) = stream.get_ref();
        let chain = connection.peer_certificates().unwrap_or_default();
        // A resumed session brings its certificate unchecked, and can be resumed again without end.
        if connection.handshake_kind() == Some(HandshakeKind::Resumed)
            && let Some((own, intermediates)) = chain.split_first()
        {
            (verifier.verify_client_cert(own, intermediates, UnixTime::now()))
                .map_err(|error| io::Error::other(format!("TLS failed: {error}")))?;
        }
        if let Some(revocation) = self.revocation.as_ref().filter(|_| !chain.is_empty()) {
            Box::pin(revocation.check(chain, &authorities)).await.map_err(io::Error::other)?;
        }
        let tls = Tls {
            version: match connection.protocol_version() {
                Some(ProtocolVersion::TLSv1_3) => "tlsv1.3",
                _ => "tlsv1.2",
            },
            cipher: connection.negotiated_cipher_suite().map(config::name).unwrap_or_default(),
            certificate: certificate::describe(chain, self.settings.max_intermediates)
                .map_err(io::Error::other)?,
        };
        Ok((stream, tls))
    }

    fn claim_renewal_check(&self) -> bool {
        let mut current = self.current.lock();
        let now = Instant::now();
        let is_due = now - current.checked >= RENEWAL_INTERVAL;
        if is_due {
            current.checked = now;
        }
        is_due
    }

    /// Compares contents, since a renewal may swap a symbolic link or keep a file's time and size.
    fn renew(&self) {
        // A disk that hangs should hold up one client, not one more each second.
        let Some(mut last_read) = self.last_read.try_lock() else { return };
        self.revocation.iter().for_each(Revocation::renew);
        let read = self.settings.files.read();
        if read == *last_read {
            return;
        }
        let (file, _) = self.settings.files.identity();
        match read.clone().and_then(|contents| config::configure(&self.settings, &contents)) {
            Ok(config) => {
                self.current.lock().config = config;
                tracing::info!(?file, "took up renewed TLS files");
            }
            Err(cause) => tracing::warn!(?cause, "keeping the TLS files that were loaded before"),
        }
        *last_read = read;
    }
}
