// Administration. Its tabs are those that the user's tags allow.

/** @import { Page } from "../../view.js" */
import { hasTag } from "../../account.js";
import { h } from "../../dom.js";
import { empty, heading } from "../../ui/parts.js";
import { lastHref } from "../../view.js";
import { aclTab } from "./acl.js";
import { definitionsTab } from "./definitions.js";
import { permissionsTab } from "./permissions.js";
import { policiesTab } from "./policies.js";
import { usersTab } from "./users.js";
import { vhostsTab } from "./vhosts.js";

const TABS = [
  { path: "users", title: "Users", page: usersTab },
  { path: "permissions", title: "Permissions", page: permissionsTab },
  { path: "acl", title: "Access rules", page: aclTab },
  { path: "vhosts", title: "Virtual hosts", page: vhostsTab, isForAll: true },
  { path: "policies", title: "Policies", page: policiesTab, isForAll: true },
  { path: "definitions", title: "Definitions", page: definitionsTab },
];

/** @type {Page} */
export function adminPage(view) {
  const allowed = TABS.filter((it) => it.isForAll || hasTag("administrator"));
  const current = allowed.find((it) => it.path === (view.path[1] || allowed[0]?.path));
  const links = allowed.map((it) =>
    h(
      "a",
      { href: lastHref(["admin", it.path]), "aria-current": it === current && "page" },
      it.title,
    ),
  );
  const content =
    current?.page(view) ??
    empty("shield", "There is no such page for you", "Pick one of the tabs above.");
  const tabs = h("nav", { class: "tabs", "aria-label": "Admin" }, links);
  return [
    heading("Admin", "Who may do what, and the rules that queues follow."),
    tabs,
    h("div", "stack", content),
  ];
}
