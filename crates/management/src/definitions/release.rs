//! What an export leaves unsaid, because the release of RabbitMQ that wrote it had no need to say.

use ferrymq_access::HashAlgorithm;

/// The major, minor and patch numbers.
#[derive(Clone, Copy)]
pub(super) struct Release(u32, u32, u32);

impl Release {
    /// Whatever follows the three numbers, such as `-rc.1`, is ignored.
    pub(super) fn parse(version: &str) -> Option<Self> {
        let mut numbers = version.split(['.', '-', '+']).map(|it| it.parse().ok());
        Some(Self(numbers.next()??, numbers.next()??, numbers.next().flatten().unwrap_or(0)))
    }

    /// Later releases name the algorithm of each hash.
    pub(super) fn implied_hash_algorithm(self) -> Option<HashAlgorithm> {
        match self {
            Self(3, 0..=5, _) => Some(HashAlgorithm::Md5),
            Self(3, 6, 0) => Some(HashAlgorithm::Sha256),
            _ => None,
        }
    }

    pub(super) fn exports_classic_queues_untyped(self) -> bool {
        self.0 < 4
    }
}
