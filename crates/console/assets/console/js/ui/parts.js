// The small pieces that pages are made of.

/**
 * @import { Child } from "../dom.js"
 * @import { Table } from "../types.js"
 * @import { IconName } from "./icons.js"
 * @typedef {"good" | "info" | "warn" | "bad"} Tone
 */
import { h } from "../dom.js";
import { family, plain, shortened } from "../format.js";
import { icon } from "./icons.js";

const TOAST_TIME = 5000;
/** So many characters at the end of a name stay in sight when its line is too short. */
const NAME_END = 12;

/**
 * @param {Child} title
 * @param {Child} subtitle
 * @param {Child[]} actions
 */
export function heading(title, subtitle, ...actions) {
  const words = h("div", "words", h("h1", "", title), h("div", "subtitle", subtitle));
  return h("header", "heading", words, h("div", "actions", actions));
}

/**
 * @param {string} title
 * @param {Child} tools
 * @param {Child[]} content
 */
export function card(title, tools, ...content) {
  const head = h("header", "", h("h2", "", title), h("div", "actions", tools));
  return h("section", { class: "card", "aria-label": title }, head, content);
}

/**
 * @param {string} label
 * @param {() => unknown} onclick
 * @param {IconName} [name]
 * @param {"primary" | "danger" | ""} kind
 */
export function button(label, onclick, name, kind = "") {
  return h(
    "button",
    { type: "button", class: `button ${kind}`, onclick },
    name && icon(name),
    label,
  );
}

/**
 * @param {IconName} name
 * @param {string} label
 * @param {() => unknown} onclick
 */
export function iconButton(name, label, onclick, disabled = false) {
  const attributes = { type: "button", class: "icon-button", title: label, "aria-label": label };
  // With `disabled` it would lose the focus just as it is pressed.
  const state = disabled ? { "aria-disabled": "true" } : { onclick };
  return h("button", { ...attributes, ...state }, icon(name));
}

/**
 * @param {string} label
 * @param {string} href
 * @param {IconName} name
 */
export const linkButton = (label, href, name) =>
  h("a", { class: "button", href }, icon(name), label);

/**
 * @param {string} text
 * @param {Tone | ""} tone
 */
export const badge = (text, tone = "") => h("span", `badge ${tone}`, text);

/** @param {string} name */
export function protocolColour(name) {
  const index = ["STOMP", "MQTT", "AMQP", "HTTP", "JMS", "UMS"].indexOf(family(name));
  return index < 0 ? "var(--muted)" : `var(--series-${index})`;
}

/**
 * @param {string} name
 * @param {string} text
 */
export function protocolBadge(name, text = name) {
  return h("span", { class: "badge protocol", style: `--colour: ${protocolColour(name)}` }, text);
}

/** @param {Child} text */
export const code = (text) => h("code", "", text);

/** @param {string} name For one line, which cuts it in the middle if it has to. */
export function oneLine(name) {
  const letters = [...shortened(name)];
  const parts = [letters.slice(0, -NAME_END), letters.slice(-NAME_END)];
  return h(
    "span",
    "one-line",
    parts.map((it) => it.length > 0 && h("span", "", it.join(""))),
  );
}

/** @param {Child} text */
export const muted = (text) => h("span", "muted", text);

/**
 * @param {Tone} tone
 * @param {Child[]} content
 */
export const notice = (tone, ...content) =>
  h("div", `notice ${tone}`, icon(tone), h("div", "", content));

/**
 * @param {IconName} name
 * @param {string} title
 * @param {Child} advice What to do next.
 * @param {Child[]} actions
 */
export function empty(name, title, advice, ...actions) {
  return h("div", "empty", icon(name), h("strong", "", title), h("p", "", advice), actions);
}

/**
 * @param {string} label
 * @param {string} value
 * @param {Child} [detail]
 * @param {string} [href]
 */
export function tile(label, value, detail, href) {
  const content = [h("span", "label", label), h("strong", "", value), h("span", "detail", detail)];
  return h(href ? "a" : "div", { class: "tile", href }, content);
}

/** @param {[string, Child][]} rows One with nothing to show is left out. */
export function facts(rows) {
  const shown = rows.filter(([, value]) => value || value === 0);
  return h(
    "dl",
    "facts",
    shown.map(([name, value]) => [h("dt", "", name), h("dd", "", value)]),
  );
}

/**
 * @param {Table} table
 * @returns {[string, Child][]}
 */
export const tableRows = (table) =>
  Object.entries(table).map(([name, it]) => [name, tableValue(it)]);

/** @param {unknown} value A table, or a list of them, is laid out by its fields. */
function tableValue(value) {
  const items = Array.isArray(value) ? value : [value];
  const isTable = (/** @type {unknown} */ it) =>
    typeof it === "object" && it !== null && !Array.isArray(it) && Object.keys(it).length > 0;
  if (items.length === 0 || !items.every(isTable)) return code(plain(value));
  return h("div", "stack", items.map(chips));
}

/** @param {Table} table */
export function chips(table) {
  const chip = (/** @type {string} */ name) =>
    h("code", "chip", muted(name), " ", plain(table[name]));
  return h("span", "chips", Object.keys(table).map(chip));
}

/**
 * @param {string} label
 * @param {[string, string][]} choices Each as its value and its text.
 * @param {string} chosen
 * @param {(value: string) => unknown} choose
 */
export function segments(label, choices, chosen, choose) {
  const one = (/** @type {[string, string]} */ [value, text]) => {
    const attributes = { type: "button", id: `${label}-${value}`, onclick: () => choose(value) };
    return h("button", { ...attributes, "aria-pressed": String(value === chosen) }, text);
  };
  return h("div", { class: "segments", role: "group", "aria-label": label }, choices.map(one));
}

/**
 * @param {string} text
 * @param {Tone} tone
 */
export function toast(text, tone = "good") {
  const element = notice(tone, text);
  document.getElementById("toasts")?.append(element);
  setTimeout(() => element.remove(), TOAST_TIME);
}

/**
 * A text, and a button that copies it. A page without TLS has no `navigator.clipboard` unless it is
 * on localhost, so this copies a selection.
 * @param {string} text
 */
export function copyable(text) {
  const copy = iconButton("copy", `Copy ${text}`, () => {});
  copy.onclick = ({ currentTarget }) => {
    const shown = currentTarget instanceof Element && currentTarget.previousElementSibling;
    if (shown) getSelection()?.selectAllChildren(shown);
    if (document.execCommand("copy")) toast("Copied.");
  };
  return h("span", "copyable", code(text), copy);
}
