//! Password hashes: RabbitMQ's salted digests, Mosquitto's, and Argon2id.

use std::fmt;
use std::sync::{Arc, OnceLock};

use argon2::password_hash::{PasswordHasher, PasswordVerifier, phc};
use argon2::{Argon2, Params};
use ferrymq_message::{Refusal, RefusalKind};
use md5::Md5;
use sha2::{Digest, Sha256, Sha512};
use subtle::ConstantTimeEq;

use crate::mosquitto_hash::MosquittoHash;

const SALT_LEN: usize = 4;
/// The most memory that checking an imported Argon2 hash may take, and the most passes over it.
const MAX_ARGON2_KIB: u32 = 256 << 10;
const MAX_ARGON2_PASSES: u32 = 16;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum HashAlgorithm {
    #[default]
    Sha256,
    Sha512,
    Md5,
    Argon2id,
    /// Only a password file has these.
    Mosquitto,
}

impl HashAlgorithm {
    /// Those that an account may have.
    pub const ALL: [Self; 4] = [Self::Sha256, Self::Sha512, Self::Md5, Self::Argon2id];

    pub fn name(self) -> &'static str {
        match self {
            Self::Sha256 => "rabbit_password_hashing_sha256",
            Self::Sha512 => "rabbit_password_hashing_sha512",
            Self::Md5 => "rabbit_password_hashing_md5",
            Self::Argon2id => "argon2id",
            Self::Mosquitto => "mosquitto",
        }
    }

    /// RabbitMQ's prefix may be left out.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|it| {
            let short = it.name().trim_start_matches("rabbit_password_hashing_");
            name.eq_ignore_ascii_case(it.name()) || name.eq_ignore_ascii_case(short)
        })
    }
}

/// A salt and then the digest of salt and password, or else the hash as text. The default,
/// which is empty, matches no password.
#[derive(Clone, Default)]
pub struct PasswordHash {
    algorithm: HashAlgorithm,
    bytes: Box<[u8]>,
    /// A quick digest of the password once a slow check has passed, and only ever in memory. It
    /// lets a fleet that shares one account reconnect at once.
    cached_digest: Arc<OnceLock<[u8; 32]>>,
}

impl PasswordHash {
    pub fn new(algorithm: HashAlgorithm, salt: [u8; 16], password: &[u8]) -> Self {
        let bytes = match algorithm {
            HashAlgorithm::Argon2id => {
                let hash = Argon2::default().hash_password_with_salt(password, &salt);
                hash.map(|hash| hash.to_string().into_bytes()).unwrap_or_default()
            }
            _ => salted(algorithm, &salt[..SALT_LEN], password),
        };
        Self::from_stored(algorithm, &bytes)
    }

    /// Takes a hash that was made elsewhere.
    pub fn import(algorithm: HashAlgorithm, bytes: &[u8]) -> Result<Self, Refusal> {
        let is_usable = match algorithm {
            HashAlgorithm::Argon2id => {
                parse_phc(bytes).and_then(|hash| Params::try_from(&hash).ok()).is_some_and(|it| {
                    it.m_cost() <= MAX_ARGON2_KIB && it.t_cost() <= MAX_ARGON2_PASSES
                })
            }
            HashAlgorithm::Mosquitto => MosquittoHash::parse(bytes).is_some(),
            _ => bytes.len() == salted(algorithm, &[0; SALT_LEN], b"").len(),
        };
        if !is_usable && !bytes.is_empty() {
            return Err(RefusalKind::PreconditionFailed.because(format_args!(
                "the password hash is not one of {}, or would cost too much to check",
                algorithm.name()
            )));
        }
        Ok(Self::from_stored(algorithm, bytes))
    }

    pub fn from_stored(algorithm: HashAlgorithm, bytes: &[u8]) -> Self {
        Self { algorithm, bytes: bytes.into(), cached_digest: Arc::default() }
    }

    pub fn algorithm(&self) -> HashAlgorithm {
        self.algorithm
    }

    /// A digest that changes when the password does. `None` if there is no password.
    pub fn fingerprint(&self) -> Option<[u8; 32]> {
        (!self.bytes.is_empty()).then(|| Sha256::digest(&self.bytes).into())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Checks a password if that is quick. `None` if only [`verify`](Self::verify) can tell.
    pub fn verify_quickly(&self, password: &[u8]) -> Option<bool> {
        match (self.algorithm, self.bytes.get(..SALT_LEN)) {
            (_, None) => Some(false),
            // Both answers are quick, or neither. Were only the right one, a guesser could hang up
            // on every slow check before it is made, and so before the guess is counted.
            (HashAlgorithm::Argon2id, _) => self.verify_by_cache(password),
            (HashAlgorithm::Mosquitto, _) => self.verify_by_cache(password).or_else(|| {
                let is_quick = MosquittoHash::parse(&self.bytes).is_none_or(|it| it.is_quick());
                is_quick.then(|| self.verify_in_full(password))
            }),
            (algorithm, Some(salt)) => {
                Some(salted(algorithm, salt, password).ct_eq(&self.bytes).into())
            }
        }
    }

    /// Checks a password, which may take tens of milliseconds.
    pub fn verify(&self, password: &[u8]) -> bool {
        self.verify_quickly(password).unwrap_or_else(|| self.verify_in_full(password))
    }

    fn verify_by_cache(&self, password: &[u8]) -> Option<bool> {
        self.cached_digest.get().map(|it| it.ct_eq(&self.quick_digest(password)).into())
    }

    fn verify_in_full(&self, password: &[u8]) -> bool {
        let is_right = if self.algorithm == HashAlgorithm::Mosquitto {
            MosquittoHash::parse(&self.bytes).is_some_and(|hash| hash.verify(password))
        } else {
            parse_phc(&self.bytes)
                .is_some_and(|hash| Argon2::default().verify_password(password, &hash).is_ok())
        };
        if is_right {
            _ = self.cached_digest.set(self.quick_digest(password));
        }
        is_right
    }

    fn quick_digest(&self, password: &[u8]) -> [u8; 32] {
        Sha256::new().chain_update(&self.bytes).chain_update(password).finalize().into()
    }
}

impl fmt::Debug for PasswordHash {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.algorithm.name())
    }
}

fn salted(algorithm: HashAlgorithm, salt: &[u8], password: &[u8]) -> Vec<u8> {
    let input = [salt, password].concat();
    match algorithm {
        HashAlgorithm::Sha512 => [salt, &Sha512::digest(input)].concat(),
        HashAlgorithm::Md5 => [salt, &Md5::digest(input)].concat(),
        _ => [salt, &Sha256::digest(input)].concat(),
    }
}

fn parse_phc(bytes: &[u8]) -> Option<phc::PasswordHash> {
    phc::PasswordHash::new(str::from_utf8(bytes).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use base64::prelude::*;

    use super::*;

    #[test]
    fn the_hash_is_the_one_that_rabbitmq_exports() {
        let exported = BASE64_STANDARD.decode("3SYWdNbYY1DzE7czw9XQaZ2f2CHQEBgUOxVl33EQ75Aw6ktf");
        let exported = exported.unwrap();
        assert!(PasswordHash::import(HashAlgorithm::Sha256, &exported).unwrap().verify(b"guest"));
        assert!(PasswordHash::import(HashAlgorithm::Sha512, &exported).is_err());
        assert!(!PasswordHash::default().verify(b""));
    }

    #[test]
    fn each_algorithm_knows_its_own_password_alone() {
        for algorithm in HashAlgorithm::ALL {
            let made = PasswordHash::new(algorithm, [7; 16], b"right");
            let hash = PasswordHash::import(algorithm, made.as_bytes()).unwrap();
            let is_slow = algorithm == HashAlgorithm::Argon2id;
            assert_eq!(hash.verify_quickly(b"right").is_none(), is_slow);
            assert!(!hash.verify(b"Right") && hash.verify(b"right") && !hash.verify(b"Right"));
            assert_eq!(hash.verify_quickly(b"right"), Some(true));
            assert_eq!(hash.verify_quickly(b"Right"), Some(false));
        }
    }

    #[test]
    fn a_hash_that_would_take_gigabytes_is_refused() {
        let made = PasswordHash::new(HashAlgorithm::Argon2id, [7; 16], b"right");
        let costly = String::from_utf8_lossy(made.as_bytes()).replace("m=19456", "m=4000000");
        assert!(PasswordHash::import(HashAlgorithm::Argon2id, costly.as_bytes()).is_err());
    }
}
