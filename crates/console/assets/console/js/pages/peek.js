// Looking into a queue without changing it, and sending its dead letters back.

/**
 * @import { Message, Queue } from "../types.js"
 * @import { Column } from "../ui/list.js"
 * @import { View } from "../view.js"
 * @typedef {{ message: Message, place: number }} Row `place` counts from the queue's head.
 */
import { ApiError, reasonOf, send } from "../api.js";
import { h, patch } from "../dom.js";
import { bytes, count, moment, plural, shortened } from "../format.js";
import { ask, openDialog } from "../ui/dialog.js";
import { queueLink } from "../ui/links.js";
import { pager, table } from "../ui/list.js";
import { SHOWN_BYTES, causeOf, deathsOf, messageDetails, preview } from "../ui/message.js";
import { badge, button, card, code, empty, iconButton, muted, notice, toast } from "../ui/parts.js";

const PAGE_SIZE = 10;

/**
 * @param {View} view
 * @param {string} vhost
 * @param {string} name
 */
export function peekCard(view, vhost, name) {
  const path = ["queues", vhost, name];
  const [body, tools] = [h("div", "", h("div", "loading")), h("div", "actions")];
  /** What the queue was like at the last look. Nothing is read again until that changes. */
  let [known, ready] = ["", 0];
  const page = () => Math.max(1, Math.floor(Number(view.query.page)) || 1);

  /**
   * @param {number} skip
   * @param {number} count
   * @returns {Promise<Message[]>}
   */
  const read = (skip, count) =>
    view.get([...path, "messages"], { skip, count, truncate: SHOWN_BYTES });

  /** @param {{ skip?: number, count?: number }} range */
  async function replay(range) {
    /** @type {{ replayed: number, left: number, reason: string | null }} */
    const { replayed, left, reason } = await send("POST", [...path, "replay"], range);
    view.refresh();
    if (replayed === 0 && reason) throw new Error(`Nothing was sent back: ${reason}`);
    const rest = left > 0 ? ` ${count(left)} stayed: ${reason}` : "";
    toast(`Sent ${plural(replayed, "message")} back.${rest}`, left > 0 ? "warn" : "good");
  }

  function replayAll() {
    const text = `Each dead letter in “${name}” leaves it, for the queue where it last died. One that would push a message out of a full queue stays.`;
    ask({ title: "Send all dead letters back?", text, action: "Send back" }, () => replay({}));
  }

  /** @param {Row} row */
  function replayOne({ message, place }) {
    const text = `It leaves “${name}”, for “${deathsOf(message)[0]?.queue}”.`;
    ask({ title: "Send this message back?", text, action: "Send back" }, async () => {
      // The API goes by place, and the queue may have moved while the question was open.
      if (JSON.stringify(await read(place, 1)) !== JSON.stringify([message])) {
        throw new Error("The queue has changed meanwhile. Close this, and pick the message again.");
      }
      await replay({ skip: place, count: 1 });
    });
  }

  /** @param {Row} row */
  function opener({ message, place }) {
    const open = () =>
      openDialog(`Message ${count(place + 1)}`, messageDetails(vhost, message), "drawer");
    return h("button", { type: "button", class: "preview", onclick: open }, preview(message));
  }

  /** @type {Column<Row>[]} */
  const usual = [
    { title: "#", class: "minor", cell: (it) => muted(count(it.place + 1)) },
    {
      title: "Key or topic",
      class: "minor",
      cell: ({ message }) => code(shortened(message.mqtt ? message.topic : message.routing_key)),
    },
    { title: "Body", class: "wide clipped", cell: opener },
  ];
  /** @type {Column<Row>[]} */
  const ofLiving = [
    { title: "Size", class: "number", cell: (it) => bytes(it.message.payload_bytes) },
    {
      title: "Published",
      class: "minor",
      cell: (it) => [
        muted(moment(it.message.published_at)),
        it.message.redelivered && badge("redelivered", "warn"),
      ],
    },
  ];
  /** @type {Column<Row>[]} */
  const ofDead = [
    {
      title: "Why it died",
      cell: (it) =>
        deathsOf(it.message)
          .slice(0, 1)
          .map((death) => badge(causeOf(death), "bad")),
    },
    {
      title: "Where",
      class: "minor",
      cell: (it) =>
        deathsOf(it.message)
          .slice(0, 1)
          .map((death) => queueLink(vhost, death.queue)),
    },
    {
      title: "",
      class: "tools",
      cell: (it) =>
        deathsOf(it.message).length > 0 && iconButton("undo", "Send back", () => replayOne(it)),
    },
  ];

  /** @param {number} to */
  function turn(to) {
    view.remember({ page: to > 1 ? String(to) : "" });
    return look();
  }

  /** @returns {Promise<void>} */
  async function look() {
    const skip = (page() - 1) * PAGE_SIZE;
    try {
      const rows = (await read(skip, PAGE_SIZE)).map((message, index) => ({
        message,
        place: skip + index,
      }));
      if (skip !== (page() - 1) * PAGE_SIZE) return;
      if (rows.length === 0 && skip > 0) return await turn(1);
      const hasDead = rows.some((it) => deathsOf(it.message).length > 0);
      const position = `${count(skip + 1)}–${count(skip + rows.length)} of ${count(Math.max(ready, skip + rows.length))}`;
      const paging = ready > PAGE_SIZE && pager(position, page(), skip + rows.length < ready, turn);
      const none = empty(
        "message",
        "No messages are waiting",
        "Publish one, and it shows here until a consumer takes it.",
      );
      patch(
        tools,
        muted("Looking changes nothing"),
        hasDead && button("Send all back", replayAll, "undo"),
      );
      patch(
        body,
        rows.length > 0
          ? [table([...usual, ...(hasDead ? ofDead : ofLiving)], rows), paging]
          : none,
      );
    } catch (error) {
      // A refusal would only be repeated.
      if (!(error instanceof ApiError && error.status === 401)) known = "";
      patch(body, h("div", "padded", notice("warn", reasonOf(error))));
    }
  }

  // A look at a deep page may take longer than the pause between two.
  let isLooking = false;
  return {
    element: card("Messages", tools, body),
    /** @param {Queue} queue */
    async follow({ messages_ready, message_stats: { publish, deliver_get } }) {
      const state = String([messages_ready, publish, deliver_get]);
      if (isLooking || state === known) return;
      [known, ready, isLooking] = [state, messages_ready, true];
      await look();
      isLooking = false;
    },
  };
}
