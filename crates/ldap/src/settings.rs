//! What an operator can set about LDAP.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use rustls::ClientConfig;

use crate::query::Query;
use crate::template::Template;

#[derive(Debug)]
pub struct Settings {
    /// Each is a host's name or address.
    pub servers: Vec<String>,
    pub port: u16,
    pub security: Security,
    /// For one login or one check, with the wait for a connection.
    pub timeout: Duration,
    /// A connection that has been unused for longer is not used again.
    pub idle_timeout: Duration,
    pub pool_size: usize,
    /// It makes the user's DN, or with a lookup the value to look for.
    pub user_dn_pattern: Template,
    /// It makes the name that a user binds by, unless a lookup comes first.
    pub user_bind_pattern: Option<Template>,
    pub dn_lookup_attribute: Option<String>,
    pub dn_lookup_base: Option<String>,
    pub dn_lookup_bind: Bind,
    pub group_lookup_base: Option<String>,
    /// Who runs the queries.
    pub other_bind: Bind,
    pub queries: Queries,
}

#[derive(Debug)]
pub enum Security {
    Plain,
    Tls(Arc<ClientConfig>),
    StartTls(Arc<ClientConfig>),
}

#[derive(Debug, Clone, Default)]
pub enum Bind {
    #[default]
    AsUser,
    As(Identity),
}

/// The default is the anonymous one.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Identity {
    pub name: String,
    pub password: String,
}

#[derive(Debug)]
pub struct Queries {
    pub vhost_access: Query,
    pub resource_access: Query,
    pub topic_access: Query,
    pub tags: Vec<(String, Query)>,
}

impl Queries {
    pub(crate) fn have_nested_groups(&self) -> bool {
        let access = [&self.vhost_access, &self.resource_access, &self.topic_access];
        access.into_iter().chain(self.tags.iter().map(|(_, it)| it)).any(Query::has_nested_groups)
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            servers: Vec::new(),
            port: 389,
            security: Security::Plain,
            timeout: Duration::from_secs(5),
            idle_timeout: Duration::from_secs(300),
            pool_size: 64,
            user_dn_pattern: Template::new("${username}"),
            user_bind_pattern: None,
            dn_lookup_attribute: None,
            dn_lookup_base: None,
            dn_lookup_bind: Bind::AsUser,
            group_lookup_base: None,
            other_bind: Bind::AsUser,
            queries: Queries {
                vhost_access: Query::Constant(true),
                resource_access: Query::Constant(true),
                topic_access: Query::Constant(true),
                tags: Vec::new(),
            },
        }
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_tuple("Identity").field(&self.name).finish_non_exhaustive()
    }
}
