// Users.

/**
 * @import { User } from "../../types.js"
 * @import { Column } from "../../ui/list.js"
 * @import { Page, View } from "../../view.js"
 */
import { h } from "../../dom.js";
import { ask } from "../../ui/dialog.js";
import { pagedList } from "../../ui/list.js";
import { badge, button, empty, muted } from "../../ui/parts.js";
import { href } from "../../view.js";
import { rowTools, save } from "./changes.js";

/** @type {Page} */
export function usersTab(view) {
  const consequence = "Their permissions go too, and their connections are closed.";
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
          it.tags.map((tag) => badge(tag, "info")),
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
          consequence,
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
    { name: "name", label: "Name", value: user?.name, required: true, readonly: Boolean(user) },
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
    async ({ name = "", password, tags }) => {
      // The API would take it for an edit, and replace the password of whoever has that name.
      if (!user && (await view.get(["users", name]).catch(() => null)))
        throw new Error(`There is a user “${name}” already.`);
      // A PUT of the whole user with no password would clear it.
      if (password) await save(view, ["users", name], { password, tags });
      else await save(view, ["users", name, "tags"], { tags });
    },
  );
}
