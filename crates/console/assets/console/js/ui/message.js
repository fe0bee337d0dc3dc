// One message: its body as JSON, text or hex, its properties, and its deaths.

/**
 * @import { Child } from "../dom.js"
 * @import { Message } from "../types.js"
 * @typedef {{ reason: string, queue: string, count: number, time: number }} Death
 */
import { h, patch } from "../dom.js";
import { bytes, count, exchangeName, moment } from "../format.js";
import { href } from "../view.js";
import { exchangeLink, queueLink } from "./links.js";
import { code, facts, linkButton, muted, notice, segments, tableRows } from "./parts.js";

/** The most of a body that is asked for, and laid out. */
export const SHOWN_BYTES = 64 << 10;
/** Deeper JSON is indented no further. */
const MAX_INDENT = 20;
const JSON_TOKEN = /"(?:[^"\\]|\\.)*"|[{[]\s*[}\]]|[{}[\],:]|[^\s{}[\],:"]+/g;

const CAUSES = new Map([
  ["rejected", "Rejected by a consumer"],
  ["expired", "Expired"],
  ["maxlen", "Pushed out of a full queue"],
  ["delivery_limit", "Delivered too often"],
]);

/** @param {Message} message */
function bodyOf({ payload, payload_encoding }) {
  if (payload_encoding === "string") return new TextEncoder().encode(payload);
  return Uint8Array.from(atob(payload), (it) => it.charCodeAt(0));
}

/** @param {Uint8Array} body */
const hex = (body) => Array.from(body, (it) => it.toString(16).padStart(2, "0")).join(" ");

/**
 * @param {Message} message
 * @returns {unknown} Undefined unless its body is JSON.
 */
export function jsonOf({ payload, payload_encoding }) {
  try {
    return payload_encoding === "string" ? JSON.parse(payload) : undefined;
  } catch {
    return undefined;
  }
}

/** @param {Message} message The start of its body, for one line. */
export function preview(message) {
  if (message.payload_bytes === 0) return "(empty)";
  if (message.payload_encoding === "string") return message.payload.slice(0, 200);
  return hex(bodyOf({ ...message, payload: message.payload.slice(0, 48) }));
}

/**
 * Lays out the text itself, since parsing would round long numbers and reorder keys.
 * @param {string} text Valid JSON.
 */
function prettyJson(text) {
  const tokens = text.match(JSON_TOKEN) ?? [];
  let depth = 0;
  const indent = () => `\n${"  ".repeat(Math.min(depth, MAX_INDENT))}`;
  return tokens.map((token, index) => {
    if (token === "{" || token === "[") return (depth++, token + indent());
    if (token === "}" || token === "]") return (depth--, indent() + token);
    if (token === ",") return token + indent();
    if (token === ":") return ": ";
    const kind = tokens[index + 1] === ":" ? "key" : token.startsWith('"') ? "text" : "literal";
    return h("span", `json-${kind}`, token);
  });
}

/** @param {Uint8Array} body */
function hexDump(body) {
  const printable = (/** @type {number} */ it) =>
    it >= 32 && it < 127 ? String.fromCharCode(it) : "·";
  return Array.from({ length: Math.ceil(body.length / 16) }, (_, row) => {
    const part = body.subarray(row * 16, row * 16 + 16);
    const offset = (row * 16).toString(16).padStart(4, "0");
    return `${offset}  ${hex(part).padEnd(47)}  ${Array.from(part, printable).join("")}\n`;
  }).join("");
}

/** @param {Message} message */
function bodyViewer(message) {
  const [element, body] = [h("section", "body"), bodyOf(message).subarray(0, SHOWN_BYTES)];
  const isWhole = body.length === message.payload_bytes;
  const isJson = isWhole && jsonOf(message) !== undefined;
  /** @type {[string, string][]} */
  const forms = [
    ["json", "JSON"],
    ["text", "Text"],
    ["hex", "Hex"],
  ];
  /** @param {string} form */
  function draw(form) {
    /** @type {Child} */
    let content = form === "hex" ? hexDump(body) : new TextDecoder().decode(body);
    if (form === "json") content = prettyJson(message.payload);
    const size = isWhole
      ? bytes(body.length)
      : `the first ${bytes(body.length)} of ${bytes(message.payload_bytes)}`;
    const choice = segments("Form", forms.slice(isJson ? 0 : 1), form, draw);
    const head = h("header", "", h("h3", "", "Body ", muted(size)), choice);
    patch(element, head, h("pre", { class: form, tabindex: 0 }, content));
  }
  draw(isJson ? "json" : message.payload_encoding === "string" ? "text" : "hex");
  return element;
}

/**
 * Newest first. Any publisher can write this header, so its form is not trusted.
 * @param {Message} message
 * @returns {Death[]}
 */
export function deathsOf({ properties }) {
  const history = properties.headers?.["x-death"];
  const isDeath = (/** @type {Partial<Death> | null} */ it) =>
    typeof it?.reason === "string" &&
    typeof it.queue === "string" &&
    typeof it.time === "number" &&
    typeof it.count === "number";
  return Array.isArray(history) ? history.filter(isDeath) : [];
}

/** @param {Death} death */
export const causeOf = ({ reason }) => CAUSES.get(reason) ?? reason;

/**
 * @param {string} vhost
 * @param {Message} message
 * @param {[string, Child][]} more What else is known of it.
 */
export function messageDetails(vhost, message, more = []) {
  const {
    exchange,
    routing_key: key,
    properties: { headers = {}, ...properties },
  } = message;
  const section = (/** @type {string} */ title, /** @type {[string, Child][]} */ rows) =>
    rows.length > 0 && h("section", "", h("h3", "", title), facts(rows));
  const deaths = deathsOf(message)
    .slice(0, 10)
    .map((it) => {
      const times = it.count > 1 && ` ${count(it.count)} times, first`;
      return notice(
        "bad",
        h("b", "", causeOf(it)),
        " in ",
        queueLink(vhost, it.queue),
        times,
        ` on ${moment(it.time * 1000)}`,
      );
    });
  const { mqtt } = message;
  const cameByMqtt = mqtt !== undefined || "qos" in message;
  // Headers can decide a route, but a URL holds only so much.
  const asked = Object.keys(headers).length > 0 && JSON.stringify(headers);
  const question = {
    vhost,
    ...(cameByMqtt ? { topic: message.topic } : { exchange: exchangeName(exchange), key }),
    headers: asked && asked.length < 2000 && asked,
  };
  return h(
    "div",
    "message",
    deaths,
    facts([
      ["Exchange", exchangeLink(vhost, exchange)],
      ["Routing key", code(key)],
      ["MQTT topic", (cameByMqtt || exchange === "amq.topic") && code(message.topic)],
      ["QoS", "qos" in message ? String(message.qos) : mqtt?.qos],
      ["Retain", mqtt && (mqtt.retain ? "yes" : "no")],
      ["Published", moment(message.published_at)],
      ...more,
    ]),
    bodyViewer(message),
    section("Properties", tableRows(properties)),
    section("Headers", tableRows(headers)),
    h("div", "actions", linkButton("Explain its route", href(["explain"], question), "route")),
  );
}
