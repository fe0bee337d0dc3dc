// The way of a message, drawn as a tree.

/**
 * @import { Child } from "../../dom.js"
 * @import { Explanation } from "../../types.js"
 */
import { h } from "../../dom.js";
import { count, duration, otherArguments, plural, shortened, writtenKey } from "../../format.js";
import { icon } from "../../ui/icons.js";
import { exchangeLink, queueLink } from "../../ui/links.js";
import { chips, code } from "../../ui/parts.js";

/** How many exchanges in a row are drawn. */
export const MAX_DEPTH = 12;

/**
 * @param {"message" | "exchange" | "queue"} kind
 * @param {Child} name
 * @param {Child} detail
 */
function node(kind, name, detail) {
  return h("div", `node is-${kind}`, icon(kind), h("div", "", name, h("small", "", detail)));
}

/**
 * @param {boolean} isTaken
 * @param {Child} label
 * @param {Child} target
 */
function branch(isTaken, label, target) {
  return h("li", isTaken ? "taken" : "passed", h("div", "edge", h("span", "", label)), target);
}

/**
 * @param {string} vhost
 * @param {string | undefined} asked
 * @param {Explanation} explanation
 */
export function diagram(vhost, asked, { exchange, routing_key: key, hops, queues }) {
  const undrawn = new Map(hops.map((hop) => [hop.exchange, hop]));

  /** @param {string} name */
  function queueNode(name) {
    const it = queues.find((queue) => queue.name === name);
    const state = it && `${plural(it.consumers, "consumer")} · ${count(it.messages_ready)} ready`;
    const full = it?.overflow && h("span", "warning", " · full");
    return node("queue", queueLink(vhost, name), [state ?? "queue", full]);
  }

  /**
   * @param {string} name
   * @param {number} depth
   * @returns {HTMLElement}
   */
  function tree(name, depth) {
    const hop = undrawn.get(name);
    if (!hop || depth > MAX_DEPTH) {
      const remark = hops.some((it) => it.exchange === name)
        ? "drawn once already"
        : "is not there";
      return node("exchange", exchangeLink(vhost, name), hop ? "and further on" : remark);
    }
    undrawn.delete(name);
    const branches = hop.bindings.map((it) => {
      const isTaken = it.verdict === "followed";
      const label = [
        it.routing_key && code(shortened(writtenKey(it))),
        chips(otherArguments(it)),
        it.reason && h("small", it.is_slip ? "warning" : "", it.reason),
      ];
      if (it.destination_type === "queue") return branch(isTaken, label, queueNode(it.destination));
      const further = isTaken
        ? tree(it.destination, depth + 1)
        : node("exchange", exchangeLink(vhost, it.destination), "exchange");
      return branch(isTaken, label, further);
    });
    const named =
      name === ""
        ? queues.map((it) => branch(true, h("small", "", "by its name"), queueNode(it.name)))
        : [];
    const alternate =
      hop.alternate === null
        ? []
        : [
            branch(
              true,
              h("small", "", "no match, so the alternate"),
              tree(hop.alternate, depth + 1),
            ),
          ];
    const rest = hop.binding_count - hop.bindings.length;
    const all = [...named, ...alternate, ...branches];
    const detail = [
      hop.type,
      hop.delay !== null && `waits ${duration(hop.delay)}`,
      rest > 0 && `${plural(rest, "binding")} not drawn`,
    ];
    const self = node("exchange", exchangeLink(vhost, name), detail.filter(Boolean).join(" · "));
    return h("div", "fork", self, all.length > 0 && h("ul", "", all));
  }

  const start = node(
    "message",
    code(asked || "no key"),
    asked === key ? "message" : ["as ", code(key || "no key")],
  );
  return h(
    "div",
    { class: "diagram", tabindex: 0 },
    h("div", "fork", start, h("ul", "", branch(true, null, tree(exchange, 1)))),
  );
}
