// Is it healthy?

/**
 * @import { Cluster, Listener, Machine, Overview, Traffic } from "../types.js"
 * @import { Page } from "../view.js"
 */
import { account, hasTag } from "../account.js";
import { h, patch } from "../dom.js";
import { bytes, compact, count, duration, family, plural, rate } from "../format.js";
import { meter } from "../ui/chart.js";
import { table } from "../ui/list.js";
import {
  badge,
  card,
  copyable,
  heading,
  linkButton,
  notice,
  protocolBadge,
  protocolColour,
  tile,
} from "../ui/parts.js";
import { href } from "../view.js";
import { faultsOf } from "./cluster.js";

/** By the API's name for a protocol, without its transport: what it is called, and its scheme. */
const SERVICES = new Map([
  ["amqp", ["AMQP 0-9-1", "amqp"]],
  ["mqtt", ["MQTT", "mqtt"]],
  ["stomp", ["STOMP", "stomp"]],
  ["web-mqtt", ["Web MQTT", "ws"]],
  ["web-stomp", ["Web STOMP", "ws"]],
  ["jms", ["JMS", "mq"]],
  ["wsjms", ["Web JMS", "mqws"]],
  ["wssjms", ["Web JMS", "mqws"]],
  ["ums", ["UMS", "http"]],
  ["web-stomp-examples", ["Examples", "http"]],
  ["prometheus", ["Prometheus", "http"]],
  ["", ["Console and API", "http"]],
]);

/** @type {Page} */
export function overviewPage(view) {
  const [head, alarms, tiles, listeners] = [
    h("div"),
    h("div", { class: "stack", role: "status" }),
    h("div", "tiles"),
    h("div", "listeners"),
  ];
  const published = meter([], "Messages in", rate, protocolColour);
  const delivered = meter([], "Messages out", rate, protocolColour);
  const backlog = meter([], "Backlog", compact);
  const [memory, disk] = [meter([], "Memory", bytes), meter([], "Disk", bytes)];
  const seesNode = hasTag("monitoring");

  view.poll(async () => {
    /** @type {[Overview, Machine[], Cluster | null]} */
    const [overview, nodes, cluster] = await Promise.all([
      view.get(["overview"]),
      seesNode ? view.get(["nodes"]) : [],
      account.isClustered ? view.get(["cluster"]) : null,
    ]);
    const node = nodes.find((it) => it.name === overview.node);
    const troubles = nodes.flatMap(alarmsOf);
    const faults = cluster ? faultsOf(cluster) : [];
    const state = (troubles.length > 0 && "Alarm") || (faults.length > 0 && "Degraded");
    const health = node && (state ? badge(state, "bad") : badge("Healthy", "good"));
    const about = [
      overview.cluster_name,
      `FerryMQ ${overview.product_version}`,
      cluster && `seen from ${cluster.node}`,
      node && `up ${duration(node.uptime)}`,
    ];
    const watch = linkButton("Watch messages", href(["live"]), "live");
    patch(head, heading(["Overview", health], about.filter(Boolean).join(" · "), watch));
    const isUnused =
      seesNode && overview.object_totals.connections + overview.object_totals.queues === 0;
    const advice =
      "Nothing is connected yet. Point a client at the broker, and watch its messages on the Live page.";
    patch(
      alarms,
      troubles.map((it) => notice("bad", it, " Publishers are held back until that changes.")),
      faults.map((it) => notice("bad", it)),
      isUnused && notice("info", advice),
    );
    patch(tiles, tilesOf(overview));
    published.add(byProtocol(overview, (it) => it.publish_details.rate));
    delivered.add(byProtocol(overview, (it) => it.deliver_get_details.rate));
    const { messages_ready, messages_unacknowledged } = overview.queue_totals;
    backlog.add({ Ready: messages_ready, Unacknowledged: messages_unacknowledged });
    if (node) {
      memory.add({ Used: node.mem_used }, `Alarm above ${bytes(node.mem_limit)}`);
      if (node.disk_free !== null) {
        disk.add({ Free: node.disk_free }, `Alarm below ${bytes(node.disk_free_limit)}`);
      }
    }
    const own = overview.listeners?.filter((it) => it.node === overview.node);
    patch(listeners, own && card("Listeners", null, listenerTable(own)));
  }, 1000);

  const rates = h("div", "columns", published.element, delivered.element);
  const levels = h(
    "div",
    "columns low",
    backlog.element,
    seesNode && [memory.element, disk.element],
  );
  return [head, alarms, tiles, rates, levels, listeners];
}

/** @param {Machine} node */
function alarmsOf(node) {
  const { mem_alarm, mem_used, mem_limit, disk_free_alarm, disk_free_alarm_cause } = node;
  const place = account.isClustered ? ` on ${node.name}` : "";
  return [
    mem_alarm &&
      `Memory alarm${place}: ${bytes(mem_used)} is in use, and vm_memory_high_watermark allows ${bytes(mem_limit)}.`,
    disk_free_alarm && `Disk alarm${place}: ${disk_free_alarm_cause}.`,
  ].filter(Boolean);
}

/** @param {Overview} overview */
function tilesOf({ message_stats: stats, queue_totals: depths, object_totals: totals }) {
  const unroutable = stats.drop_unroutable_details.rate + stats.return_unroutable_details.rate;
  const unrouted =
    unroutable > 0 ? h("span", "warning", `${rate(unroutable)} reach no queue`) : "none unroutable";
  const deepest = href(["queues"], { sort: "messages_ready", reverse: 1 });
  return [
    tile("Published", rate(stats.publish_details.rate), unrouted, href(["live"])),
    tile(
      "Delivered",
      rate(stats.deliver_get_details.rate),
      `${rate(stats.redeliver_details.rate)} redelivered`,
    ),
    tile("Backlog", count(depths.messages), `in ${plural(totals.queues, "queue")}`, deepest),
    tile(
      hasTag("monitoring") ? "Connections" : "Your connections",
      count(totals.connections),
      plural(totals.consumers, "consumer"),
      href(["connections"]),
    ),
  ];
}

/**
 * @param {Overview} overview
 * @param {(traffic: Traffic) => number} read
 */
function byProtocol({ message_stats, message_stats_by_protocol }, read) {
  if (!message_stats_by_protocol) return { "All protocols": read(message_stats) };
  /** @type {Record<string, number>} */
  const sums = { AMQP: 0, MQTT: 0, STOMP: 0 };
  for (const [label, traffic] of Object.entries(message_stats_by_protocol)) {
    if (traffic.publish + traffic.deliver_get > 0)
      sums[family(label)] = (sums[family(label)] ?? 0) + read(traffic);
  }
  return sums;
}

/** @param {Listener} listener */
function describe({ protocol, ip_address: ip, port, path, tls }) {
  const service = protocol.replace(/^https?\/?|\/ssl$/g, "");
  const [name = service, scheme = "http"] = SERVICES.get(service) ?? [];
  const isEverywhere = ip === "::" || ip === "0.0.0.0";
  const own = ip.includes(":") ? `[${ip}]` : ip;
  const login = scheme === "amqp" ? `${encodeURIComponent(account.name)}:PASSWORD@` : "";
  const place = `${isEverywhere ? location.hostname : own}:${port}${scheme === "amqp" ? "/%2F" : path}`;
  const endpoint = service === "ums" ? "/simple" : "";
  const secure = scheme === "stomp" ? "stomp+ssl" : `${scheme}s`;
  return {
    name,
    tls,
    port,
    address: isEverywhere ? "all" : ip,
    url: `${tls ? secure : scheme}://${login}${place}${endpoint}`,
  };
}

/**
 * Open MQ's WebSocket listener has a path for each protocol.
 * @param {ReturnType<typeof describe>} listener
 */
function withStomp(listener) {
  if (!listener.url.startsWith("mqws")) return [listener];
  const url = listener.url.slice("mq".length);
  return [
    listener,
    { ...listener, name: "Open MQ STOMP", url: `${url}/mqstomp` },
    { ...listener, name: "JSON STOMP", url: `${url}/mqjsonstomp` },
  ];
}

/** @param {Listener[]} listeners */
function listenerTable(listeners) {
  return table(
    [
      { title: "Protocol", cell: (it) => [protocolBadge(it.name), it.tls && badge("TLS", "good")] },
      { title: "Port", class: "minor", cell: (it) => it.port },
      { title: "Address", class: "minor", cell: (it) => it.address },
      { title: "Connection string", class: "wide", cell: (it) => copyable(it.url) },
    ],
    listeners.map(describe).flatMap(withStomp),
  );
}
