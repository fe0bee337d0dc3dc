//! Mosquitto's `password_file`: a user and a hash on each line.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::password::{HashAlgorithm, PasswordHash};

#[derive(Debug, Default)]
pub struct PasswordFile(BTreeMap<Arc<str>, PasswordHash>);

impl PasswordFile {
    /// Takes the next line of a file. No error quotes it, since it may hold a password.
    pub fn add_line(&mut self, line: &str) -> Result<(), String> {
        let line = line.trim();
        if line.is_empty() || line.starts_with('#') {
            return Ok(());
        }
        let entry = line.rsplit_once(':').map(|(user, hash)| (user.trim_end(), hash.trim_start()));
        let (user, hash) = entry
            .filter(|(user, hash)| !user.is_empty() && !hash.is_empty())
            .ok_or("expected user:hash, as mosquitto_passwd writes it")?;
        let algorithm = match hash.split('$').take(2).collect::<Vec<_>>()[..] {
            ["", "6" | "7"] => HashAlgorithm::Mosquitto,
            ["", "argon2id"] => HashAlgorithm::Argon2id,
            _ => return Err("the password is not hashed; `mosquitto_passwd -U` does that".into()),
        };
        let hash = PasswordHash::import(algorithm, hash.as_bytes())
            .map_err(|_| "the hash is damaged, or would take too long to check")?;
        match self.0.insert(user.into(), hash) {
            Some(_) => Err(format!("the user {user:?} is there twice")),
            None => Ok(()),
        }
    }

    pub fn get(&self, user: &str) -> Option<&PasswordHash> {
        self.0.get(user)
    }

    pub fn users(&self) -> impl ExactSizeIterator<Item = &Arc<str>> {
        self.0.keys()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_that_cannot_be_used_says_why() {
        let hash = format!("$7$101$c2FsdA==${}==", "A".repeat(86));
        for (line, cause) in [
            ("ann".to_owned(), "user:hash"),
            (format!(":{hash}"), "user:hash"),
            ("ann:secret".to_owned(), "not hashed"),
            (format!("ann:{}", &hash[..40]), "damaged"),
            (format!("ann:{}", hash.replace("101", "4000000000")), "too long"),
            (format!("bob:{hash}"), "twice"),
        ] {
            let mut file = PasswordFile::default();
            file.add_line(&format!(" bob : {hash} ")).unwrap();
            let error = file.add_line(&line).unwrap_err();
            assert!(error.contains(cause) && !error.contains("secret"), "{line}: {error}");
        }
    }
}
