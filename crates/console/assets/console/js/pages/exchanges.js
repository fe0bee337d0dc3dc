// Exchanges: their list, and the page of one.

/**
 * @import { Exchange } from "../types.js"
 * @import { Column } from "../ui/list.js"
 * @import { Page } from "../view.js"
 */
import { send } from "../api.js";
import { h, patch } from "../dom.js";
import { rate } from "../format.js";
import { meter, withHistory } from "../ui/chart.js";
import { ask } from "../ui/dialog.js";
import { given, parseTable, tableField, vhostField, vhostPicker } from "../ui/form.js";
import { exchangeLink } from "../ui/links.js";
import { figure, pagedList, withVhost } from "../ui/list.js";
import { badge, button, chips, empty, heading, linkButton } from "../ui/parts.js";
import { go, href } from "../view.js";
import { bindingsCard } from "./bindings.js";
import { publish } from "./publish.js";
import { remove } from "./removal.js";
import { checkTargets } from "./targets.js";

const TYPES = [
  "topic",
  "direct",
  "fanout",
  "headers",
  "x-consistent-hash",
  "x-modulus-hash",
  "x-random",
  "x-delayed-message",
];

/** @param {Exchange} it */
function features(it) {
  const marks = [
    it.durable && "durable",
    it.internal && "internal",
    it.auto_delete && "auto-delete",
    it.policy && `policy ${it.policy}`,
  ];
  return h(
    "span",
    "chips",
    marks.map((mark) => mark && badge(mark)),
  );
}

/** @type {Page} */
export function exchangesPage(view) {
  const { vhost } = view.query;
  /** @type {Column<Exchange>[]} */
  const columns = [
    { title: "Name", class: "wide", sort: "name", cell: (it) => exchangeLink(it.vhost, it.name) },
    { title: "Type", sort: "type", cell: (it) => badge(it.type, "info") },
    { title: "Features", class: "minor", cell: features },
    {
      title: "In",
      class: "number",
      sort: "message_stats.publish_in_details.rate",
      cell: (it) => figure(it.message_stats.publish_in_details.rate, rate),
    },
    {
      title: "Routed",
      class: "number minor",
      sort: "message_stats.publish_out_details.rate",
      cell: (it) => figure(it.message_stats.publish_out_details.rate, rate),
    },
  ];
  const list = pagedList(view, {
    path: vhost ? ["exchanges", vhost] : ["exchanges"],
    columns: withVhost(columns),
    search: "Search exchanges",
    tools: vhostPicker(view, true),
    none: () =>
      empty(
        "exchange",
        "No exchanges to see",
        "Ask an administrator for permissions in a virtual host.",
      ),
  });
  const declare = button("Declare an exchange", () => declareExchange(vhost), "plus", "primary");
  return [
    heading("Exchanges", "Where messages are published, and routed from.", declare),
    h("div", "card", list),
  ];
}

/** @param {string} [place] */
function declareExchange(place) {
  const fields = [
    { name: "name", label: "Name", required: true, isName: true },
    vhostField(place),
    { name: "type", label: "Type", options: TYPES, isHalf: true },
    {
      name: "alternate",
      label: "Alternate exchange",
      placeholder: "None",
      isHalf: true,
      isName: true,
    },
    tableField("more", "Other arguments, as JSON", '{"x-delayed-type": "topic"}'),
    { name: "durable", label: "Durable", type: "checkbox", value: true, isHalf: true },
    { name: "internal", label: "Internal", type: "checkbox", isHalf: true },
    { name: "autoDelete", label: "Delete with its last binding", type: "checkbox" },
  ];
  ask({ title: "Declare an exchange", action: "Declare", fields }, async (values, confirm) => {
    const { vhost = "", name = "" } = values;
    const path = ["exchanges", vhost, name];
    const all = {
      ...given({ "alternate-exchange": values.alternate }),
      ...parseTable("The arguments", values.more),
    };
    await checkTargets(vhost, all, confirm);
    await send("PUT", path, {
      type: values.type,
      durable: "durable" in values,
      internal: "internal" in values,
      auto_delete: "autoDelete" in values,
      arguments: all,
    });
    go(path);
  });
}

/** @type {Page} */
export function exchangePage(view) {
  const [, vhost = "", name = ""] = view.path;
  const path = ["exchanges", vhost, name];
  const [about, flow] = [h("span", "chips"), meter("Rates", rate)];
  withHistory(view, path, ({ samples }) =>
    flow.fill(samples, (it) => ({ Published: it.publish_in, "Reached a queue": it.publish_out })),
  );
  view.poll(async () => {
    /** @type {Exchange} */
    const exchange = await view.get(path);
    const { publish_in_details, publish_out_details } = exchange.message_stats;
    patch(
      about,
      `Exchange in virtual host ${vhost}`,
      badge(exchange.type, "info"),
      features(exchange),
      chips(exchange.arguments),
    );
    flow.add({ Published: publish_in_details.rate, "Reached a queue": publish_out_details.rate });
  }, 1000);

  const erase = () =>
    remove({
      action: "Delete",
      what: `“${name}”`,
      consequence: "Its bindings go with it, and publishing to it will fail.",
      path,
      done: "The exchange is deleted.",
      list: "exchanges",
    });
  const actions = [
    linkButton("Watch", href(["live"], { vhost, exchange: name }), "live"),
    linkButton("Explain", href(["explain"], { vhost, exchange: name }), "route"),
    button("Publish", () => publish(view, vhost, name), "send"),
    !name.startsWith("amq.") && button("Delete", erase, "trash", "danger"),
  ];
  const inbound = name !== "amq.default" && bindingsCard(view, vhost, { name, to: "exchange" });
  return [
    heading(name, about, actions),
    flow.element,
    bindingsCard(view, vhost, { name }),
    inbound,
  ];
}
