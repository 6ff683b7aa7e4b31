// The console's start: sign in if the address is a link, and take over links and forms.

import { keepKey, request } from "./connection.js";
import { submit } from "./forms.js";
import { parse } from "./morph.js";
import { load, visit } from "./page.js";

const toast = /** @type {HTMLElement} */ (document.getElementById("toast"));

document.addEventListener("click", (event) => {
  const link = /** @type {Element} */ (event.target).closest("a");
  const isPlain = !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey);
  toast.replaceChildren();
  if (!isPlain || link?.origin !== location.origin || link.target || link.download) return;
  if (link.getAttribute("href")?.startsWith("#")) return;
  event.preventDefault();
  visit(link.href);
});

document.addEventListener("submit", (event) => {
  event.preventDefault();
  toast.replaceChildren();
  submit(/** @type {HTMLFormElement} */ (event.target), event.submitter);
});

async function start() {
  const token = new URLSearchParams(location.hash.slice(1)).get("link");
  if (token) {
    history.replaceState(null, "", location.pathname + location.search);
    const response = await request("/sign-in/link", [], token);
    if (response.ok) keepKey((await response.json()).key);
    else toast.replaceChildren(parse(await response.text()));
  }
  await load();
}

addEventListener("popstate", start);
start();
