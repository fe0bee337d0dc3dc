//! Metrics for Prometheus, under RabbitMQ's names. They are gathered when they are asked for.

mod exposition;
mod families;
mod global;
mod labels;
mod links;
mod node;
mod objects;
mod totals;

use ferrymq_access::Role;
use hyper::StatusCode;

use self::exposition::{Exposition, Group};
use self::objects::Objects;
use self::totals::Totals;
use crate::Settings;
use crate::answer::{Answer, Error, Typed, respond};
use crate::call::ApiCall;
use crate::routes::RequiredAccess;

/// Who may ask for `view`, which is what follows the path of the metrics.
pub(crate) fn required_access(settings: &Settings, view: &str, is_local: bool) -> RequiredAccess {
    let names_objects = settings.metrics_per_object || !view.trim_end_matches('/').is_empty();
    let is_open = !names_objects || is_local || settings.metrics_were_requested;
    if is_open && !settings.metrics_need_login {
        RequiredAccess::Anybody
    } else {
        RequiredAccess::Tagged(Role::Monitoring)
    }
}

pub(crate) async fn scrape(call: &ApiCall) -> Answer {
    let text = call.on_blocking_pool(gather).await?;
    Ok(Typed::new(respond(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", text)))
}

fn gather(call: &ApiCall) -> Result<String, Error> {
    let mut out = Exposition::new("rabbitmq_");
    let view = call.part("view").trim_end_matches('/');
    node::expose_identity(call, view.strip_prefix('/').unwrap_or("aggregated"), &mut out);
    match view {
        "" if !call.state.settings.metrics_per_object => expose_all(call, Detail::Sums, &mut out),
        "" | "/per-object" => expose_all(call, Detail::EachObject, &mut out),
        "/detailed" => expose_chosen(call, &mut out),
        "/memory-breakdown" => node::expose_memory(call, &mut out),
        _ => return Err(Error::not_found()),
    }
    Ok(out.text)
}

enum Detail {
    Sums,
    EachObject,
}

fn expose_all(call: &ApiCall, detail: Detail, out: &mut Exposition) {
    let broker = call.broker();
    let is_wanted = &|_| true;
    let totals = Totals::of(broker);
    node::expose(call, is_wanted, out);
    global::expose(broker, out);
    totals.expose_counts(out);
    links::expose_counts(call, out);
    match detail {
        Detail::Sums => totals.expose_sums(broker, out),
        Detail::EachObject => {
            let vhosts = broker.catalog.vhosts().into_iter().map(|it| it.name).collect();
            Objects { call, vhosts, is_wanted }.expose(out);
            links::expose_each(call, out);
        }
    }
    out.prefix = "";
    node::expose_unprefixed(call, out);
}

/// The query names the groups as `family`, and any virtual hosts as `vhost`.
fn expose_chosen(call: &ApiCall, out: &mut Exposition) {
    let asked = |option: &'static str| {
        call.query.iter().filter(move |(it, _)| it == option).map(|(_, it)| it.as_str())
    };
    let is_asked = |group| asked("family").any(|it| it == group);
    // RabbitMQ has the consumers of a queue in two groups.
    let is_wanted = &|group: Group| {
        is_asked(group) || (group == families::CONSUMER_COUNT && is_asked(families::FINE))
    };
    let mut vhosts: Vec<_> = call.broker().catalog.vhosts().into_iter().map(|it| it.name).collect();
    vhosts.retain(|name| asked("vhost").next().is_none() || asked("vhost").any(|it| it == &**name));
    let objects = Objects { call, vhosts, is_wanted };
    out.prefix = "rabbitmq_detailed_";
    node::expose(call, is_wanted, out);
    objects.expose(out);
    out.prefix = "rabbitmq_cluster_";
    objects.expose_definitions(out);
}
