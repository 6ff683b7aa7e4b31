// <agentd-transcript>: the end of a transcript, kept current, with earlier turns on demand.

import { stayConnected } from "./connection.js";
import { restoreDrafts } from "./drafts.js";
import { morph, parse } from "./morph.js";
import { refresh } from "./page.js";
import { showTimes } from "./times.js";

/** Within so many pixels of the page's end, the window follows what is added. */
const NEAR_THE_END = 60;
/** @type {Record<number, string>} */
const REFUSALS = {
  4400: "This transcript cannot be read. Load the page again.",
  4401: "You are not signed in.",
  4403: "You may not read this transcript.",
  4404: "This transcript is gone, or you may not read it.",
};

/**
 * A connection's first message has `first`, and holds all that is shown. The others hold changes.
 * @typedef {{html: string, first?: number, last?: number, hasEarlier?: boolean,
 *   changesState?: boolean, hasEnded?: boolean}} Message
 */

const root = document.documentElement;
const isAtTheEnd = () => root.scrollHeight - root.scrollTop - root.clientHeight < NEAR_THE_END;
const toTheEnd = () => scrollTo(0, root.scrollHeight);

class Transcript extends HTMLElement {
  #first = 0;
  #last = 0;
  /** How many earlier events are wanted. */
  #more = 0;
  #connection = new AbortController();
  #wasAtTheEnd = false;
  #noteScroll = () => {
    this.#wasAtTheEnd = isAtTheEnd();
  };
  /** A keyboard that opens, or a composer that grows, must not cover the end. */
  #resized = () => this.#wasAtTheEnd && toTheEnd();
  #below = new ResizeObserver(this.#resized);

  get #turns() {
    return /** @type {HTMLElement} */ (this.querySelector(".turns"));
  }

  get #earlier() {
    return /** @type {HTMLButtonElement} */ (this.querySelector(".earlier"));
  }

  connectedCallback() {
    // Each time as many again as are shown, so that reaching the start costs twice the whole.
    this.#earlier.onclick = () => this.#connect(this.#last - this.#first + 1);
    addEventListener("scroll", this.#noteScroll);
    addEventListener("resize", this.#resized);
    if (this.nextElementSibling) this.#below.observe(this.nextElementSibling);
    this.#connect(0);
  }

  disconnectedCallback() {
    removeEventListener("scroll", this.#noteScroll);
    removeEventListener("resize", this.#resized);
    this.#below.disconnect();
    this.#connection.abort();
  }

  /** @param {number} more */
  #connect(more) {
    this.#connection.abort();
    this.#connection = new AbortController();
    this.#more = more;
    const { name = "", drives } = this.dataset;
    const path = `/transcripts/${encodeURIComponent(name)}?drives=${drives}`;
    stayConnected(() => `${path}&first=${this.#first}&more=${this.#more}`, this.#connection.signal, {
      message: (data) => this.#show(JSON.parse(data)),
      closed: ({ code }) => {
        if (!(code in REFUSALS)) return true;
        const notice = /** @type {HTMLElement} */ (this.querySelector(":scope > .notice"));
        Object.assign(notice, { textContent: REFUSALS[code], hidden: false });
        this.#turns.hidden = true;
        this.#earlier.hidden = true;
        return false;
      },
    });
  }

  /** @param {Message} message */
  #show(message) {
    const turns = parse(message.html);
    const isFirst = !this.#first;
    const follows = isFirst || (!this.#more && isAtTheEnd());
    const hadFocus = this.#turns.contains(document.activeElement);
    showTimes(turns);
    if (message.first === undefined) for (const turn of [...turns.children]) this.#update(turn);
    else this.#replace(turns, message);
    restoreDrafts(this);
    if (follows) toTheEnd();
    if (isFirst) document.getElementById(location.hash.slice(1))?.scrollIntoView();
    this.#noteScroll();
    if (hadFocus && document.activeElement === document.body) {
      /** @type {HTMLElement | null} */
      const next = document.querySelector("[autofocus]");
      next?.focus({ preventScroll: true });
    }
    if (message.changesState) refresh();
    if (message.hasEnded) this.#connection.abort();
    const missing = this.#first - (Number(this.dataset.first) || this.#first);
    if (isFirst && missing > 0) this.#connect(missing);
  }

  /**
   * What was on the screen stays where it was, whatever is added above it.
   * @param {DocumentFragment} turns
   * @param {Message} message
   */
  #replace(turns, { first = 1, last = 0, hasEarlier }) {
    const anchor = this.#turns.querySelector("footer");
    const before = anchor?.getBoundingClientRect().top ?? 0;
    morph(this.#turns, turns);
    this.#turns.ariaBusy = "false";
    this.#earlier.hidden = !hasEarlier;
    if (this.#more && anchor?.isConnected) scrollBy(0, anchor.getBoundingClientRect().top - before);
    [this.#first, this.#last, this.#more] = [first, last, 0];
  }

  /** @param {Element} turn */
  #update(turn) {
    const shown = document.getElementById(turn.id);
    if (!shown) return this.#turns.append(turn);
    for (const block of [...turn.children]) {
      const old = document.getElementById(block.id);
      if (old) morph(old, block);
      else shown.lastElementChild?.before(block);
    }
  }
}

customElements.define("agentd-transcript", Transcript);
