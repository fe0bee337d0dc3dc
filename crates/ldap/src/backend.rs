//! Logging a user in, and checking their access, by the directory.

use std::fmt;
use std::sync::Arc;

use ferrymq_access::{
    AccessRequest, Authorizer, BackendError, BackendResult, Login, LoginBackend, LoginRequest,
};
use ferrymq_task::Pending;

use crate::evaluation::Evaluation;
use crate::pool::Pool;
use crate::query::{Query, SearchScope};
use crate::session::{Filter, Session};
use crate::settings::{Bind, Identity, Settings};
use crate::template::USER_DN;

pub struct LdapBackend {
    settings: Settings,
    pool: Pool,
}

struct LdapUser {
    backend: Arc<LdapBackend>,
    name: String,
    dn: String,
    client_id: Option<String>,
    /// Who runs the user's queries.
    searcher: Identity,
}

impl LdapBackend {
    /// The error names the setting that is missing.
    pub fn new(settings: Settings) -> Result<Self, &'static str> {
        if settings.servers.is_empty() {
            return Err("auth_backends has ldap, which needs auth_ldap.servers.1");
        }
        if settings.dn_lookup_attribute.is_some() && settings.dn_lookup_base.is_none() {
            return Err("auth_ldap.dn_lookup_attribute needs auth_ldap.dn_lookup_base");
        }
        if group_base(&settings).is_none() && settings.queries.have_nested_groups() {
            return Err("a query with in_group_nested needs auth_ldap.group_lookup_base");
        }
        Ok(Self { pool: Pool::new(settings.pool_size), settings })
    }

    /// The library panics at some malformed responses, so the work has a task of its own.
    fn within_timeout<T: Send + 'static>(
        &self,
        work: impl Future<Output = BackendResult<T>> + Send + 'static,
    ) -> Pending<BackendResult<T>> {
        let limit = self.settings.timeout;
        Box::pin(async move {
            match tokio::spawn(tokio::time::timeout(limit, work)).await {
                Ok(Ok(result)) => result,
                Ok(Err(_)) => Err(BackendError(format!("LDAP has taken longer than {limit:?}"))),
                Err(_) => Err(BackendError("a response of LDAP cannot be read".to_owned())),
            }
        })
    }

    async fn find_user(
        self: &Arc<Self>,
        request: &LoginRequest,
        session: &mut Session<'_>,
    ) -> BackendResult<Option<LdapUser>> {
        let Settings { user_dn_pattern, user_bind_pattern, dn_lookup_bind, .. } = &self.settings;
        let variables = name_variables(&request.user);
        let mut dn = None;
        if let (Some(_), Bind::As(identity)) = (&self.settings.dn_lookup_attribute, dn_lookup_bind)
        {
            session.search_as(identity);
            let Some(found) = self.look_up(&request.user, session).await? else { return Ok(None) };
            dn = Some(found);
        }
        let mut own = None;
        if let Some(password) = &request.password {
            // A directory takes a bind with no name or no password as an anonymous one.
            let password = str::from_utf8(password).ok().filter(|it| !it.is_empty());
            let pattern = user_bind_pattern.as_ref().unwrap_or(user_dn_pattern);
            let name = dn.clone().unwrap_or_else(|| pattern.as_dn(&variables));
            let Some(password) = password.filter(|_| !name.is_empty()) else { return Ok(None) };
            if !session.bind(own.insert(Identity { name, password: password.to_owned() })).await? {
                return Ok(None);
            }
        }
        let searcher = match (&self.settings.other_bind, &own) {
            (Bind::As(identity), _) | (Bind::AsUser, Some(identity)) => identity.clone(),
            (Bind::AsUser, None) => {
                let cause =
                    "a login by certificate needs auth_ldap.other_bind, since it has no password";
                return Err(BackendError(cause.to_owned()));
            }
        };
        if own.is_none() {
            session.search_as(&searcher);
        }
        let dn = match dn {
            Some(dn) => Some(dn),
            None if self.settings.dn_lookup_attribute.is_some() => {
                self.look_up(&request.user, session).await?
            }
            None if own.is_some() => Some(user_dn_pattern.as_dn(&variables)),
            // No bind has shown that there is such a user.
            None => {
                let dn = user_dn_pattern.as_dn(&variables);
                session
                    .find(&dn, SearchScope::Object, Filter::Any)
                    .await?
                    .and_then(|mut it| it.pop())
            }
        };
        let Some(dn) = dn else { return Ok(None) };
        Ok(Some(LdapUser {
            backend: self.clone(),
            name: request.user.clone(),
            dn,
            client_id: request.client_id.clone(),
            searcher,
        }))
    }

    /// The DN of the one object that has the user's name, if the settings have a lookup.
    async fn look_up(
        &self,
        user: &str,
        session: &mut Session<'_>,
    ) -> BackendResult<Option<String>> {
        let Settings { dn_lookup_attribute: Some(attribute), dn_lookup_base: Some(base), .. } =
            &self.settings
        else {
            return Ok(None);
        };
        let value = self.settings.user_dn_pattern.as_text(&name_variables(user));
        let found = session.find(base, SearchScope::Subtree, Filter::Equal(attribute, &value));
        let no_base = || BackendError(format!("LDAP shows no {base:?}, the dn_lookup_base"));
        let mut found = found.await?.ok_or_else(no_base)?;
        if found.len() > 1 {
            tracing::warn!(?user, "LDAP has several objects for one user, and so none counts");
            return Ok(None);
        }
        Ok(found.pop())
    }
}

impl LoginBackend for LdapBackend {
    fn log_in(self: Arc<Self>, request: LoginRequest) -> Pending<BackendResult<Option<Login>>> {
        self.clone().within_timeout(async move {
            if !is_plain_name(&request.user) {
                return Ok(None);
            }
            let mut session = Session::new(&self.pool, &self.settings);
            let Some(user) = self.find_user(&request, &mut session).await? else {
                session.finish();
                return Ok(None);
            };
            let vhost = Vec::from_iter(request.vhost.as_deref().map(|it| ("vhost", it)));
            let mut tags = Vec::new();
            for (tag, query) in &self.settings.queries.tags {
                if user.holds(query, vhost.clone(), &mut session).await? {
                    tags.push(tag.clone());
                }
            }
            session.finish();
            Ok(Some(Login { tags, authorizer: Arc::new(user) }))
        })
    }
}

impl LdapUser {
    async fn holds(
        &self,
        query: &Query,
        mut variables: Vec<(&'static str, &str)>,
        session: &mut Session<'_>,
    ) -> BackendResult<bool> {
        variables.extend(name_variables(&self.name));
        variables.push((USER_DN, &self.dn));
        variables.extend(self.client_id.as_deref().map(|it| ("client_id", it)));
        session.search_as(&self.searcher);
        let group_base = group_base(&self.backend.settings).unwrap_or_default();
        Evaluation { session, variables: &variables, user_dn: &self.dn, group_base }
            .holds(query)
            .await
    }
}

impl Authorizer for LdapUser {
    fn allows(
        self: Arc<Self>,
        request: AccessRequest,
        _: Arc<[String]>,
    ) -> Pending<BackendResult<bool>> {
        self.backend.clone().within_timeout(async move {
            let LdapBackend { settings, pool } = &*self.backend;
            let query = match request.resource {
                None => &settings.queries.vhost_access,
                Some(_) if request.is_about_topic() => &settings.queries.topic_access,
                Some(_) => &settings.queries.resource_access,
            };
            let variables = request.parameters_for(&self.name, self.client_id.as_deref());
            if *query != Query::Constant(true)
                && variables.iter().any(|(_, value)| value.contains('\0'))
            {
                return Ok(false);
            }
            let mut session = Session::new(pool, settings);
            let is_allowed = self.holds(query, variables, &mut session).await?;
            session.finish();
            Ok(is_allowed)
        })
    }
}

impl fmt::Debug for LdapBackend {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.settings.fmt(out)
    }
}

/// A server passes over extra spaces, and may take a NUL for the end of a name. Such a name would be
/// another user's, and yet count apart in the broker.
fn is_plain_name(user: &str) -> bool {
    let is_word = |word: &str| {
        !word.is_empty() && !word.contains(|it: char| it.is_control() || it.is_whitespace())
    };
    user.split(' ').all(is_word)
}

/// Active Directory's names have the form `DOMAIN\user`.
fn name_variables(user: &str) -> Vec<(&'static str, &str)> {
    let mut variables = vec![("username", user)];
    if let Some((domain, name)) = user.split_once('\\') {
        variables.extend([("ad_domain", domain), ("ad_user", name)]);
    }
    variables
}

fn group_base(settings: &Settings) -> Option<&str> {
    settings.group_lookup_base.as_deref().or(settings.dn_lookup_base.as_deref())
}
