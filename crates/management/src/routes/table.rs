//! Every route, once. Each needs the tag `management` or a higher one, unless it says otherwise.

use ferrymq_access::Role::{Administrator, Monitoring, Policymaker};
use hyper::StatusCode;
use serde_json::Value;

use super::route::{Route, delete, get, list, post, put};
use crate::answer::{Answer, document};
use crate::call::ApiCall;
use crate::handlers::policies::{OPERATOR, ORDINARY};
use crate::handlers::{
    account, acl, auth, backup, bindings, channels, client_events, connections, control, exchanges,
    explain, feature_flags, health, history, limits, links, messages, mqtt, nodes, open_mq,
    overview, parameters, permissions, policies, queues, tail, users, vhosts,
};
use crate::{definitions, findings, openapi};

pub(crate) static ROUTES: &[Route] = &[
    get("/api/overview", &overview::overview, "The broker, its totals and its listeners")
        .summing(overview::SUMMED),
    get("/api/nodes", &nodes::all, "The nodes, with their memory, disk and descriptors")
        .needs(Monitoring),
    get("/api/nodes/{name}", &nodes::one, "One node").needs(Monitoring),
    delete("/api/nodes/{name}", &nodes::forget, "Forget a stopped node").needs(Administrator),
    get("/api/nodes/{name}/memory", &nodes::memory, "What takes its memory")
        .needs(Monitoring)
        .at_holder(),
    get("/api/nodes/{name}/memory/relative", &nodes::relative_memory, "The same, in percent")
        .needs(Monitoring)
        .at_holder(),
    get("/api/version", &overview::version, "The release of RabbitMQ that FerryMQ stands in for"),
    get("/api/auth/attempts/{name}", &auth::attempts, "A node's logins, by protocol")
        .needs(Monitoring)
        .at_holder(),
    get("/api/auth/hash_password/{password}", &auth::hash_password, "A hash for password_hash")
        .needs(Administrator),
    get("/api/cluster", &nodes::cluster, "The nodes, the owner of each shard, and the quorum"),
    get("/api/cluster-name", &parameters::cluster_name, "The cluster's name"),
    put("/api/cluster-name", &parameters::set_cluster_name, "Name the cluster")
        .needs(Administrator)
        .takes::<ferrymq_api::Name>(),
    get("/api/feature-flags", &feature_flags::all, "The features, under RabbitMQ's names"),
    put("/api/feature-flags/{name}/enable", &feature_flags::enable, "Succeeds if it is among them")
        .needs(Administrator),
    get("/api/whoami", &account::whoami, "The caller's name and tags"),
    get("/api/whoami/access", &account::access, "Where the caller may connect"),
    put("/api/whoami/password", &account::change_password, "Change the caller's own password")
        .takes::<account::PasswordChange>(),
    list("/api/findings", &findings::all, "What is wrong, and what to do about it").joined(),
    list(
        "/api/findings/{vhost}",
        &findings::all,
        "The same, of a virtual host or one of its queues",
    )
    .joined()
    .asks(&["complete", "queue"]),
    list("/api/client-events", &client_events::all, "Clients' connections, drops and refusals")
        .joined()
        .asks(&["complete", "client_id", "user", "vhost", "peer_host"]),
    get("/api/history", &history::of_broker, "The last hour of the broker's figures")
        .summing(history::SUMMED),
    get("/api/history/queues/{vhost}/{name}", &history::of_queue, "The same, of a queue")
        .summing(history::SUMMED),
    get("/api/history/exchanges/{vhost}/{name}", &history::of_exchange, "The same, of an exchange")
        .summing(history::SUMMED),
    get("/api/history/connections/{name}", &history::of_connection, "The same, of a connection")
        .at_holder(),
    get(
        "/api/history/mqtt/sessions/{vhost}/{client_id}",
        &history::of_session,
        "The same, of a session's queues",
    )
    .summing(history::SUMMED),
    get("/api/openapi.json", &describe, "This description"),
    get("/api/health/checks/alarms", &health::alarms, "Whether memory and disk are within limits")
        .unanimous(StatusCode::OK),
    get("/api/health/checks/local-alarms", &health::alarms, "The same, of this node alone"),
    get(
        "/api/health/checks/is-in-service",
        &health::in_service,
        "Whether there is a quorum, and the journal gets synced",
    ),
    get(
        "/api/health/checks/ready-to-serve-clients",
        &health::in_service,
        "The same as is-in-service",
    ),
    get("/api/health/checks/virtual-hosts", &health::in_service, "The same as is-in-service"),
    get(
        "/api/health/checks/node-is-quorum-critical",
        &health::in_service,
        "The same as is-in-service",
    ),
    get(
        "/api/health/checks/port-listener/{port}",
        &health::port_listener,
        "Whether that port is open",
    ),
    get(
        "/api/health/checks/protocol-listener/{protocols}",
        &health::protocol_listener,
        "Whether each of these protocols has a listener",
    ),
    get(
        "/api/health/checks/metadata-store/initialized",
        &health::in_service,
        "The same as is-in-service",
    ),
    get(
        "/api/health/checks/metadata-store/initialized/with-data",
        &health::in_service,
        "The same as is-in-service",
    ),
    get(
        "/api/health/checks/reached-target-cluster-size",
        &health::in_service,
        "The same as is-in-service",
    ),
    get(
        "/api/health/checks/below-node-connection-limit",
        &health::connection_limit,
        "Whether every service would take another connection",
    ),
    get(
        "/api/health/checks/certificate-expiration/{within}/{unit}",
        &health::certificate_expiration,
        "Whether every certificate lasts so many days, weeks, months or years",
    )
    .needs(Monitoring),
    get(
        "/api/health/checks/quorum-queues-without-elected-leaders/all-vhosts",
        &health::queue_leaders,
        "Whether a node runs each quorum queue",
    ),
    get(
        "/api/health/checks/quorum-queues-without-elected-leaders/all-vhosts/pattern/{pattern}",
        &health::queue_leaders,
        "The same, for those whose name matches",
    ),
    get(
        "/api/health/checks/quorum-queues-without-elected-leaders/vhost/{vhost}",
        &health::queue_leaders,
        "The same, in a virtual host",
    ),
    get(
        "/api/health/checks/quorum-queues-without-elected-leaders/vhost/{vhost}/pattern/{pattern}",
        &health::queue_leaders,
        "The same, with both",
    ),
    get("/api/healthchecks/node/{name}", &health::of_node, "The same as the next, of one node")
        .at_holder(),
    get("/api/healthchecks/node", &health::everything, "Both alarms and is-in-service"),
    get("/api/aliveness-test/{vhost}", &health::aliveness, "Send a message through a queue"),
    list("/api/connections", &connections::all, "The connections of every protocol").joined(),
    get("/api/connections/{name}", &connections::one, "One connection, with its consumers")
        .at_holder(),
    delete("/api/connections/{name}", &connections::close, "Close it, for the reason in X-Reason")
        .asks(&["node"])
        .at_holder(),
    list("/api/connections/{name}/channels", &channels::all, "Its channels").at_holder(),
    list("/api/connections/username/{user}", &connections::all, "A user's connections").joined(),
    delete("/api/connections/username/{user}", &connections::close, "Close them")
        .unanimous(StatusCode::NO_CONTENT),
    list("/api/vhosts/{vhost}/connections", &connections::all, "A virtual host's connections")
        .joined(),
    list("/api/vhosts/{vhost}/channels", &channels::all, "A virtual host's channels").joined(),
    list("/api/channels", &channels::all, "The AMQP channels").joined(),
    get("/api/channels/{name}", &channels::one, "One channel, with its consumers").at_holder(),
    list("/api/consumers", &connections::consumers, "The consumers of every protocol").joined(),
    list("/api/consumers/{vhost}", &connections::consumers, "A virtual host's consumers").joined(),
    list("/api/exchanges", &exchanges::all, "The exchanges"),
    list("/api/exchanges/{vhost}", &exchanges::all, "A virtual host's exchanges"),
    get(
        "/api/exchanges/{vhost}/{name}",
        &exchanges::one,
        "One exchange. The default is amq.default",
    ),
    put("/api/exchanges/{vhost}/{name}", &exchanges::put, "Declare it")
        .takes::<exchanges::Exchange>(),
    delete("/api/exchanges/{vhost}/{name}", &exchanges::delete, "Delete it").asks(&["if-unused"]),
    list(
        "/api/exchanges/{vhost}/{name}/bindings/source",
        &bindings::from_exchange,
        "The bindings that start there",
    )
    .with_all_sessions(),
    list(
        "/api/exchanges/{vhost}/{name}/bindings/destination",
        &bindings::to_exchange,
        "The bindings that lead there",
    ),
    post("/api/exchanges/{vhost}/{name}/publish", &messages::publish, "Publish a message")
        .takes::<messages::Publish>(),
    list("/api/queues", &queues::all, "The queues").with_all_sessions(),
    list("/api/queues/detailed", &queues::all, "The same").with_all_sessions(),
    list("/api/queues/{vhost}", &queues::all, "A virtual host's queues").with_all_sessions(),
    get("/api/queues/{vhost}/{name}", &queues::one, "One queue, with its consumers")
        .summing(queues::SUMMED),
    put("/api/queues/{vhost}/{name}", &queues::put, "Declare it").takes::<queues::Queue>(),
    delete("/api/queues/{vhost}/{name}", &queues::delete, "Delete it")
        .asks(&["if-unused", "if-empty"]),
    delete("/api/queues/{vhost}/{name}/contents", &queues::purge, "Purge it"),
    list("/api/queues/{vhost}/{name}/bindings", &bindings::of_queue, "Its bindings"),
    post("/api/queues/{vhost}/{name}/get", &messages::get, "Take messages from it")
        .takes::<messages::Get>(),
    get(
        "/api/queues/{vhost}/{name}/messages",
        &messages::peek,
        "Look at its messages, and change nothing",
    )
    .asks(&["count", "skip", "truncate"]),
    post(
        "/api/queues/{vhost}/{name}/replay",
        &messages::replay,
        "Send its dead letters back to where they died",
    )
    .takes::<messages::Replay>(),
    list("/api/bindings", &bindings::all, "The bindings").with_all_sessions(),
    list("/api/bindings/{vhost}", &bindings::all, "A virtual host's bindings").with_all_sessions(),
    list(
        "/api/bindings/{vhost}/e/{source}/{kind}/{destination}",
        &bindings::between,
        "Those to a queue (q) or an exchange (e)",
    ),
    post("/api/bindings/{vhost}/e/{source}/{kind}/{destination}", &bindings::create, "Bind them")
        .takes::<bindings::Binding>(),
    get(
        "/api/bindings/{vhost}/e/{source}/{kind}/{destination}/{properties_key}",
        &bindings::one,
        "One binding",
    ),
    delete(
        "/api/bindings/{vhost}/e/{source}/{kind}/{destination}/{properties_key}",
        &bindings::delete,
        "Delete it",
    ),
    get("/api/live/{vhost}", &tail::live, "Watch messages pass, as an endless body of JSON lines")
        .asks(&["exchange", "key", "truncate"]),
    post("/api/explain/{vhost}", &explain::explain, "Tell where a message would go, and send none")
        .with_all_sessions()
        .takes::<explain::Question>(),
    list("/api/mqtt/sessions", &mqtt::sessions, "The MQTT sessions, with their filters").joined(),
    list("/api/mqtt/sessions/{vhost}", &mqtt::sessions, "A virtual host's sessions").joined(),
    get("/api/mqtt/sessions/{vhost}/{client_id}", &mqtt::session, "One session").at_holder(),
    delete("/api/mqtt/sessions/{vhost}/{client_id}", &mqtt::end_session, "End it").at_holder(),
    list("/api/mqtt/retained/{vhost}", &mqtt::retained, "The retained messages")
        .asks(&["filter", "truncate"]),
    get("/api/mqtt/retained/{vhost}/{topic}", &mqtt::one_retained, "One topic's"),
    delete("/api/mqtt/retained/{vhost}/{topic}", &mqtt::clear_retained, "Clear it"),
    list("/api/vhosts", &vhosts::all, "The virtual hosts"),
    get("/api/vhosts/{vhost}", &vhosts::one, "One virtual host"),
    put("/api/vhosts/{vhost}", &vhosts::put, "Make or change it")
        .needs(Administrator)
        .takes::<vhosts::Metadata>(),
    delete("/api/vhosts/{vhost}", &vhosts::delete, "Delete it, with all that is in it")
        .needs(Administrator),
    post(
        "/api/vhosts/{vhost}/deletion/protection",
        &vhosts::protect::<true>,
        "Refuse to delete it",
    )
    .needs(Administrator),
    delete(
        "/api/vhosts/{vhost}/deletion/protection",
        &vhosts::protect::<false>,
        "Allow that again",
    )
    .needs(Administrator),
    list("/api/vhosts/{vhost}/permissions", &permissions::all, "Its permissions")
        .needs(Administrator),
    list("/api/vhosts/{vhost}/topic-permissions", &permissions::all_topic, "Its topic permissions")
        .needs(Administrator),
    list("/api/users", &users::all, "The users").needs(Administrator),
    list(
        "/api/users/without-permissions",
        &users::without_permissions,
        "Those with no virtual host",
    )
    .needs(Administrator),
    post("/api/users/bulk-delete", &users::delete_many, "Delete several")
        .needs(Administrator)
        .takes::<users::Usernames>(),
    get("/api/users/{user}", &users::one, "One user").needs(Administrator),
    put("/api/users/{user}", &users::put, "Make or change them")
        .needs(Administrator)
        .takes::<users::Account>(),
    delete("/api/users/{user}", &users::delete, "Delete them, and close their connections")
        .needs(Administrator),
    put("/api/users/{user}/tags", &users::put_tags, "Replace their tags, and keep their password")
        .needs(Administrator)
        .takes::<users::UserTags>(),
    list("/api/users/{user}/permissions", &permissions::all, "Their permissions")
        .needs(Administrator),
    list("/api/users/{user}/topic-permissions", &permissions::all_topic, "Their topic permissions")
        .needs(Administrator),
    list("/api/permissions", &permissions::all, "All permissions").needs(Administrator),
    get("/api/permissions/{vhost}/{user}", &permissions::one, "A user's, in a virtual host")
        .needs(Administrator),
    put("/api/permissions/{vhost}/{user}", &permissions::put, "Set them")
        .needs(Administrator)
        .takes::<permissions::Rights>(),
    delete("/api/permissions/{vhost}/{user}", &permissions::delete, "Take them away")
        .needs(Administrator),
    get("/api/acl", &acl::realms, "The password files and ACL files of mosquitto.conf")
        .needs(Administrator),
    list("/api/acl/rules", &acl::rules, "The rules of one").needs(Administrator).asks(&["realm"]),
    get("/api/acl/check", &acl::check, "What they let a client do with a topic")
        .needs(Administrator)
        .asks(&["realm", "user", "client_id", "topic"]),
    list("/api/topic-permissions", &permissions::all_topic, "All topic permissions")
        .needs(Administrator),
    get(
        "/api/topic-permissions/{vhost}/{user}",
        &permissions::topic_of_pair,
        "A user's, in a virtual host",
    )
    .needs(Administrator),
    put(
        "/api/topic-permissions/{vhost}/{user}",
        &permissions::put_topic,
        "Set them for an exchange",
    )
    .needs(Administrator)
    .takes::<permissions::TopicRights>(),
    delete("/api/topic-permissions/{vhost}/{user}", &permissions::delete_topic, "Lift them all")
        .needs(Administrator),
    get(
        "/api/topic-permissions/{vhost}/{user}/{exchange}",
        &permissions::topic_of_pair,
        "Those for an exchange",
    )
    .needs(Administrator),
    delete(
        "/api/topic-permissions/{vhost}/{user}/{exchange}",
        &permissions::delete_topic,
        "Lift them for an exchange",
    )
    .needs(Administrator),
    list("/api/policies", &policies::all::<ORDINARY>, "The policies"),
    list("/api/policies/{vhost}", &policies::all::<ORDINARY>, "A virtual host's policies"),
    get("/api/policies/{vhost}/{name}", &policies::one::<ORDINARY>, "One policy"),
    put("/api/policies/{vhost}/{name}", &policies::put::<ORDINARY>, "Set it")
        .needs(Policymaker)
        .takes::<policies::Rule>(),
    delete("/api/policies/{vhost}/{name}", &policies::delete::<ORDINARY>, "Delete it")
        .needs(Policymaker),
    list("/api/operator-policies", &policies::all::<OPERATOR>, "The operator policies"),
    list(
        "/api/operator-policies/{vhost}",
        &policies::all::<OPERATOR>,
        "A virtual host's operator policies",
    ),
    get("/api/operator-policies/{vhost}/{name}", &policies::one::<OPERATOR>, "One operator policy"),
    put("/api/operator-policies/{vhost}/{name}", &policies::put::<OPERATOR>, "Set it")
        .needs(Administrator)
        .takes::<policies::Rule>(),
    delete("/api/operator-policies/{vhost}/{name}", &policies::delete::<OPERATOR>, "Delete it")
        .needs(Administrator),
    list("/api/vhost-limits", &limits::of_vhosts, "The limits of virtual hosts"),
    list("/api/vhost-limits/{vhost}", &limits::of_vhosts, "Those of one"),
    put("/api/vhost-limits/{vhost}/{name}", &limits::set, "Set max-connections or max-queues")
        .needs(Administrator)
        .takes::<limits::LimitValue>(),
    delete("/api/vhost-limits/{vhost}/{name}", &limits::clear, "Lift it").needs(Administrator),
    list("/api/user-limits", &limits::of_users, "The limits of users").needs(Administrator),
    list("/api/user-limits/{user}", &limits::of_users, "Those of one").needs(Administrator),
    put("/api/user-limits/{user}/{name}", &limits::set, "Set max-connections or max-channels")
        .needs(Administrator)
        .takes::<limits::LimitValue>(),
    delete("/api/user-limits/{user}/{name}", &limits::clear, "Lift it").needs(Administrator),
    list("/api/global-parameters", &parameters::all_global, "The global parameters")
        .needs(Administrator),
    get("/api/global-parameters/{name}", &parameters::one_global, "One global parameter")
        .needs(Administrator),
    put("/api/global-parameters/{name}", &parameters::put_global, "Set it")
        .needs(Administrator)
        .takes::<parameters::Parameter>(),
    delete("/api/global-parameters/{name}", &parameters::delete_global, "Delete it")
        .needs(Administrator),
    list(
        "/api/parameters",
        &parameters::all,
        "What links are made from, limits, and operator policies",
    )
    .needs(Policymaker),
    list("/api/parameters/{component}", &parameters::all, "Those of one component")
        .needs(Policymaker),
    list("/api/parameters/{component}/{vhost}", &parameters::all, "Those in one virtual host")
        .needs(Policymaker),
    get("/api/parameters/{component}/{vhost}/{name}", &parameters::one, "One parameter")
        .needs(Policymaker),
    put("/api/parameters/{component}/{vhost}/{name}", &parameters::put, "Set it")
        .needs(Policymaker)
        .takes::<parameters::Parameter>(),
    delete("/api/parameters/{component}/{vhost}/{name}", &parameters::delete, "Delete it")
        .needs(Policymaker),
    list("/api/links", &links::all, "The shovels, federation links and bridges").joined(),
    list("/api/links/{vhost}", &links::all, "A virtual host's links").joined(),
    post("/api/links/{vhost}/{id}/restart", &links::restart, "Have one connect anew")
        .needs(Policymaker)
        .at_holder(),
    list("/api/shovels", &links::shovels, "The shovels, as RabbitMQ lists them").joined(),
    list("/api/shovels/{vhost}", &links::shovels, "A virtual host's shovels").joined(),
    get("/api/shovels/vhost/{vhost}/{name}", &links::shovel, "One shovel").at_holder(),
    delete("/api/shovels/vhost/{vhost}/{name}", &links::delete_shovel, "Delete it")
        .needs(Policymaker),
    delete("/api/shovels/vhost/{vhost}/{name}/restart", &links::restart, "Have it connect anew")
        .needs(Policymaker)
        .at_holder(),
    list(
        "/api/federation-links",
        &links::federation,
        "The federation links, as RabbitMQ lists them",
    )
    .joined(),
    list("/api/federation-links/state/down", &links::federation_down, "Those that are not running")
        .joined(),
    list("/api/federation-links/{vhost}", &links::federation, "A virtual host's federation links")
        .joined(),
    list(
        "/api/federation-links/{vhost}/state/down",
        &links::federation_down,
        "Those that are not running",
    )
    .joined(),
    delete(
        "/api/federation-links/vhost/{vhost}/{id}/{node}/restart",
        &links::restart,
        "Have one connect anew",
    )
    .needs(Policymaker)
    .at_holder(),
    get("/api/all-configuration", &definitions::export, "The same as the next")
        .with_all_sessions()
        .needs(Administrator),
    get("/api/definitions", &definitions::export, "Export everything but messages")
        .with_all_sessions()
        .needs(Administrator),
    post("/api/definitions", &definitions::import, "Import it, also as a form's field named file")
        .with_all_sessions()
        .needs(Administrator)
        .asks(&["report", "dry_run"])
        .takes::<definitions::Definitions>(),
    get("/api/definitions/{vhost}", &definitions::export, "Export one virtual host")
        .with_all_sessions()
        .needs(Administrator),
    post("/api/definitions/{vhost}", &definitions::import, "Import into one virtual host")
        .with_all_sessions()
        .needs(Administrator)
        .asks(&["report", "dry_run"])
        .takes::<definitions::Definitions>(),
    get("/control/health", &health::everything, "Both alarms and is-in-service").for_operator(),
    get("/control/backup", &backup::backup, "A copy of the data").for_operator(),
    post("/control/stop", &control::stop, "Stop the broker").for_operator(),
    post("/control/restart", &control::restart, "Stop the broker, and start it again")
        .for_operator(),
    get("/control/destinations", &open_mq::destinations, "Open MQ's queues and topics")
        .for_operator(),
    get("/control/destinations/{type}/{name}", &open_mq::destination, "One of them").for_operator(),
    put("/control/destinations/{type}/{name}", &open_mq::create_destination, "Create it")
        .for_operator(),
    delete("/control/destinations/{type}/{name}", &open_mq::destroy_destination, "Delete it")
        .for_operator(),
    delete("/control/destinations/{type}/{name}/contents", &open_mq::purge_destination, "Purge it")
        .for_operator(),
    get("/control/durables", &open_mq::durables, "Open MQ's durable subscriptions")
        .for_operator()
        .asks(&["topic"]),
    post("/control/durables/purge", &open_mq::purge_durable, "Purge one").for_operator(),
    post("/control/durables/destroy", &open_mq::destroy_durable, "Delete one").for_operator(),
    get("/control/plugins", &control::plugins, "The plugins").for_operator(),
    post("/control/plugins", &control::set_plugins, "Enable or disable some").for_operator(),
    post("/control/settings", &control::change_setting, "Change a limit or the log's level")
        .for_operator(),
    post("/control/auth-cache/clear", &auth::clear_cache, "Forget what back ends have answered")
        .for_operator(),
    post("/control/authenticate", &control::authenticate, "Check a password").for_operator(),
    post("/control/definitions", &definitions::migrate, "Take in another broker's definitions")
        .with_all_sessions()
        .for_operator(),
    post("/control/links/release", &links::release_all, "Start the links that have come with them")
        .for_operator(),
    post("/control/links/release/{vhost}", &links::release_all, "The same, in one virtual host")
        .for_operator(),
    post(
        "/control/retained/{vhost}",
        &control::adopt_retained,
        "Take in another broker's retained messages",
    )
    .for_operator(),
    get("/control/tail/{vhost}/{name}", &tail::tail, "Watch an exchange")
        .for_operator()
        .asks(&["key"]),
    post(
        "/control/queues/{vhost}/{name}/messages",
        &control::enqueue_migrated,
        "Take in messages from another broker",
    )
    .for_operator(),
];

async fn describe(call: &ApiCall) -> Answer<Value> {
    call.on_blocking_pool(|call| document(openapi::describe(ROUTES, &call.state.settings))).await
}
