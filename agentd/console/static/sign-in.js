// Signing in: by a link, or by way of the OpenID Connect provider and back.

import { keepKey, keptKey, request } from "./connection.js";
import { notice } from "./forms.js";
import { parse } from "./morph.js";

const PENDING = "agentd-sign-in";

/** @param {Node} problem */
export function showProblem(problem) {
  const place = document.getElementById("sign-in-problem") ?? document.getElementById("toast");
  place?.replaceChildren(problem);
}

export async function goToProvider() {
  const response = await request("/sign-in/begin", []).catch(() => null);
  if (!response) return showProblem(notice("The console does not answer. Try again."));
  if (!response.ok) return showProblem(parse(await response.text()));
  const { url, ...secrets } = await response.json();
  sessionStorage.setItem(PENDING, JSON.stringify({ ...secrets, from: location.href }));
  location.assign(url);
}

/**
 * Sign in, if the address is a link or the provider's answer.
 * @returns {Promise<Node | void>} What went wrong.
 */
export async function signIn() {
  const token = new URLSearchParams(location.hash.slice(1)).get("link");
  if (token) {
    history.replaceState(null, "", location.origin + location.pathname + location.search);
    return keep(await request("/sign-in/link", [["key", keptKey()]], token));
  }
  if (location.pathname !== "/sign-in/callback") return;
  const answer = new URLSearchParams(location.search);
  const { state, nonce, code_verifier, from } = JSON.parse(sessionStorage.getItem(PENDING) ?? "{}");
  sessionStorage.removeItem(PENDING);
  history.replaceState(null, "", from ?? "/");
  if (answer.get("state") !== state) return notice("That sign-in did not begin here. Try again.");
  const code = answer.get("code");
  const refusal = answer.get("error_description") ?? answer.get("error");
  if (!code) return notice(`The provider did not sign you in: ${refusal}`);
  return keep(await request("/sign-in/finish", Object.entries({ code, nonce, code_verifier })));
}

/** @param {Response} response */
async function keep(response) {
  return response.ok ? keepKey((await response.json()).key) : parse(await response.text());
}
