// MQTT sessions: their list, and the page of one.

/**
 * @import { MqttSession } from "../types.js"
 * @import { Column } from "../ui/list.js"
 * @import { Page } from "../view.js"
 */
import { h, patch } from "../dom.js";
import { compact, count, duration, moment, plural, shortened } from "../format.js";
import { meter, withHistory } from "../ui/chart.js";
import { vhostPicker } from "../ui/form.js";
import { connectionLink, link, queueLink } from "../ui/links.js";
import { figure, pagedList, shortTable, withVhost } from "../ui/list.js";
import { badge, button, card, code, empty, facts, heading, muted } from "../ui/parts.js";
import { href } from "../view.js";
import { eventsCard } from "./events.js";
import { remove } from "./removal.js";

/** The session expiry interval that MQTT has for never. */
const FOREVER = 2 ** 32 - 1;
const SHOWN_FILTERS = 3;

/** @param {MqttSession} it */
const state = (it) => (it.connected ? badge("online", "good") : badge("offline", "warn"));

/** @param {MqttSession} session */
function filters({ subscriptions }) {
  const more = subscriptions.length - SHOWN_FILTERS;
  const shown = subscriptions
    .slice(0, SHOWN_FILTERS)
    .map((it) => h("code", "chip", shortened(it.filter)));
  return h("span", "chips", shown, more > 0 && muted(`and ${count(more)} more`));
}

/** @type {Page} */
export function sessionsPage(view) {
  const { vhost } = view.query;
  /** @type {Column<MqttSession>[]} */
  const columns = [
    {
      title: "Client id",
      class: "wide",
      sort: "name",
      cell: (it) => link(it.client_id, "sessions", it.vhost, it.client_id),
    },
    { title: "State", sort: "connected", cell: state },
    { title: "Subscriptions", class: "wide minor", cell: filters },
    {
      title: "Waiting",
      class: "number",
      sort: "messages_ready",
      cell: (it) => figure(it.messages_ready),
    },
    {
      title: "In flight",
      class: "number minor",
      sort: "messages_in_flight",
      cell: (it) => figure(it.messages_in_flight),
    },
  ];
  const list = pagedList(view, {
    path: ["mqtt", "sessions", ...(vhost ? [vhost] : [])],
    columns: withVhost(columns),
    search: "Search client ids",
    tools: vhostPicker(view, true),
    none: () =>
      empty("device", "No sessions", [
        "Connect an MQTT client, such as ",
        code("mosquitto_sub -t '#'"),
        ".",
      ]),
  });
  return [
    heading("MQTT sessions", "What the broker keeps for each client id, online or not."),
    h("div", "card", list),
  ];
}

/** @type {Page} */
export function sessionPage(view) {
  const [, vhost = "", id = ""] = view.path;
  const path = ["mqtt", "sessions", vhost, id];
  const [about, details] = [h("span", "chips"), h("div", "columns")];
  const backlog = meter("Messages", compact);
  const actions = h("div", "actions");
  withHistory(view, path, ({ samples }) =>
    backlog.fill(samples, (it) => ({
      Waiting: it.messages_ready,
      "In flight": it.messages_unacknowledged,
    })),
  );
  view.poll(async () => {
    /** @type {MqttSession} */
    const session = await view.get(path);
    patch(about, `MQTT session in virtual host ${vhost}`, state(session));
    patch(
      actions,
      button("End session", () => end(session), "trash", "danger"),
    );
    backlog.add({ Waiting: session.messages_ready, "In flight": session.messages_in_flight });
    patch(
      details,
      card("Subscriptions", null, subscriptionTable(session)),
      card("Details", null, detailsOf(session)),
    );
  }, 1000);

  /** @param {MqttSession} session */
  const end = ({ messages_ready, messages_in_flight }) =>
    remove({
      action: "End",
      what: `the session of “${id}”`,
      consequence: `Its subscriptions go, with ${plural(messages_ready, "waiting message")} and ${count(messages_in_flight)} in flight. Its client is disconnected.`,
      path,
      done: "The session has ended.",
      list: "sessions",
    });
  return [
    heading(id, about, actions),
    backlog.element,
    details,
    eventsCard(view, { client_id: id, vhost }),
  ];
}

/** @param {MqttSession} it */
function detailsOf(it) {
  const lasting = it.expiry_interval >= FOREVER ? "for good" : duration(it.expiry_interval * 1000);
  return facts([
    ["Connection", it.connection_details && connectionLink(it.connection_details.name)],
    ["User", it.user],
    ["Node", it.node],
    ["Kept offline", it.expiry_interval > 0 ? lasting : "no"],
    ["Ends", it.expires_at && moment(it.expires_at)],
    ["Will", it.will_topic && code(it.will_topic)],
    ["Dropped at QoS 0", count(it.messages_dropped)],
    [
      "Queues",
      it.queues.length > 0 && it.queues.map((name) => h("div", "", queueLink(it.vhost, name))),
    ],
  ]);
}

/** @param {MqttSession} session */
function subscriptionTable({ vhost, subscriptions }) {
  if (subscriptions.length === 0)
    return empty("route", "No subscriptions", "This client only publishes.");
  /** @param {string} filter */
  function watch(filter) {
    const key = filter.replace(/^\$share\/[^/]*\//, "");
    return h("a", { href: href(["live"], { vhost, key }), title: "Watch it live" }, code(filter));
  }
  return shortTable(
    [
      { title: "Filter", class: "wide", cell: (it) => watch(it.filter) },
      {
        title: "Options",
        cell: (it) => [
          badge(`QoS ${it.qos}`),
          it.no_local && badge("no local"),
          it.retain_as_published && badge("as published"),
        ],
      },
    ],
    subscriptions,
  );
}
