//! Text with variables such as `${username}`, which is filled in so that no value can change its
//! structure.

use std::borrow::Cow;
use std::fmt::Write;

use ldap3::dn_escape;

/// The one variable whose value is a DN already.
pub(crate) const USER_DN: &str = "user_dn";

/// Each has a name and a value.
pub(crate) type Variables<'a> = [(&'static str, &'a str)];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Template(String);

impl Template {
    pub fn new(text: &str) -> Self {
        Self(text.to_owned())
    }

    pub(crate) fn as_text(&self, variables: &Variables) -> String {
        self.fill(variables, |_, value| value.into())
    }

    /// A template with no `=` is no DN but another kind of name, such as `${username}@example.com`.
    pub(crate) fn as_dn(&self, variables: &Variables) -> String {
        if !self.0.contains('=') {
            return self.as_text(variables);
        }
        self.fill(variables, |name, value| match name {
            USER_DN => value.into(),
            _ => dn_escape(value),
        })
    }

    /// Each value matches only itself.
    pub(crate) fn as_regex(&self, variables: &Variables) -> String {
        self.fill(variables, |_, value| {
            let mut quoted = String::new();
            for character in value.chars() {
                if character.is_ascii() && !character.is_ascii_alphanumeric() {
                    _ = write!(quoted, "\\x{:02x}", u32::from(character));
                } else {
                    quoted.push(character);
                }
            }
            quoted.into()
        })
    }

    /// The template with a letter for each variable, by which its syntax can be checked.
    pub fn sample(&self) -> String {
        let mut parts = self.0.split("${");
        let start = parts.next().unwrap_or_default().to_owned();
        parts.fold(start, |all, part| all + "x" + part.split_once('}').map_or(part, |it| it.1))
    }

    /// A value is not searched for variables. As in RabbitMQ, an unknown variable stays as it is.
    fn fill<'a>(
        &self,
        variables: &Variables<'a>,
        escape: impl Fn(&str, &'a str) -> Cow<'a, str>,
    ) -> String {
        let mut parts = self.0.split("${");
        let mut filled = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let known = part.split_once('}').and_then(|(name, rest)| {
                let (_, value) = variables.iter().find(|(it, _)| *it == name)?;
                Some((escape(name, value), rest))
            });
            let (value, rest) = known.unwrap_or(("${".into(), part));
            filled.extend([&*value, rest]);
        }
        filled
    }
}

#[cfg(test)]
mod tests {
    use ferrymq_access::NamePattern;

    use super::*;

    #[test]
    fn a_name_is_one_value_of_a_dn() {
        let variables = [("username", "ann,ou=admins"), (USER_DN, "cn=ann,dc=x")];
        let fill = |text| Template::new(text).as_dn(&variables);
        assert_eq!(fill("cn=${username},dc=x"), r"cn=ann\2cou\3dadmins,dc=x");
        assert_eq!(fill("cn=keys,${user_dn}"), "cn=keys,cn=ann,dc=x");
        assert_eq!(fill("${username}@example.com"), "ann,ou=admins@example.com");
    }

    #[test]
    fn a_value_is_not_searched_for_variables() {
        let variables = [("username", "${vhost}"), ("vhost", "shop")];
        let filled = Template::new("${username}/${other}/${vhost}/${").as_text(&variables);
        assert_eq!(filled, "${vhost}/${other}/shop/${");
    }

    #[test]
    fn a_name_in_a_regular_expression_matches_only_itself() {
        for name in [".*", "a|b", r"\E.*\Q", "a)(?#", "[a-z]", "é+", "a b\n", "$", "{2}"] {
            let regex = Template::new("^${username}-").as_regex(&[("username", name)]);
            let pattern = NamePattern::new(&regex).unwrap();
            assert!(pattern.matches(&format!("{name}-q")), "{name}");
            assert!(!["a-q", "b-q", "éé-q", "-q"].iter().any(|it| pattern.matches(it)), "{name}");
        }
    }
}
