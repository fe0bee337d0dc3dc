// What surrounds every page: the navigation, the theme, and the word of a lost connection.

/**
 * @import { IconName } from "./ui/icons.js"
 * @import { Page } from "./view.js"
 */
import { account, hasTag } from "./account.js";
import { news } from "./api.js";
import { h, patch } from "./dom.js";
import { adminPage } from "./pages/admin/index.js";
import { clusterPage } from "./pages/cluster.js";
import { connectionPage, connectionsPage } from "./pages/connections.js";
import { exchangePage, exchangesPage } from "./pages/exchanges.js";
import { explainPage } from "./pages/explain/index.js";
import { findingsPage } from "./pages/findings.js";
import { linksPage } from "./pages/links/index.js";
import { livePage } from "./pages/live/index.js";
import { overviewPage } from "./pages/overview.js";
import { queuePage } from "./pages/queue.js";
import { queuesPage } from "./pages/queues.js";
import { retainedListPage, retainedPage } from "./pages/retained.js";
import { sessionPage, sessionsPage } from "./pages/sessions.js";
import { icon } from "./ui/icons.js";
import { empty, iconButton, notice } from "./ui/parts.js";
import { View, href, lastHref } from "./view.js";

const THEME = "ferrymq-theme";

/**
 * `one` is the page of an object, for a path that goes on.
 * @type {{ path: string, title: string, icon: IconName, all: Page, one?: Page, group?: string }[]}
 */
const SECTIONS = [
  { path: "", title: "Overview", icon: "overview", all: overviewPage },
  { path: "findings", title: "Findings", icon: "warn", all: findingsPage },
  { path: "cluster", title: "Cluster", icon: "cluster", all: clusterPage },
  { path: "live", title: "Live", icon: "live", all: livePage },
  { path: "explain", title: "Explain a route", icon: "route", all: explainPage },
  {
    path: "queues",
    title: "Queues",
    icon: "queue",
    all: queuesPage,
    one: queuePage,
    group: "Broker",
  },
  {
    path: "exchanges",
    title: "Exchanges",
    icon: "exchange",
    all: exchangesPage,
    one: exchangePage,
  },
  {
    path: "connections",
    title: "Connections",
    icon: "plug",
    all: connectionsPage,
    one: connectionPage,
  },
  { path: "links", title: "Links", icon: "link", all: linksPage },
  {
    path: "sessions",
    title: "Sessions",
    icon: "device",
    all: sessionsPage,
    one: sessionPage,
    group: "MQTT",
  },
  { path: "retained", title: "Retained", icon: "pin", all: retainedListPage, one: retainedPage },
  { path: "admin", title: "Admin", icon: "shield", all: adminPage, group: "Manage" },
];

/** @type {Page} */
function unknownPage() {
  const home = h("a", { class: "button", href: href([]) }, "Go to the overview");
  return empty("search", "There is no such page", "Check the address.", home);
}

export function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(THEME) ?? "";
}

/** Going back to what the system prefers also goes back to following it. */
function switchTheme() {
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (localStorage.getItem(THEME) ?? preferred) === "dark" ? "light" : "dark";
  if (next === preferred) localStorage.removeItem(THEME);
  else localStorage.setItem(THEME, next);
  applyTheme();
}

export function brand() {
  const logo = h("img", { src: "icon.svg", alt: "", width: 28, height: 28 });
  return h("a", { class: "brand", href: href([]) }, logo, h("span", "", "Ferry", h("b", "", "MQ")));
}

/**
 * The link to a list leads back to its last search and page, unless that is being shown.
 * @param {string[]} current
 */
function links([current, ...rest]) {
  /** @type {Record<string, boolean>} */
  const isOffered = {
    cluster: account.isClustered,
    links: hasTag("policymaker") || hasTag("monitoring"),
  };
  const shown = SECTIONS.filter((it) => isOffered[it.path] ?? true);
  return shown.map(({ path, title, icon: name, group, one }) => {
    const target = one && (path !== current || rest.length > 0) ? lastHref([path]) : href([path]);
    const link = h(
      "a",
      { href: target, "aria-current": path === current && "page" },
      icon(name),
      title,
    );
    return [group && h("span", "group", group), link];
  });
}

/**
 * @param {AbortSignal} signal Takes it down.
 * @param {{ logOut: () => unknown, changePassword: () => unknown }} session
 */
export function showShell(signal, { logOut, changePassword }) {
  const nav = h("nav", { "aria-label": "Pages" });
  const main = h("main", { tabindex: -1 });
  const connection = h("div", { class: "connection", role: "status" });
  const user = h(
    "div",
    "user",
    h("span", { class: "who", title: account.tags.join(", ") }, account.name),
    account.mayChangePassword && iconButton("key", "Change your password", changePassword),
    iconButton("theme", "Switch between light and dark", switchTheme),
    iconButton("exit", "Log out", logOut),
  );
  const skip = h(
    "button",
    { class: "skip button", onclick: () => main.focus() },
    "Skip to the page",
  );
  const sidebar = h("header", "sidebar", brand(), nav, user);
  const toasts = h("div", { id: "toasts", role: "status" });
  document.body.replaceChildren(h("div", "shell", skip, sidebar, main, connection, toasts));

  /** @type {View | undefined} */
  let view;
  function visit() {
    const [before, focused] = [
      view,
      main.contains(document.activeElement) && document.activeElement?.id,
    ];
    before?.end();
    document.querySelectorAll("dialog").forEach((dialog) => dialog.remove());
    view = new View(location.hash);
    const [first, ...rest] = view.path;
    const section = SECTIONS.find((it) => it.path === first);
    document.title = [...rest.slice(-1), section?.title, "FerryMQ"].filter(Boolean).join(" · ");
    patch(nav, links(view.path));
    view.show((rest.length > 0 && section?.one) || section?.all || unknownPage, main);
    if (String(before?.path) === String(view.path)) {
      (document.getElementById(focused || "") ?? main).focus({ preventScroll: true });
      return;
    }
    if (before) main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }

  const lost = () => notice("warn", "The connection to the broker is lost. Trying again…");
  news.addEventListener("lost", () => patch(connection, lost()), { signal });
  news.addEventListener("found", () => patch(connection), { signal });
  addEventListener("hashchange", visit, { signal });
  addEventListener("keydown", focusSearch, { signal });
  signal.addEventListener("abort", () => view?.end());
  visit();
}

/** @param {KeyboardEvent} event */
function focusSearch(event) {
  const search = document.querySelector("input[type=search]");
  const isTyping = document.activeElement?.matches("input, textarea, select");
  if (event.key === "/" && !isTyping && search instanceof HTMLElement) {
    event.preventDefault();
    search.focus();
  }
}
