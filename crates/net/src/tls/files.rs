//! The files that hold a server's key and certificates.

use std::fs;
use std::path::{Path, PathBuf};

use super::credentials::{Credentials, Snapshot};
use super::{key_store, pem_files};

#[derive(Clone)]
pub enum TlsFiles {
    Pem {
        certificate: PathBuf,
        key: PathBuf,
        /// These authorities verify clients. They also supply the intermediate certificates that
        /// the server's own chain lacks. Each is a file, or a folder of such.
        authorities: Vec<PathBuf>,
    },
    /// JKS or PKCS #12. As in Java, each certificate in it is trusted, and may vouch for others.
    KeyStore(PathBuf),
}

/// The raw files are cheap to read and to compare, unlike the keys that are decrypted from them.
#[derive(Clone, PartialEq)]
pub(super) enum Contents {
    Pem { certificate: Snapshot, key: Snapshot, authorities: Option<Snapshot> },
    KeyStore(Snapshot),
}

impl TlsFiles {
    pub(super) fn read(&self) -> Result<Contents, String> {
        Ok(match self {
            Self::Pem { certificate, key, authorities } => Contents::Pem {
                certificate: read(certificate)?,
                key: read(key)?,
                authorities: read_authorities(authorities)?,
            },
            Self::KeyStore(path) => Contents::KeyStore(read(path)?),
        })
    }

    /// The file of the server's certificate, and that of its key.
    pub(super) fn identity(&self) -> (&Path, &Path) {
        match self {
            Self::Pem { certificate, key, .. } => (certificate, key),
            Self::KeyStore(path) => (path, path),
        }
    }

    /// The file that the authorities are in, if there are any.
    pub(super) fn authorities(&self) -> &Path {
        match self {
            Self::Pem { authorities, .. } if !authorities.is_empty() => &authorities[0],
            _ => self.identity().0,
        }
    }
}

impl Contents {
    pub(super) fn open(&self, password: Option<&str>) -> Result<Credentials, String> {
        match self {
            Self::Pem { certificate, key, authorities } => {
                let authorities = authorities.as_ref().map(pem_files::certificates).transpose()?;
                Ok(Credentials {
                    chain: pem_files::certificates(certificate)?,
                    authorities: authorities.unwrap_or_default(),
                    key: pem_files::key(key, password)?,
                })
            }
            Self::KeyStore(store) => key_store::open(&store.bytes, password.unwrap_or_default())
                .map_err(|cause| format!("cannot use {}: {cause}", store.path.display())),
        }
    }
}

pub(super) fn read(path: &Path) -> Result<Snapshot, String> {
    let bytes =
        fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    Ok(Snapshot { path: path.to_owned(), bytes })
}

/// Joins all the files, under the first path. Of a folder, those count that hold a certificate.
pub(super) fn read_authorities(paths: &[PathBuf]) -> Result<Option<Snapshot>, String> {
    let mut bytes = Vec::new();
    for path in paths {
        let files = match fs::read_dir(path) {
            Ok(entries) => {
                let mut inside: Vec<_> = entries.flatten().map(|it| it.path()).collect();
                inside.sort();
                let readable = inside.iter().filter(|it| it.is_file()).flat_map(|it| read(it));
                readable.filter(|it| pem_files::certificates(it).is_ok()).collect()
            }
            Err(_) => vec![read(path)?],
        };
        for file in files {
            bytes.extend(file.bytes);
            bytes.push(b'\n');
        }
    }
    Ok(paths.first().map(|path| Snapshot { path: path.clone(), bytes }))
}
