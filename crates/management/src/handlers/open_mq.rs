//! Open MQ's destinations and durable subscriptions, for `imqcmd`.

use ferrymq_api::{DestinationInfo, DestinationKind, DurableInfo, DurableName};
use ferrymq_broker::Gateway;
use ferrymq_openmq::admin;

use crate::answer::{Answer, Error, document, done};
use crate::call::ApiCall;

pub(crate) async fn destinations(call: &ApiCall) -> Answer<Vec<DestinationInfo>> {
    document(admin::list_destinations(call.broker()).await?)
}

pub(crate) async fn destination(call: &ApiCall) -> Answer<DestinationInfo> {
    document(admin::find_destination(call.broker(), kind(call)?, call.part("name")).await?)
}

pub(crate) async fn create_destination(call: &ApiCall) -> Answer {
    let attributes = call.json().await?;
    admin::create_destination(&mut gateway(call)?, kind(call)?, call.part("name"), &attributes)
        .await?;
    done()
}

pub(crate) async fn purge_destination(call: &ApiCall) -> Answer {
    admin::purge_destination(&mut gateway(call)?, kind(call)?, call.part("name")).await?;
    done()
}

pub(crate) async fn destroy_destination(call: &ApiCall) -> Answer {
    admin::destroy_destination(&mut gateway(call)?, kind(call)?, call.part("name")).await?;
    done()
}

pub(crate) async fn durables(call: &ApiCall) -> Answer<Vec<DurableInfo>> {
    document(admin::list_durables(call.broker(), call.option("topic")).await?)
}

pub(crate) async fn purge_durable(call: &ApiCall) -> Answer {
    let DurableName { client_id, name } = call.json().await?;
    admin::purge_durable(&mut gateway(call)?, &client_id, &name).await?;
    done()
}

pub(crate) async fn destroy_durable(call: &ApiCall) -> Answer {
    let DurableName { client_id, name } = call.json().await?;
    admin::destroy_durable(&mut gateway(call)?, &client_id, &name).await?;
    done()
}

fn kind(call: &ApiCall) -> Result<DestinationKind, Error> {
    let is_named = |kind: &DestinationKind| kind.name() == call.part("type");
    [DestinationKind::Queue, DestinationKind::Topic]
        .into_iter()
        .find(is_named)
        .ok_or_else(Error::not_found)
}

fn gateway(call: &ApiCall) -> Result<Gateway, Error> {
    call.gateway_into(&call.broker().settings.default_vhost)
}
