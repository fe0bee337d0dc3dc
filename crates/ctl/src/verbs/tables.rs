//! The columns of every table that the verbs print. Users choose among them by name, so they are
//! picked from the API's JSON, and the test below checks them against its types.

use super::columns::TableSpec;
use crate::output::Kind::{Document, Fields, Pid, Plain, Protocol};

/// A column of rabbitmqctl that the API lacks, because it is the same for every binding.
pub(super) const SOURCE_KIND: &str = "source_kind";

pub(super) const VHOSTS: TableSpec = TableSpec {
    plain: "name description tags default_queue_type tracing protected_from_deletion",
    special: &[("metadata", "/metadata", Document), ("cluster_state", "/cluster_state", Document)],
    default: "name",
};

pub(super) const QUEUES: TableSpec = TableSpec {
    plain: "name type state node durable auto_delete exclusive policy operator_policy consumers \
            messages messages_ready messages_unacknowledged message_bytes \
            message_bytes_ready message_bytes_unacknowledged memory consumer_capacity \
            consumer_utilisation exclusive_consumer_tag head_message_timestamp leader members \
            online message_bytes_persistent message_bytes_ram messages_persistent messages_ram \
            messages_ready_ram messages_unacknowledged_ram",
    special: &[
        ("arguments", "/arguments", Fields),
        ("effective_policy_definition", "/effective_policy_definition", Document),
    ],
    default: "name messages",
};

pub(super) const EXCHANGES: TableSpec = TableSpec {
    plain: "name type durable auto_delete internal policy",
    special: &[("arguments", "/arguments", Fields)],
    default: "name type",
};

pub(super) const BINDINGS: TableSpec = TableSpec {
    plain: "source_kind routing_key",
    special: &[
        ("source_name", "/source", Plain),
        ("destination_name", "/destination", Plain),
        ("destination_kind", "/destination_type", Plain),
        ("arguments", "/arguments", Fields),
    ],
    default: "source_name source_kind destination_name destination_kind routing_key arguments",
};

pub(super) const CONNECTIONS: TableSpec = TableSpec {
    plain: "name user vhost state node host port peer_host peer_port ssl ssl_protocol ssl_cipher \
            peer_cert_subject peer_cert_issuer auth_mechanism timeout frame_max channel_max \
            channels connected_at recv_oct send_oct recv_cnt send_cnt peer_cert_validity",
    special: &[
        ("pid", "/name", Pid),
        ("protocol", "/protocol", Protocol),
        ("client_properties", "/client_properties", Fields),
    ],
    default: "user peer_host peer_port state",
};

pub(super) const CHANNELS: TableSpec = TableSpec {
    plain: "name number user vhost transactional confirm consumer_count messages_unacknowledged \
            prefetch_count messages_unconfirmed messages_uncommitted acks_uncommitted",
    special: &[("pid", "/name", Pid), ("connection", "/connection_details/name", Pid)],
    default: "pid user consumer_count messages_unacknowledged",
};

pub(super) const CONSUMERS: TableSpec = TableSpec {
    plain: "consumer_tag ack_required prefetch_count active activity_status",
    special: &[
        ("queue_name", "/queue/name", Plain),
        ("channel_pid", "/channel_details/name", Pid),
        ("arguments", "/arguments", Fields),
    ],
    default: "queue_name channel_pid consumer_tag ack_required prefetch_count active arguments",
};

pub(super) const VHOST_PERMISSIONS: TableSpec = TableSpec::plain("user configure write read");

pub(super) const USER_PERMISSIONS: TableSpec = TableSpec::plain("vhost configure write read");

pub(super) const VHOST_TOPIC_PERMISSIONS: TableSpec = TableSpec::plain("user exchange write read");

pub(super) const USER_TOPIC_PERMISSIONS: TableSpec = TableSpec::plain("vhost exchange write read");

pub(super) const NODES: TableSpec = TableSpec::plain("name running shards");

pub(super) const USERS: TableSpec =
    TableSpec { plain: "tags", special: &[("user", "/name", Plain)], default: "user tags" };

pub(super) const POLICIES: TableSpec = TableSpec {
    plain: "vhost name pattern apply-to priority",
    special: &[("definition", "/definition", Document)],
    default: "vhost name pattern apply-to definition priority",
};

pub(super) const LOGIN_ATTEMPTS: TableSpec =
    TableSpec::plain("protocol auth_attempts auth_attempts_failed auth_attempts_succeeded");

pub(super) const PARAMETERS: TableSpec = TableSpec {
    plain: "component name",
    special: &[("value", "/value", Document)],
    default: "component name value",
};

pub(super) const GLOBAL_PARAMETERS: TableSpec =
    TableSpec { plain: "name", special: &[("value", "/value", Document)], default: "name value" };

pub(super) const VHOST_LIMITS: TableSpec = TableSpec {
    plain: "vhost",
    special: &[("limits", "/value", Document)],
    default: "vhost limits",
};

pub(super) const USER_LIMITS: TableSpec =
    TableSpec { plain: "user", special: &[("limits", "/value", Document)], default: "user limits" };

pub(super) const FEATURE_FLAGS: TableSpec = TableSpec {
    plain: "name state stability provided_by desc doc_url",
    special: &[],
    default: "name state",
};

pub(super) const LINKS: TableSpec = TableSpec {
    plain: "id name kind state source destination forwarded rate pending maker node",
    special: &[("last_error", "/last_error/text", Plain)],
    default: "id name kind state source destination forwarded last_error",
};

pub(super) const SHOVELS: TableSpec =
    TableSpec::plain("name vhost type state src_uri dest_uri forwarded reason timestamp");

pub(super) const FEDERATION_LINKS: TableSpec = TableSpec::plain(
    "id vhost type exchange queue upstream upstream_exchange upstream_queue uri status error timestamp",
);

#[cfg(test)]
mod tests {
    use ferrymq_api::*;
    use schemars::JsonSchema;

    use super::*;

    fn check<T: JsonSchema>(table: &TableSpec) {
        table.default_columns().unwrap();
        for field in table.all_columns().fields().filter(|it| it != SOURCE_KIND) {
            assert!(has_field::<T>(&field), "{} has no {field}", T::schema_name());
        }
    }

    #[test]
    fn every_column_is_a_field_of_the_answer() {
        check::<VhostInfo>(&VHOSTS);
        check::<QueueInfo>(&QUEUES);
        check::<ExchangeInfo>(&EXCHANGES);
        check::<BindingInfo>(&BINDINGS);
        check::<ConnectionInfo>(&CONNECTIONS);
        check::<ChannelInfo>(&CHANNELS);
        check::<ConsumerInfo>(&CONSUMERS);
        check::<PermissionInfo>(&VHOST_PERMISSIONS);
        check::<PermissionInfo>(&USER_PERMISSIONS);
        check::<TopicPermissionInfo>(&VHOST_TOPIC_PERMISSIONS);
        check::<TopicPermissionInfo>(&USER_TOPIC_PERMISSIONS);
        check::<ClusterNode>(&NODES);
        check::<UserInfo>(&USERS);
        check::<PolicyInfo>(&POLICIES);
        check::<LoginAttempts>(&LOGIN_ATTEMPTS);
        check::<VhostParameter>(&PARAMETERS);
        check::<GlobalParameter>(&GLOBAL_PARAMETERS);
        check::<VhostLimits>(&VHOST_LIMITS);
        check::<UserLimits>(&USER_LIMITS);
        check::<FeatureFlag>(&FEATURE_FLAGS);
        check::<LinkInfo>(&LINKS);
        check::<ShovelInfo>(&SHOVELS);
        check::<FederationLinkInfo>(&FEDERATION_LINKS);
    }
}
