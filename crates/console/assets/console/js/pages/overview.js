// Is it healthy?

/**
 * @import { Finding, Machine, Overview, Traffic } from "../types.js"
 * @import { Page } from "../view.js"
 */
import { account, hasTag } from "../account.js";
import { h, patch } from "../dom.js";
import { bytes, compact, count, duration, family, plural, rate } from "../format.js";
import { meter, withHistory } from "../ui/chart.js";
import { badge, heading, linkButton, notice, protocolColour, tile } from "../ui/parts.js";
import { href } from "../view.js";
import { firstFindings } from "./findings.js";
import { listenersCard } from "./listeners.js";

const STATES = new Map([
  ["memory_alarm", "Alarm"],
  ["disk_alarm", "Alarm"],
  ["cluster_degraded", "Degraded"],
]);

/** @type {Page} */
export function overviewPage(view) {
  const [health, about, welcome, tiles] = [h("span"), h("span"), h("div"), h("div", "tiles")];
  const published = meter("Messages in", rate, protocolColour);
  const delivered = meter("Messages out", rate, protocolColour);
  const backlog = meter("Backlog", compact);
  const [memory, disk] = [meter("Memory", bytes), meter("Disk", bytes)];
  const seesNode = hasTag("monitoring");

  withHistory(view, [], ({ samples, node_samples }) => {
    published.fill(samples, (it) => sampledByProtocol(it, "publish", seesNode));
    delivered.fill(samples, (it) => sampledByProtocol(it, "deliver_get", seesNode));
    backlog.fill(samples, (it) => ({
      Ready: it.messages_ready,
      Unacknowledged: it.messages_unacknowledged,
    }));
    memory.fill(node_samples, (it) => ({ Used: it.mem_used }));
    disk.fill(node_samples, (it) => ({ Free: it.disk_free }));
  });
  view.poll(async () => {
    /** @type {[Overview, Machine[]]} */
    const [overview, nodes] = await Promise.all([
      view.get(["overview"]),
      seesNode ? view.get(["nodes"]) : [],
    ]);
    const node = nodes.find((it) => it.name === overview.node);
    const facts = [
      overview.cluster_name,
      `FerryMQ ${overview.product_version}`,
      account.isClustered && `seen from ${overview.node}`,
      node && `up ${duration(node.uptime)}`,
    ];
    patch(about, facts.filter(Boolean).join(" · "));
    const isUnused =
      seesNode && overview.object_totals.connections + overview.object_totals.queues === 0;
    const advice =
      "Nothing is connected yet. Point a client at the broker, and watch its messages on the Live page.";
    patch(welcome, isUnused && notice("info", advice));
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
  }, 1000);

  const findings = firstFindings(view, {
    hear: (first, total) => patch(health, healthOf(first, total)),
  });
  const watch = linkButton("Watch messages", href(["live"]), "live");
  const rates = h("div", "columns", published.element, delivered.element);
  const levels = h(
    "div",
    "columns low",
    backlog.element,
    seesNode && [memory.element, disk.element],
  );
  const head = heading(["Overview", health], about, watch);
  return [head, findings, welcome, tiles, rates, levels, listenersCard(view)];
}

/**
 * @param {Finding[]} first The worst comes first.
 * @param {number} total
 */
function healthOf([worst], total) {
  if (!worst) return badge("Healthy", "good");
  const text = STATES.get(worst.kind) ?? plural(total, "finding");
  return badge(text, worst.severity === "critical" ? "bad" : "warn");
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

/**
 * @param {Record<string, number>} sample
 * @param {string} figure
 * @param {boolean} hasProtocols
 */
function sampledByProtocol(sample, figure, hasProtocols) {
  if (!hasProtocols) return { "All protocols": sample[figure] };
  /** @type {Record<string, number>} */
  const sums = { AMQP: 0, MQTT: 0, STOMP: 0 };
  for (const [name, value] of Object.entries(sample)) {
    const [own, label] = name.split(".");
    if (own === figure && label) sums[family(label)] = (sums[family(label)] ?? 0) + value;
  }
  return sums;
}
