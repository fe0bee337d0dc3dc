// The console: the login form until there is a session, and then the shell.

import { loadAccount } from "./account.js";
import { ApiError, hasLoggedIn, logIn, logOut, news, reasonOf } from "./api.js";
import { h } from "./dom.js";
import { forgetAll } from "./memory.js";
import { changePassword } from "./pages/password.js";
import { applyTheme, brand, showShell } from "./shell.js";
import { form } from "./ui/form.js";

const RETRY = 2000;

/** Aborted when the shell is taken down. */
let shell = new AbortController();

function leave() {
  shell.abort();
  forgetAll();
}

/** @param {string} remark */
function showLogin(remark = "") {
  leave();
  document.title = "Log in · FerryMQ";
  const fields = [
    { name: "username", label: "User name", autocomplete: "username" },
    { name: "password", label: "Password", type: "password", autocomplete: "current-password" },
  ];
  const buttons = h("button", "button primary", "Log in");
  const login = form(fields, buttons, async (values) => {
    await logIn(values);
    await enter();
  });
  login.method = "post";
  const heading = h("h1", "", "Log in to the console");
  const card = h("div", "card", heading, remark && h("p", { role: "status" }, remark), login);
  document.body.replaceChildren(h("main", "login", brand(), card));
  login.querySelector("input")?.focus();
}

async function enter() {
  await loadAccount();
  leave();
  shell = new AbortController();
  const { signal } = shell;
  news.addEventListener("ended", () => showLogin("Your session has ended."), { signal });
  showShell(signal, {
    logOut: () =>
      logOut().then(
        () => showLogin(),
        (error) => showLogin(reasonOf(error)),
      ),
    changePassword: () =>
      changePassword(() => showLogin("Your password is changed. Log in with the new one.")),
  });
}

function start() {
  leave();
  if (!hasLoggedIn()) return showLogin();
  enter().catch((error) => {
    if (!(error instanceof ApiError && error.kind === "lost")) return showLogin();
    document.body.replaceChildren(h("main", "login", brand(), "Waiting for the broker…"));
    setTimeout(start, RETRY);
  });
}

news.addEventListener("replaced", start);
applyTheme();
start();
