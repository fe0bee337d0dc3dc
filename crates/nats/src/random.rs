//! Random numbers for ids.

pub(crate) fn random() -> u64 {
    getrandom::u64().expect("the system has given random bytes before")
}
