// Modal dialogs. The browser keeps the focus inside one, and Escape closes it.

/**
 * @import { Child } from "../dom.js"
 * @import { Confirm, Field, Values } from "./form.js"
 */
import { h } from "../dom.js";
import { form } from "./form.js";
import { button, iconButton } from "./parts.js";

/**
 * @param {string} title
 * @param {Child} content
 * @param {"drawer" | ""} kind
 */
export function openDialog(title, content, kind = "") {
  const dialog = h("dialog", { class: kind, "aria-label": title });
  dialog.onclose = () => dialog.remove();
  const close = iconButton("close", "Close", () => dialog.close());
  dialog.append(h("div", "sheet", h("header", "", h("h2", "", title), close), content));
  dialog.onclick = ({ target }) => {
    if (kind === "drawer" && target === dialog) dialog.close();
  };
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * @param {object} question
 * @param {string} question.title
 * @param {Child} [question.text]
 * @param {Field[]} [question.fields]
 * @param {string} question.action
 * @param {boolean} [question.isDestructive] The focus then starts on Cancel.
 * @param {(values: Values, confirm: Confirm) => Promise<unknown>} submit
 */
export function ask({ title, text, fields = [], action, isDestructive }, submit) {
  const cancel = button("Cancel", () => dialog.close());
  const primary = h("button", `button primary ${isDestructive ? "danger" : ""}`, action);
  const content = form(fields, [cancel, primary], async (values, confirm) => {
    await submit(values, confirm);
    dialog.close();
  });
  const dialog = openDialog(title, [text && h("div", "text", text), content]);
  const first = content.querySelector("input:not([type=hidden], [readonly]), select, textarea");
  (first instanceof HTMLElement ? first : isDestructive ? cancel : primary).focus();
}

/**
 * @param {string} action
 * @param {string} what
 * @param {Child} consequence
 * @param {() => Promise<unknown>} act
 */
export function confirmFirst(action, what, consequence, act) {
  ask({ title: `${action} ${what}?`, text: consequence, action, isDestructive: true }, act);
}
