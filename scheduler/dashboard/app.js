// Signs in, picks the page that the address names, and keeps it current.
//
// A page is a function of its address. It returns an async function that draws it, which is called
// again every second while the tab is in view.

import { NO_ANSWER, Refusal, get, session } from "./api.js";
import { comparePage } from "./compare.js";
import { h, patch } from "./dom.js";
import "./editor.js";
import { fleetPage } from "./fleet.js";
import { jobPage } from "./job.js";
import { jobsPage } from "./jobs.js";
import { empty, hasUnsentDraft, notify } from "./parts.js";
import { policyPage } from "./policy.js";
import { submitPage } from "./submit.js";
import { taskPage } from "./task.js";
import { usagePage } from "./usage.js";

const PAGES = [
  [/^\/$/, fleetPage],
  [/^\/jobs$/, jobsPage],
  [/^\/jobs\/(\d+)$/, jobPage],
  [/^\/jobs\/(\d+)\/tasks\/(\d+)$/, taskPage],
  [/^\/jobs\/(\d+)\/compare\/(\d+)$/, comparePage],
  [/^\/usage$/, usagePage],
  [/^\/submit$/, submitPage],
  [/^\/policy$/, policyPage],
];
const OFFLINE = `${NO_ANSWER} What you see may be out of date. Trying again…`;

const main = document.getElementById("page");
let current = { path: null };
let round = 0;
let timer;

function navigate() {
  const [path, search] = (location.hash.slice(1) || "/").split("?");
  const [pattern, page] = PAGES.find(([pattern]) => pattern.test(path)) ?? [];
  const query = Object.fromEntries(new URLSearchParams(search));
  const draw = page?.(query, ...path.match(pattern).slice(1)) ?? (async () => empty("There is no such page."));
  if (path !== current.path) main.replaceChildren();
  if (path !== current.path && current.path) main.focus();
  current = { path, draw };
  notify("");
  refresh();
}

async function refresh() {
  const mine = ++round;
  clearTimeout(timer);
  const content = await draw();
  if (mine !== round) return;
  patch(document.getElementById("top"), topBar());
  if (content) patch(main, content);
  if (session.token && !document.hidden) timer = setTimeout(refresh, 1000);
}

async function draw() {
  if (!session.token) return signIn();
  try {
    session.who ??= await get("whoami");
    const content = await current.draw();
    setOffline(false);
    return content;
  } catch (error) {
    const isAnswer = error instanceof Refusal && error.status < 500;
    setOffline(!isAnswer);
    if (error.status === 401) {
      session.token = "";
      notify(error.message);
      return signIn();
    }
    if (isAnswer) return empty(error.message);
    if (!(error instanceof Refusal || error instanceof DOMException)) console.error(error);
  }
}

function setOffline(isOffline) {
  main.classList.toggle("stale", isOffline);
  notify(isOffline ? OFFLINE : "", "link");
}

/** Loading the page anew also drops the files that were picked. */
function signOut() {
  if (hasUnsentDraft() && !confirm("Sign out, and discard what you have typed?")) return;
  sessionStorage.clear();
  location.reload();
}

function signIn() {
  const onsubmit = (event) => {
    event.preventDefault();
    session.token = event.target.elements.token.value.trim();
    navigate();
  };
  // A header can't carry anything but visible ASCII.
  const field = { name: "token", type: "password", pattern: "\\s*[!-~]+\\s*", required: true, autofocus: true };
  return h(
    "form.card.sign-in",
    { onsubmit },
    h("h1", "Sign in"),
    h("label", "Token", h("input", field)),
    h("button.primary", "Sign in"),
    h("p.dim", "The scheduler's data folder holds ", h("code", "admin.token"), ". An admin makes others with ", h("code", "kernq token create"), "."),
  );
}

function topBar() {
  const section = current.path.split("/")[1];
  const link = (name, label) => h("a", { href: `#/${name}`, "aria-current": name === section && "page" }, label);
  const submit = session.is("admin", "user") && link("submit", "Submit");
  return [
    h("a.brand", { href: "#/" }, h("img", { src: "dashboard/icon.svg", alt: "" }), "kernq"),
    h("nav", { "aria-label": "Pages" }, session.who && [link("", "Fleet"), link("jobs", "Jobs"), submit, link("usage", "Usage"), link("policy", "Policy")]),
    session.who && h("span.dim", `${session.who.user} · ${session.who.role}`),
    h("button", { onclick: switchTheme }, isDark() ? "Light" : "Dark"),
    session.who && h("button", { onclick: signOut }, "Sign out"),
  ];
}

const isDark = () =>
  (localStorage.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light")) === "dark";

function switchTheme() {
  document.documentElement.style.colorScheme = localStorage.theme = isDark() ? "light" : "dark";
  refresh();
}

document.documentElement.style.colorScheme = localStorage.theme ?? "";
addEventListener("hashchange", navigate);
addEventListener("refresh", refresh);
document.getElementById("notice").onclick = () => notify("");
document.addEventListener("visibilitychange", refresh);
navigate();
