// Policies and operator policies.

/**
 * @import { Policy } from "../../types.js"
 * @import { Column } from "../../ui/list.js"
 * @import { Page, View } from "../../view.js"
 * @typedef {{ path: string, title: string, noun: string, mayChange: boolean, advice: string }} Kind
 */
import { hasTag } from "../../account.js";
import { find } from "../../api.js";
import { h } from "../../dom.js";
import { ask } from "../../ui/dialog.js";
import { parseTable, tableField, vhostField } from "../../ui/form.js";
import { pagedList, withVhost } from "../../ui/list.js";
import { badge, button, card, chips, code, empty } from "../../ui/parts.js";
import { checkTargets } from "../targets.js";
import { rowTools, save } from "./changes.js";

const TARGETS = ["queues", "exchanges", "all", "classic_queues", "quorum_queues", "streams"];

/** @type {Page} */
export function policiesTab(view) {
  /** @type {Kind[]} */
  const kinds = [
    {
      path: "policies",
      title: "Policies",
      noun: "a policy",
      mayChange: hasTag("policymaker"),
      advice: "Add one to give many queues a limit, an expiry or a dead-letter exchange at once.",
    },
    {
      path: "operator-policies",
      title: "Operator policies",
      noun: "an operator policy",
      mayChange: hasTag("administrator"),
      advice: "Add one to set limits that no argument or policy can raise.",
    },
  ];
  return kinds.map((kind) => policyCard(view, kind));
}

/**
 * @param {View} view
 * @param {Kind} kind
 */
function policyCard(view, kind) {
  const { path, title, noun, mayChange, advice } = kind;
  const consequence = "What it applies to loses its settings at once.";
  /** @param {Policy} it */
  const tools = (it) =>
    rowTools(view, {
      path: [path, it.vhost, it.name],
      what: `policy “${it.name}”`,
      consequence,
      edit: () => edit(view, kind, it),
    });
  /** @type {Column<Policy>[]} */
  const columns = [
    { title: "Name", sort: "name", cell: (it) => h("b", "", it.name) },
    { title: "Applies to", cell: (it) => [badge(it["apply-to"]), code(it.pattern)] },
    { title: "Definition", class: "wide minor", cell: (it) => chips(it.definition) },
    { title: "Priority", class: "number minor", sort: "priority", cell: (it) => it.priority },
    { title: "", class: "tools", cell: (it) => mayChange && tools(it) },
  ];
  const list = pagedList(view, {
    path: [path],
    columns: withVhost(columns),
    key: `${path}-`,
    isStacked: true,
    none: () => empty("shield", `No ${title.toLowerCase()}`, advice),
  });
  return card(title, mayChange && button(`Add ${noun}`, () => edit(view, kind), "plus"), list);
}

/**
 * @param {View} view
 * @param {Kind} kind
 * @param {Policy} [policy]
 */
function edit(view, { path, noun }, policy) {
  const area = tableField("definition", "Definition, as JSON", '{"max-length": 10000}');
  const fields = [
    {
      name: "name",
      label: "Name",
      value: policy?.name,
      required: true,
      readonly: Boolean(policy),
      isName: true,
    },
    policy
      ? { name: "vhost", label: "Virtual host", type: "hidden", value: policy.vhost }
      : vhostField(),
    {
      name: "pattern",
      label: "Pattern",
      value: policy?.pattern,
      required: true,
      placeholder: "^orders\\.",
      hint: "A regular expression for names.",
    },
    {
      name: "applyTo",
      label: "Applies to",
      value: policy?.["apply-to"],
      options: TARGETS,
      isHalf: true,
    },
    {
      name: "priority",
      label: "Priority",
      type: "number",
      value: policy?.priority ?? 0,
      isHalf: true,
    },
    { ...area, value: policy && JSON.stringify(policy.definition, null, 2), required: true },
  ];
  ask(
    { title: `${policy ? "Edit" : "Add"} ${noun}`, action: "Save", fields },
    async ({ vhost = "", name = "", ...terms }, confirm) => {
      const definition = parseTable("The definition", terms.definition);
      /** @type {Policy | null} */
      const other = policy ? null : await find([path, vhost, name]);
      if (other) {
        const rule = `${other.pattern} and ${JSON.stringify(other.definition)}`;
        confirm(`There is ${noun} “${name}” already, with ${rule}. Replace it?`, "Replace");
      }
      await checkTargets(vhost, definition, confirm);
      await save(view, [path, vhost, name], {
        pattern: terms.pattern,
        "apply-to": terms.applyTo,
        priority: Number(terms.priority),
        definition,
      });
    },
  );
}
