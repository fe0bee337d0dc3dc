//! The admin service, which Open MQ's `imqcmd` and GlassFish use.
//!
//! A request is an object message to a queue that does not exist. Its answer goes to the temporary
//! queue that it names, like any other message.

use std::time::Duration;

use ferrymq_access::{Principal, Role};
use ferrymq_broker::Core;
use ferrymq_message::{TableBuf, Value};

use super::admin_records::{kind_of, read_new_destination, write_destinations, write_durables};
use super::message;
use super::packet::Packet;
use crate::client::Client;
use crate::destination::{Destination, Domain};
use crate::envelope::{BodyKind, DEFAULT_PRIORITY, Envelope};
use crate::error::{OpenMqError, Status};
use crate::service::Stop;
use crate::{admin, java};

const ADMIN_QUEUE: &str = "__JMQAdmin";
/// The largest real request has about 1 KiB.
const MAX_REQUEST_BYTES: usize = 64 << 10;
/// A broker that is asked to stop goes on for this long, in which its answer arrives.
const TIME_TO_ANSWER: Duration = Duration::from_millis(500);

const MESSAGE_TYPE: &str = "JMQMessageType";

/// The types of request. An answer has its request's number plus one.
mod request {
    pub(super) const CREATE_DESTINATION: i64 = 10;
    pub(super) const DESTROY_DESTINATION: i64 = 12;
    pub(super) const DESTROY_DURABLE: i64 = 14;
    pub(super) const GET_DESTINATIONS: i64 = 20;
    pub(super) const GET_DURABLES: i64 = 22;
    pub(super) const HELLO: i64 = 28;
    pub(super) const PURGE_DESTINATION: i64 = 32;
    pub(super) const SHUTDOWN: i64 = 38;
    pub(super) const GET_BROKER_PROPERTIES: i64 = 54;
    pub(super) const PURGE_DURABLE: i64 = 66;
}

pub(super) fn is_admin_queue(destination: &Destination) -> bool {
    destination.domain == Domain::Queue && destination.name == ADMIN_QUEUE
}

/// Whether a whole packet is a request to the admin service.
pub(super) fn is_request(packet: &Packet) -> bool {
    packet.kind == BodyKind::Object as u16
        && message::queue_name(packet) == Some(ADMIN_QUEUE.as_bytes())
}

/// This is checked for each request, since a user may lose the tag.
pub(super) fn authorize(core: &Core, user: &Principal) -> Result<(), OpenMqError> {
    if core.catalog.has_role(user, Role::Administrator) {
        return Ok(());
    }
    Err(Status::Forbidden.because(format_args!(
        "user '{}' lacks the tag administrator, which the admin service takes",
        user.name()
    )))
}

/// The answer goes to a queue of the client's own, whose connection delivers nothing until what the
/// request has done is safe.
pub(super) async fn serve(client: &mut Client, packet: &Packet<'_>) -> Result<(), OpenMqError> {
    authorize(&client.service.broker, client.gateway.principal())?;
    let reply_to = message::reply_to(packet)?.filter(Destination::is_temporary);
    let reply_to = reply_to
        .ok_or_else(|| Status::BadRequest.because("a request must name a temporary queue"))?;
    client.gateway.view_topology(|view| view.check_queue(&reply_to.name)).await?;
    let request = packet.number(MESSAGE_TYPE).unwrap_or_default();
    let max_answer = client.service.broker.settings.max_message_size as usize;
    let outcome = match perform(client, request, packet).await {
        Ok(body) if body.len() > max_answer => {
            Err(Status::TooLarge.because("the answer is over max_message_size; use the HTTP API"))
        }
        outcome => outcome,
    };

    let mut properties = TableBuf::default();
    let status = outcome.as_ref().map_or_else(|error| error.status, |_| Status::Ok);
    properties.push_number(MESSAGE_TYPE, b'I', Value::Integer(request.wrapping_add(1)));
    properties.push_number("JMQStatus", b'I', Value::Integer(status as i64));
    properties.push("JMQInstanceName", Value::text(&client.service.settings.instance_name));
    if let Err(error) = &outcome {
        properties.push("JMQErrorString", Value::text(&error.reason));
    }
    let mut answer = Envelope {
        id: client.new_message_id(),
        kind: BodyKind::Object,
        priority: DEFAULT_PRIORITY,
        properties,
        body: outcome.unwrap_or_default().into(),
        ..Envelope::default()
    };
    client.send(&reply_to, &mut answer, None).await
}

/// Returns the body of the answer, which most have not.
async fn perform(
    client: &mut Client,
    request: i64,
    packet: &Packet<'_>,
) -> Result<Vec<u8>, OpenMqError> {
    if packet.body.len() > MAX_REQUEST_BYTES {
        return Err(
            Status::TooLarge.because(format_args!("a request may have {MAX_REQUEST_BYTES} bytes"))
        );
    }
    let Client { gateway, service, .. } = client;
    let broker = &service.broker;
    let kind = kind_of(packet.number("JMQDestType").unwrap_or_default());
    let destination = packet.text("JMQDestination");
    let name = destination.unwrap_or_default();
    let client_id = packet.text("JMQClientID").unwrap_or_default();
    let durable = packet.text("JMQDurableName").unwrap_or_default();
    match request {
        request::HELLO => {}
        request::GET_DESTINATIONS => {
            let found = match destination {
                Some(name) => vec![admin::find_destination(broker, kind, name).await?],
                None => admin::list_destinations(broker).await?,
            };
            return Ok(write_destinations(&found, broker.settings.max_message_size));
        }
        request::GET_DURABLES => {
            return Ok(write_durables(&admin::list_durables(broker, destination).await?));
        }
        request::GET_BROKER_PROPERTIES => {
            return Ok(java::properties(&[
                ("imq.instancename", &service.settings.instance_name),
                ("imq.varhome", &service.settings.var_home),
                ("imq.product.version", crate::VERSION),
            ]));
        }
        request::CREATE_DESTINATION => {
            let new = read_new_destination(packet.body)
                .map_err(|_| Status::BadRequest.because("the body is not a DestinationInfo"))?;
            admin::create_destination(gateway, new.kind, &new.name, &new.attributes).await?;
        }
        request::PURGE_DESTINATION => admin::purge_destination(gateway, kind, name).await?,
        request::DESTROY_DESTINATION => admin::destroy_destination(gateway, kind, name).await?,
        request::PURGE_DURABLE => admin::purge_durable(gateway, client_id, durable).await?,
        request::DESTROY_DURABLE => admin::destroy_durable(gateway, client_id, durable).await?,
        request::SHUTDOWN => {
            let stop = if packet.is_true("JMQRestart") { Stop::Restart } else { Stop::ShutDown };
            let seconds = packet.number("JMQTime").and_then(|it| u32::try_from(it).ok());
            let delay = Duration::from_secs(seconds.unwrap_or(0).into()).max(TIME_TO_ANSWER);
            tracing::info!(user = ?gateway.principal().name(), ?delay, "asked to stop");
            service.stop_after(delay, stop);
        }
        _ => {
            return Err(Status::NotImplemented
                .because("FerryMQ does not have this command; use `ferrymq` or the HTTP API"));
        }
    }
    Ok(Vec::new())
}
