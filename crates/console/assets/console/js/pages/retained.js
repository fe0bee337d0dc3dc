// Retained messages: their list, and the page of one.

/**
 * @import { Retained } from "../types.js"
 * @import { Column } from "../ui/list.js"
 * @import { Page } from "../view.js"
 */
import { usualVhost } from "../account.js";
import { h, patch } from "../dom.js";
import { bytes, moment } from "../format.js";
import { vhostPicker } from "../ui/form.js";
import { link } from "../ui/links.js";
import { pagedList } from "../ui/list.js";
import { messageDetails, preview } from "../ui/message.js";
import { badge, button, code, empty, heading, linkButton, muted } from "../ui/parts.js";
import { href } from "../view.js";
import { remove } from "./removal.js";

const PREVIEW_BYTES = 200;

/** @type {Page} */
export function retainedListPage(view) {
  const vhost = view.query.vhost ?? usualVhost();
  /** @type {Column<Retained>[]} */
  const columns = [
    {
      title: "Topic",
      class: "wide",
      sort: "name",
      cell: (it) => link(it.topic, "retained", vhost, it.topic),
    },
    { title: "Body", class: "wide clipped", cell: (it) => h("span", "preview", preview(it)) },
    { title: "QoS", class: "minor", cell: (it) => badge(`QoS ${it.qos}`) },
    {
      title: "Size",
      class: "number minor",
      sort: "payload_bytes",
      cell: (it) => bytes(it.payload_bytes),
    },
    {
      title: "Published",
      class: "number minor",
      sort: "published_at",
      cell: (it) => muted(moment(it.published_at)),
    },
  ];
  const list = pagedList(view, {
    path: ["mqtt", "retained", vhost],
    query: { truncate: PREVIEW_BYTES },
    columns,
    search: "Search topics",
    tools: vhostPicker(view, false),
    none: () =>
      empty("pin", "Nothing is retained", [
        "Publish with the retain flag: ",
        code("mosquitto_pub -r -t door -m open"),
      ]),
  });
  return [
    heading(
      "Retained messages",
      "The last value of a topic, which each new subscriber gets at once.",
    ),
    h("div", "card", list),
  ];
}

/** @type {Page} */
export function retainedPage(view) {
  const [, vhost = "", topic = ""] = view.path;
  const path = ["mqtt", "retained", vhost, topic];
  const details = h("div", "card padded");
  let known = "";
  view.poll(async () => {
    /** @type {Retained} */
    const it = await view.get(path);
    if (known === (known = JSON.stringify(it))) return;
    patch(details);
    details.append(
      messageDetails(vhost, it, [["Expires", it.expires_at && moment(it.expires_at)]]),
    );
  });

  const clear = () =>
    remove({
      action: "Clear",
      what: `“${topic}”`,
      consequence: "New subscribers will no longer get this message. Present ones are not told.",
      path,
      done: "The retained message is cleared.",
      list: "retained",
    });
  const actions = [
    linkButton("Watch", href(["live"], { vhost, key: topic }), "live"),
    button("Clear", clear, "trash", "danger"),
  ];
  return [heading(topic, `Retained message in virtual host ${vhost}`, actions), details];
}
