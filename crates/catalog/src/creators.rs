//! Whose topic permissions a binding goes by.

use std::borrow::Cow;
use std::sync::Arc;

use ferrymq_access::{Grantee, Principal};

/// Nearly every binding has one creator, an account, and then keeps only its name.
#[derive(Clone)]
pub(crate) enum Creators {
    /// The account has the client id that the binding's destination implies.
    Account(Arc<str>),
    Listed(Option<Arc<Vec<Grantee>>>),
}

impl Creators {
    pub(crate) const UNKNOWN: Self = Self::Listed(None);

    pub(crate) fn new(creators: Vec<Grantee>, implied_client_id: Option<&str>) -> Self {
        match &*creators {
            [] => Self::UNKNOWN,
            [only]
                if only.follows_account(only.principal().name())
                    && only.client_id() == implied_client_id =>
            {
                Self::Account(only.principal().name.clone())
            }
            _ => Self::Listed(Some(Arc::new(creators))),
        }
    }

    pub(crate) fn list<'a>(
        &self,
        implied_client_id: impl FnOnce() -> Option<&'a str>,
    ) -> Cow<'_, [Grantee]> {
        match self {
            Self::Account(user) => {
                let client_id = implied_client_id().map(Into::into);
                vec![Grantee::new(&Principal::account(user.clone()), client_id, |_| false)].into()
            }
            Self::Listed(creators) => creators.as_deref().map_or(&[][..], |it| it).into(),
        }
    }
}
