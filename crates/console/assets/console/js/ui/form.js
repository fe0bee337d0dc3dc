// Forms, which show the broker's refusal in place and keep what was typed.

/**
 * @import { Child } from "../dom.js"
 * @import { Table } from "../types.js"
 * @import { View } from "../view.js"
 * @typedef {Record<string, string>} Values A checkbox that is off is missing.
 * @typedef {(question: string, answer: string) => void} Confirm Stops the submission and shows the
 *   question, unless the user has seen it and has pressed the button again, which `answer` labels.
 *
 * @typedef {object} Field
 * @property {string} name
 * @property {string} label
 * @property {string} [type] That of an input, or `area`.
 * @property {string | number | boolean} [value]
 * @property {(string | [string, string])[]} [options] For a select: a text, or a value and a text.
 * @property {(typed: string) => Promise<string[]>} [suggest]
 * @property {string} [hint]
 * @property {string} [placeholder]
 * @property {string} [autocomplete]
 * @property {boolean} [required]
 * @property {boolean} [readonly]
 * @property {boolean} [isHalf]
 * @property {boolean} [isName] Spaces around what is typed are dropped.
 */
import { account, loadVhosts, usualVhost } from "../account.js";
import { get, reasonOf } from "../api.js";
import { h, patch } from "../dom.js";
import { parseJson } from "../json.js";
import { icon } from "./icons.js";
import { notice } from "./parts.js";

/** In milliseconds after the last key. */
const TYPING_PAUSE = 200;

class Question extends Error {}

/**
 * @param {Field[]} fields
 * @param {Child} buttons
 * @param {(values: Values, confirm: Confirm) => unknown} submit
 */
export function form(fields, buttons, submit) {
  const problem = h("div", { role: "alert", class: "problem" });
  const element = h("form", "form", fields.map(field), problem, h("footer", "", buttons));
  const primary = element.querySelector("footer .primary");
  const label = primary?.textContent ?? "";
  /** @type {Set<string>} The questions that have been asked about the present values. */
  const asked = new Set();

  /** @type {Confirm} */
  function confirm(question, answer) {
    if (asked.has(question)) return;
    asked.add(question);
    primary?.replaceChildren(answer);
    throw new Question(question);
  }

  element.oninput = () => {
    if (asked.size === 0) return;
    asked.clear();
    primary?.replaceChildren(label);
    patch(problem);
  };
  element.onsubmit = async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    patch(problem);
    try {
      await submit(valuesOf(element, fields), confirm);
    } catch (error) {
      patch(problem, notice(error instanceof Question ? "warn" : "bad", reasonOf(error)));
    }
    element.ariaBusy = null;
  };
  return element;
}

/**
 * @param {HTMLFormElement} element
 * @param {Field[]} fields
 * @returns {Values}
 */
function valuesOf(element, fields) {
  const entries = [...new FormData(element)].map(([name, value]) => [name, String(value)]);
  const values = Object.fromEntries(entries);
  for (const { name, label, required } of fields.filter((it) => it.isName && !it.readonly)) {
    values[name] = values[name].trim();
    if (required && values[name] === "") throw new Error(`“${label}” has nothing but spaces.`);
  }
  return values;
}

/** @param {Field} it */
function field(it) {
  const { label, hint, type, isHalf, suggest } = it;
  if (type === "hidden") return control(it);
  const [input, id] = [control(it), `field-${it.name}`];
  const list = suggest && suggestions(input, suggest);
  const caption = h("label", { for: id }, label);
  const remark = hint && h("small", { id: `${id}-hint` }, hint);
  input.id = id;
  if (remark) input.setAttribute("aria-describedby", remark.id);
  const classes = ["field", isHalf && "half", type === "checkbox" && "check"];
  return h("div", classes.filter(Boolean).join(" "), caption, input, list, remark);
}

/** @param {Field} it */
function control({
  name,
  type,
  value = "",
  options,
  placeholder,
  required,
  readonly,
  autocomplete,
}) {
  if (type === "checkbox") return h("input", { name, type, checked: Boolean(value) });
  if (options) return h("select", { name, required }, optionList(options, String(value)));
  const usual = {
    name,
    placeholder,
    required,
    readonly,
    spellcheck: "false",
    autocapitalize: "off",
  };
  if (type === "area") return h("textarea", { ...usual, rows: 3 }, String(value));
  return h("input", { ...usual, type, value: String(value), autocomplete: autocomplete ?? "off" });
}

/**
 * @param {(string | [string, string])[]} options
 * @param {string} chosen
 */
export function optionList(options, chosen) {
  return options.map((option) => {
    const [value, text] = typeof option === "string" ? [option, option] : option;
    return h("option", { value, selected: value === chosen }, text);
  });
}

/**
 * @param {HTMLElement & { value: string }} input
 * @param {(typed: string) => Promise<string[]>} suggest
 */
function suggestions(input, suggest) {
  const list = h("datalist", { id: `suggestions-${input.getAttribute("name")}` });
  const update = async () =>
    patch(list, optionList(await suggest(input.value).catch(() => []), ""));
  input.setAttribute("list", list.id);
  input.onfocus = update;
  input.oninput = afterTyping(update);
  return list;
}

/**
 * Suggests names from a list.
 * @param {string[]} path
 */
export const namesOf =
  (...path) =>
  async (/** @type {string} */ name) => {
    /** @type {{ items: { name: string }[] }} */
    const { items } = await get(path, { name, page: 1, page_size: 30, columns: "name" });
    return items.map((it) => it.name || "amq.default");
  };

/** @param {() => unknown} action */
function afterTyping(action) {
  let timer = 0;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(action, TYPING_PAUSE);
  };
}

/**
 * @param {string} label
 * @param {string} value
 * @param {(text: string) => unknown} search
 */
export function searchBox(label, value, search) {
  const input = h("input", { type: "search", placeholder: label, "aria-label": label, value });
  input.oninput = afterTyping(() => search(input.value));
  return h("div", "search", icon("search"), input);
}

/**
 * Sets `vhost` in the view's query. It stays hidden while there is no choice.
 * @param {View} view
 * @param {boolean} offersAll
 */
export function vhostPicker(view, offersAll) {
  const select = h("select", { id: "vhost", "aria-label": "Virtual host" });
  /** @returns {[string, string]} */
  const named = (/** @type {string} */ name) => [name, `Virtual host ${name}`];
  const draw = () => {
    /** @type {[string, string][]} */
    const all = offersAll ? [["", "All virtual hosts"]] : [];
    const chosen = view.query.vhost ?? (offersAll ? "" : usualVhost());
    patch(select, optionList([...all, ...account.vhosts.map(named)], chosen));
    select.hidden = account.vhosts.length < 2;
  };
  select.onchange = () => view.revisit({ vhost: select.value, page: "" });
  draw();
  // The page's own requests report whatever makes this one fail.
  loadVhosts().then(draw, draw);
  return select;
}

/**
 * @param {string} [value]
 * @returns {Field}
 */
export function vhostField(value) {
  const usual = { name: "vhost", label: "Virtual host", value: value || usualVhost() };
  return account.vhosts.length < 2
    ? { ...usual, type: "hidden" }
    : { ...usual, options: account.vhosts };
}

/**
 * @param {string} name
 * @param {string} label
 * @param {string} placeholder
 * @returns {Field}
 */
export const tableField = (name, label, placeholder) => ({
  name,
  label,
  type: "area",
  placeholder,
});

/**
 * @param {string} what
 * @param {string} text
 * @returns {Table}
 */
export function parseTable(what, text = "") {
  try {
    const table = parseJson(text.trim() || "{}");
    if (table?.constructor === Object) return table;
  } catch (error) {
    throw new Error(`${what}: ${reasonOf(error)}`, { cause: error });
  }
  throw new Error(`${what} must be a JSON object, such as {"name": "value"}.`);
}

/** @param {Table} table Without what was left empty. */
export const given = (table) =>
  Object.fromEntries(Object.entries(table).filter(([, it]) => it !== "" && it !== undefined));
