// Why a Live page may stay empty.

/** @import { VhostAccess } from "../../types.js" */

/** @param {string} pattern It counts as a binding key, and as an MQTT filter if it is one. */
export function hintOfPattern(pattern) {
  const words = pattern.split(/[./]/);
  const [hasDots, hasSlashes] = [pattern.includes("."), pattern.includes("/")];
  if (words.some((word) => word.length > 1 && /[*+#]/.test(word)))
    return "A wildcard has to be a whole word, as in sensor/+/temperature or order.#, so this one stands only for itself.";
  if (hasSlashes && words.includes("*") && !pattern.split(".").includes("*"))
    return "Between slashes, the wildcard for one level is +, so * stands only for itself.";
  if (hasDots && words.includes("+") && !pattern.split("/").includes("+"))
    return "Between dots, the wildcard for one word is *, so + stands only for itself.";
  if (hasSlashes && pattern.split("/").slice(0, -1).includes("#"))
    return "Between slashes, # can only come last, so this one stands only for itself.";
  return undefined;
}

/** @param {VhostAccess | undefined} access */
export function hintOfAccess(access) {
  if (access?.reads_nothing)
    return "You may read nothing in this virtual host, so no message will show. Ask an administrator for read permission.";
  return access?.has_topic_limits
    ? "You see only the topics that your topic permissions let you read."
    : undefined;
}
