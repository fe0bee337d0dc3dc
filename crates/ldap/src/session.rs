//! The binds and searches of one login or one check, on one connection.

use ferrymq_access::{BackendError, BackendResult};
use ldap3::{LdapError, LdapResult, Scope, SearchEntry, SearchResult, ldap_escape};
use tokio::sync::SemaphorePermit;

use crate::pool::{Connection, Pool};
use crate::query::SearchScope;
use crate::settings::{Identity, Settings};

// The result codes of RFC 4511.
const SUCCESS: u32 = 0;
const NO_SUCH_OBJECT: u32 = 32;
const INVALID_DN_SYNTAX: u32 = 34;
const INVALID_CREDENTIALS: u32 = 49;
/// A search for this attribute gets none.
const NO_ATTRIBUTES: &str = "1.1";

/// It takes a connection only once it needs one, which many queries never do. If it is dropped
/// before it has [finished](Self::finish), its server counts as failed.
pub(crate) struct Session<'a> {
    pool: &'a Pool,
    settings: &'a Settings,
    /// Who searches.
    identity: Identity,
    connection: Option<Connection>,
    /// Who the connection is bound as, if this session has bound it.
    bound: Option<Identity>,
    permit: Option<SemaphorePermit<'a>>,
}

#[derive(Clone, Copy)]
pub(crate) enum Filter<'a> {
    Any,
    /// The attribute has the value.
    Equal(&'a str, &'a str),
}

impl<'a> Session<'a> {
    pub(crate) fn new(pool: &'a Pool, settings: &'a Settings) -> Self {
        let identity = Identity::default();
        Self { pool, settings, identity, connection: None, bound: None, permit: None }
    }

    pub(crate) fn search_as(&mut self, identity: &Identity) {
        self.identity = identity.clone();
    }

    /// Returns whether the directory takes the identity, which then searches.
    pub(crate) async fn bind(&mut self, identity: &Identity) -> BackendResult<bool> {
        self.search_as(identity);
        if self.bound.as_ref() == Some(identity) {
            return Ok(true);
        }
        self.bound = None;
        let result = self.send_bind().await?;
        match result.rc {
            SUCCESS => self.bound = Some(identity.clone()),
            INVALID_CREDENTIALS | INVALID_DN_SYNTAX | NO_SUCH_OBJECT => return Ok(false),
            _ => return Err(failure("a bind", result.into())),
        }
        Ok(true)
    }

    /// Binds as the one who searches, and fails if that is refused.
    async fn ensure_bound(&mut self) -> BackendResult<()> {
        let identity = self.identity.clone();
        if self.bind(&identity).await? {
            return Ok(());
        }
        Err(BackendError(format!("LDAP has refused the password of {:?}", identity.name)))
    }

    /// The DNs of what fits the filter. `None` if there is no such `base`.
    pub(crate) async fn find(
        &mut self,
        base: &str,
        scope: SearchScope,
        filter: Filter<'_>,
    ) -> BackendResult<Option<Vec<String>>> {
        let found = self.search(base, scope, filter, NO_ATTRIBUTES).await?;
        Ok(found.map(|entries| entries.into_iter().map(|it| it.dn).collect()))
    }

    /// The attribute's values. `None` if there is no such object.
    pub(crate) async fn read(
        &mut self,
        dn: &str,
        attribute: &str,
    ) -> BackendResult<Option<Vec<String>>> {
        let found = self.search(dn, SearchScope::Object, Filter::Any, attribute).await?;
        let object = found.and_then(|mut it| it.pop());
        Ok(object.map(|it| it.attrs.into_values().flatten().collect()))
    }

    pub(crate) fn finish(mut self) {
        if let Some(connection) = self.connection.take() {
            self.pool.put_back(connection);
        }
    }

    /// The server may have closed a connection that was idle, so that one's failure does not count.
    async fn send_bind(&mut self) -> BackendResult<LdapResult> {
        let Identity { name, password } = &self.identity;
        if self.permit.is_none() {
            self.permit = Some(self.pool.permit().await);
            if let Some(idle) = self.pool.take_idle(self.settings) {
                match self.connection.insert(idle).ldap.simple_bind(name, password).await {
                    Ok(result) => return Ok(result),
                    Err(_) => self.connection = None,
                }
            }
        }
        let connection = match &mut self.connection {
            Some(connection) => connection,
            none => none.insert(self.pool.connect(self.settings).await?),
        };
        connection.ldap.simple_bind(name, password).await.map_err(|error| failure("a bind", error))
    }

    async fn search(
        &mut self,
        base: &str,
        scope: SearchScope,
        filter: Filter<'_>,
        attribute: &str,
    ) -> BackendResult<Option<Vec<SearchEntry>>> {
        self.ensure_bound().await?;
        let scope = match scope {
            SearchScope::Object => Scope::Base,
            SearchScope::OneLevel => Scope::OneLevel,
            SearchScope::Subtree => Scope::Subtree,
        };
        let filter = match filter {
            Filter::Any => "(objectClass=*)".to_owned(),
            Filter::Equal(name, value) => format!("({name}={})", ldap_escape(value)),
        };
        let ldap = &mut self.connection.as_mut().expect("a bound session has one").ldap;
        let searched = ldap.search(base, scope, &filter, [attribute]).await;
        let SearchResult(entries, result) = searched.map_err(|error| failure("a search", error))?;
        match result.rc {
            SUCCESS => Ok(Some(entries.into_iter().map(SearchEntry::construct).collect())),
            NO_SUCH_OBJECT | INVALID_DN_SYNTAX => Ok(None),
            _ => Err(failure("a search", result.into())),
        }
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        if let Some(Connection { server, .. }) = self.connection {
            self.pool.avoid(server, self.settings);
        }
    }
}

fn failure(operation: &str, error: LdapError) -> BackendError {
    BackendError(format!("{operation} has failed in LDAP: {error}"))
}
