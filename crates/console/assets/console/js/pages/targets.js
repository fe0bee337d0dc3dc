// The exchanges that a queue, an exchange or a policy sends its leftovers to.

/**
 * @import { Table } from "../types.js"
 * @import { Confirm } from "../ui/form.js"
 */
import { find } from "../api.js";
import { exchangeName } from "../format.js";

/**
 * Asks before settings are saved that would drop messages.
 * @param {string} vhost
 * @param {Table} settings Arguments, or a policy's definition.
 * @param {Confirm} confirm
 */
export async function checkTargets(vhost, settings, confirm) {
  const read = (/** @type {string} */ key) => settings[key] ?? settings[`x-${key}`];
  const targets = [
    { name: read("dead-letter-exchange"), lost: "dead letters are" },
    { name: read("alternate-exchange"), lost: "what matches no binding is" },
  ];
  for (const { name, lost } of targets) {
    if (typeof name === "string" && !(await find(["exchanges", vhost, exchangeName(name)])))
      confirm(`There is no exchange “${name}”. Until there is, ${lost} dropped.`, "Go on anyway");
  }
  const exchange = read("dead-letter-exchange");
  if (typeof exchange !== "string" || exchangeName(exchange) !== "amq.default") return;
  const key = read("dead-letter-routing-key");
  if (typeof key !== "string" || key === "") {
    const advice = "Give the name of the queue for them as the dead-letter key.";
    confirm(
      `amq.default sends a dead letter to the queue that its key names, which is often the one that it died in. ${advice}`,
      "Go on anyway",
    );
  } else if (!(await find(["queues", vhost, key]))) {
    confirm(
      `There is no queue “${key}”. Until there is, dead letters are dropped.`,
      "Go on anyway",
    );
  }
}
