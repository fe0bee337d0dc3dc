// Who is logged in, and which virtual hosts they see. The broker checks every request; the pages
// use this only to leave out what would be refused.

/** @import { Cluster, User } from "./types.js" */
import { get } from "./api.js";

export const account = {
  name: "",
  /** @type {string[]} */
  tags: [],
  /** @type {string[]} */
  vhosts: [],
  isClustered: false,
};

export async function loadAccount() {
  /** @type {User} */
  const { name, tags } = await get(["whoami"]);
  /** @type {Cluster} */
  const { clustered } = await get(["cluster"]);
  Object.assign(account, { name, tags, isClustered: clustered });
  await loadVhosts();
}

export async function loadVhosts() {
  /** @type {{ name: string }[]} */
  const vhosts = await get(["vhosts"], { columns: "name" });
  account.vhosts = vhosts.map((it) => it.name);
}

/** @param {"administrator" | "monitoring" | "policymaker"} tag */
export const hasTag = (tag) => account.tags.includes(tag) || account.tags.includes("administrator");

export const usualVhost = () => (account.vhosts.includes("/") ? "/" : (account.vhosts[0] ?? "/"));
