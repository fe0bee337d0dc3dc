//! Answering a query for one user.

use std::collections::HashSet;

use ferrymq_access::{BackendError, BackendResult, NamePattern};

use crate::query::{Query, SearchScope, Texts};
use crate::session::{Filter, Session};
use crate::template::Variables;

/// A search for nested groups looks at this many.
const MAX_GROUPS: usize = 10_000;

/// `None` is the answer about an object that is not there, and of a `for` with no branch that
/// fits. Its opposite is `None` too, so a mistyped DN never grants anything.
type Answer = Option<bool>;

pub(crate) struct Evaluation<'a, 'b> {
    pub session: &'a mut Session<'b>,
    pub variables: &'a Variables<'a>,
    pub user_dn: &'a str,
    pub group_base: &'a str,
}

impl Evaluation<'_, '_> {
    pub(crate) async fn holds(&mut self, query: &Query) -> BackendResult<bool> {
        Ok(self.answer(query).await? == Some(true))
    }

    async fn answer(&mut self, query: &Query) -> BackendResult<Answer> {
        Ok(match query {
            Query::Constant(value) => Some(*value),
            Query::For(branches) => {
                let fits = |(name, value, _): &&(String, String, Query)| {
                    self.variables.iter().any(|it| *it == (name, value))
                };
                match branches.iter().find(fits) {
                    Some((.., branch)) => Box::pin(self.answer(branch)).await?,
                    None => None,
                }
            }
            Query::Exists(object) => self.fits(&object.as_dn(self.variables), Filter::Any).await?,
            Query::InGroup { group, attribute } => {
                let has_user = Filter::Equal(attribute, self.user_dn);
                self.fits(&group.as_dn(self.variables), has_user).await?
            }
            Query::InNestedGroup { group, attribute, scope } => {
                self.is_in_nested_group(&group.as_dn(self.variables), attribute, *scope).await?
            }
            Query::Not(query) => Box::pin(self.answer(query)).await?.map(|it| !it),
            Query::And(all) => self.first_that_is(false, all).await?,
            Query::Or(all) => self.first_that_is(true, all).await?,
            Query::Equals(one, other) => {
                let both = self.texts(one).await?.zip(self.texts(other).await?);
                both.map(|(one, other)| {
                    (one == other && !one.is_empty()) || any_pair(&one, &other, |a, b| a == b)
                })
            }
            Query::Match(subject, regex) => {
                let regexes = match regex {
                    Texts::One(template) => Some(vec![template.as_regex(self.variables)]),
                    Texts::Attribute { .. } => self.texts(regex).await?,
                };
                let Some((subjects, regexes)) = self.texts(subject).await?.zip(regexes) else {
                    return Ok(None);
                };
                let patterns: Result<Vec<_>, _> =
                    regexes.iter().map(|it| NamePattern::new(it)).collect();
                let patterns = patterns.map_err(|refusal| BackendError(refusal.detail.into()))?;
                Some(any_pair(&subjects, &patterns, |subject, pattern| pattern.matches(subject)))
            }
        })
    }

    /// Gives `decisive` as soon as one of `all` does.
    async fn first_that_is(&mut self, decisive: bool, all: &[Query]) -> BackendResult<Answer> {
        let mut otherwise = Some(!decisive);
        for query in all {
            match Box::pin(self.answer(query)).await? {
                Some(value) if value == decisive => return Ok(Some(decisive)),
                Some(_) => {}
                None => otherwise = None,
            }
        }
        Ok(otherwise)
    }

    async fn fits(&mut self, object: &str, filter: Filter<'_>) -> BackendResult<Answer> {
        let found = self.session.find(object, SearchScope::Object, filter).await?;
        Ok(found.map(|it| !it.is_empty()))
    }

    async fn is_in_nested_group(
        &mut self,
        group: &str,
        attribute: &str,
        scope: SearchScope,
    ) -> BackendResult<Answer> {
        // The server's own spelling of the DN is the one that its searches give.
        let found = self.session.find(group, SearchScope::Object, Filter::Any).await?;
        let Some(group) = found.and_then(|mut it| it.pop()) else { return Ok(None) };
        let mut seen = HashSet::new();
        let mut members = vec![self.user_dn.to_owned()];
        while let Some(member) = members.pop() {
            let has_member = Filter::Equal(attribute, &member);
            let Some(parents) = self.session.find(self.group_base, scope, has_member).await? else {
                return Ok(None);
            };
            if parents.iter().any(|it| it.eq_ignore_ascii_case(&group)) {
                return Ok(Some(true));
            }
            members.extend(parents.into_iter().filter(|it| seen.insert(it.clone())));
            if seen.len() > MAX_GROUPS {
                return Err(BackendError(format!("the user is in over {MAX_GROUPS} groups")));
            }
        }
        Ok(Some(false))
    }

    async fn texts(&mut self, texts: &Texts) -> BackendResult<Option<Vec<String>>> {
        match texts {
            Texts::One(template) => Ok(Some(vec![template.as_text(self.variables)])),
            Texts::Attribute { object, name } => {
                self.session.read(&object.as_dn(self.variables), name).await
            }
        }
    }
}

/// As in RabbitMQ, only one side may have several values.
fn any_pair<A, B>(one: &[A], other: &[B], fit: impl Fn(&A, &B) -> bool) -> bool {
    (one.len() == 1 || other.len() == 1) && one.iter().any(|a| other.iter().any(|b| fit(a, b)))
}
