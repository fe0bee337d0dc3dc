// Users.

/**
 * @import { User } from "../../types.js"
 * @import { Confirm } from "../../ui/form.js"
 * @import { Column } from "../../ui/list.js"
 * @import { Page, View } from "../../view.js"
 */
import { account } from "../../account.js";
import { find } from "../../api.js";
import { h } from "../../dom.js";
import { listed } from "../../format.js";
import { ask } from "../../ui/dialog.js";
import { pagedList } from "../../ui/list.js";
import { badge, button, empty, muted } from "../../ui/parts.js";
import { href } from "../../view.js";
import { rowTools, save } from "./changes.js";

const TAGS = ["management", "policymaker", "monitoring", "administrator", "impersonator"];

/** @type {Page} */
export function usersTab(view) {
  /** @param {User} it */
  const consequence = (it) =>
    it.name === account.name
      ? "This is you. Your permissions go too, your connections are closed, and you are logged out."
      : "Their permissions go too, and their connections are closed.";
  /** @type {Column<User>[]} */
  const columns = [
    { title: "Name", sort: "name", cell: (it) => h("b", "", it.name) },
    {
      title: "Tags",
      class: "wide",
      cell: (it) =>
        h(
          "span",
          "chips",
          it.tags.map((tag) => badge(tag, TAGS.includes(tag) ? "info" : "")),
        ),
    },
    {
      title: "Logs in by",
      class: "minor",
      cell: (it) => muted(it.password_hash ? "password" : "certificate only"),
    },
    {
      title: "",
      class: "minor",
      cell: (it) =>
        h(
          "a",
          { href: href(["admin", "permissions"], { q: it.name, "topic-q": it.name }) },
          "Permissions",
        ),
    },
    {
      title: "",
      class: "tools",
      cell: (it) =>
        rowTools(view, {
          path: ["users", it.name],
          what: `user “${it.name}”`,
          consequence: consequence(it),
          edit: () => edit(view, it),
        }),
    },
  ];
  const tools = button("Add a user", () => edit(view), "plus", "primary");
  const none = () => empty("shield", "No users", "Add one, and then give them permissions.");
  return h(
    "div",
    "card",
    pagedList(view, { path: ["users"], columns, search: "Search users", tools, none }),
  );
}

/**
 * @param {View} view
 * @param {User} [user]
 */
function edit(view, user) {
  const fields = [
    {
      name: "name",
      label: "Name",
      value: user?.name,
      required: true,
      readonly: Boolean(user),
      isName: true,
    },
    {
      name: "password",
      label: "Password",
      type: "password",
      autocomplete: "new-password",
      required: !user,
      placeholder: user && "Unchanged",
    },
    {
      name: "tags",
      label: "Tags",
      value: user?.tags.join(", "),
      hint: "For this console: management, policymaker, monitoring or administrator. A client needs none.",
    },
  ];
  ask(
    { title: user ? "Edit a user" : "Add a user", action: "Save", fields },
    async ({ name = "", password, tags: typed = "" }, confirm) => {
      // The API would take it for an edit, and replace the password of whoever has that name.
      if (!user && (await find(["users", name])))
        throw new Error(`There is a user “${name}” already.`);
      const tags = readTags(typed, user, confirm);
      // A PUT of the whole user with no password would clear it.
      if (password) await save(view, ["users", name], { password, tags });
      else await save(view, ["users", name, "tags"], { tags });
    },
  );
}

/**
 * @param {string} typed
 * @param {User | undefined} user As they are now.
 * @param {Confirm} confirm
 */
function readTags(typed, user, confirm) {
  const tags = typed
    .split(/[\s,;]+/)
    .filter(Boolean)
    .map((it) => TAGS.find((known) => known === it.toLowerCase()) ?? it);
  for (const tag of tags.filter((it) => !TAGS.includes(it) && !user?.tags.includes(it))) {
    const meant = TAGS.find((it) => it.startsWith(tag.toLowerCase().slice(0, 3)));
    const advice = meant ? `Did you mean “${meant}”?` : `Those that do are ${listed(TAGS)}.`;
    confirm(`The tag “${tag}” allows nothing. ${advice}`, "Save anyway");
  }
  if (
    user?.name === account.name &&
    user.tags.includes("administrator") &&
    !tags.includes("administrator")
  )
    confirm("This is you. Without the tag administrator you cannot take this back.", "Save anyway");
  return tags;
}
