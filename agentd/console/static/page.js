// Showing the page that the address names, and keeping it current.

import { request, stayConnected } from "./connection.js";
import { restoreDrafts } from "./drafts.js";
import { morph, parse } from "./morph.js";
import { showTimes } from "./times.js";

const MIN_REFRESH_INTERVAL = 250;
const RETRY_INTERVAL = 2000;

const app = /** @type {HTMLElement} */ (document.getElementById("app"));
const offline = /** @type {HTMLElement} */ (document.getElementById("offline"));
let shown = "";
let loads = 0;
let refreshing = false;
let outdated = false;
/** @type {AbortController | undefined} */
let live;

const here = () => location.pathname + location.search;
const main = () => document.getElementById("main");

/** @param {string} address */
export function visit(address) {
  if (new URL(address, location.href).href !== location.href) history.pushState(null, "", address);
  return load();
}

export async function load() {
  const [address, number] = [here(), ++loads];
  app.ariaBusy = String(address !== shown);
  try {
    const response = await request(address);
    const page = parse(await response.text());
    await Promise.all([...page.querySelectorAll("[data-needs]")].flatMap(needs));
    if (number !== loads) return;
    // With the daemon away, what is on the screen is better than an error.
    if (response.status < 502 || address !== shown) show(address, page);
    offline.hidden = response.status < 502;
    if (response.status === 401) stopListening();
    else listen();
  } catch {
    offline.hidden = false;
  }
  if (number !== loads) return;
  app.ariaBusy = "false";
  if (!offline.hidden) setTimeout(() => number === loads && load(), RETRY_INTERVAL);
}

/**
 * @param {string} address
 * @param {DocumentFragment} page
 */
function show(address, page) {
  showTimes(page);
  if (address === shown) morph(app, page);
  else {
    app.replaceChildren(page);
    scrollTo(0, 0);
    const target = document.getElementById(location.hash.slice(1));
    target?.scrollIntoView();
    /** @type {HTMLElement | null} */
    const first = app.querySelector("[autofocus]") ?? (shown ? main() : null);
    first?.focus({ preventScroll: true });
  }
  shown = address;
  document.title = `${main()?.dataset.title} · agentd`;
  restoreDrafts(app);
}

/** @type {Map<string, Promise<unknown>>} */
const loaded = new Map();

/**
 * Load the modules and style sheets that an element names in `data-needs`.
 * @param {Element} element
 */
function needs(element) {
  return (element.getAttribute("data-needs") ?? "").split(" ").map((file) => {
    const href = `/static/${file}`;
    if (file.endsWith(".js")) return import(href);
    if (!loaded.has(href)) {
      const link = Object.assign(document.createElement("link"), { rel: "stylesheet", href });
      loaded.set(href, new Promise((done) => Object.assign(link, { onload: done, onerror: done })));
      document.head.append(link);
    }
    return loaded.get(href);
  });
}

/** Load the page again soon. Many calls in a burst cost one more load. */
export async function refresh() {
  outdated = true;
  if (refreshing) return;
  refreshing = true;
  while (outdated) {
    outdated = false;
    await load();
    await new Promise((done) => setTimeout(done, MIN_REFRESH_INTERVAL));
  }
  refreshing = false;
}

function listen() {
  if (live) return;
  live = new AbortController();
  stayConnected(() => "/live", live.signal, {
    // An empty message says that the stream has begun. Whatever came before it is in a fresh page.
    message: (data) => (!data || concernsPage(JSON.parse(data))) && refresh(),
    closed: () => void refresh(),
  });
}

function stopListening() {
  live?.abort();
  live = undefined;
}

/** @param {{type: string, session?: string}} event */
function concernsPage({ type, session }) {
  const only = main()?.dataset.liveSession;
  if (only && session && session !== only) return false;
  const beginnings = main()?.dataset.live?.match(/\S+/g) ?? [];
  return type === "events.missed" || beginnings.some((each) => type.startsWith(each));
}
