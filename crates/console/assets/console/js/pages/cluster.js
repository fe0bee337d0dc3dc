// The nodes of a cluster, and the shards that each owns.

/**
 * @import { Cluster, ClusterNode, Machine } from "../types.js"
 * @import { Column } from "../ui/list.js"
 * @import { Page } from "../view.js"
 */
import { account, hasTag } from "../account.js";
import { h, patch } from "../dom.js";
import { bytes, count, duration, plural } from "../format.js";
import { figure, table } from "../ui/list.js";
import { badge, card, empty, heading, muted } from "../ui/parts.js";
import { firstFindings } from "./findings.js";

/** @type {Page} */
export function clusterPage(view) {
  if (!account.isClustered) {
    const advice = "The setting cluster.nats.servers makes it a node of one.";
    return empty("cluster", "This broker is not in a cluster", advice);
  }
  const [head, nodes, shards] = [h("div", "stack"), h("div"), h("div")];
  view.poll(async () => {
    /** @type {[Cluster, Machine[]]} */
    const [cluster, machines] = await Promise.all([
      view.get(["cluster"]),
      hasTag("monitoring") ? view.get(["nodes"]) : [],
    ]);
    const quorum = cluster.quorum ? badge("Quorum", "good") : badge("No quorum", "bad");
    const about = [
      cluster.name,
      plural(cluster.nodes.length, "node"),
      plural(cluster.shards.length, "shard"),
    ];
    patch(head, heading(["Cluster", quorum], about.join(" · ")));
    patch(nodes, card("Nodes", null, nodeTable(cluster, machines)));
    patch(shards, card("Shards", null, shardTable(cluster)));
  });
  return [head, firstFindings(view), nodes, shards];
}

/**
 * @param {Cluster} cluster
 * @param {Machine[]} machines
 */
function nodeTable(cluster, machines) {
  const machineOf = (/** @type {ClusterNode} */ node) =>
    machines.find((it) => it.name === node.name);
  /**
   * @param {string} title
   * @param {(machine: Machine) => string} read
   * @returns {Column<ClusterNode>}
   */
  const resource = (title, read) => ({
    title,
    class: "number minor",
    cell: (node) => {
      const machine = machineOf(node);
      return machine?.running && read(machine);
    },
  });
  /** @param {ClusterNode} node */
  function state(node) {
    const machine = machineOf(node);
    if (!node.running) return badge("down", "bad");
    if (machine?.running === false) return badge("not answering", "warn");
    if (machine?.mem_alarm || machine?.disk_free_alarm) return badge("alarm", "bad");
    return badge("running", "good");
  }
  const resources = [
    resource("Memory", (it) => bytes(it.mem_used)),
    resource("Free disk", (it) => (it.disk_free === null ? "unknown" : bytes(it.disk_free))),
    resource("Up", (it) => duration(it.uptime)),
  ];
  return table(
    [
      {
        title: "Name",
        class: "wide",
        cell: (it) => [it.name, " ", it.name === cluster.node && muted("this node")],
      },
      { title: "State", cell: state },
      { title: "Shards", class: "number", cell: (it) => figure(it.shards) },
      ...(machines.length > 0 ? resources : []),
    ],
    cluster.nodes,
  );
}

/** @param {Cluster} cluster */
function shardTable({ shards }) {
  const numbers = (/** @type {string | null} */ owner) =>
    shards.flatMap((it, number) => (it === owner ? [h("code", "chip", count(number))] : []));
  return table(
    [
      { title: "Owner", cell: (it) => it ?? badge("none", "bad") },
      { title: "Shards", class: "wide", cell: (it) => h("span", "chips", numbers(it)) },
    ],
    [...new Set(shards)].sort(),
  );
}
