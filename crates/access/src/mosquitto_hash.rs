//! The password hashes of `mosquitto_passwd`.

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha512};
use subtle::ConstantTimeEq;

const DIGEST_LEN: usize = 64;
/// So many rounds take about a tenth of a millisecond. Mosquitto 2.0 writes 101.
const MAX_QUICK_ROUNDS: u32 = 200;
/// So many take a few seconds.
const MAX_ROUNDS: u32 = 5_000_000;

/// `$6$salt$digest` is SHA-512 of the password and the salt. `$7$rounds$salt$digest` is PBKDF2.
pub(super) struct MosquittoHash {
    rounds: Option<u32>,
    salt: Vec<u8>,
    digest: [u8; DIGEST_LEN],
}

impl MosquittoHash {
    pub(super) fn parse(text: &[u8]) -> Option<Self> {
        let fields: Vec<_> = str::from_utf8(text).ok()?.split('$').collect();
        let (rounds, salt, digest) = match fields[..] {
            ["", "6", salt, digest] => (None, salt, digest),
            ["", "7", rounds, salt, digest] => {
                let rounds = rounds.parse().ok().filter(|it| (1..=MAX_ROUNDS).contains(it))?;
                (Some(rounds), salt, digest)
            }
            _ => return None,
        };
        let salt = BASE64_STANDARD.decode(salt).ok()?;
        Some(Self { rounds, salt, digest: BASE64_STANDARD.decode(digest).ok()?.try_into().ok()? })
    }

    pub(super) fn is_quick(&self) -> bool {
        self.rounds.is_none_or(|it| it <= MAX_QUICK_ROUNDS)
    }

    pub(super) fn verify(&self, password: &[u8]) -> bool {
        let digest: [u8; DIGEST_LEN] = match self.rounds {
            Some(rounds) => pbkdf2::pbkdf2_hmac_array::<Sha512, _>(password, &self.salt, rounds),
            None => Sha512::new().chain_update(password).chain_update(&self.salt).finalize().into(),
        };
        digest.ct_eq(&self.digest).into()
    }
}
