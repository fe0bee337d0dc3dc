//! The connections that count against the limits of a new one.

use std::ops::Add;

/// Each pair is of a user and of a virtual host.
#[derive(Clone, Copy, Default)]
pub struct ConnectionCounts {
    pub open: [u32; 2],
    pub undecided: [u32; 2],
}

impl ConnectionCounts {
    pub(crate) fn total(self) -> [u32; 2] {
        sum(self.open, self.undecided)
    }
}

impl Add for ConnectionCounts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { open: sum(self.open, other.open), undecided: sum(self.undecided, other.undecided) }
    }
}

fn sum(one: [u32; 2], other: [u32; 2]) -> [u32; 2] {
    [one[0] + other[0], one[1] + other[1]]
}
