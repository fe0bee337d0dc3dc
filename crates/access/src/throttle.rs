//! Slows down the guessing of passwords.
//!
//! Holding back a refusal is not enough, since a guesser can hang up and try again. So once an
//! address has tried several wrong passwords for a user, all its attempts for that user take turns,
//! right ones too. The same wrong password again is no guess: a client that was not told of a new
//! password must not lock out the others behind its address.
//!
//! An attempt counts as a guess from its start until it proves right. Otherwise any number could
//! start before the first slow check ends, and one whose client hangs up would never count.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::{BuildHasher, RandomState};
use std::mem;
use std::net::IpAddr;
use std::time::Duration;

use ferrymq_task::Uptime;

const FREE_GUESSES: usize = 5;
const ATTEMPT_INTERVAL: Duration = Duration::from_millis(500);
/// An attempt whose turn is further off is refused unchecked.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// Guesses are forgotten between one and two such times after the last.
const FORGET_AFTER: Duration = Duration::from_secs(60);
const MAX_SOURCES: usize = 1 << 16;

#[derive(Default)]
pub struct Throttle {
    hasher: RandomState,
    /// The failures since `started`, by their source.
    recent: HashMap<u64, Failures>,
    /// The failures of the period before that.
    earlier: HashMap<u64, Failures>,
    started: Uptime,
}

/// The passwords that one address has tried for one user, and that have not proven right.
#[derive(Default)]
struct Failures {
    guesses: Vec<u64>,
    last_allowed_at: Uptime,
}

impl Failures {
    /// Returns whether the guess is one of the free ones.
    fn note(&mut self, guess: u64) -> bool {
        if self.guesses.len() < FREE_GUESSES && !self.guesses.contains(&guess) {
            self.guesses.push(guess);
        }
        self.guesses.contains(&guess)
    }
}

/// Who tries what, with nothing of the password in it that could be read.
#[derive(Clone, Copy)]
pub struct Attempt {
    /// A hash of the address and the user.
    source: u64,
    guess: u64,
}

impl Throttle {
    pub fn identify(&self, address: IpAddr, user: &str, password: &[u8]) -> Attempt {
        // One IPv6 host has a whole /64 to choose from.
        let network = match address {
            IpAddr::V4(address) => address.to_bits().into(),
            IpAddr::V6(address) => address.to_bits() >> 64 << 64,
        };
        // A directory takes a name in any letter case.
        let source = self.hasher.hash_one((network, user.to_lowercase()));
        Attempt { source, guess: self.hasher.hash_one((source, password)) }
    }

    /// When the attempt may be checked, if at all.
    pub fn next_allowed_at(&mut self, attempt: Attempt, now: Uptime) -> Option<Uptime> {
        self.forget(now);
        // Only a failure makes its source recent, or a client that keeps logging in would keep the
        // guesses from being forgotten.
        let failures = match self.earlier.get_mut(&attempt.source) {
            Some(failures) => failures,
            None => self.recent.entry(attempt.source).or_default(),
        };
        if failures.note(attempt.guess) {
            return Some(now);
        }
        let allowed_at = Some(failures.last_allowed_at.max(now) + ATTEMPT_INTERVAL)
            .filter(|it| *it <= now + LONGEST_WAIT)?;
        failures.last_allowed_at = allowed_at;
        Some(allowed_at)
    }

    pub fn note_failure(&mut self, attempt: Attempt, now: Uptime) {
        self.forget(now);
        let Self { recent, earlier, .. } = self;
        let known = || earlier.remove(&attempt.source).unwrap_or_default();
        recent.entry(attempt.source).or_insert_with(known).note(attempt.guess);
    }

    pub fn note_success(&mut self, attempt: Attempt) {
        for period in [&mut self.recent, &mut self.earlier] {
            if let Entry::Occupied(mut failures) = period.entry(attempt.source) {
                failures.get_mut().guesses.retain(|it| *it != attempt.guess);
                if failures.get().guesses.is_empty() {
                    failures.remove();
                }
            }
        }
    }

    fn forget(&mut self, now: Uptime) {
        let age = now.since(self.started);
        if age >= FORGET_AFTER || self.recent.len() == MAX_SOURCES {
            let recent = mem::take(&mut self.recent);
            self.earlier = if age < 2 * FORGET_AFTER { recent } else { HashMap::new() };
            self.started = now;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Uptime = Uptime(1_000_000);

    fn attempt(throttle: &Throttle, address: &str, password: usize) -> Attempt {
        throttle.identify(address.parse().unwrap(), "user", &password.to_be_bytes())
    }

    #[test]
    fn guesses_take_turns_until_they_are_forgotten() {
        let mut throttle = Throttle::default();
        let turns: Vec<_> = (0..16)
            .map(|guess| {
                let attempt = attempt(&throttle, &format!("2001:db8::{guess}"), guess);
                let allowed_at = throttle.next_allowed_at(attempt, NOW);
                throttle.note_failure(attempt, NOW);
                allowed_at.map(|allowed_at| allowed_at.since(NOW).as_millis())
            })
            .collect();
        assert_eq!(turns[4..7], [Some(0), Some(500), Some(1000)]);
        assert_eq!(turns[14..], [Some(5000), None]);
        assert_eq!(
            throttle.next_allowed_at(attempt(&throttle, "2001:db8:1::", 99), NOW),
            Some(NOW)
        );
        let later = NOW + 2 * FORGET_AFTER;
        assert_eq!(
            throttle.next_allowed_at(attempt(&throttle, "2001:db8::", 99), later),
            Some(later)
        );
    }

    #[test]
    fn guesses_count_before_their_checks_end_and_the_right_password_does_not() {
        let mut throttle = Throttle::default();
        let right = attempt(&throttle, "192.0.2.1", 99);
        for _ in 0..100 {
            assert_eq!(throttle.next_allowed_at(right, NOW), Some(NOW));
        }
        throttle.note_success(right);
        assert!(throttle.recent.is_empty());

        let start = |guess| throttle.next_allowed_at(attempt(&throttle, "192.0.2.1", guess), NOW);
        let unhindered = (0..50).map(start).filter(|it| *it == Some(NOW));
        assert_eq!(unhindered.count(), FREE_GUESSES);
    }

    #[test]
    fn an_outdated_password_holds_nobody_up() {
        let mut throttle = Throttle::default();
        for _ in 0..100 {
            throttle.note_failure(attempt(&throttle, "192.0.2.1", 1), NOW);
        }
        assert_eq!(throttle.next_allowed_at(attempt(&throttle, "192.0.2.1", 2), NOW), Some(NOW));
    }
}
