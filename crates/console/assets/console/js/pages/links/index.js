// Links to other brokers, and the upstreams that federation's links are made from.

/**
 * @import { Link, Upstream } from "../../types.js"
 * @import { Column } from "../../ui/list.js"
 * @import { Tone } from "../../ui/parts.js"
 * @import { Page, View } from "../../view.js"
 */

import { hasTag } from "../../account.js";
import { send } from "../../api.js";
import { h } from "../../dom.js";
import { compact, moment } from "../../format.js";
import { confirmFirst } from "../../ui/dialog.js";
import { vhostPicker } from "../../ui/form.js";
import { figure, pagedList, withNode, withVhost } from "../../ui/list.js";
import { badge, button, card, code, empty, heading, iconButton, toast } from "../../ui/parts.js";
import { addBridge, addShovel, addUpstream } from "./forms.js";

/** @type {Record<Link["state"], Tone>} */
const TONES = { starting: "info", running: "good", blocked: "warn", down: "bad", paused: "warn" };

const UPSTREAM_GOES = "All its links stop, and what waits for them upstream is deleted.";

/** @type {Record<string, { noun: string, consequence: string }>} */
const PARAMETERS = {
  shovel: {
    noun: "shovel",
    consequence: "A source queue keeps its messages. What waits from a source exchange is deleted.",
  },
  "federation-upstream": { noun: "upstream", consequence: UPSTREAM_GOES },
  "mqtt-bridge": { noun: "bridge", consequence: "What waits for it on either side is deleted." },
};

/** @param {string} component */
const mayChange = (component) =>
  hasTag(component === "mqtt-bridge" ? "administrator" : "policymaker");

/**
 * @param {View} view
 * @param {string} component
 * @param {string} vhost
 * @param {string} name
 */
function deleteButton(view, component, vhost, name) {
  const { noun = "", consequence = "" } = PARAMETERS[component] ?? {};
  const what = `${noun} “${name}”`;
  const remove = async () => {
    await send("DELETE", ["parameters", component, vhost, name]);
    toast("Deleted.");
    view.refresh();
  };
  return iconButton("trash", `Delete ${what}`, () =>
    confirmFirst("Delete", what, consequence, remove),
  );
}

/**
 * @param {View} view
 * @param {Link} link
 */
function tools(view, { vhost, id, kind, name, component, parameter }) {
  const what = `${kind} “${name}”`;
  const restart = async () => {
    await send("POST", ["links", vhost, id, "restart"]);
    view.refresh();
  };
  const askFirst = () =>
    confirmFirst("Restart", what, "It connects anew, and loses nothing.", restart);
  const isOwnParameter = parameter !== null && component !== "federation-upstream";
  return [
    iconButton("undo", `Restart ${what}`, askFirst),
    isOwnParameter && deleteButton(view, component, vhost, parameter),
  ];
}

/** @param {Link} link */
function ends({ kind, source, destination, last_error }) {
  return [
    h("div", "", `${source} ${kind === "bridge" ? "⇄" : "→"} ${destination}`),
    last_error &&
      h(
        "div",
        "muted",
        h("small", "", `Last error, ${moment(last_error.time)}: ${last_error.text}`),
      ),
  ];
}

/** @type {Page} */
export function linksPage(view) {
  const { vhost } = view.query;
  /** @type {Column<Link>[]} */
  const columns = [
    {
      title: "Name",
      sort: "name",
      cell: (it) => h("div", "", h("b", "", it.name), h("div", "muted", it.kind)),
    },
    { title: "State", sort: "state", cell: (it) => badge(it.state, TONES[it.state]) },
    { title: "From and to", class: "wide", cell: ends },
    { title: "Per second", class: "number", sort: "rate", cell: (it) => figure(it.rate, compact) },
    {
      title: "Forwarded",
      class: "number minor",
      sort: "forwarded",
      cell: (it) => figure(it.forwarded),
    },
    { title: "", class: "tools", cell: (it) => mayChange(it.component) && tools(view, it) },
  ];
  const list = pagedList(view, {
    path: vhost ? ["links", vhost] : ["links"],
    columns: withVhost(withNode(columns)),
    search: "Search links",
    tools: vhostPicker(view, true),
    isStacked: true,
    none: () =>
      empty(
        "link",
        "No links",
        "Add one to pass messages to another broker, or take them from it.",
      ),
  });
  return [
    heading(
      "Links",
      "Shovels, federation and MQTT bridges to other brokers.",
      mayChange("shovel") && button("Add a shovel", () => addShovel(view), "plus"),
      mayChange("mqtt-bridge") && button("Add a bridge", () => addBridge(view), "plus"),
    ),
    h("div", "card", list),
    mayChange("federation-upstream") && upstreamsCard(view),
  ];
}

/** @param {View} view */
function upstreamsCard(view) {
  const component = "federation-upstream";
  /** @param {string} uri */
  const withoutLogin = (uri) => uri.replace(/\/\/.*@/, "//").replace(/\?.*/, "");
  /** @type {Column<Upstream>[]} */
  const columns = [
    { title: "Name", cell: (it) => h("b", "", it.name) },
    {
      title: "Address",
      class: "wide",
      cell: (it) => code([it.value.uri].flat().map(withoutLogin).join(" ")),
    },
    { title: "", class: "tools", cell: (it) => deleteButton(view, component, it.vhost, it.name) },
  ];
  const list = pagedList(view, {
    path: ["parameters", component],
    columns: withVhost(columns),
    key: "upstreams-",
    isStacked: true,
    none: () =>
      empty("link", "No upstreams", "A federated exchange or queue takes messages from one."),
  });
  return card(
    "Federation upstreams",
    button("Add an upstream", () => addUpstream(view), "plus"),
    list,
  );
}
