//! Ids, salts and generated names. All follow from one secret, so a simulation repeats itself.

use std::sync::atomic::{AtomicU64, Ordering};

use base64::prelude::*;
use ferrymq_store::Id;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// One incarnation of a node, from joining a cluster until it stops or is expelled.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u64);

pub struct IdSource {
    secret: [u8; 32],
    boot: u64,
    next_serial: AtomicU64,
}

impl IdSource {
    /// `secret` must be random, and new at each start.
    pub fn new(secret: [u8; 32]) -> Self {
        // The low numbers belong to the buckets of delayed messages.
        let boot = u64::from_be_bytes(derive(&secret, 0)) | 1 << 63;
        Self { secret, boot, next_serial: AtomicU64::new(1) }
    }

    /// 22 URL-safe characters that nobody can guess.
    pub fn unique_name(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(self.random_bytes::<16>())
    }

    pub fn boot_id(&self) -> u64 {
        self.boot
    }

    pub fn new_id(&self) -> Id {
        Id { boot: self.boot, serial: self.next_serial.fetch_add(1, Ordering::Relaxed) }
    }

    pub fn random_bytes<const N: usize>(&self) -> [u8; N] {
        derive(&self.secret, self.new_id().serial)
    }
}

fn derive<const N: usize>(secret: &[u8], serial: u64) -> [u8; N] {
    let digest = Sha256::new().chain_update(secret).chain_update(serial.to_be_bytes()).finalize();
    *digest.first_chunk().expect("no more than a digest is asked for")
}
