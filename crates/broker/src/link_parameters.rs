//! Storing the parameters of links. Their crate checks the values, and who may change them.

use std::sync::Arc;

use ferrymq_access::Principal;
use ferrymq_catalog::{Definition, LinkParameter};
use ferrymq_message::{Refusal, RefusalKind};

use crate::audit::audit;
use crate::core::Core;
use crate::edit::Edit;

const MAX_PER_VHOST: usize = 20_000;

impl Core {
    /// Replaces a parameter with what `change` makes of it, and returns whether there was one. What
    /// a `user` changes is audited. It is durable after the next [sync](Self::sync).
    pub async fn change_link_parameter(
        &self,
        user: Option<&Principal>,
        [vhost, component, name]: [&str; 3],
        change: impl FnOnce(Option<&LinkParameter>) -> Option<LinkParameter>,
    ) -> Result<bool, Refusal> {
        let replace = |edit: &mut Edit| {
            let in_vhost = edit.definitions.vhost(vhost)?;
            let is_full = in_vhost.link_parameters.iter().len() >= MAX_PER_VHOST;
            let current = in_vhost.link_parameters.get(component, name).cloned();
            let was_there = current.is_some();
            let vhost = in_vhost.name.clone();
            let verb = match (change(current.as_deref()), current) {
                (new, current) if new.as_ref() == current.as_deref() => return Ok(was_there),
                (Some(_), None) if is_full => {
                    return Err(RefusalKind::PreconditionFailed.because(format_args!(
                        "a vhost may have {MAX_PER_VHOST} parameters of links"
                    )));
                }
                (Some(new), _) => {
                    let parameter = Arc::new(new);
                    edit.define(Definition::LinkParameter { vhost: vhost.clone(), parameter });
                    "set"
                }
                (None, current) => {
                    if let Some(parameter) = current {
                        edit.undefine(&Definition::LinkParameter {
                            vhost: vhost.clone(),
                            parameter,
                        });
                    }
                    "cleared"
                }
            };
            if let Some(user) = user {
                audit!(user, ?vhost, component, ?name, "{verb} a parameter");
            }
            Ok(was_there)
        };
        self.edit_with(&self.lease_for_client().await?, replace).0
    }
}
