//! Slows down the guessing of passwords.
//!
//! Holding back a refusal is not enough, since a guesser can hang up and try again. So once an
//! address has tried several wrong passwords for a user, all its attempts for that user take turns,
//! right ones too. The same wrong password again is no guess: a client that was not told of a new
//! password must not lock out the others behind its address.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::mem;
use std::net::IpAddr;
use std::time::Duration;

use crate::Uptime;

const FREE_GUESSES: usize = 5;
const TURN: Duration = Duration::from_millis(500);
/// An attempt whose turn is further off is refused unchecked.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// Guesses are forgotten between one and two such times after the last.
const MEMORY: Duration = Duration::from_secs(60);
const MAX_SUSPECTS: usize = 1 << 16;

#[derive(Default)]
pub(super) struct Throttle {
    hasher: RandomState,
    /// The recent ones, and those from before.
    suspects: [HashMap<u64, Suspect>; 2],
    started: Uptime,
}

#[derive(Default)]
struct Suspect {
    guesses: Vec<u64>,
    last_turn: Uptime,
}

/// Who tries what, with nothing of the password in it that could be read.
#[derive(Clone, Copy)]
pub(super) struct Attempt {
    suspect: u64,
    guess: u64,
}

impl Throttle {
    pub(super) fn identify(&self, address: IpAddr, user: &str, password: &[u8]) -> Attempt {
        // One IPv6 host has a whole /64 to choose from.
        let network = match address {
            IpAddr::V4(address) => address.to_bits().into(),
            IpAddr::V6(address) => address.to_bits() >> 64 << 64,
        };
        let suspect = self.hasher.hash_one((network, user));
        Attempt { suspect, guess: self.hasher.hash_one((suspect, password)) }
    }

    /// When the attempt may be checked, if at all.
    pub(super) fn turn(&mut self, attempt: Attempt, now: Uptime) -> Option<Uptime> {
        self.forget(now);
        let suspect = self.suspects.iter_mut().find_map(|it| it.get_mut(&attempt.suspect));
        let Some(suspect) = suspect
            .filter(|it| it.guesses.len() == FREE_GUESSES && !it.guesses.contains(&attempt.guess))
        else {
            return Some(now);
        };
        let turn =
            Some(suspect.last_turn.max(now) + TURN).filter(|it| *it <= now + LONGEST_WAIT)?;
        suspect.last_turn = turn;
        Some(turn)
    }

    pub(super) fn note_failure(&mut self, attempt: Attempt, now: Uptime) {
        self.forget(now);
        let [recent, earlier] = &mut self.suspects;
        let known = || earlier.remove(&attempt.suspect).unwrap_or_default();
        let guesses = &mut recent.entry(attempt.suspect).or_insert_with(known).guesses;
        if guesses.len() < FREE_GUESSES && !guesses.contains(&attempt.guess) {
            guesses.push(attempt.guess);
        }
    }

    fn forget(&mut self, now: Uptime) {
        let age = now.since(self.started);
        if age >= MEMORY || self.suspects[0].len() == MAX_SUSPECTS {
            let recent = mem::take(&mut self.suspects[0]);
            self.suspects[1] = if age < 2 * MEMORY { recent } else { HashMap::new() };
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
                let turn = throttle.turn(attempt, NOW);
                throttle.note_failure(attempt, NOW);
                turn.map(|turn| turn.since(NOW).as_millis())
            })
            .collect();
        assert_eq!(turns[4..7], [Some(0), Some(500), Some(1000)]);
        assert_eq!(turns[14..], [Some(5000), None]);
        assert_eq!(throttle.turn(attempt(&throttle, "2001:db8:1::", 99), NOW), Some(NOW));
        let later = NOW + 2 * MEMORY;
        assert_eq!(throttle.turn(attempt(&throttle, "2001:db8::", 99), later), Some(later));
    }

    #[test]
    fn an_outdated_password_holds_nobody_up() {
        let mut throttle = Throttle::default();
        (0..100).for_each(|_| throttle.note_failure(attempt(&throttle, "192.0.2.1", 1), NOW));
        assert_eq!(throttle.turn(attempt(&throttle, "192.0.2.1", 2), NOW), Some(NOW));
    }
}
