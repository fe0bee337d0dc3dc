// The newest messages, a row each.

/**
 * @import { Child } from "../../dom.js"
 * @import { Sighting } from "../../types.js"
 * @import { Entry } from "./recording.js"
 */
import { h, patch } from "../../dom.js";
import { clock, count, family, plural, shortened } from "../../format.js";
import { openDialog } from "../../ui/dialog.js";
import { queueLink } from "../../ui/links.js";
import { messageDetails, preview } from "../../ui/message.js";
import { badge, muted, oneLine, protocolBadge } from "../../ui/parts.js";

export const MAX_ROWS = 100;
/** In milliseconds: how long the rows stand still after the pointer or the focus has moved there. */
const AIMING = 1500;

/** @param {Sighting} message */
function fate({ queue_count, delayed, refused }) {
  if (refused) return badge("refused", "bad");
  if (queue_count > 0) return muted(plural(queue_count, "queue"));
  return delayed ? badge("delayed", "info") : badge("no queue", "warn");
}

/**
 * @param {string} vhost
 * @param {Entry} entry
 */
export function openEntry(vhost, { message, name }) {
  const { origin, queues, queue_count } = message;
  const more =
    queue_count > queues.length && muted(`and ${count(queue_count - queues.length)} more`);
  const reached = [queues.map((queue) => h("div", "", queueLink(vhost, queue))), more];
  /** @type {[string, Child][]} */
  const passage = [
    ["Came by", protocolBadge(family(origin))],
    ["Routed to", queue_count > 0 ? reached : fate(message)],
    [
      "Refused",
      message.refused &&
        (queue_count > 1 ? "by one of them, which is full" : "since the queue is full"),
    ],
  ];
  openDialog(shortened(name) || "Message", messageDetails(vhost, message, passage), "drawer");
}

/** @param {string} vhost */
export function feed(vhost) {
  const [rows, placeholder] = [h("ol", { class: "feed", tabindex: -1 }), h("div")];
  /** @type {Map<Entry, HTMLElement>} */
  let drawn = new Map();
  let stillUntil = 0;
  for (const type of ["pointermove", "focusin"]) {
    rows.addEventListener(type, () => (stillUntil = performance.now() + AIMING));
  }

  /** @param {Entry} entry */
  function row(entry) {
    const { message, name } = entry;
    const cells = [
      h(
        "time",
        "",
        clock(message.seen_at),
        muted(`.${String(message.seen_at % 1000).padStart(3, "0")}`),
      ),
      h("span", "origin", protocolBadge(family(message.origin))),
      h("span", "topic", name ? oneLine(name) : muted("no key")),
      h("span", "preview", preview(message)),
      h("span", "fate", fate(message)),
    ];
    return h(
      "li",
      "",
      h("button", { type: "button", onclick: () => openEntry(vhost, entry) }, cells),
    );
  }

  return {
    element: h("div", "feed-frame", rows, placeholder),
    /** Nobody can pick a row that runs away, or go back to it from its open message. */
    isAimedAt: () => performance.now() < stillUntil || !!document.querySelector("dialog[open]"),
    /**
     * A row that stays is not touched, so it keeps the focus and can be clicked.
     * @param {Entry[]} entries Oldest first.
     * @param {Child} none
     */
    show(entries, none) {
      const next = new Map(entries.slice(-MAX_ROWS).map((it) => [it, drawn.get(it) ?? row(it)]));
      for (const [entry, element] of drawn) {
        if (next.has(entry)) continue;
        // From the list itself, Tab goes on to the newest row.
        if (element.contains(document.activeElement)) rows.focus({ preventScroll: true });
        element.remove();
      }
      /** @type {HTMLElement | null} */
      let older = null;
      for (const element of next.values()) {
        if (!element.parentNode) rows.insertBefore(element, older);
        older = element;
      }
      drawn = next;
      patch(placeholder, entries.length === 0 && none);
    },
  };
}
