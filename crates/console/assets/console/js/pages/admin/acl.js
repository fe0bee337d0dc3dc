// The rules of Mosquitto's acl_file, and a test of them.

/**
 * @import { AclAnswer, AclRule, Realm } from "../../types.js"
 * @import { Column } from "../../ui/list.js"
 * @import { Page, View } from "../../view.js"
 */
import { h, patch } from "../../dom.js";
import { plural } from "../../format.js";
import { form } from "../../ui/form.js";
import { pagedList, table } from "../../ui/list.js";
import { badge, card, code, empty, muted, notice } from "../../ui/parts.js";
import { href } from "../../view.js";

/** @type {Record<string, string>} */
const SECTIONS = { anonymous: "anonymous clients", pattern: "every client" };

/** @type {Column<AclRule>[]} */
const RULES = [
  { title: "Line", class: "minor", cell: (it) => muted(String(it.line)) },
  {
    title: "For",
    cell: (it) => (it.user ? h("b", "", it.user) : muted(SECTIONS[it.section] ?? "")),
  },
  { title: "Access", cell: (it) => badge(it.access, it.access === "deny" ? "bad" : "good") },
  { title: "Topic", class: "wide", cell: (it) => code(it.topic) },
];

/** @param {Realm} realm */
const titleOf = (realm) => realm.name || "All";

/** @type {Page} */
export function aclTab(view) {
  const body = h("div", "stack");
  const files = h("div", "stacked");
  view.poll(async () => {
    /** @type {Realm[]} */
    const realms = await view.get(["acl"]);
    const realm = realms.find((it) => it.name === view.query.realm) ?? realms[0];
    if (!realm) {
      const text =
        "They come from the acl_file of a mosquitto.conf. This broker has other settings.";
      return patch(body, card("Access rules", null, empty("shield", "No access rules", text)));
    }
    patch(files, fileTable(view, realms, realm));
    if (!files.isConnected)
      body.replaceChildren(
        card("Files", null, files),
        testCard(view, realm),
        rulesCard(view, realm),
      );
  }, 5000);
  return body;
}

/**
 * @param {View} view
 * @param {Realm[]} realms
 * @param {Realm} shown
 */
function fileTable(view, realms, shown) {
  /** @type {(path: string | null, size: string, otherwise: string) => ReturnType<typeof muted>[]} */
  const file = (path, size, otherwise) => (path ? [code(path), muted(size)] : [muted(otherwise)]);
  /** @param {Realm} it */
  const link = (it) => h("a", { href: href(view.path, { realm: it.name }) }, titleOf(it));
  return table(
    [
      { title: "Listener", cell: (it) => (it === shown ? h("b", "", titleOf(it)) : link(it)) },
      { title: "Anonymous", cell: (it) => (it.allow_anonymous ? "allowed" : "refused") },
      {
        title: "Passwords",
        cell: (it) => file(it.password_file, plural(it.users, "user"), "none"),
      },
      {
        title: "Rules",
        class: "wide",
        cell: (it) => file(it.acl_file, plural(it.rules, "rule"), "none, so every topic is open"),
      },
    ],
    realms,
  );
}

/**
 * @param {View} view
 * @param {Realm} realm
 */
function testCard(view, realm) {
  const answers = h("div", { class: "stack", role: "status" });
  /** @type {(verb: string, answer: AclAnswer) => HTMLElement} */
  const say = (verb, { allowed, reason }) =>
    notice(allowed ? "good" : "bad", `It may ${allowed ? "" : "not "}${verb}: ${reason}.`);
  const fields = [
    { name: "user", label: "User", placeholder: "anonymous" },
    { name: "client_id", label: "Client id" },
    { name: "topic", label: "Topic", placeholder: "home/hall/light", required: true },
  ];
  const test = form(fields, h("button", "button primary", "Test"), async (asked) => {
    answers.replaceChildren();
    /** @type {{ read: AclAnswer, write: AclAnswer }} */
    const { read, write } = await view.get(["acl", "check"], { ...asked, realm: realm.name });
    answers.replaceChildren(say("read", read), say("write", write));
  });
  test.classList.add("inline");
  return card("Test a client", null, h("div", "padded stack", test, answers));
}

/**
 * @param {View} view
 * @param {Realm} realm
 */
function rulesCard(view, realm) {
  const [search, rules] = pagedList(view, {
    path: ["acl", "rules"],
    query: { realm: realm.name },
    columns: RULES,
    isStacked: true,
    search: "Search rules",
    none: () => empty("shield", "No rules", "Edit the acl_file, and send the broker SIGHUP."),
  });
  return card("Rules", search, rules);
}
