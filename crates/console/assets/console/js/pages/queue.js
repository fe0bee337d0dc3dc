// One queue.

/**
 * @import { Consumer, Queue } from "../types.js"
 * @import { Page } from "../view.js"
 */
import { account } from "../account.js";
import { send } from "../api.js";
import { h, patch } from "../dom.js";
import { bytes, compact, count, plural, rate } from "../format.js";
import { meter } from "../ui/chart.js";
import { confirmFirst } from "../ui/dialog.js";
import { connectionLink } from "../ui/links.js";
import { figure, shortTable } from "../ui/list.js";
import {
  badge,
  button,
  card,
  chips,
  code,
  empty,
  heading,
  muted,
  protocolBadge,
  tile,
  toast,
} from "../ui/parts.js";
import { bindingsCard } from "./bindings.js";
import { peekCard } from "./peek.js";
import { publish } from "./publish.js";
import { queueBadges } from "./queues.js";
import { remove } from "./removal.js";

/** @type {Page} */
export function queuePage(view) {
  const [, vhost = "", name = ""] = view.path;
  const path = ["queues", vhost, name];
  const [about, tiles, consumers] = [h("span", "chips"), h("div", "tiles"), h("div")];
  const [depth, flow] = [meter(path, "Backlog", compact), meter(path, "Rates", rate)];
  const peek = peekCard(view, vhost, name);
  let ready = 0;

  view.poll(async () => {
    /** @type {Queue} */
    const queue = await view.get(path);
    const { message_stats: stats, messages_unacknowledged: unacknowledged } = queue;
    const settings = { ...queue.effective_policy_definition, ...queue.arguments };
    delete settings["x-queue-type"];
    ready = queue.messages_ready;
    purger.hidden = queue.type === "stream";
    const place = [
      `Queue in virtual host ${vhost}`,
      account.isClustered && queue.node && `on ${queue.node}`,
      typeof queue.shard === "number" && `in shard ${queue.shard}`,
    ];
    patch(about, place.filter(Boolean).join(", "), queueBadges(queue), chips(settings));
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

  const purge = () =>
    confirmFirst(
      "Purge",
      `“${name}”`,
      `Its ${plural(ready, "ready message")} will be gone for good.`,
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
      consequence: `The queue goes, with its bindings and ${plural(ready, "ready message")}.`,
      path,
      done: "The queue is deleted.",
      list: "queues",
    });
  const purger = button("Purge", purge, undefined, "danger");
  const actions = [
    button("Publish", () => publish(view, vhost, "amq.default", name), "send"),
    purger,
    button("Delete", erase, "trash", "danger"),
  ];
  const bindings = bindingsCard(view, vhost, { to: "queue", name });
  return [
    heading(name, about, actions),
    tiles,
    h("div", "columns low", depth.element, flow.element),
    peek.element,
    bindings,
    consumers,
  ];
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
