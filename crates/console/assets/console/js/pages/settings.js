// Which of a queue's arguments and policies hold.

/** @import { Queue } from "../types.js" */
import { h } from "../dom.js";
import { plain } from "../format.js";
import { table } from "../ui/list.js";
import { card, code, muted } from "../ui/parts.js";
import { href } from "../view.js";

/**
 * @param {Queue} queue
 * @param {string} source
 */
function describeSource(queue, source) {
  if (source === "argument") return "its argument";
  const [noun, name] =
    source === "policy" ? ["policy", queue.policy] : ["operator policy", queue.operator_policy];
  return [`the ${noun} `, h("a", { href: href(["admin", "policies"]) }, name)];
}

/** @param {Queue} queue */
export function settingsCard(queue) {
  const { effective_settings: holding, effective_policy_definition: byPolicy } = queue;
  const rows = Object.entries(holding).map(([key, { value, source }]) => {
    const isOwn = source === "argument";
    const other = isOwn ? byPolicy[key] : queue.arguments[`x-${key}`];
    const isOverridden = other !== undefined && plain(other) !== plain(value);
    const loser = `, not ${isOwn ? "a policy" : "its argument"}'s ${plain(other)}`;
    return { key, value, from: [describeSource(queue, source), isOverridden && loser] };
  });
  const others = Object.entries(queue.arguments)
    .filter(([name]) => name !== "x-queue-type" && !(name.replace(/^x-/, "") in holding))
    .map(([key, value]) => ({ key, value, from: ["its argument"] }));
  const ignored = Object.keys(byPolicy).filter((key) => !(key in holding));
  const kind = queue.type === "stream" ? "stream" : `${queue.type} queue`;
  const all = [...rows, ...others];
  return (
    all.length + ignored.length > 0 &&
    card(
      "Settings",
      ignored.length > 0 && muted(`This ${kind} ignores the policy's ${ignored.join(", ")}`),
      all.length > 0 &&
        table(
          [
            { title: "Setting", cell: (it) => code(it.key) },
            { title: "Holds", cell: (it) => code(plain(it.value) || "amq.default") },
            { title: "Set by", class: "wide", cell: (it) => h("span", "", it.from) },
          ],
          all,
        ),
    )
  );
}
