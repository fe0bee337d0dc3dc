//! Whether a user may have a link. It is asked as a parameter is set, and again whenever users change.

use ferrymq_access::{Principal, Role};
use ferrymq_catalog::Catalog;
use ferrymq_message::{Refusal, RefusalKind};

use crate::amqp::uri::AmqpUri;
use crate::shovel::spec::{Destination, ShovelSpec};

/// What a link asks for that not every user may have.
#[derive(Default)]
pub(crate) struct Demands {
    /// The virtual hosts of this broker that it enters as its maker.
    pub vhosts: Vec<String>,
    /// What is only for an administrator.
    pub privilege: Option<&'static str>,
}

impl Demands {
    pub(crate) fn of_shovel(spec: &ShovelSpec, maker: &Principal) -> Self {
        let mut this = Self::of_uris(spec.uris(), maker);
        if matches!(spec.destination, Destination::QueueWithAddress(_)) {
            this.privilege = Some("dest-keep-address");
        }
        this
    }

    pub(crate) fn of_bridge() -> Self {
        Self { privilege: Some("a bridge"), ..Self::default() }
    }

    pub(crate) fn of_uris<'a>(
        uris: impl IntoIterator<Item = &'a AmqpUri>,
        maker: &Principal,
    ) -> Self {
        let mut this = Self::default();
        for uri in uris {
            if uri.names_files {
                this.privilege = Some("a URI that names files of this machine");
            } else if uri.remote.is_none() && uri.user.as_ref().is_some_and(|it| it != maker.name())
            {
                this.privilege = Some("a URI with no host that names another user");
            } else if uri.remote.is_none() {
                this.vhosts.push(uri.vhost.clone());
            }
        }
        this
    }

    /// `vhost` is the link's own. Whoever has every right may name one that is yet to be made.
    pub(crate) fn authorize(
        &self,
        catalog: &Catalog,
        maker: &Principal,
        vhost: &str,
    ) -> Result<(), Refusal> {
        let others = self.vhosts.iter().filter(|_| !maker.is_unlimited()).map(String::as_str);
        others.chain([vhost]).try_for_each(|it| authorize_vhost(catalog, maker, it))?;
        match self.privilege.filter(|_| !catalog.has_role(maker, Role::Administrator)) {
            Some(what) => {
                Err(RefusalKind::AccessRefused
                    .because(format_args!("{what} needs an administrator")))
            }
            None => Ok(()),
        }
    }
}

pub(crate) fn authorize_vhost(
    catalog: &Catalog,
    user: &Principal,
    vhost: &str,
) -> Result<(), Refusal> {
    let access = catalog.read().authorize_vhost(user, vhost).map(drop);
    access.map_err(|error| RefusalKind::AccessRefused.because(error))
}
