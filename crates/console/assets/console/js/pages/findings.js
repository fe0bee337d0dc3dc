// What the broker finds wrong: all of it on a page, or the first few on another.

/**
 * @import { Query } from "../api.js"
 * @import { Finding, Paged } from "../types.js"
 * @import { Page, View } from "../view.js"
 */
import { h, patch } from "../dom.js";
import { count, exchangeName } from "../format.js";
import { vhostPicker } from "../ui/form.js";
import { pagedList } from "../ui/list.js";
import { empty, heading, notice } from "../ui/parts.js";
import { href } from "../view.js";

const SHOWN = 4;
/** Each node of a cluster puts its own first of a kind in front, so more are fetched. */
const FETCHED = 40;

/**
 * Where to look further, by the name of each link.
 * @param {Finding} finding
 */
function placesOf({ kind, vhost = "", queue, exchange, routing_key, topic, client_id, peer_host }) {
  const address = topic ? { topic } : { exchange: exchangeName(exchange ?? ""), key: routing_key };
  const isSession = kind === "offline_backlog";
  return {
    "Explain the route": kind === "unroutable" && href(["explain"], { vhost, ...address }),
    "Open the session": isSession && href(["sessions", vhost, client_id ?? ""]),
    "Open the queue": !isSession && queue && href(["queues", vhost, queue]),
    "Open the exchange":
      kind === "alternate_exchange" && href(["exchanges", vhost, exchange ?? ""]),
    "Open the links": kind === "link_down" && href(["links"], { vhost }),
    "See its history": peer_host && href(["connections"], { "events-q": client_id ?? peer_host }),
  };
}

/**
 * @param {View} view
 * @param {Finding} finding
 */
function describe(view, finding) {
  const elsewhere = Object.entries(placesOf(finding)).filter(
    ([, place]) => place && place !== href(view.path),
  );
  return notice(
    finding.severity === "critical" ? "bad" : "warn",
    h("p", "", finding.problem),
    h(
      "p",
      "advice",
      finding.advice,
      elsewhere.map(([text, place]) => [" ", h("a", { href: place }, text)]),
    ),
  );
}

/**
 * The first few findings, and a link to the rest.
 * @param {View} view
 * @param {object} [scope]
 * @param {string} [scope.vhost]
 * @param {Query} [scope.query]
 * @param {(first: Finding[], total: number) => void} [scope.hear]
 */
export function firstFindings(view, { vhost, query, hear } = {}) {
  const element = h("section", { class: "stack findings", "aria-label": "Findings" });
  view.poll(async () => {
    const path = vhost ? ["findings", vhost] : ["findings"];
    /** @type {Paged<Finding>} */
    const { items: fetched, filtered_count: total } = await view.get(path, {
      ...query,
      page: 1,
      page_size: FETCHED,
    });
    const firsts = fetched.filter((it) => it === fetched.find(({ kind }) => kind === it.kind));
    const items = [...new Set([...firsts, ...fetched])].slice(0, SHOWN);
    const all = h("a", { href: href(["findings"], { vhost }) }, `See all ${count(total)} findings`);
    patch(
      element,
      items.map((it) => describe(view, it)),
      total > items.length && all,
    );
    hear?.(items, total);
  });
  return element;
}

/** @type {Page} */
export function findingsPage(view) {
  const { vhost } = view.query;
  const list = pagedList(view, {
    path: vhost ? ["findings", vhost] : ["findings"],
    columns: [{ title: "Finding", class: "wide", cell: (it) => describe(view, it) }],
    search: "Search findings",
    tools: vhostPicker(view, true),
    none: () => empty("good", "Nothing is wrong", "The broker has found nothing to report."),
  });
  return [
    heading("Findings", "What the broker finds wrong, and what to do about it."),
    h("div", "card findings", list),
  ];
}
