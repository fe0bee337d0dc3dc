// Who is logged in, and which virtual hosts they see. The broker checks every request; the pages
// use this only to leave out what would be refused.

/** @import { Access, Cluster, User } from "./types.js" */
import { get } from "./api.js";

export const account = {
  name: "",
  /** @type {string[]} */
  tags: [],
  /** @type {string[]} */
  vhosts: [],
  /** @type {string[]} Those of them that the user may enter, and not only look into. */
  ownVhosts: [],
  isClustered: false,
  mayChangePassword: false,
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
  /** @type {[{ name: string }[], Access]} */
  const [vhosts, access] = await Promise.all([
    get(["vhosts"], { columns: "name" }),
    get(["whoami", "access"]),
  ]);
  account.vhosts = vhosts.map((it) => it.name);
  account.ownVhosts = access.vhosts.map((it) => it.name);
  account.mayChangePassword = access.may_change_password;
}

/** @param {"administrator" | "monitoring" | "policymaker"} tag */
export const hasTag = (tag) => account.tags.includes(tag) || account.tags.includes("administrator");

export function usualVhost() {
  const names = account.ownVhosts.length > 0 ? account.ownVhosts : account.vhosts;
  return names.includes("/") ? "/" : (names[0] ?? "/");
}
