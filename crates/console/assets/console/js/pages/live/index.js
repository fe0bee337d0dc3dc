// Where is my message? Those that pass, of every protocol, and none is taken from anyone.

/**
 * @import { Access } from "../../types.js"
 * @import { Page } from "../../view.js"
 * @typedef {object} Capture
 * @property {Recording} recording
 * @property {Recording | null} held What has come since the pause began.
 * @property {Tally} tally
 */
import { usualVhost } from "../../account.js";
import { h, patch } from "../../dom.js";
import { count, plural, rate } from "../../format.js";
import { newMemory } from "../../memory.js";
import { form, namesOf, searchBox, vhostPicker } from "../../ui/form.js";
import { SHOWN_BYTES } from "../../ui/message.js";
import {
  badge,
  button,
  card,
  code,
  empty,
  heading,
  iconButton,
  muted,
  notice,
} from "../../ui/parts.js";
import { sleep } from "../../view.js";
import { MAX_ROWS, feed, openEntry } from "./feed.js";
import { hintOfAccess, hintOfPattern } from "./hints.js";
import { plot } from "./plot.js";
import { Entry, Recording } from "./recording.js";
import { watch } from "./stream.js";
import { topicTree } from "./tree.js";

/** In milliseconds: the least pause between two drawings, and what a rate is taken over. */
const [FRAME, RATE_SPAN] = [200, 3000];

/** Counts what passes, whether it is shown or missed. */
class Tally {
  seen = 0;
  missed = 0;
  /** @type {{ time: number, seen: number, missed: number }[]} */
  #recent = [];

  /**
   * @param {number} seen
   * @param {number} missed
   */
  add(seen, missed) {
    const time = performance.now();
    [this.seen, this.missed] = [this.seen + seen, this.missed + missed];
    this.#recent.push({ time, seen: this.seen, missed: this.missed });
    while (time - (this.#recent[1]?.time ?? time) > RATE_SPAN) this.#recent.shift();
  }

  /** Per second, of late. */
  rates() {
    const { time = 0, seen = 0, missed = 0 } = this.#recent[0] ?? {};
    const seconds = Math.max(1, (performance.now() - time) / 1000);
    return {
      shown: (this.seen - seen) / seconds,
      all: (this.seen - seen + this.missed - missed) / seconds,
    };
  }
}

/** @type {Map<string, Capture>} The one that was last left while paused, by what it watches. */
const paused = newMemory();

/** @type {Page} */
export function livePage(view) {
  const { vhost = usualVhost(), exchange, key = "#" } = view.query;
  const watched = JSON.stringify([vhost, exchange || "", key]);
  const resumed = paused.get(watched);
  paused.delete(watched);
  let { recording, held, tally } = resumed ?? {
    recording: new Recording(),
    held: null,
    tally: new Tally(),
  };
  view.signal.addEventListener("abort", () => {
    if (!held) return;
    paused.clear();
    paused.set(watched, { recording, held, tally });
  });
  /** Why the list lacks some messages. */
  let gap =
    resumed && "Nothing was watched while you were on another page, so a last value may be old.";
  /** @type {string | undefined} */
  let accessHint;
  /** @type {"opening" | "watching" | "lost" | Error} */
  let state = "opening";
  let isStale = true;

  /** @param {Record<string, string>} changes */
  function change(changes = {}) {
    view.remember(changes);
    draw();
  }

  function togglePause() {
    if (held) recording.append(held);
    if (held?.forgotten)
      gap = `The list lacks the first ${plural(held.forgotten, "message")} that came during the pause.`;
    held = held ? null : new Recording();
    draw();
  }

  function clear() {
    [recording, tally, held] = [new Recording(), new Tally(), held && new Recording()];
    gap = undefined;
    draw();
  }

  const [status, controls, warning, scope] = [
    h("span", "chips"),
    h("div", "actions"),
    h("div", "stack"),
    h("div", "actions"),
  ];
  const [messages, chart] = [feed(vhost), plot((field) => change({ plot: field }))];
  const [tree, treeRemark] = [topicTree((topic) => change({ topic })), muted("")];

  function drawStatus() {
    const { shown, all } = tally.rates();
    const mode = held ? badge("Paused", "warn") : h("span", "badge good beating", "Watching");
    const waiting = held && `, ${count(held.entries.length + held.forgotten)} waiting`;
    const missed = tally.missed > 0 && `, ${count(tally.missed)} not sampled`;
    if (state === "watching")
      patch(
        status,
        mode,
        h("span", "", `${rate(all)} · ${plural(tally.seen, "message")} seen`, missed, waiting),
      );
    else
      patch(
        status,
        state instanceof Error
          ? badge("Stopped", "bad")
          : badge(state === "lost" ? "Reconnecting" : "Connecting", "warn"),
      );
    patch(
      controls,
      button(held ? "Resume" : "Pause", togglePause, held ? "play" : "pause"),
      button("Clear", clear, "trash"),
    );
    const share = `about 1 message in ${count(Math.max(2, Math.round(all / Math.max(1, shown))))}`;
    const sampling = [
      h("b", "", "Sampling. "),
      `${rate(all)} is too fast to show, so you see ${share}. Narrow the pattern to see them all.`,
    ];
    patch(
      warning,
      state instanceof Error
        ? notice("bad", state.message)
        : all > shown && notice("warn", sampling),
      [hintOfPattern(key), accessHint, gap].map((it) => it && notice("info", it)),
    );
    const doubts = [
      tally.missed > 0 && "Not every message was sampled, so a last value may be old.",
      recording.hasForgottenTopics && "The topics that were longest silent are left out.",
    ];
    patch(treeRemark, doubts.filter(Boolean).join(" "));
  }

  function draw() {
    isStale = false;
    drawStatus();
    const [text, branch] = [(view.query.q ?? "").toLowerCase(), view.query.topic ?? ""];
    const isInBranch = (/** @type {string} */ topic) =>
      !branch || topic === branch || topic.startsWith(`${branch}/`);
    const entries = recording.entries.filter(
      (it) => isInBranch(it.message.topic) && it.mentions(text),
    );
    const last = recording.topics.get(branch)?.last;
    const advice = [
      "Publish one by any protocol, such as ",
      code("mosquitto_pub -t sensor/hall/temperature -m 21.5"),
    ];
    const none =
      recording.entries.length > 0
        ? empty(
            "search",
            "Nothing matches",
            "No recent message passes the filter.",
            last && button("Open its last message", () => openEntry(vhost, last)),
          )
        : empty("live", "Waiting for messages", advice);
    const stopped = empty(
      "live",
      "Nothing is being watched",
      "Pick an exchange that you may read, and press Watch.",
    );
    messages.show(entries, state instanceof Error ? stopped : none);
    chart.show(entries, view.query.plot);
    tree.show(
      [...recording.topics].filter(([, it]) => it.last.mentions(text)),
      branch,
    );
    const chosen = branch && [
      h("code", "chip", branch),
      iconButton("close", "Show every topic", () => change({ topic: "" })),
    ];
    patch(
      scope,
      entries.length > MAX_ROWS && muted(`The newest ${MAX_ROWS} of ${count(entries.length)}`),
      chosen,
    );
  }

  /** However fast messages come, drawing takes no more than a fifth of the time. */
  async function animate() {
    while (!view.signal.aborted) {
      const start = performance.now();
      if (!document.hidden) (isStale && !messages.isAimedAt() ? draw : drawStatus)();
      await sleep(Math.max(FRAME, 4 * (performance.now() - start)), view.signal);
    }
  }

  animate();
  view.poll(async () => {
    /** @type {Access} */
    const { vhosts } = await view.get(["whoami", "access"]);
    accessHint = hintOfAccess(vhosts.find((it) => it.name === vhost));
  }, 10_000);
  watch(vhost, { exchange, key, truncate: SHOWN_BYTES }, view.signal, {
    hear(seen, missed) {
      tally.add(seen.length, missed);
      (held ?? recording).add(seen.map((it) => new Entry(it)));
      isStale ||= seen.length > 0 && !held;
    },
    change(next) {
      state = next;
      tally.add(0, 0);
      draw();
    },
  });

  const fields = [
    {
      name: "key",
      label: "Topic pattern",
      value: key,
      isName: true,
      placeholder: "sensor/+/temperature or order.#",
    },
    {
      name: "exchange",
      label: "Exchange",
      value: exchange,
      isName: true,
      placeholder: "All exchanges",
      suggest: namesOf("exchanges", vhost),
    },
  ];
  const buttons = [
    vhostPicker(view, false),
    h("button", { class: "button primary", id: "watch" }, "Watch"),
  ];
  const question = form(fields, buttons, (values) => view.revisit({ ...values, topic: "" }));
  question.classList.add("inline");
  const filter = searchBox("Filter by any text", view.query.q ?? "", (q) => change({ q }));
  const stream = h(
    "div",
    "stream",
    chart.element,
    card("Messages", [scope, filter], messages.element),
  );
  return [
    heading("Live", status, controls),
    h("div", "card", question),
    warning,
    h("div", "live", card("Topics", treeRemark, tree.element), stream),
  ];
}
