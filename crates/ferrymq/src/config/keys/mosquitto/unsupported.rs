//! Mosquitto's keys that FerryMQ does not honour.

use crate::config::keys::{Key, ignored, ignored_unless, refused, refused_unless};

pub(super) const REFUSED: &[Key] = &[
    refused(
        "{psk_file,psk_hint,bridge_identity,bridge_psk}",
        "FerryMQ has no TLS with pre-shared keys",
    ),
    refused_unless(
        "bridge_require_ocsp",
        "false",
        "FerryMQ does not ask whether a server's certificate is revoked",
    ),
    refused(
        "mount_point",
        "FerryMQ cannot confine a listener to a prefix of topics; give it an acl_file",
    ),
    refused("{tls_engine,tls_engine_kpass_sha1}", "FerryMQ reads a key only from a file"),
    refused_unless("tls_keyform", "pem", "FerryMQ reads a key only from a file"),
    refused_unless(
        "accept_protocol_versions",
        "3,4,5",
        "each listener takes every version of MQTT",
    ),
    refused_unless(
        "proxy_protocol_v2_require_tls",
        "false",
        "FerryMQ does not ask a proxy whether its client has TLS",
    ),
];

pub(super) const IGNORED: &[Key] = &[
    ignored("{idle_timeout,threshold}", "a bridge stays connected"),
    ignored("bridge_{ciphers,ciphers_tls1.3}", "a bridge offers only ciphers that are safe"),
    ignored(
        "bridge_{max_topic_alias,reload_type,tcp_keepalive,tcp_user_timeout}",
        "it tunes Mosquitto's own workings",
    ),
    ignored(
        "{autosave_interval,autosave_on_changes}",
        "FerryMQ stores each change before it acknowledges that",
    ),
    ignored_unless(
        "queue_qos0_messages",
        "true",
        "messages at QoS 0 wait for an offline session too",
    ),
    ignored_unless(
        "upgrade_outgoing_qos",
        "false",
        "a message is never sent at a higher QoS than it was published with",
    ),
    ignored_unless(
        "allow_duplicate_messages",
        "false",
        "a message is sent once for QoS 0, and once for the rest, however many filters match",
    ),
    ignored_unless(
        "check_retain_source",
        "false",
        "a retained message is checked as it is published, and stays if its publisher loses that right",
    ),
    ignored_unless("max_inflight_bytes", "0", "max_unacked_size limits that"),
    ignored_unless(
        "memory_limit",
        "0",
        "backlogs wait on disk, and vm_memory_high_watermark limits the rest",
    ),
    ignored_unless(
        "{global_max_clients,global_max_connections}",
        "-1",
        "max_connections limits each listener",
    ),
    ignored_unless("set_tcp_nodelay", "true", "FerryMQ batches what it sends, and never delays it"),
    ignored_unless("log_timestamp", "true", "each line of the log has its time"),
    ignored("{log_timestamp_format,log_facility,websockets_log_level}", "the log has one format"),
    ignored("http_dir", "a listener serves no files"),
    ignored("dhparamfile", "FerryMQ agrees on keys only by elliptic curves"),
    ignored_unless(
        "disable_client_cert_date_checks",
        "false",
        "a certificate counts only between its dates",
    ),
    ignored_unless("enable_control_api", "false", "FerryMQ has an HTTP API instead"),
    ignored(
        "{auth_plugin_deny_special_chars,max_topic_alias_broker,packet_buffer_size,retain_expiry_interval,retry_interval,store_clean_interval,websockets_headers_size}",
        "it tunes Mosquitto's own workings",
    ),
];
