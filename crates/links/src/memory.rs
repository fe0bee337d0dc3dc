//! What a link remembers from one start to the next. It is a parameter that no user sees.

use ferrymq_access::{Grantee, Principal};
use ferrymq_catalog::LinkParameter;
use ferrymq_message::Refusal;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::link::Link;

pub(crate) trait Remembered: Serialize + DeserializeOwned + Sync {
    const COMPONENT: &str;

    fn load(link: &Link) -> Option<Self> {
        let stored = link.broker().catalog.link_parameter(
            &link.key.vhost,
            Self::COMPONENT,
            &link.key.name,
        )?;
        serde_json::from_str(&stored.value).ok()
    }

    /// Writes nothing if nothing has changed.
    fn save(&self, link: &Link) -> impl Future<Output = Result<(), Refusal>> + Send {
        let parameter = LinkParameter {
            component: Self::COMPONENT.into(),
            name: link.key.name.clone(),
            value: serde_json::json!(self).to_string().into(),
            maker: Grantee::new(&Principal::operator(), None, |_| false),
            is_paused: false,
        };
        replace(link, Self::COMPONENT, Some(parameter))
    }

    fn forget(link: &Link) -> impl Future<Output = Result<(), Refusal>> + Send {
        replace(link, Self::COMPONENT, None)
    }
}

async fn replace(link: &Link, component: &str, new: Option<LinkParameter>) -> Result<(), Refusal> {
    let place = [&link.key.vhost, component, &link.key.name];
    link.broker().change_link_parameter(None, place, |_| new).await.map(drop)
}
