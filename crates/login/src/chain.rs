//! Trying a login on each pair of back ends in turn.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_access::{
    BackendError, BackendResult, ExternalPermissions, ExternalUser, Login, LoginBackend,
    LoginError, LoginRequest, Principal,
};
use ferrymq_task::Timers;

use crate::accounts::Accounts;
use crate::settings::{Backend, BackendPair};

/// A login that an account further down the chain would accept waits no longer than this for each
/// back end before it. So a server that hangs does not lock the accounts out.
const MAX_WAIT_BEFORE_ACCOUNT: Duration = Duration::from_secs(2);

/// What a client is logging in to.
#[derive(Clone, Copy)]
pub struct LoginContext<'a> {
    /// The attempt is counted under this name.
    pub protocol: &'static str,
    /// The virtual host, in a protocol that names it with the credentials.
    pub vhost: Option<&'a str>,
    /// MQTT's client id.
    pub client_id: Option<&'a str>,
}

impl LoginContext<'_> {
    pub fn new(protocol: &'static str) -> Self {
        Self { protocol, vhost: None, client_id: None }
    }
}

/// One login on its way down the chain.
pub(crate) struct ChainLogin<'a> {
    pub accounts: &'a Accounts,
    pub timers: &'a Timers,
    pub user: &'a str,
    pub password: Option<&'a [u8]>,
    pub context: LoginContext<'a>,
    pub address: IpAddr,
}

impl ChainLogin<'_> {
    /// Gives `None` if every pair refuses. One that gives no answer is passed over.
    pub(crate) async fn run(&self, chain: &[BackendPair]) -> Result<Option<Principal>, LoginError> {
        let is_account = chain.iter().any(BackendPair::takes_accounts)
            && self.accounts.accept(self.user, self.password).await?;
        let mut verdict = Ok(None);
        for (index, pair) in chain.iter().enumerate() {
            let outcome = match (&pair.authn, &pair.authz) {
                (Backend::Internal, _) if !is_account => continue,
                (Backend::Internal, Backend::Internal) => {
                    return Ok(Some(Principal::account(self.user.into())));
                }
                _ if is_account && chain[index + 1..].iter().any(BackendPair::takes_accounts) => {
                    let asking = self.timers.timeout(MAX_WAIT_BEFORE_ACCOUNT, self.ask(pair));
                    let late =
                        || Err(BackendError("timeout, for a user who has an account".into()));
                    Box::pin(asking).await.unwrap_or_else(late)
                }
                _ => Box::pin(self.ask(pair)).await,
            };
            match outcome {
                Ok(Some(principal)) => return Ok(Some(principal)),
                Ok(None) => {}
                Err(BackendError(cause)) => {
                    tracing::warn!(?cause, "a login back end has not answered");
                    verdict = Err(LoginError::BackendDown);
                }
            }
        }
        verdict
    }

    /// If the accounts check the pair's logins, they have accepted this one.
    async fn ask(&self, pair: &BackendPair) -> BackendResult<Option<Principal>> {
        let tags = match &pair.authn {
            Backend::Internal => self.accounts.tags_of(self.user),
            Backend::External(authn) => {
                let Some(login) = self.ask_backend(authn, false).await? else { return Ok(None) };
                if matches!(&pair.authz, Backend::External(authz) if Arc::ptr_eq(authn, authz)) {
                    return Ok(Some(self.external(login, pair)));
                }
                login.tags
            }
        };
        Ok(match &pair.authz {
            Backend::Internal => (self.accounts.contains(self.user))
                .then(|| Principal::account_by_backend(self.user.into(), tags.into())),
            Backend::External(authz) => self.ask_backend(authz, true).await?.map(|mut login| {
                login.tags.extend(tags);
                self.external(login, pair)
            }),
        })
    }

    async fn ask_backend(
        &self,
        backend: &Arc<dyn LoginBackend>,
        is_authenticated: bool,
    ) -> BackendResult<Option<Login>> {
        let request = LoginRequest {
            user: self.user.to_owned(),
            password: self.password.map(<[u8]>::to_vec),
            vhost: self.context.vhost.map(str::to_owned),
            client_id: self.context.client_id.map(str::to_owned),
            address: self.address,
            is_authenticated,
        };
        backend.clone().log_in(request).await
    }

    fn external(&self, Login { tags, authorizer }: Login, pair: &BackendPair) -> Principal {
        let user = ExternalUser { tags: tags.into(), has_account: pair.takes_accounts() };
        let permissions = ExternalPermissions::new(user, authorizer, self.timers.clone());
        Principal::external(self.user.into(), permissions)
    }
}
