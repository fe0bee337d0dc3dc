// The bindings of a queue or an exchange, and making and removing them.

/**
 * @import { Binding } from "../types.js"
 * @import { Field } from "../ui/form.js"
 * @import { Column } from "../ui/list.js"
 * @import { View } from "../view.js"
 * @typedef {{ name: string, to?: "queue" | "exchange" }} End Without `to`, bindings start there.
 */
import { send } from "../api.js";
import { otherArguments, shortened, writtenKey } from "../format.js";
import { ask, confirmFirst } from "../ui/dialog.js";
import { namesOf, parseTable, tableField } from "../ui/form.js";
import { exchangeLink, queueLink } from "../ui/links.js";
import { pagedList } from "../ui/list.js";
import { badge, button, card, chips, code, empty, iconButton, muted, toast } from "../ui/parts.js";

const PAGE_SIZE = 10;

/**
 * @param {string} vhost
 * @param {string} source
 * @param {string} kind
 * @param {string} destination
 */
const pathOf = (vhost, source, kind, destination) => [
  "bindings",
  vhost,
  "e",
  source,
  kind === "queue" ? "q" : "e",
  destination,
];

/** @param {Binding} binding */
export function destinationLink({ vhost, destination, destination_type }) {
  return destination_type === "queue"
    ? queueLink(vhost, destination)
    : exchangeLink(vhost, destination);
}

/**
 * @param {View} view
 * @param {string} vhost
 * @param {End} end
 */
export function bindingsCard(view, vhost, end) {
  const { name, to } = end;
  /** @type {Column<Binding>[]} */
  const columns = [
    to
      ? { title: "From", sort: "source", cell: (it) => exchangeLink(vhost, it.source) }
      : {
          title: "To",
          sort: "destination",
          cell: (it) => [
            destinationLink(it),
            it.destination_type === "exchange" && badge("exchange"),
          ],
        },
    {
      title: "Binding key",
      sort: "routing_key",
      cell: (it) => (it.routing_key ? code(shortened(writtenKey(it))) : muted("none")),
    },
    { title: "Arguments", class: "wide minor", cell: (it) => chips(otherArguments(it)) },
    {
      title: "",
      class: "tools",
      cell: (it) => it.source && iconButton("trash", "Unbind", () => unbind(view, it)),
    },
  ];
  const ofExchange = ["exchanges", vhost, name, "bindings", to ? "destination" : "source"];
  const advice = to
    ? "Only what is published to it arrives here."
    : "Bind a queue, or what is published here reaches none.";
  const [search, list] = pagedList(view, {
    path: to === "queue" ? ["queues", vhost, name, "bindings"] : ofExchange,
    columns,
    key: to ? "in-" : "out-",
    size: PAGE_SIZE,
    search: to ? undefined : "Search bindings",
    none: () => empty("route", "No bindings", advice),
  });
  const canBind = to === "queue" || name !== "amq.default";
  const title = to === "exchange" ? "Bindings from other exchanges" : "Bindings";
  return card(
    title,
    [search, canBind && button("Bind", () => bind(view, vhost, end), "plus")],
    list,
  );
}

/**
 * @param {View} view
 * @param {string} vhost
 * @param {End} end
 */
function bind(view, vhost, { name, to }) {
  /** @type {Field[]} */
  const other = to
    ? [
        {
          name: "other",
          label: "From exchange",
          required: true,
          isName: true,
          suggest: namesOf("exchanges", vhost),
        },
      ]
    : [
        {
          name: "other",
          label: "To",
          required: true,
          isName: true,
          suggest: namesOf("queues", vhost),
          isHalf: true,
        },
        {
          name: "kind",
          label: "Which is",
          options: [
            ["queue", "a queue"],
            ["exchange", "an exchange"],
          ],
          isHalf: true,
        },
      ];
  const fields = [
    ...other,
    {
      name: "bindingKey",
      label: "Binding key",
      isName: true,
      hint: "On a topic exchange, * is one word and # is any number of them.",
    },
    tableField("more", "Arguments, as JSON", '{"x-match": "all", "region": "eu"}'),
  ];
  ask(
    { title: `Bind “${name}”`, action: "Bind", fields },
    async ({ other = "", kind = "", bindingKey, more }) => {
      const path = to ? pathOf(vhost, other, to, name) : pathOf(vhost, name, kind, other);
      await send("POST", path, {
        routing_key: bindingKey,
        arguments: parseTable("The arguments", more),
      });
      toast("The binding is made.");
      view.refresh();
    },
  );
}

/**
 * @param {View} view
 * @param {Binding} binding
 */
function unbind(view, binding) {
  const { vhost, source, destination, destination_type, properties_key } = binding;
  const consequence = `Messages will no longer go from “${source}” to “${destination}” by the key “${writtenKey(binding)}”.`;
  confirmFirst("Unbind", `“${destination}”`, consequence, async () => {
    await send("DELETE", [...pathOf(vhost, source, destination_type, destination), properties_key]);
    view.refresh();
  });
}
