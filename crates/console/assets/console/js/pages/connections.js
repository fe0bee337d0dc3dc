// Connections of every protocol: their list, and the page of one.

/**
 * @import { Connection, Consumer } from "../types.js"
 * @import { Column } from "../ui/list.js"
 * @import { Page } from "../view.js"
 */
import { account, hasTag } from "../account.js";
import { h, patch } from "../dom.js";
import { bytes, count, duration, family, moment, shortened } from "../format.js";
import { meter, withHistory } from "../ui/chart.js";
import { vhostPicker } from "../ui/form.js";
import { connectionLink, link, queueLink } from "../ui/links.js";
import { figure, pagedList, shortTable, withNode, withVhost } from "../ui/list.js";
import {
  badge,
  button,
  card,
  chips,
  code,
  empty,
  facts,
  heading,
  muted,
  notice,
  protocolBadge,
  tableRows,
} from "../ui/parts.js";
import { eventsCard } from "./events.js";
import { remove } from "./removal.js";

/** @param {number} value */
const byteRate = (value) => `${bytes(value)}/s`;

/** @param {Connection} it */
const clientName = (it) => it.user_provided_name || it.client_id;

/** @param {Connection} it */
const protocol = (it) => [
  protocolBadge(it.protocol),
  it.ssl_protocol && badge("TLS", "good"),
  it.state === "blocked" && badge("blocked", "bad"),
];

/** @type {Page} */
export function connectionsPage(view) {
  const { vhost } = view.query;
  /** @type {Column<Connection>[]} */
  const columns = [
    {
      title: "Client",
      class: "wide",
      sort: "name",
      cell: (it) => [connectionLink(it.name), muted(clientName(it))],
    },
    { title: "Protocol", sort: "protocol", cell: protocol },
    { title: "User", class: "minor", sort: "user", cell: (it) => it.user },
    {
      title: "From it",
      class: "number minor",
      sort: "recv_oct_details.rate",
      cell: (it) => figure(it.recv_oct_details.rate, byteRate),
    },
    {
      title: "To it",
      class: "number minor",
      sort: "send_oct_details.rate",
      cell: (it) => figure(it.send_oct_details.rate, byteRate),
    },
    {
      title: "Opened",
      class: "number minor",
      sort: "connected_at",
      cell: (it) => muted(`${duration(Date.now() - it.connected_at)} ago`),
    },
  ];
  const list = pagedList(view, {
    path: vhost ? ["vhosts", vhost, "connections"] : ["connections"],
    columns: withVhost(withNode(columns)),
    search: "Search address, client, user or protocol",
    tools: vhostPicker(view, true),
    none: () =>
      hasTag("monitoring")
        ? empty("plug", "Nothing is connected", [
            "The ",
            link("overview"),
            " has a connection string for each protocol.",
          ])
        : empty(
            "plug",
            "You have no connections",
            "Connect a client under your name. Seeing those of others takes the tag monitoring.",
          ),
  });
  return [
    heading("Connections", "The clients of every protocol."),
    h("div", "card", list),
    eventsCard(view),
  ];
}

/** @type {Page} */
export function connectionPage(view) {
  const [, name = ""] = view.path;
  const path = ["connections", name];
  const [head, subscriptions, details] = [h("div", "stack"), h("div"), h("div", "columns")];
  const [traffic, events] = [meter("Traffic", byteRate), h("div")];
  withHistory(view, path, ({ samples }) =>
    traffic.fill(samples, (it) => ({ "From it": it.recv_oct, "To it": it.send_oct })),
  );
  const close = () =>
    remove({
      action: "Disconnect",
      what: "this client",
      consequence: "What it has not acknowledged goes back to its queues. It may connect again.",
      path,
      done: "The connection is closed.",
      list: "connections",
    });

  view.poll(async () => {
    /** @type {Connection} */
    const it = await view.get(path);
    const about = h("span", "chips", `Connection to virtual host ${it.vhost}`, protocol(it));
    patch(
      head,
      heading(clientName(it) || name, about, button("Close connection", close, "close", "danger")),
      it.state === "blocked" &&
        notice(
          "bad",
          "An alarm holds back what it publishes. The ",
          link("overview"),
          " says which.",
        ),
    );
    traffic.add({ "From it": it.recv_oct_details.rate, "To it": it.send_oct_details.rate });
    patch(subscriptions, card("Subscriptions", null, subscriptionTable(it.consumer_details ?? [])));
    if (!events.hasChildNodes()) {
      const { client_id, user, vhost, peer_host } = it;
      events.append(eventsCard(view, client_id ? { client_id, vhost } : { user, peer_host }));
    }
    const properties = tableRows(it.client_properties);
    patch(
      details,
      card("Details", null, detailsOf(it)),
      properties.length > 0 && card("Client properties", null, facts(properties)),
    );
  }, 1000);
  return [head, traffic.element, subscriptions, details, events];
}

/** @param {Connection} it */
function detailsOf(it) {
  return facts([
    ["Address", code(it.name)],
    ["Node", account.isClustered && it.node],
    ["User", `${it.user}, by ${it.auth_mechanism}`],
    [
      "MQTT session",
      family(it.protocol) === "MQTT" &&
        it.client_id &&
        link(it.client_id, "sessions", it.vhost, it.client_id),
    ],
    ["Opened", moment(it.connected_at)],
    ["TLS", it.ssl_protocol],
    ["Heartbeat", it.timeout ? `${it.timeout} s` : "none"],
    ["Channels", it.channels > 0 && count(it.channels)],
    ["Traffic", `${bytes(it.recv_oct)} from it, ${bytes(it.send_oct)} to it`],
  ]);
}

/** @param {Consumer[]} consumers */
function subscriptionTable(consumers) {
  if (consumers.length === 0)
    return empty("queue", "No subscriptions", "This client consumes from no queue.");
  /** @param {Consumer} consumer */
  function sources({ queue, bindings = [], binding_count = 0 }) {
    const more = binding_count - bindings.length;
    return h(
      "span",
      "chips",
      bindings.map((it) => chips({ [it.source]: shortened(it.filter ?? it.routing_key) })),
      more > 0 && link(`and ${count(more)} more`, "queues", queue.vhost, queue.name),
    );
  }
  return shortTable(
    [
      { title: "Queue", cell: (it) => queueLink(it.queue.vhost, it.queue.name) },
      { title: "Bound to", class: "wide", cell: sources },
      {
        title: "Acknowledges",
        class: "minor",
        cell: (it) => (it.ack_required ? "yes" : muted("no")),
      },
      {
        title: "Unacked",
        class: "number minor",
        cell: (it) => figure(it.messages_unacknowledged),
      },
    ],
    consumers,
  );
}
