// Why did it not arrive? The broker walks the route, and this page draws what it found.

/**
 * @import { Child } from "../dom.js"
 * @import { Explanation, Hop, TriedBinding } from "../types.js"
 * @import { Field } from "../ui/form.js"
 * @import { Page } from "../view.js"
 */
import { usualVhost } from "../account.js";
import { send } from "../api.js";
import { h, patch } from "../dom.js";
import { count, duration, exchangeName, plural } from "../format.js";
import { form, namesOf, parseTable, vhostPicker } from "../ui/form.js";
import { icon } from "../ui/icons.js";
import { exchangeLink, queueLink } from "../ui/links.js";
import { card, chips, code, empty, heading, notice, segments } from "../ui/parts.js";

/** @type {[string, string][]} */
const WAYS = [
  ["exchange", "Exchange and key"],
  ["topic", "MQTT topic"],
  ["destination", "STOMP destination"],
];
/** How many exchanges in a row are drawn. */
const MAX_DEPTH = 12;

/** @type {Page} */
export function explainPage(view) {
  const { vhost = usualVhost(), exchange, key, topic, destination, headers } = view.query;
  const way = view.query.by ?? WAYS.find(([name]) => view.query[name])?.[0] ?? "exchange";
  /** @type {Record<string, [Field[], object]>} */
  const forms = {
    topic: [
      [
        {
          name: "topic",
          label: "Topic",
          value: topic,
          placeholder: "sensor/hall/temperature",
          required: true,
        },
      ],
      { topic },
    ],
    destination: [
      [
        {
          name: "destination",
          label: "Destination",
          value: destination,
          placeholder: "/topic/sensor.hall.temperature",
          required: true,
        },
      ],
      { destination },
    ],
  };
  const [fields, address] = forms[way] ?? [
    [
      {
        name: "exchange",
        label: "Exchange",
        value: exchange ?? "amq.topic",
        required: true,
        suggest: namesOf("exchanges", vhost),
      },
      { name: "key", label: "Routing key", value: key, placeholder: "sensor.hall.temperature" },
    ],
    { exchange, routing_key: key },
  ];
  const more = { name: "headers", label: "Headers, as JSON", value: headers, placeholder: "None" };
  const question = form(
    [...fields, more],
    h("button", { class: "button primary", id: "ask" }, "Explain"),
    (values) => {
      parseTable("The headers", values.headers);
      view.revisit(values);
    },
  );
  question.classList.add("inline");

  const advice =
    "Give an address above. You see each binding that a message would follow, and none is sent.";
  const answer = h("div", "stack");
  if (view.query[way]) {
    view.poll(async () => {
      const properties = { headers: parseTable("The headers", headers) };
      /** @type {Explanation} */
      const explanation = await send("POST", ["explain", vhost], { ...address, properties });
      const asked = way === "exchange" ? explanation.routing_key : view.query[way];
      patch(
        answer,
        verdict(explanation),
        explanation.hops.length > 0 && card("Route", null, diagram(vhost, asked, explanation)),
      );
    }, 5000);
  } else {
    patch(answer, h("div", "card", empty("route", "Where would a message go?", advice)));
  }
  const choice = h(
    "div",
    "toolbar",
    segments("Address", WAYS, way, (by) => view.revisit({ by })),
    vhostPicker(view, false),
  );
  return [
    heading("Explain a route", "Which queues a message would reach, or why it would reach none."),
    h("div", "card", choice, question),
    answer,
  ];
}

/** @param {Explanation} it */
function verdict(it) {
  const [held, exchange] = [it.hops.find((hop) => hop.delay !== null), exchangeName(it.exchange)];
  if (it.hops.length === 0)
    return notice(
      "bad",
      h("b", "", "It reaches no queue. "),
      `There is no exchange “${exchange}”.`,
    );
  const unread = it.queues.filter((queue) => queue.consumers === 0);
  const waits =
    unread.length > 0 &&
    ` It would wait in ${unread.length === 1 ? `“${unread[0]?.name}”` : `${count(unread.length)} of them`}, where no consumer is reading.`;
  const isLost = it.queue_count === 0 && !held && !it.declares_queue;
  return [
    it.queue_count > 0 &&
      notice("good", h("b", "", `It reaches ${plural(it.queue_count, "queue")}.`), waits),
    it.declares_queue &&
      notice(
        "info",
        `There is no queue “${it.routing_key}” yet. A SEND to this destination declares it.`,
      ),
    held &&
      notice(
        "info",
        `“${held.exchange}” holds it back for ${duration(held.delay ?? 0)}, and routes it by the bindings that it has then.`,
      ),
    isLost &&
      notice(
        "bad",
        h("b", "", "It reaches no queue. "),
        it.hops.slice(0, MAX_DEPTH).map((hop) => deadEnd(hop, it)),
      ),
    it.refusal && notice("warn", `You could not publish it yourself: ${it.refusal}.`),
  ];
}

/**
 * Why the way ends at `hop`, if it does.
 * @param {Hop} hop
 * @param {Explanation} explanation
 */
function deadEnd({ exchange, type, bindings, binding_count, alternate }, { hops, routing_key }) {
  const has = (/** @type {string} */ wanted) => bindings.some((it) => it.verdict === wanted);
  if (exchange === "") return `There is no queue “${routing_key}”. `;
  if (has("followed")) return null;
  const isAstray = alternate !== null && !hops.some((hop) => hop.exchange === alternate);
  const further = isAstray ? `Its alternate exchange “${alternate}” is not there. ` : "";
  if (binding_count === 0) return `Nothing is bound to “${exchange}”. ${further}`;
  if (has("withheld"))
    return `A binding of “${exchange}” matches, but the topic permissions of whoever made it keep the message out. ${further}`;
  if (has("deselected"))
    return `A binding of “${exchange}” matches, but its selector turns the message away. ${further}`;
  return `No binding of “${exchange}” matches ${type === "headers" ? "these headers" : `“${routing_key}”`}. ${further}`;
}

/**
 * Words for a verdict that the broker has already given, with the usual slips named.
 * @param {TriedBinding} binding
 * @param {string} type
 * @param {string} key
 */
function whyNot({ verdict, routing_key: bound }, type, key) {
  if (verdict === "withheld") return "its maker’s topic permissions say no";
  if (verdict === "deselected") return "its selector says no";
  if (type === "headers") return "other headers";
  if (type.endsWith("-hash")) return "the hash picks another";
  if (type.endsWith("-random")) return "chance has picked another";
  if (bound.toLowerCase() === key.toLowerCase()) return "letter case differs";
  if (type === "direct" && /[*#]/.test(bound)) return "wildcards need a topic exchange";
  if (bound.includes("/") !== key.includes("/")) return "words are parted by dots, not slashes";
  const [words, given] = [bound.split("."), key.split(".")];
  const at = words.findIndex((word, index) => word !== "*" && word !== given[index]);
  if (type !== "topic" || words[at] === "#") return "does not match";
  if (at < 0 || at >= given.length)
    return words.length === given.length ? "does not match" : "has another number of words";
  return `wants “${words[at]}”, not “${given[at]}”`;
}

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
function diagram(vhost, asked, { exchange, routing_key: key, hops, queues }) {
  const undrawn = new Map(hops.map((hop) => [hop.exchange, hop]));

  /** @param {string} name */
  function queueNode(name) {
    const it = queues.find((queue) => queue.name === name);
    const state = it && `${plural(it.consumers, "consumer")} · ${count(it.messages_ready)} ready`;
    return node("queue", queueLink(vhost, name), state ?? "queue");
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
      const terms = Object.fromEntries(
        Object.entries(it.arguments).filter(([term]) => !term.startsWith("x-mqtt-")),
      );
      const label = [
        it.routing_key && code(it.routing_key),
        chips(terms),
        !isTaken && h("small", "", whyNot(it, hop.type, key)),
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
