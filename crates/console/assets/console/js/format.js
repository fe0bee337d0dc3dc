// Figures, times and names, as people read them.

const MAX_NAME = 300;
const WHOLE = new Intl.NumberFormat("en");
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const PRECISE = new Intl.NumberFormat("en", { maximumSignificantDigits: 15 });
const LIST = new Intl.ListFormat("en-GB");
const CLOCK = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });
const MOMENT = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeStyle: "medium" });

/** @param {number} value */
export const count = (value) => WHOLE.format(value);

/** @param {number} value */
export const compact = (value) => COMPACT.format(value);

/** @param {number} value With every digit that a float is sure of. */
export const precise = (value) => {
  const isExtreme = Math.abs(value) >= 1e15 || (value !== 0 && Math.abs(value) < 1e-6);
  return isExtreme ? String(Number(value.toPrecision(15))) : PRECISE.format(value);
};

/** @param {number} value */
export const rate = (value) => `${compact(value)}/s`;

/**
 * @param {number} value
 * @param {string} noun
 */
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {(string | false)[]} parts Those that are there, with commas and an "and". */
export const listed = (parts) => LIST.format(parts.filter((it) => it !== false));

/** @param {number} value */
export function bytes(value) {
  const power = Math.max(0, Math.min(4, Math.floor(Math.log10(Math.abs(value)) / 3)));
  return `${Number((value / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

/** @param {number} millis */
export function duration(millis) {
  if (millis < 1000) return `${Math.max(0, Math.round(millis))} ms`;
  const seconds = Math.round(millis / 1000);
  if (seconds < 120) return `${seconds} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  return seconds < 172_800
    ? `${Math.floor(seconds / 3600)} h`
    : `${count(Math.floor(seconds / 86_400))} days`;
}

/** @param {number} millis */
export const clock = (millis) => CLOCK.format(millis);

/** @param {number} millis A client may have written it, so it may be no time at all. */
export const moment = (millis) =>
  Number.isNaN(+new Date(millis)) ? "unknown" : MOMENT.format(millis);

/** @param {unknown} value */
export const plain = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/** @param {string} name Names that are alike often differ at the end, so the middle is left out. */
export const shortened = (name) =>
  name.length > MAX_NAME ? `${name.slice(0, MAX_NAME / 2)}…${name.slice(-MAX_NAME / 2)}` : name;

/**
 * A binding's key as its client wrote it, which for an MQTT subscription is the filter.
 * @param {{ routing_key: string, arguments: Record<string, unknown> }} binding
 */
export function writtenKey({ routing_key, arguments: { "x-mqtt-filter": filter } }) {
  const isOwn =
    typeof filter === "string" && filter.replaceAll("/", ".").replaceAll("+", "*") === routing_key;
  return isOwn ? filter : routing_key;
}

/**
 * A binding's arguments, but for the one that `writtenKey` shows.
 * @param {{ routing_key: string, arguments: Record<string, unknown> }} binding
 */
export function otherArguments(binding) {
  const { "x-mqtt-filter": filter, ...others } = binding.arguments;
  return filter === writtenKey(binding) ? others : binding.arguments;
}

/** @param {string} name The default exchange has none, and the API calls it so. */
export const exchangeName = (name) => name || "amq.default";

/**
 * The family of a protocol's name or label, or of what else a message may come from.
 * @param {string} name
 */
export function family(name) {
  const known = ["AMQP", "MQTT", "STOMP", "JMS", "UMS", "HTTP"];
  return known.find((it) => name.toUpperCase().includes(it)) ?? name;
}
