//! RabbitMQ's keys for what FerryMQ does not have.

use super::client_tls::NO_SERVER_REVOCATION;
use super::tls::tls;
use super::{Key, ignored, ignored_unless, refused, refused_unless};

pub(super) const NO_STAMPS: &str =
    "FerryMQ stamps no messages, so consumers would trust what a publisher wrote";
const ERLANG: &str = "it tunes Erlang, or RabbitMQ's own storage";
const CURRENT_FIGURES: &str = "FerryMQ's figures are always on, and current";
const FIXED_HTTP: &str = "FerryMQ's HTTP limits are fixed";

pub(super) const REFUSED: &[Key] = &[
    refused("http_dispatch.auth_backends.*", "HTTP logins use auth_backends, like all others"),
    refused(
        "trust_store.*",
        "FerryMQ trusts the authorities in cacertfile, and keeps no list of clients",
    ),
    refused(
        tls!("{cert,key.*,psk_identity}"),
        "FerryMQ takes its identity from certfile and keyfile",
    ),
    refused_unless(
        "credential_validator.validation_backend",
        "rabbit_credential_validator_accept_everything",
        "FerryMQ has no rules for passwords",
    ),
    refused("credential_validator.{min_length,regexp}", "FerryMQ has no rules for passwords"),
    refused_unless(
        "mqtt.default_{user,pass}",
        "guest",
        "use anonymous_login_user and anonymous_login_pass, as in RabbitMQ 4",
    ),
    refused_unless(
        "{message_interceptors.outgoing,mqtt.message_interceptors.incoming}.<name>.enabled",
        "false",
        NO_STAMPS,
    ),
    refused("definitions.https.url", "FerryMQ loads definitions only from a file or folder"),
    refused_unless(
        "management.{disable_basic_auth,oauth_disable_basic_auth}",
        "false",
        "the API takes every login that auth_backends allows",
    ),
    refused_unless(
        "management.restrictions.operator_policy_changes.disabled",
        "false",
        "an administrator can always change operator policies",
    ),
    refused(
        "management.{csp.policy,hsts.policy,headers.*}",
        "the API's security headers are fixed; let a proxy in front set others",
    ),
    refused_unless("auth_oauth2.https.crl_check", "false", NO_SERVER_REVOCATION),
    refused(
        "auth_oauth2.{resource_servers.*,oauth_providers.*,default_oauth_provider}",
        "FerryMQ has one resource server and one provider; set them directly under auth_oauth2",
    ),
    refused(
        "auth_oauth2.resource_server_type",
        "FerryMQ reads scopes, and no rich authorization requests",
    ),
    refused(
        "auth_oauth2.introspection_{endpoint,client_id,client_secret,client_auth_method}",
        "FerryMQ takes only signed JWTs, and introspects no token",
    ),
    refused_unless(
        "auth_oauth2.scope_pattern_syntax",
        "wildcard",
        "FerryMQ reads no regular expressions in scopes",
    ),
];

pub(super) const IGNORED: &[Key] = &[
    ignored("{,mqtt.,stomp.,web_mqtt.,web_stomp.}num_acceptors.{tcp,ssl}", ERLANG),
    ignored(
        "{,mqtt.,stomp.}tcp_listen_options{,.buffer,.delay_send,.dontroute,.exit_on_close,.fd,.port,.priority,.tos,.high_watermark,.low_watermark,.high_msgq_watermark,.low_msgq_watermark,.send_timeout,.send_timeout_close,.linger.on,.linger.timeout}",
        ERLANG,
    ),
    ignored(
        "{erlang,socket_writer,sysmon_handler,raft,metadata_store,classic_queue,credentials_obfuscation}.*",
        ERLANG,
    ),
    ignored(
        "{hipe_compile,delegate_count,default_worker_pool_size,background_gc_enabled,background_gc_target_interval,memory_monitor_interval,vm_memory_calculation_strategy,vm_memory_high_watermark_paging_ratio,total_memory_available_override_value,queue_index_embed_msgs_below,message_store_shutdown_timeout,mnesia_table_loading_retry_limit,mnesia_table_loading_retry_timeout,vhost_restart_strategy,prevent_startup_if_node_was_reset}",
        ERLANG,
    ),
    ignored("{web_mqtt,web_stomp}.use_file_handle_cache", ERLANG),
    ignored(
        "{cluster_formation.*,consumer_disconnected_timeout,cluster_partition_handling,cluster_partition_handling.*,cluster_keepalive_interval,cluster_tags.*,node_tags.*,nodename,distributed_cookie,distribution.*,net_ticktime,queue_leader_locator,queue_master_locator,mirroring_sync_batch_size,mirroring_sync_max_throughput,quorum_queue.*,aws.*,management.restrictions.quorum_queue_replica_operations.disabled}",
        "it is for RabbitMQ's clustering",
    ),
    ignored(
        "{stream.*,amqp10_client.*,tracing.*,session_max_per_connection,link_max_per_session}",
        "FerryMQ has no stream protocol, tracing or AMQP 1.0",
    ),
    ignored(
        "{federation.*,shovel.*,amqp_client.*}",
        "a link has all its settings in its parameter",
    ),
    ignored(
        "ssl_handshake_timeout",
        "the TLS handshake counts towards handshake_timeout or login_timeout",
    ),
    ignored_unless(tls!("secure_renegotiate"), "true", "FerryMQ never renegotiates"),
    ignored_unless(tls!("client_renegotiation"), "false", "FerryMQ never renegotiates"),
    ignored(
        tls!("{honor_ecc_order,dh,dhfile,log_alert,log_level,bypass_pem_cache,backlog}"),
        "it tunes Erlang's TLS",
    ),
    ignored_unless(
        "{ssl_options,management.listener.ssl_opts}",
        "none",
        "TLS is set by the keys below it",
    ),
    ignored_unless("ssl_allow_poodle_attack", "false", "FerryMQ offers nothing older than TLS 1.2"),
    ignored_unless("reverse_dns_lookups", "false", "clients are shown by their addresses"),
    ignored(
        "{channel_max_per_node,consumer_max_per_channel,vhost_max,cluster_exchange_limit,cluster_queue_limit,runtime_parameters.limits.*}",
        "FerryMQ has limits for each user and virtual host, and no such one",
    ),
    ignored(
        "{default_users,default_policies,default_limits}.*",
        "give users, policies and limits in load_definitions",
    ),
    ignored(
        "{deprecated_features.permit.*,queue_types.*,exchange_types.*}",
        "whatever FerryMQ has is always on",
    ),
    ignored("{,mqtt.}message_interceptors.*", "FerryMQ adds no headers to messages"),
    ignored("{product.name,product.version,motd_file}", "FerryMQ goes by its own name"),
    ignored(
        "definitions.{hashing.algorithm,tls.*}",
        "definitions are read from the disk, and compared by SHA-256",
    ),
    ignored_unless(
        "mqtt.sparkplug",
        "false",
        "a dot in an MQTT topic always reaches MQTT clients as a dot",
    ),
    ignored_unless("mqtt.durable_queue_type", "classic", "every session's queue is synced to disk"),
    ignored(
        "mqtt.retained_message_store{,_dets_sync_interval,.max_messages,.max_size_bytes}",
        "retained messages are always kept, and synced like all others",
    ),
    ignored_unless(
        "{web_mqtt,web_stomp}.ws_opts.compress",
        "false",
        "FerryMQ does not compress WebSocket messages",
    ),
    ignored(
        "{web_mqtt,web_stomp}.ws_opts.{idle_timeout,max_frame_size}",
        "the protocol's own heartbeats and sizes apply",
    ),
    ignored(
        "{web_mqtt,web_stomp}.cowboy_opts.{timeout,idle_timeout,max_empty_lines,max_headers,max_header_name_length,max_header_value_length,max_keepalive,max_request_line_length}",
        FIXED_HTTP,
    ),
    ignored(
        "{management.tcp,management.ssl,management.listener.server,prometheus.tcp,prometheus.ssl}.{compress,idle_timeout,inactivity_timeout,request_timeout,shutdown_timeout,max_keepalive}",
        FIXED_HTTP,
    ),
    ignored("management.{cors.max_age,http.hide_allow_header}", FIXED_HTTP),
    ignored("management.definitions.require_json_extension", "an upload counts by what it holds"),
    ignored("management.credential_encryption_secret", "the console keeps no password"),
    ignored(
        "{collect_statistics,collect_statistics_interval,management_agent.*,prometheus.filter_aggregated_queue_metrics_pattern}",
        CURRENT_FIGURES,
    ),
    ignored(
        "management.{rates_mode,sample_retention_policies.*,disable_stats,enable_queue_totals,db_cache_multiplier,delegate_count}",
        CURRENT_FIGURES,
    ),
    ignored(
        "management.{oauth_enabled,oauth_provider_url,oauth_client_id,oauth_client_secret,oauth_response_type,oauth_metadata_url,oauth_scopes,oauth_initiated_logon_type,oauth_authorization_endpoint_params.*,oauth_token_endpoint_params.*,oauth_resource_servers.*}",
        "it is for the login page of RabbitMQ's console",
    ),
    ignored(
        "auth_oauth2.{token,authorization,end_session}_endpoint",
        "it is for the login page of RabbitMQ's console",
    ),
    ignored("auth_oauth2.https.fail_if_no_peer_cert", "a server always shows a certificate"),
    ignored_unless(
        "management.require_auth_for_api_reference",
        "true",
        "the API's description always needs a login",
    ),
    ignored(
        "{management.http_log_dir,http_dispatch.access_log_dir}",
        "FerryMQ keeps no log of requests",
    ),
    ignored_unless("event_exchange.protocol", "amqp_0_9_1", "events are AMQP 0-9-1 messages"),
    ignored_unless(
        "log.{exchange,syslog,journald}",
        "false",
        "logs go to standard error or a file",
    ),
    ignored("log.{exchange,syslog,journald}.*", "logs go to standard error or a file"),
    ignored("log.{file,default}.rotation.*", "rotate the file with logrotate"),
    ignored(
        "log.{connection,channel,queue,mirroring,federation,upgrade,ra,user}.{level,file,rotation.*}",
        "FerryMQ's log has no categories",
    ),
    ignored_unless("log.console.stdio", "stderr", "the console is standard error"),
    ignored(
        "log.{console.use_colors,console.color_esc_seqs.*,console.formatter.*,file.formatter.*,summarize_process_state,error_logger_format_depth}",
        "each format of the log has one layout",
    ),
];
