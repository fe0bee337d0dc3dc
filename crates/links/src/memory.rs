//! What a link remembers from one start to the next. It is a parameter that no user sees.

use std::sync::Arc;

use ferrymq_access::{Grantee, Principal};
use ferrymq_catalog::LinkParameter;
use ferrymq_message::Refusal;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::link::Link;

pub(crate) trait Remembered: Serialize + DeserializeOwned + Clone + Send + Sync {
    const COMPONENT: &str;

    fn name(link: &Link) -> &str {
        &link.key.name
    }

    fn of(parameter: &LinkParameter) -> Option<Self> {
        serde_json::from_str(&parameter.value).ok()
    }

    fn load(link: &Link) -> Option<Self> {
        let catalog = &link.broker().catalog;
        Self::of(&*catalog.link_parameter(&link.key.vhost, Self::COMPONENT, Self::name(link))?)
    }

    fn save(&self, link: &Link) -> impl Future<Output = Result<(), Refusal>> + Send {
        Self::update(link, |_| Some(self.clone()))
    }

    fn forget(link: &Link) -> impl Future<Output = Result<(), Refusal>> + Send {
        Self::update(link, |_| None)
    }

    /// If nothing changes, this neither writes nor waits for the catalogue.
    fn update(
        link: &Link,
        change: impl Fn(Option<Self>) -> Option<Self> + Send + Sync,
    ) -> impl Future<Output = Result<(), Refusal>> + Send {
        async move {
            let place @ [vhost, component, name] =
                [&*link.key.vhost, Self::COMPONENT, Self::name(link)];
            let replace = |current: Option<&LinkParameter>| {
                let value = change(current.and_then(Self::of))?;
                Some(LinkParameter {
                    component: component.into(),
                    name: name.into(),
                    value: serde_json::json!(value).to_string().into(),
                    maker: Grantee::new(&Principal::operator(), None, |_| false),
                    is_paused: false,
                })
            };
            let current = link.broker().catalog.link_parameter(vhost, component, name);
            if replace(current.as_deref()).map(Arc::new) != current {
                link.broker().change_link_parameter(None, place, replace).await?;
            }
            Ok(())
        }
    }
}
