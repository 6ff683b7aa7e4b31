// Elements that keep a page current with what its own request and events leave out.

import { request, stayConnected } from "./connection.js";
import { morph, parse } from "./morph.js";
import { refresh } from "./page.js";

const RETRY_INTERVAL = 2000;

/** <agentd-part>: what `data-from` answers, asked again whenever `data-at` changes, and every so often. */
class Part extends HTMLElement {
  static observedAttributes = ["data-at"];
  #outdated = false;
  #loading = false;
  #timer = 0;

  connectedCallback() {
    const interval = 1000 * Number(this.dataset.every);
    if (interval) this.#timer = setInterval(() => document.hidden || this.#refresh(), interval);
  }

  disconnectedCallback() {
    clearInterval(this.#timer);
  }

  attributeChangedCallback() {
    this.#refresh();
  }

  async #refresh() {
    this.#outdated = true;
    if (this.#loading) return;
    this.#loading = true;
    while (this.#outdated && this.isConnected) {
      this.#outdated = false;
      if (await this.#load()) continue;
      this.#outdated = true;
      await new Promise((done) => setTimeout(done, RETRY_INTERVAL));
    }
    this.#loading = false;
  }

  /** Whether the daemon has answered. */
  async #load() {
    try {
      const response = await request(this.dataset.from ?? "");
      const part = parse(await response.text());
      if (response.status >= 502) return false;
      if (!response.ok) part.replaceChildren(...part.querySelectorAll("[role=alert]"));
      morph(this, part);
      return true;
    } catch {
      return false;
    }
  }
}

/** <agentd-watch>: an owner hears of another person's session only by naming its project. */
class Watch extends HTMLElement {
  #connection = new AbortController();

  connectedCallback() {
    const { project = "", session } = this.dataset;
    this.#connection = new AbortController();
    stayConnected(() => `/live?${new URLSearchParams({ project })}`, this.#connection.signal, {
      message: (data) => (!data || JSON.parse(data).session === session) && refresh(),
    });
  }

  disconnectedCallback() {
    this.#connection.abort();
  }
}

/** <agentd-poll>: the page is loaded again every so many seconds, while it is in sight. */
class Poll extends HTMLElement {
  #timer = 0;

  connectedCallback() {
    this.#timer = setInterval(() => document.hidden || refresh(), 1000 * Number(this.dataset.every));
  }

  disconnectedCallback() {
    clearInterval(this.#timer);
  }
}

customElements.define("agentd-poll", Poll);
customElements.define("agentd-part", Part);
customElements.define("agentd-watch", Watch);
