// The list of queues, and declaring one.

/**
 * @import { Queue } from "../types.js"
 * @import { Column } from "../ui/list.js"
 * @import { Page } from "../view.js"
 */
import { usualVhost } from "../account.js";
import { send } from "../api.js";
import { h } from "../dom.js";
import { rate } from "../format.js";
import { ask } from "../ui/dialog.js";
import { given, namesOf, parseTable, tableField, vhostField, vhostPicker } from "../ui/form.js";
import { queueLink } from "../ui/links.js";
import { figure, pagedList, withNode, withVhost } from "../ui/list.js";
import { badge, button, empty, heading } from "../ui/parts.js";
import { go } from "../view.js";
import { checkTargets } from "./targets.js";

/** @param {Queue} queue */
export function queueBadges({ type, durable, exclusive, auto_delete, ...queue }) {
  const has = (/** @type {string} */ name) => name in queue.effective_settings;
  const marks = [
    durable && "durable",
    exclusive && "exclusive",
    auto_delete && "auto-delete",
    has("message-ttl") && "TTL",
    (has("max-length") || has("max-length-bytes")) && "limit",
    has("dead-letter-exchange") && "DLX",
    queue.policy && `policy ${queue.policy}`,
    queue.operator_policy && `operator policy ${queue.operator_policy}`,
  ];
  return h(
    "span",
    "chips",
    queue.state === "down" && badge("down", "bad"),
    type !== "classic" && badge(type, "info"),
    marks.map((it) => it && badge(it)),
  );
}

/** @type {Column<Queue>[]} */
const FIGURES = [
  { title: "Features", class: "minor", cell: queueBadges },
  {
    title: "Ready",
    class: "number",
    sort: "messages_ready",
    cell: (it) => figure(it.messages_ready),
  },
  {
    title: "Unacked",
    class: "number minor",
    sort: "messages_unacknowledged",
    cell: (it) => figure(it.messages_unacknowledged),
  },
  { title: "Consumers", class: "number", sort: "consumers", cell: (it) => figure(it.consumers) },
  {
    title: "In",
    class: "number minor",
    sort: "message_stats.publish_details.rate",
    cell: (it) => figure(it.message_stats.publish_details.rate, rate),
  },
  {
    title: "Out",
    class: "number minor",
    sort: "message_stats.deliver_get_details.rate",
    cell: (it) => figure(it.message_stats.deliver_get_details.rate, rate),
  },
];

/** @type {Page} */
export function queuesPage(view) {
  const { vhost } = view.query;
  const declare = () => button("Declare a queue", () => declareQueue(vhost), "plus", "primary");
  /** @type {Column<Queue>} */
  const name = {
    title: "Name",
    class: "wide",
    sort: "name",
    cell: (it) => queueLink(it.vhost, it.name),
  };
  const list = pagedList(view, {
    path: vhost ? ["queues", vhost] : ["queues"],
    columns: withVhost(withNode([name, ...FIGURES])),
    search: "Search queues",
    tools: vhostPicker(view, true),
    none: () =>
      empty(
        "queue",
        "No queues yet",
        "Declare one and bind it to an exchange, or let a client subscribe.",
      ),
  });
  return [
    heading("Queues", "Where messages wait for their consumers.", declare()),
    h("div", "card", list),
  ];
}

/** @param {string} [place] */
function declareQueue(place) {
  const fields = [
    { name: "name", label: "Name", required: true, isName: true },
    vhostField(place),
    {
      name: "type",
      label: "Type",
      options: [
        /** @type {[string, string]} */ (["", "The virtual host's default"]),
        "classic",
        "quorum",
        "stream",
      ],
    },
    {
      name: "deadLetters",
      label: "Dead-letter exchange",
      placeholder: "None",
      isHalf: true,
      isName: true,
      suggest: namesOf("exchanges", place || usualVhost()),
    },
    {
      name: "deadLetterKey",
      label: "Dead-letter key",
      placeholder: "The message's own",
      isHalf: true,
      isName: true,
    },
    { name: "ttl", label: "Message TTL, in ms", type: "number", placeholder: "None", isHalf: true },
    {
      name: "length",
      label: "Most messages",
      type: "number",
      placeholder: "No limit",
      isHalf: true,
    },
    tableField("more", "Other arguments, as JSON", '{"x-max-priority": 10}'),
    { name: "durable", label: "Durable", type: "checkbox", value: true, isHalf: true },
    { name: "autoDelete", label: "Delete after its last consumer", type: "checkbox", isHalf: true },
  ];
  ask({ title: "Declare a queue", action: "Declare", fields }, async (values, confirm) => {
    const { vhost = "", name = "", ttl, length } = values;
    const usual = given({
      "x-queue-type": values.type,
      "x-dead-letter-exchange": values.deadLetters,
      "x-dead-letter-routing-key": values.deadLetterKey,
      "x-message-ttl": ttl && Number(ttl),
      "x-max-length": length && Number(length),
    });
    const all = { ...usual, ...parseTable("The arguments", values.more) };
    // This is the name that every client and every other broker has for it.
    if (all["x-dead-letter-exchange"] === "amq.default") all["x-dead-letter-exchange"] = "";
    await checkTargets(vhost, all, confirm);
    await send("PUT", ["queues", vhost, name], {
      durable: "durable" in values,
      auto_delete: "autoDelete" in values,
      arguments: all,
    });
    go(["queues", vhost, name]);
  });
}
