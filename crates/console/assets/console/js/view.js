// One visit to one URL. All that a page starts through its view ends when the user leaves.

/**
 * @import { Query } from "./api.js"
 * @import { Child } from "./dom.js"
 * @typedef {(view: View) => Child} Page
 */
import { ApiError, get, queryString, reasonOf } from "./api.js";
import { h, nodes, patch } from "./dom.js";
import { newMemory } from "./memory.js";
import { empty, notice } from "./ui/parts.js";

/**
 * @param {string[]} path
 * @param {Query} query
 */
export const href = (path, query = {}) =>
  `#/${path.map(encodeURIComponent).join("/")}${queryString(query)}`;

/** @type {Map<string, Query>} The query that each of the main pages last had. */
const lastQueries = newMemory();

/** @param {string[]} path Of a list, which is shown as the user left it. */
export const lastHref = (path) => href(path, lastQueries.get(href(path)));

/** @param {string[]} path */
export function go(path) {
  location.hash = lastHref(path);
}

/**
 * Ends early when `signal` is aborted.
 * @param {number} millis
 * @param {AbortSignal} signal
 * @returns {Promise<unknown>}
 */
export function sleep(millis, signal) {
  return new Promise((resolve) => {
    const end = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", end);
      resolve(undefined);
    };
    const timer = setTimeout(end, signal.aborted ? 0 : millis);
    signal.addEventListener("abort", end);
  });
}

export class View {
  #life = new AbortController();
  /** Aborted, and replaced, to cut every pause short. */
  #rest = new AbortController();
  #problem = h("div", { role: "alert", class: "problem" });
  #content = h("div", "page");
  signal = this.#life.signal;

  /** @param {string} hash */
  constructor(hash) {
    const [path = "", ...query] = hash.replace(/^#\/?/, "").split("?");
    // This decodes, and unlike decodeURIComponent it takes a stray percent sign.
    const decode = (/** @type {string} */ part) =>
      new URLSearchParams(`=${part.replace(/[+&]/g, encodeURIComponent)}`).get("") ?? "";
    this.path = path.split("/").map(decode);
    this.query = Object.fromEntries(new URLSearchParams(query.join("?")));
    if (this.path.length === 1 || this.path[0] === "admin")
      lastQueries.set(href(this.path), this.query);
    const { signal } = this;
    document.addEventListener("visibilitychange", () => this.refresh(), { signal });
  }

  /**
   * @param {Page} page
   * @param {HTMLElement} main
   */
  show(page, main) {
    this.#content.append(...nodes([page(this)]));
    main.replaceChildren(this.#problem, this.#content);
  }

  end() {
    this.#life.abort();
    this.#rest.abort();
  }

  /** @param {Record<string, string>} changes To the query in the address bar. */
  remember(changes) {
    Object.assign(this.query, changes);
    if (!this.signal.aborted) history.replaceState(null, "", href(this.path, this.query));
  }

  /**
   * Shows the page anew with another query, as a step in the browser's history.
   * @param {Query} changes
   */
  revisit(changes) {
    const target = href(this.path, { ...this.query, ...changes });
    if (target === location.hash) dispatchEvent(new HashChangeEvent("hashchange"));
    else location.hash = target;
  }

  /**
   * @template T
   * @param {string[]} path
   * @param {Query} [query]
   * @returns {Promise<T>}
   */
  get(path, query) {
    return get(path, query, this.signal);
  }

  refresh() {
    this.#rest.abort();
    this.#rest = new AbortController();
  }

  /**
   * Runs `task` again and again while the page is seen. The slower the broker answers, the longer
   * the pause, so that a console never keeps it busy.
   * @param {() => Promise<unknown>} task
   * @param {number} pause In milliseconds.
   */
  async poll(task, pause = 2000) {
    let hasFailed = false;
    while (!this.signal.aborted) {
      const [start, { signal }] = [performance.now(), this.#rest];
      try {
        if (!document.hidden) await task();
        if (hasFailed && !document.hidden) hasFailed = this.#report(null);
      } catch (error) {
        hasFailed = this.#report(error);
      }
      await sleep(Math.min(15_000, Math.max(pause, 4 * (performance.now() - start))), signal);
    }
  }

  /**
   * @param {unknown} error
   * @returns {boolean} Whether it is shown. The shell shows a lost connection.
   */
  #report(error) {
    const isMissing = error instanceof ApiError && error.status === 404;
    const isShown = error !== null && !(error instanceof ApiError && error.kind === "lost");
    const back = h(
      "a",
      { class: "button", href: lastHref(this.path.slice(0, 1)) },
      "Back to the list",
    );
    const missing = empty("search", "It is not there", "It may have been deleted or closed.", back);
    this.#content.hidden = isMissing;
    patch(this.#problem, isMissing ? missing : isShown && notice("bad", reasonOf(error)));
    return isShown;
  }
}
