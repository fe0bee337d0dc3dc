// One queue.

/**
 * @import { Consumer, Queue } from "../types.js"
 * @import { Page, View } from "../view.js"
 */
import { account } from "../account.js";
import { send } from "../api.js";
import { h, patch } from "../dom.js";
import { bytes, compact, count, listed, plural, rate } from "../format.js";
import { meter, withHistory } from "../ui/chart.js";
import { confirmFirst } from "../ui/dialog.js";
import { connectionLink } from "../ui/links.js";
import { figure, shortTable } from "../ui/list.js";
import {
  badge,
  button,
  card,
  code,
  empty,
  heading,
  muted,
  protocolBadge,
  tile,
  toast,
} from "../ui/parts.js";
import { bindingsCard } from "./bindings.js";
import { firstFindings } from "./findings.js";
import { peekCard } from "./peek.js";
import { publish } from "./publish.js";
import { queueBadges } from "./queues.js";
import { remove } from "./removal.js";
import { settingsCard } from "./settings.js";

/** @type {Page} */
export function queuePage(view) {
  const [, vhost = "", name = ""] = view.path;
  const path = ["queues", vhost, name];
  const [about, tiles, consumers] = [h("span", "chips"), h("div", "tiles"), h("div")];
  const [actions, settings] = [h("div", "actions"), h("div")];
  const [depth, flow] = [meter("Backlog", compact), meter("Rates", rate)];
  const peek = peekCard(view, vhost, name);

  withHistory(view, path, ({ samples }) => {
    depth.fill(samples, (it) => ({
      Ready: it.messages_ready,
      Unacknowledged: it.messages_unacknowledged,
    }));
    flow.fill(samples, (it) => ({ In: it.publish, Out: it.deliver_get, Acknowledged: it.ack }));
  });
  view.poll(async () => {
    /** @type {Queue} */
    const queue = await view.get(path);
    const {
      message_stats: stats,
      messages_ready: ready,
      messages_unacknowledged: unacknowledged,
    } = queue;
    const place = [
      `Queue in virtual host ${vhost}`,
      account.isClustered && queue.node && `on ${queue.node}`,
      typeof queue.shard === "number" && `in shard ${queue.shard}`,
    ];
    patch(about, place.filter(Boolean).join(", "), queueBadges(queue));
    patch(actions, actionsOf(view, queue));
    patch(settings, settingsCard(queue));
    const isStuck = queue.consumers === 0 && ready > 0;
    patch(
      tiles,
      tile(
        "Ready",
        count(ready),
        queue.message_bytes === undefined ? "Measuring" : `${bytes(queue.message_bytes)} in all`,
      ),
      tile("Unacknowledged", count(unacknowledged), `${rate(stats.ack_details.rate)} acknowledged`),
      tile(
        "Consumers",
        count(queue.consumers),
        isStuck
          ? h("span", "warning", "nobody is reading")
          : `${rate(stats.deliver_get_details.rate)} delivered`,
      ),
      tile(
        "Incoming",
        rate(stats.publish_details.rate),
        `${rate(stats.redeliver_details.rate)} redelivered`,
      ),
    );
    depth.add({ Ready: ready, Unacknowledged: unacknowledged });
    flow.add({
      In: stats.publish_details.rate,
      Out: stats.deliver_get_details.rate,
      Acknowledged: stats.ack_details.rate,
    });
    patch(consumers, card("Consumers", null, consumerTable(queue.consumer_details ?? [])));
    peek.follow(queue);
  }, 1000);

  return [
    heading(name, about, actions),
    firstFindings(view, { vhost, query: { queue: name } }),
    tiles,
    h("div", "columns low", depth.element, flow.element),
    peek.element,
    settings,
    bindingsCard(view, vhost, { to: "queue", name }),
    consumers,
  ];
}

/**
 * @param {View} view
 * @param {Queue} queue
 */
function actionsOf(view, queue) {
  const { vhost, name, messages_ready: ready, messages_unacknowledged: held } = queue;
  const path = ["queues", vhost, name];
  const staying = held > 0 ? ` Consumers keep the ${count(held)} that they hold.` : "";
  const purge = () =>
    confirmFirst(
      "Purge",
      `“${name}”`,
      `Its ${plural(ready, "ready message")} will be gone for good.${staying}`,
      async () => {
        await send("DELETE", [...path, "contents"]);
        toast("The queue is purged.");
        view.refresh();
      },
    );
  const erase = () =>
    remove({
      action: "Delete",
      what: `“${name}”`,
      consequence: whatGoesWith(queue),
      path,
      done: "The queue is deleted.",
      list: "queues",
    });
  return [
    button("Publish", () => publish(view, vhost, "amq.default", name), "send"),
    queue.type !== "stream" && button("Purge", purge, undefined, "danger"),
    button("Delete", erase, "trash", "danger"),
  ];
}

/** @param {Queue} queue */
function whatGoesWith({
  state,
  messages,
  messages_ready: ready,
  messages_unacknowledged: held,
  ...queue
}) {
  if (state === "down")
    return "The queue goes, with all its messages. It is down, so their number is unknown.";
  const [delayed, dead] = [messages - ready - held, queue.messages_dlx ?? 0];
  const losses = [
    "its bindings",
    plural(ready, "ready message"),
    held > 0 && `${plural(held, "message")} that consumers hold and have not acknowledged`,
    delayed > 0 && `${plural(delayed, "message")} waiting for a retry`,
    dead > 0 && `${plural(dead, "dead letter")} waiting for a route`,
  ];
  const cancelled =
    queue.consumers > 0 ? ` That cancels ${plural(queue.consumers, "consumer")}.` : "";
  return `The queue goes, with ${listed(losses)}.${cancelled}`;
}

/** @param {Consumer[]} consumers */
function consumerTable(consumers) {
  if (consumers.length === 0)
    return empty(
      "plug",
      "No consumers",
      "Messages wait here until a client consumes from this queue.",
    );
  return shortTable(
    [
      {
        title: "Connection",
        cell: ({ channel_details: it }) => it.connection_name && connectionLink(it.connection_name),
      },
      {
        title: "Protocol",
        cell: ({ channel_details: it }) => it.protocol && protocolBadge(it.protocol),
      },
      {
        title: "Tag",
        class: "wide minor",
        cell: (it) => [code(it.consumer_tag), !it.active && badge("standing by")],
      },
      {
        title: "Prefetch",
        class: "number minor",
        cell: (it) => (it.ack_required ? it.prefetch_count || "no limit" : muted("auto-ack")),
      },
      { title: "Unacked", class: "number", cell: (it) => figure(it.messages_unacknowledged) },
    ],
    consumers,
  );
}
