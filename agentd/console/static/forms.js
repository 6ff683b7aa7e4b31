// Sending forms. An answer is an address, a message for the form's <output>, a file, or nothing.

import { request } from "./connection.js";
import { forgetDrafts } from "./drafts.js";
import { parse } from "./morph.js";
import { load, visit } from "./page.js";

const UNSENT = "That could not be sent. What you typed is still here: try again.";

/**
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} button
 */
export async function submit(form, button) {
  const address = button?.getAttribute("formaction") ?? form.getAttribute("action") ?? "";
  const entries = [...new FormData(form, button)];
  const fields = /** @type {[string, string][]} */ (entries.filter(([, v]) => !(v instanceof File)));
  if (form.getAttribute("method") !== "post") {
    return visit(`${address}?${new URLSearchParams(fields.filter(([, value]) => value))}`);
  }
  const question = button?.dataset.confirm ?? form.dataset.confirm;
  if (form.ariaBusy || (question && !confirm(question))) return;
  form.ariaBusy = "true";
  try {
    await answered(form, await request(address, fields));
  } catch {
    outputOf(form).replaceChildren(notice(UNSENT));
  }
  form.ariaBusy = null;
}

/**
 * @param {HTMLFormElement} form
 * @param {Response} response
 */
async function answered(form, response) {
  const file = response.headers.get("Content-Disposition")?.match(/filename="(.+)"/)?.[1];
  if (file) return save(await response.blob(), file);
  const isOurs = response.ok || response.headers.get("Content-Type")?.startsWith("text/html");
  const message = isOurs ? parse(await response.text()) : notice(UNSENT);
  if (!response.ok) return outputOf(form).replaceChildren(message);
  forgetDrafts(form);
  form.dispatchEvent(new Event("sent", { bubbles: true }));
  HTMLFormElement.prototype.reset.call(form); // which may turn an <output> into plain text
  outputOf(form).replaceChildren(message);
  const address = response.headers.get("Agentd-Location");
  await (address ? visit(address) : load());
}

/**
 * @param {Blob} content
 * @param {string} download
 */
function save(content, download) {
  const href = URL.createObjectURL(content);
  Object.assign(document.createElement("a"), { href, download }).click();
  URL.revokeObjectURL(href);
}

/** @param {HTMLFormElement} form */
function outputOf(form) {
  return form.querySelector("output") ?? /** @type {Element} */ (document.getElementById("toast"));
}

/** @param {string} textContent */
export function notice(textContent) {
  const properties = { className: "notice bad", role: "alert", textContent };
  return Object.assign(document.createElement("div"), properties);
}
