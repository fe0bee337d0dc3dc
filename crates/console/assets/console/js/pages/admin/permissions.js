// Permissions and topic permissions.

/**
 * @import { Grant, TopicGrant } from "../../types.js"
 * @import { Field } from "../../ui/form.js"
 * @import { Column } from "../../ui/list.js"
 * @import { Page, View } from "../../view.js"
 */
import { account, usualVhost } from "../../account.js";
import { find } from "../../api.js";
import { h } from "../../dom.js";
import { listed } from "../../format.js";
import { ask } from "../../ui/dialog.js";
import { namesOf } from "../../ui/form.js";
import { pagedList } from "../../ui/list.js";
import { button, card, code, empty, muted } from "../../ui/parts.js";
import { rowTools, save } from "./changes.js";

/** @type {Column<Grant | TopicGrant>[]} */
const HOLDER = [
  { title: "User", sort: "user", cell: (it) => h("b", "", it.user) },
  { title: "Virtual host", sort: "vhost", cell: (it) => it.vhost },
];

/** @param {string} text */
const pattern = (text) => (text ? code(text) : muted("nothing"));

/** @type {Page} */
export function permissionsTab(view) {
  /** @param {Grant} it */
  const tools = (it) =>
    rowTools(view, {
      path: ["permissions", it.vhost, it.user],
      what: `the permissions of “${it.user}” in “${it.vhost}”`,
      consequence: "Their connections to that virtual host are closed.",
      edit: () => editGrant(view, it),
    });
  /** @param {TopicGrant} it */
  const topicTools = (it) =>
    rowTools(view, {
      path: ["topic-permissions", it.vhost, it.user, it.exchange],
      what: `the topic permissions of “${it.user}” on “${it.exchange}”`,
      consequence: "They may then use every key on that exchange.",
      edit: () => editTopicGrant(view, it),
    });
  /** @type {Column<Grant | TopicGrant>[]} */
  const rights = [
    { title: "Write", cell: (it) => pattern(it.write) },
    { title: "Read", class: "wide", cell: (it) => pattern(it.read) },
  ];
  /** @type {Column<Grant>[]} */
  const columns = [
    ...HOLDER,
    { title: "Configure", cell: (it) => pattern(it.configure) },
    ...rights,
    { title: "", class: "tools", cell: tools },
  ];
  /** @type {Column<TopicGrant>[]} */
  const topicColumns = [
    ...HOLDER,
    { title: "Exchange", cell: (it) => it.exchange },
    ...rights,
    { title: "", class: "tools", cell: topicTools },
  ];
  const [search, grants] = pagedList(view, {
    path: ["permissions"],
    columns,
    isStacked: true,
    search: "Search users",
    none: () =>
      empty("shield", "No permissions", "Nobody can connect until you grant them a virtual host."),
  });
  const [topicSearch, topicGrants] = pagedList(view, {
    path: ["topic-permissions"],
    columns: topicColumns,
    key: "topic-",
    isStacked: true,
    search: "Search users",
    none: () =>
      empty(
        "route",
        "No topic permissions",
        "Add some to keep a user to certain keys of a topic exchange.",
      ),
  });
  return [
    card(
      "Permissions",
      [search, button("Grant", () => editGrant(view), "plus", "primary")],
      grants,
    ),
    card(
      "Topic permissions",
      [topicSearch, button("Restrict topics", () => editTopicGrant(view), "plus")],
      topicGrants,
    ),
  ];
}

/**
 * @param {Grant | TopicGrant} [grant]
 * @returns {Field[]}
 */
function holderFields(grant) {
  return [
    {
      name: "user",
      label: "User",
      value: grant?.user,
      required: true,
      readonly: Boolean(grant),
      suggest: namesOf("users"),
      isName: true,
      isHalf: true,
    },
    {
      name: "vhost",
      label: "Virtual host",
      value: grant?.vhost ?? usualVhost(),
      options: grant ? [grant.vhost] : account.vhosts,
      isHalf: true,
    },
  ];
}

/**
 * @param {View} view
 * @param {Grant} [grant]
 */
function editGrant(view, grant) {
  const text =
    "Each is a regular expression for the names of queues and exchanges. An empty one allows nothing.";
  const fields = [
    ...holderFields(grant),
    { name: "configure", label: "Configure", value: grant?.configure ?? ".*" },
    { name: "write", label: "Write", value: grant?.write ?? ".*" },
    { name: "read", label: "Read", value: grant?.read ?? ".*" },
  ];
  ask(
    { title: "Set permissions", text, action: "Save", fields },
    async ({ vhost = "", user = "", ...rights }, confirm) => {
      const path = ["permissions", vhost, user];
      /** @type {Grant | null} */
      const other = grant ? null : await find(path);
      if (other) confirm(replacing(`“${user}” has permissions in “${vhost}”`, other), "Replace");
      await save(view, path, rights);
    },
  );
}

/**
 * @param {View} view
 * @param {TopicGrant} [grant]
 */
function editTopicGrant(view, grant) {
  const text =
    "Each is a regular expression for keys, in which {username}, {client_id} and {vhost} stand for those names.";
  const fields = [
    ...holderFields(grant),
    {
      name: "exchange",
      label: "Exchange",
      value: grant?.exchange ?? "amq.topic",
      required: true,
      readonly: Boolean(grant),
      isName: true,
    },
    { name: "write", label: "Write", value: grant?.write ?? ".*" },
    { name: "read", label: "Read", value: grant?.read ?? ".*" },
  ];
  ask(
    { title: "Set topic permissions", text, action: "Save", fields },
    async ({ vhost = "", user = "", ...rights }, confirm) => {
      const path = ["topic-permissions", vhost, user];
      /** @type {TopicGrant[] | null} */
      const others = grant ? null : await find(path);
      const other = others?.find((it) => it.exchange === rights.exchange);
      if (other)
        confirm(
          replacing(`“${user}” has topic permissions on “${other.exchange}”`, other),
          "Replace",
        );
      await save(view, path, rights);
    },
  );
}

/**
 * @param {string} start
 * @param {{ configure?: string, write: string, read: string }} rights
 */
function replacing(start, { configure, write, read }) {
  const given = Object.entries({ configure, write, read }).filter(([, it]) => it !== undefined);
  const rights = given.map(([right, it]) => `${right} ${it ? `“${it}”` : "nothing"}`);
  return `${start} already: ${listed(rights)}. Replace them?`;
}
