// Tables, and lists that the broker searches, sorts and pages.

/**
 * @import { Query } from "../api.js"
 * @import { Child } from "../dom.js"
 * @import { Paged } from "../types.js"
 * @import { View } from "../view.js"
 */

/**
 * @template T
 * @typedef {object} Column
 * @property {string} title
 * @property {(item: T) => Child} cell
 * @property {string} [sort] The API's name for it.
 * @property {string} [class] Of `number`, `tools`, `wide` and `minor`, which a phone leaves out.
 */
import { account } from "../account.js";
import { ApiError } from "../api.js";
import { h, patch } from "../dom.js";
import { count } from "../format.js";
import { searchBox } from "./form.js";
import { empty, iconButton, muted } from "./parts.js";

const PAGE_SIZE = 50;
/** Of a table that has no pages. */
const MAX_ROWS = 100;

/**
 * @template T
 * @param {Column<T>[]} columns
 * @param {T[]} items
 * @param {(column: Column<T>) => HTMLElement} head
 */
export function table(columns, items, head = plainHead) {
  const row = (/** @type {T} */ item) =>
    h(
      "tr",
      "",
      columns.map((column) =>
        h("td", { class: column.class, "data-title": column.title }, column.cell(item)),
      ),
    );
  const parts = [h("thead", "", h("tr", "", columns.map(head))), h("tbody", "", items.map(row))];
  return h("div", "scroller", h("table", "", parts));
}

/**
 * For items that come all at once, however many they are.
 * @template T
 * @param {Column<T>[]} columns
 * @param {T[]} items
 */
export function shortTable(columns, items) {
  const position = `The first ${MAX_ROWS} of ${count(items.length)}`;
  return [
    table(columns, items.slice(0, MAX_ROWS)),
    items.length > MAX_ROWS && h("footer", "pager", muted(position)),
  ];
}

/** @param {{ title: string, class?: string }} column */
const plainHead = (column) => h("th", { scope: "col", class: column.class }, column.title);

/**
 * A figure, which fades when there is nothing to see.
 * @param {number} value
 * @param {(value: number) => string} format
 */
export const figure = (value, format = count) =>
  value ? format(value) : h("span", "zero", format(0));

/**
 * If there are several virtual hosts, adds a column for them after the first. A phone has no room
 * for that, and shows the virtual host under the name.
 * @template {{ vhost: string }} T
 * @param {Column<T>[]} columns
 * @returns {Column<T>[]}
 */
export function withVhost(columns) {
  const [names, ...rest] = columns;
  if (!names || account.vhosts.length < 2) return columns;
  return [
    { ...names, cell: (it) => [names.cell(it), h("small", "place muted", `in ${it.vhost}`)] },
    { title: "Virtual host", class: "minor", sort: "vhost", cell: (it) => muted(it.vhost) },
    ...rest,
  ];
}

/**
 * In a cluster, adds a column for the node after the first.
 * @template {{ node: string | null }} T
 * @param {Column<T>[]} columns
 * @returns {Column<T>[]}
 */
export function withNode(columns) {
  const [names, ...rest] = columns;
  if (!names || !account.isClustered) return columns;
  return [
    names,
    { title: "Node", class: "minor", sort: "node", cell: (it) => muted(it.node) },
    ...rest,
  ];
}

/**
 * @param {Child} position
 * @param {number} page
 * @param {boolean} hasMore
 * @param {(page: number) => unknown} turn
 */
export function pager(position, page, hasMore, turn) {
  const previous = iconButton("previous", "Previous page", () => turn(page - 1), page <= 1);
  const next = iconButton("next", "Next page", () => turn(page + 1), !hasMore);
  return h("footer", "pager", muted(position), previous, next);
}

/**
 * Its toolbar and its body. Its search, order and page are in the view's URL.
 * @template T
 * @param {View} view
 * @param {object} list
 * @param {string[]} list.path
 * @param {Query} [list.query]
 * @param {Column<T>[]} list.columns
 * @param {() => Child} list.none What to show while the list is empty.
 * @param {string} [list.search] The label of its search box, if it has one.
 * @param {Child} [list.tools]
 * @param {string} [list.key] Tells it from the view's other lists.
 * @param {number} [list.size]
 * @param {string} [list.newestBy] The time that it is sorted by, unless the user picks a column.
 * @param {boolean} [list.isStacked] A phone then shows all cells of a row, one below the other.
 */
export function pagedList(
  view,
  { path, query, columns, none, search, tools, key = "", size = PAGE_SIZE, newestBy, isStacked },
) {
  const body = h("div", isStacked ? "list stacked" : "list", h("div", "loading"));
  const state = (/** @type {string} */ name) => view.query[key + name] ?? "";
  const change = (/** @type {Record<string, string>} */ changes) => {
    const all = Object.entries({ page: "", ...changes });
    view.remember(Object.fromEntries(all.map(([name, value]) => [key + name, value])));
    view.refresh();
  };

  /** @param {Column<T>} column */
  function head(column) {
    const { title, sort } = column;
    if (!sort) return plainHead(column);
    const [isSorted, isReversed] = [state("sort") === sort, state("reverse") !== ""];
    const reverses = isSorted ? !isReversed : column.class?.includes("number");
    const onclick = () => change({ sort, reverse: reverses ? "1" : "" });
    const order = isSorted && (isReversed ? "descending" : "ascending");
    const attributes = { scope: "col", class: column.class, "aria-sort": order };
    return h("th", attributes, h("button", { type: "button", onclick }, title));
  }

  /** @param {Paged<T>} answer */
  function draw({ items, page, page_count, filtered_count, total_count }) {
    if (total_count === 0) return none();
    if (filtered_count === 0) {
      return empty(
        "search",
        "Nothing matches",
        `None of the ${count(total_count)} has “${state("q")}”.`,
      );
    }
    const first = (page - 1) * size;
    const position = `${count(first + 1)}–${count(first + items.length)} of ${count(filtered_count)}`;
    const turn = (/** @type {number} */ to) => change({ page: String(to) });
    return [
      table(columns, items, head),
      page_count > 1 && pager(position, page, page < page_count, turn),
    ];
  }

  view.poll(async () => {
    const order = state("sort")
      ? { sort: state("sort"), sort_reverse: state("reverse") !== "" }
      : { sort: newestBy, sort_reverse: Boolean(newestBy) };
    const place = { search: state("q"), page: state("page") || 1, page_size: size };
    try {
      patch(body, draw(await view.get(path, { ...query, ...order, ...place })));
    } catch (error) {
      if (!(error instanceof ApiError && error.kind === "page_out_of_range")) throw error;
      /** @type {Paged<T>} */
      const { page_count } = await view.get(path, { ...query, ...place, page: 1 });
      change({ page: String(Math.max(1, page_count)) });
    }
  });
  const box = search && searchBox(search, state("q"), (q) => change({ q }));
  return [box && h("div", "toolbar", box, tools), body];
}
