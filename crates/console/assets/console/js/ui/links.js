// Links to the pages of objects.

import { h } from "../dom.js";
import { exchangeName, shortened } from "../format.js";
import { href } from "../view.js";

/**
 * @param {string} text
 * @param {string[]} path
 */
export const link = (text, ...path) => h("a", { class: "name", href: href(path) }, shortened(text));

/**
 * @param {string} vhost
 * @param {string} name
 */
export const queueLink = (vhost, name) => link(name, "queues", vhost, name);

/**
 * @param {string} vhost
 * @param {string} name
 */
export const exchangeLink = (vhost, name) =>
  link(exchangeName(name), "exchanges", vhost, exchangeName(name));

/** @param {string} name */
export const connectionLink = (name) => link(name.replace(/ -> \S*/, ""), "connections", name);
