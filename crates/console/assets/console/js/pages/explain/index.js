// Why did it not arrive? The broker walks the route, and this page draws what it found.

/**
 * @import { Explanation } from "../../types.js"
 * @import { Field } from "../../ui/form.js"
 * @import { Page } from "../../view.js"
 */
import { usualVhost } from "../../account.js";
import { send } from "../../api.js";
import { h, patch } from "../../dom.js";
import { form, namesOf, parseTable, vhostPicker } from "../../ui/form.js";
import { button, card, empty, heading, segments } from "../../ui/parts.js";
import { diagram } from "./diagram.js";
import { verdict } from "./verdict.js";

/** @type {[string, string][]} */
const WAYS = [
  ["exchange", "Exchange and key"],
  ["topic", "MQTT topic"],
  ["destination", "STOMP destination"],
];

/** @type {Page} */
export function explainPage(view) {
  const {
    vhost = usualVhost(),
    exchange,
    key,
    topic,
    destination,
    headers,
    queue,
    all,
  } = view.query;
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
        isName: true,
        suggest: namesOf("exchanges", vhost),
      },
      { name: "key", label: "Routing key", value: key, placeholder: "sensor.hall.temperature" },
    ],
    { exchange, routing_key: key },
  ];
  const more = [
    { name: "headers", label: "Headers, as JSON", value: headers, placeholder: "None" },
    {
      name: "queue",
      label: "Expected queue",
      value: queue,
      placeholder: "Any",
      isName: true,
      suggest: namesOf("queues", vhost),
    },
  ];
  const question = form(
    [...fields, ...more],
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
      const explanation = await send("POST", ["explain", vhost], {
        ...address,
        properties,
        queue: queue || undefined,
        all: Boolean(all),
      });
      const asked = way === "exchange" ? explanation.routing_key : view.query[way];
      const isCut = explanation.hops.some(
        (it) => it.delay === null && it.binding_count > it.bindings.length,
      );
      const showAll =
        isCut &&
        (!all || queue) &&
        button("Show all bindings", () => view.revisit({ all: 1, queue: "" }));
      patch(
        answer,
        verdict(explanation, queue),
        explanation.hops.length > 0 && card("Route", showAll, diagram(vhost, asked, explanation)),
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
