// Definitions, out to a file and in from one.

/**
 * @import { ImportReport } from "../../types.js"
 * @import { Page } from "../../view.js"
 */
import { account, loadVhosts } from "../../account.js";
import { request, send, url } from "../../api.js";
import { h, patch } from "../../dom.js";
import { count, listed } from "../../format.js";
import { ask } from "../../ui/dialog.js";
import { form } from "../../ui/form.js";
import { card, notice } from "../../ui/parts.js";

/** So many definitions of one kind of change are named. */
const MAX_NAMED = 100;

/** @param {string} [vhost] */
const pathOf = (vhost) => (vhost ? ["definitions", vhost] : ["definitions"]);

/** @type {Page} */
export function definitionsTab() {
  /** @type {(string | [string, string])[]} */
  const options = [["", "The whole broker"], ...account.vhosts];
  const outcome = h("div", { class: "stack", role: "status" });

  const source = {
    name: "source",
    label: "From",
    options,
    hint: "Everything but messages. The whole broker's file has the users' password hashes.",
  };
  const download = form([source], h("button", "button primary", "Download"), async (values) => {
    const file = await (await request(url(pathOf(values.source)))).blob();
    const link = h("a", { href: URL.createObjectURL(file), download: "definitions.json" });
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href));
  });

  const fields = [
    {
      name: "file",
      label: "File",
      type: "file",
      required: true,
      hint: "An export of FerryMQ or RabbitMQ.",
    },
    { name: "into", label: "Into", options },
  ];
  const upload = form(fields, h("button", "button primary", "Import"), async ({ into }) => {
    const file = new FormData(upload).get("file");
    if (!(file instanceof File)) return;
    patch(outcome);
    /** @type {ImportReport} */
    const plan = await send("POST", pathOf(into), file, { dry_run: true });
    if (plan.first_added.length + plan.replaced.length === 0) {
      return patch(outcome, notice("info", `“${file.name}” would change nothing.`), warnings(plan));
    }
    const question = { title: `Import “${file.name}”?`, action: "Import", isDestructive: true };
    ask({ ...question, text: describe(plan) }, async () => {
      /** @type {ImportReport} */
      const report = await send("POST", pathOf(into), file, { report: true });
      patch(outcome, notice("good", `“${file.name}” is imported.`), warnings(report));
      await loadVhosts();
    });
  });
  return [
    h("div", "columns", card("Export", null, download), card("Import", null, upload)),
    outcome,
  ];
}

/** @param {ImportReport} report */
const warnings = (report) => report.warnings.map((it) => notice("warn", it));

/** @param {ImportReport} plan */
function describe({ added, first_added, replaced, changed_passwords: users, warnings }) {
  const singular = (/** @type {string} */ list) => list.replace(/ies$/, "y").replace(/s$/, "");
  const kinds = Object.entries(added).map(
    ([list, it]) => `${count(it)} ${(it === 1 ? singular(list) : list).replace("_", " ")}`,
  );
  const total = Object.values(added).reduce((sum, it) => sum + it, 0);
  const isOwn = users.includes(account.name);
  return h(
    "div",
    "stack",
    isOwn && notice("warn", "It changes your own password, and so logs you out."),
    part(
      "It changes the password of",
      users.map((it) => `user '${it}'`),
    ),
    part("It replaces", replaced),
    part(`It adds ${listed(kinds)}`, first_added, total),
    part("Warnings", warnings),
    h("p", "", "Nothing is deleted."),
  );
}

/**
 * @param {string} title
 * @param {string[]} items
 */
function part(title, items, total = items.length) {
  const shown = items.slice(0, MAX_NAMED);
  const more = total > shown.length && `and ${count(total - shown.length)} more`;
  const list = h(
    "ul",
    { class: "changes", tabindex: 0 },
    [...shown, more].map((it) => it && h("li", "", it)),
  );
  return total > 0 && h("section", { "aria-label": title }, h("h3", "", title), list);
}
