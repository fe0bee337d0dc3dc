// What the API answers with, as far as the pages read it.

/**
 * @typedef {{ rate: number }} Rate
 * @typedef {Record<string, unknown>} Table
 */

/**
 * @template T
 * @typedef {{ items: T[], filtered_count: number, total_count: number, page: number,
 *   page_count: number, page_size: number }} Paged
 */

/**
 * @typedef {{ publish: number, deliver_get: number, publish_details: Rate,
 *   deliver_get_details: Rate, ack_details: Rate, redeliver_details: Rate }} Flow
 * @typedef {Flow & { drop_unroutable_details: Rate, return_unroutable_details: Rate }} Traffic
 * @typedef {{ messages: number, messages_ready: number, messages_unacknowledged: number }} Depths
 * @typedef {{ node: string, protocol: string, ip_address: string, port: number, path: string,
 *   tls: boolean, in_realm: boolean }} Listener
 * @typedef {{ name: string, allow_anonymous: boolean, password_file: string | null, users: number,
 *   acl_file: string | null, rules: number }} Realm
 * @typedef {{ line: number, section: string, user: string | null, access: string,
 *   topic: string }} AclRule
 * @typedef {{ allowed: boolean, reason: string, line: number | null }} AclAnswer
 *
 * @typedef {object} Overview
 * @property {string} product_version
 * @property {string} cluster_name
 * @property {string} node
 * @property {Traffic} message_stats
 * @property {Depths} queue_totals
 * @property {{ connections: number, consumers: number, queues: number }} object_totals
 * @property {Record<string, Traffic>} [message_stats_by_protocol]
 *
 * @typedef {{ name: string, running: boolean, uptime: number, mem_used: number, mem_limit: number,
 *   mem_alarm: boolean, disk_free: number | null, disk_free_limit: number,
 *   disk_free_alarm: boolean, disk_free_alarm_cause: string | null }} Machine
 *   Of one that is not running, only the name is known.
 * @typedef {{ name: string, running: boolean, shards: number }} ClusterNode
 * @typedef {{ name: string, node: string, clustered: boolean, quorum: boolean,
 *   nodes: ClusterNode[], shards: (string | null)[] }} Cluster
 *
 * @typedef {object} Consumer
 * @property {string} consumer_tag
 * @property {{ name: string, vhost: string }} queue
 * @property {{ connection_name?: string, protocol?: string }} channel_details
 * @property {boolean} ack_required
 * @property {boolean} active
 * @property {number} prefetch_count
 * @property {number} messages_unacknowledged
 * @property {{ source: string, routing_key: string, filter?: string }[]} [bindings]
 * @property {number} [binding_count]
 *
 * @typedef {Depths & { name: string, vhost: string, type: string, durable: boolean,
 *   exclusive: boolean, auto_delete: boolean, arguments: Table, policy: string | null,
 *   operator_policy: string | null, effective_policy_definition: Table, messages_dlx?: number,
 *   effective_settings: Record<string, { value: unknown, source: string }>,
 *   consumers: number, message_bytes?: number,
 *   node: string | null, shard?: number | null, state: string,
 *   message_stats: Flow, consumer_details?: Consumer[] }} Queue
 *
 * @typedef {{ name: string, vhost: string, type: string, durable: boolean, internal: boolean,
 *   auto_delete: boolean, arguments: Table, policy: string | null,
 *   message_stats: { publish_in_details: Rate, publish_out_details: Rate } }} Exchange
 *
 * @typedef {{ vhost: string, source: string, destination: string, routing_key: string,
 *   destination_type: "queue" | "exchange", arguments: Table, properties_key: string }} Binding
 *
 * @typedef {{ name: string, vhost: string, user: string, protocol: string, peer_host: string,
 *   peer_port: number, state: string, ssl_protocol: string | null, auth_mechanism: string,
 *   timeout: number, channels: number, connected_at: number, client_id?: string,
 *   user_provided_name?: string, client_properties: Table, recv_oct: number, send_oct: number,
 *   recv_oct_details: Rate, send_oct_details: Rate, node: string,
 *   consumer_details?: Consumer[] }} Connection
 *
 * @typedef {{ filter: string, qos: number, no_local: boolean,
 *   retain_as_published: boolean }} Subscription
 * @typedef {{ client_id: string, vhost: string, connected: boolean, user: string | null,
 *   connection_details: { name: string } | null, expiry_interval: number,
 *   expires_at: number | null, subscriptions: Subscription[], queues: string[],
 *   messages_ready: number, messages_in_flight: number, messages_dropped: number,
 *   will_topic: string | null, node?: string }} MqttSession
 *
 * @typedef {{ exchange: string, routing_key: string, topic: string, payload: string,
 *   payload_bytes: number, payload_encoding: "string" | "base64", published_at: number,
 *   properties: Table & { headers?: Table }, redelivered?: boolean,
 *   mqtt?: { qos: number, retain: boolean } }} Message
 * @typedef {Message & { qos: number, expires_at: number | null }} Retained
 * @typedef {Message & { seen_at: number, origin: string, delayed: boolean, refused: boolean,
 *   queues: string[], queue_count: number }} Sighting
 *
 * @typedef {Binding & { verdict: "followed" | "deselected" | "withheld" | "unmatched",
 *   reason: string | null, is_slip: boolean }} TriedBinding
 * @typedef {{ exchange: string, type: string, delay: number | null, alternate: string | null,
 *   bindings: TriedBinding[], binding_count: number }} Hop
 * @typedef {{ exchange: string, routing_key: string, refusal: string | null, hops: Hop[],
 *   queues: ReachedQueue[], queue_count: number, declares_queue: boolean,
 *   expected: { exists: boolean, is_reached: boolean } | null }} Explanation
 * @typedef {{ name: string, consumers: number, messages_ready: number,
 *   overflow: Overflow | null, room: { bytes: number, overflow: Overflow } | null }} ReachedQueue
 * @typedef {"refuses" | "drops_oldest"} Overflow
 *
 * @typedef {{ kind: string, severity: "critical" | "warning", problem: string, advice: string,
 *   vhost?: string, queue?: string, exchange?: string, routing_key?: string, topic?: string,
 *   client_id?: string, peer_host?: string }} Finding
 * @typedef {{ time: number, kind: string, reason: string | null, count: number,
 *   client_id: string | null, user: string | null, peer_host: string }} ClientEvent
 * @typedef {Record<string, Record<string, number>>} Samples By their time.
 * @typedef {{ samples: Samples, node_samples?: Samples }} History
 *
 * @typedef {{ name: string, reads_nothing: boolean, has_topic_limits: boolean }} VhostAccess
 * @typedef {{ vhosts: VhostAccess[], default_vhost: string, listeners: Listener[],
 *   may_change_password: boolean }} Access
 * @typedef {{ added: Record<string, number>, first_added: string[], replaced: string[],
 *   changed_passwords: string[], warnings: string[] }} ImportReport
 *
 * @typedef {{ name: string, tags: string[], password_hash?: string }} User
 * @typedef {{ user: string, vhost: string, configure: string, write: string, read: string }} Grant
 * @typedef {{ user: string, vhost: string, exchange: string, write: string,
 *   read: string }} TopicGrant
 * @typedef {Depths & { name: string, description: string, default_queue_type: string,
 *   message_stats: Traffic }} Vhost
 * @typedef {{ name: string, vhost: string, pattern: string, priority: number,
 *   "apply-to": string, definition: Table }} Policy
 */

/**
 * @typedef {object} Link
 * @property {string} id
 * @property {string} vhost
 * @property {string} name
 * @property {string} kind
 * @property {string} component
 * @property {string | null} parameter
 * @property {string} source
 * @property {string} destination
 * @property {string} node
 * @property {"starting" | "running" | "blocked" | "down" | "paused"} state
 * @property {number} forwarded
 * @property {number} rate
 * @property {{ time: number, text: string } | null} last_error
 *
 * @typedef {{ vhost: string, name: string, value: { uri: string | string[] } }} Upstream
 */

export {};
