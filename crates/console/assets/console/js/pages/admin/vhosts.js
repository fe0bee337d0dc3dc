// Virtual hosts.

/**
 * @import { Vhost } from "../../types.js"
 * @import { Column } from "../../ui/list.js"
 * @import { Page, View } from "../../view.js"
 */
import { hasTag, loadVhosts } from "../../account.js";
import { find } from "../../api.js";
import { h } from "../../dom.js";
import { plural, rate } from "../../format.js";
import { ask } from "../../ui/dialog.js";
import { figure, pagedList } from "../../ui/list.js";
import { badge, button, empty, muted } from "../../ui/parts.js";
import { href } from "../../view.js";
import { rowTools, save } from "./changes.js";

/** @type {Page} */
export function vhostsTab(view) {
  const mayChange = hasTag("administrator");
  /** @param {Vhost} it */
  const tools = (it) =>
    rowTools(view, {
      path: ["vhosts", it.name],
      what: `virtual host “${it.name}”`,
      consequence: `All its queues, exchanges and permissions go for good, with ${plural(it.messages, "message")}. Its connections are closed.`,
      edit: () => edit(view, it),
    });
  /** @type {Column<Vhost>[]} */
  const columns = [
    {
      title: "Name",
      sort: "name",
      cell: (it) => h("a", { class: "name", href: href(["queues"], { vhost: it.name }) }, it.name),
    },
    { title: "Description", class: "wide minor", cell: (it) => muted(it.description) },
    { title: "Queue type", class: "minor", cell: (it) => badge(it.default_queue_type) },
    { title: "Backlog", class: "number", sort: "messages", cell: (it) => figure(it.messages) },
    {
      title: "In",
      class: "number minor",
      sort: "message_stats.publish_details.rate",
      cell: (it) => figure(it.message_stats.publish_details.rate, rate),
    },
    { title: "", class: "tools", cell: (it) => mayChange && tools(it) },
  ];
  const add = mayChange && button("Add a virtual host", () => edit(view), "plus", "primary");
  const none = () =>
    empty(
      "shield",
      "No virtual hosts",
      mayChange ? "Add one for clients to connect to." : "Ask an administrator for permissions.",
    );
  return h(
    "div",
    "card",
    pagedList(view, {
      path: ["vhosts"],
      columns,
      search: "Search virtual hosts",
      tools: add,
      none,
    }),
  );
}

/**
 * @param {View} view
 * @param {Vhost} [vhost]
 */
function edit(view, vhost) {
  const fields = [
    {
      name: "name",
      label: "Name",
      value: vhost?.name,
      required: true,
      readonly: Boolean(vhost),
      isName: true,
    },
    { name: "description", label: "Description", value: vhost?.description },
    {
      name: "default_queue_type",
      label: "Default queue type",
      value: vhost?.default_queue_type,
      options: ["classic", "quorum", "stream"],
    },
  ];
  const title = vhost ? "Edit a virtual host" : "Add a virtual host";
  ask({ title, action: "Save", fields }, async ({ name = "", ...metadata }, confirm) => {
    if (!vhost && (await find(["vhosts", name])))
      confirm(
        `There is a virtual host “${name}” already. Replace its description and its default queue type?`,
        "Replace",
      );
    await save(view, ["vhosts", name], metadata);
    await loadVhosts();
  });
}
