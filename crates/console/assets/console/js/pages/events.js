// What has lately happened to clients: connections, drops and refusals.

/**
 * @import { Query } from "../api.js"
 * @import { ClientEvent } from "../types.js"
 * @import { Column } from "../ui/list.js"
 * @import { Tone } from "../ui/parts.js"
 * @import { View } from "../view.js"
 */
import { count, moment } from "../format.js";
import { pagedList } from "../ui/list.js";
import { badge, card, code, empty, muted } from "../ui/parts.js";

const PAGE_SIZE = 10;
/** @type {Record<string, Tone>} */
const TONES = { connected: "good", dropped: "warn", refused: "bad" };

/** @type {Column<ClientEvent>[]} */
const COLUMNS = [
  { title: "When", cell: (it) => muted(moment(it.time)) },
  {
    title: "Event",
    cell: (it) => [
      badge(it.kind, TONES[it.kind]),
      it.count > 1 && muted(`${count(it.count)} times`),
    ],
  },
  {
    title: "Client",
    cell: (it) => [it.client_id && code(it.client_id), it.user && muted(it.user)],
  },
  { title: "From", cell: (it) => muted(it.peer_host) },
  { title: "Why", class: "wide", cell: (it) => it.reason },
];

/**
 * @param {View} view
 * @param {Query} [client] Without it, the card is of all clients, and can be searched.
 */
export function eventsCard(view, client) {
  const [search, list] = pagedList(view, {
    path: ["client-events"],
    query: { vhost: view.query.vhost, ...client },
    newestBy: "time",
    columns: COLUMNS,
    key: "events-",
    size: PAGE_SIZE,
    isStacked: true,
    search: client ? undefined : "Search history",
    none: () => empty("plug", "Nothing has happened", "Connections and refusals show here."),
  });
  return card("History", search, list);
}
