// What would become of a message, in words.

/** @import { Explanation, Hop, ReachedQueue, TriedBinding } from "../../types.js" */
import { h } from "../../dom.js";
import { count, duration, exchangeName, plural, shortened, writtenKey } from "../../format.js";
import { notice } from "../../ui/parts.js";
import { MAX_DEPTH } from "./diagram.js";

/** So many bindings that nearly match are told of. */
const MAX_SLIPS = 3;
/** So many queues with little room are told of, those with the least first. */
const MAX_TIGHT = 3;

/**
 * @param {Explanation} it
 * @param {string | undefined} expected The queue that the user has named.
 */
export function verdict(it, expected) {
  if (it.hops.length === 0) {
    const cause = `There is no exchange “${exchangeName(it.exchange)}”.`;
    return notice("bad", h("b", "", "It reaches no queue. "), cause);
  }
  const held = it.hops.find((hop) => hop.delay !== null);
  const isLost = it.queue_count === 0 && !held && !it.declares_queue;
  const passed = it.hops.flatMap((hop) => hop.bindings).filter((binding) => binding.reason);
  const slips = passed.filter(
    (binding) => binding.is_slip || (binding.verdict === "deselected" && isLost),
  );
  return [
    expected && expectation(it, expected, passed),
    arrival(it),
    it.declares_queue &&
      notice(
        "info",
        `There is no queue “${it.routing_key}” yet. A SEND to this destination declares it.`,
      ),
    held &&
      notice(
        "info",
        `“${held.exchange}” holds it back for ${duration(held.delay ?? 0)}, and routes it by the bindings that it has then.`,
      ),
    isLost &&
      !expected &&
      notice(
        "bad",
        h("b", "", "It reaches no queue. "),
        it.hops.slice(0, MAX_DEPTH).map((hop) => deadEnd(hop, it)),
      ),
    !expected &&
      slips
        .slice(0, MAX_SLIPS)
        .map((binding) => notice("warn", h("b", "", "A near miss. "), whyNot(binding))),
    it.refusal && notice("warn", `You could not publish it yourself: ${it.refusal}.`),
  ];
}

/** @param {TriedBinding} it */
function whyNot(it) {
  const key = it.routing_key && ` “${shortened(writtenKey(it))}”`;
  return `The binding${key} to “${it.destination}” ${it.reason}.`;
}

/**
 * @param {Explanation} explanation
 * @param {string} name
 * @param {TriedBinding[]} passed The bindings on the way there that the message does not follow.
 */
function expectation({ expected, queues }, name, [nearest]) {
  if (!expected?.exists) return notice("bad", `There is no queue “${name}”.`);
  if (expected.is_reached) {
    const queue = queues.find((it) => it.name === name);
    const tone = queue && mayRefuse(queue) ? "info" : "good";
    return queue?.overflow !== "refuses" && notice(tone, h("b", "", `It reaches “${name}”.`));
  }
  const cause = nearest
    ? whyNot(nearest)
    : "No binding leads there from the exchanges that it passes.";
  return notice("bad", h("b", "", `It does not reach “${name}”. `), cause);
}

/** @param {ReachedQueue[]} queues */
const named = (queues) =>
  queues.length === 1 ? `“${queues[0]?.name}”` : `${count(queues.length)} queues`;

/** @param {ReachedQueue} queue */
const mayRefuse = ({ overflow, room }) => (overflow ?? room?.overflow) === "refuses";

/** @param {ReachedQueue[]} queues */
function littleRoom(queues) {
  const tight = queues.flatMap(({ name, room }) => (room ? [{ name, ...room }] : []));
  tight.sort((one, other) => one.bytes - other.bytes);
  return tight.slice(0, MAX_TIGHT).map(({ name, bytes, overflow }) => {
    const deed = overflow === "refuses" ? "refuses" : "pushes out its oldest messages for";
    return notice("warn", `“${name}” ${deed} a body over ${plural(bytes, "byte")}.`);
  });
}

/** @param {Explanation} explanation */
function arrival({ queues, queue_count }) {
  const refusing = queues.filter((it) => it.overflow === "refuses");
  const dropping = queues.filter((it) => it.overflow === "drops_oldest");
  const unread = queues.filter((it) => it.consumers === 0 && it.overflow !== "refuses");
  const taking = queue_count - refusing.length;
  const waits =
    unread.length > 0 && ` It would wait in ${named(unread)}, where no consumer is reading.`;
  return [
    refusing.length > 0 &&
      notice(
        "bad",
        h("b", "", "It would be refused. "),
        `There is no room in ${named(refusing)}, and its publisher would be told so.`,
      ),
    taking > 0 &&
      notice(
        queues.some(mayRefuse) ? "info" : "good",
        h("b", "", `It reaches ${plural(taking, refusing.length > 0 ? "other queue" : "queue")}.`),
        waits,
      ),
    dropping.length > 0 &&
      notice(
        "warn",
        `There is no room in ${named(dropping)}, so it would push out the oldest message there.`,
      ),
    littleRoom(queues),
  ];
}

/**
 * Why the way ends at `hop`, if it does.
 * @param {Hop} hop
 * @param {Explanation} explanation
 */
function deadEnd({ exchange, type, bindings, binding_count, alternate }, { hops, routing_key }) {
  const has = (/** @type {string} */ wanted) => bindings.some((it) => it.verdict === wanted);
  if (exchange === "") return `There is no queue “${routing_key}”. `;
  if (has("followed")) return null;
  const isAstray = alternate !== null && !hops.some((hop) => hop.exchange === alternate);
  const further = isAstray ? `Its alternate exchange “${alternate}” is not there. ` : "";
  if (binding_count === 0) return `Nothing is bound to “${exchange}”. ${further}`;
  if (has("withheld"))
    return `A binding of “${exchange}” matches, but the topic permissions of whoever made it keep the message out. ${further}`;
  if (has("deselected"))
    return `A binding of “${exchange}” matches, but its selector turns the message away. ${further}`;
  return `No binding of “${exchange}” matches ${type === "headers" ? "these headers" : `“${routing_key}”`}. ${further}`;
}
