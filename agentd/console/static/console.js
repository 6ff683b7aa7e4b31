// The console's start: sign in if the address is a link, and take over links and forms.

import { submit } from "./forms.js";
import { load, visit } from "./page.js";
import { goToProvider, showProblem, signIn } from "./sign-in.js";

const toast = /** @type {HTMLElement} */ (document.getElementById("toast"));

document.addEventListener("click", (event) => {
  const target = /** @type {Element} */ (event.target);
  if (target.id === "sign-in") return void goToProvider();
  const link = target.closest("a");
  const isPlain = !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey);
  // The second half of a double click must not answer what has taken the place of the first.
  const isAnswer = /** @type {Element} */ (event.target).closest(":is(.request, .need) button");
  if (isAnswer && event.detail > 1) return event.preventDefault();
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

// What unfolds to be written in takes the focus.
document.addEventListener(
  "toggle",
  (event) => /** @type {Element} */ (event.target).querySelector("textarea")?.focus(),
  { capture: true },
);

async function start() {
  const problem = await signIn();
  await load();
  if (problem) showProblem(problem);
}

addEventListener("popstate", start);
start();
