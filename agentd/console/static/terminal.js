// <agentd-terminal>: a session's terminal, which connects again by itself.

import { stayConnected } from "./connection.js";
import { parse } from "./morph.js";
import { refresh } from "./page.js";
import "./styling.js";

const MAX_MESSAGE = 2 ** 18;
/** With more bytes than this still to draw, the output is held back. */
const MAX_UNDRAWN = 2 ** 19;
const CLIPBOARD_SEQUENCE = 52;
/** @type {Record<string, string>} */
const KEYS = { Escape: "\x1b", Tab: "\t", BackTab: "\x1b[Z", PageUp: "\x1b[5~", PageDown: "\x1b[6~" };
/** @type {Record<string, string>} */
const ARROWS = { ArrowUp: "A", ArrowDown: "B", ArrowRight: "C", ArrowLeft: "D" };

/** @param {string} name */
const library = (name) => import(`/vendor/${name}.mjs`).catch(() => ({}));
/** @type {[typeof import("@xterm/xterm"), typeof import("@xterm/addon-fit")]} */
const [{ Terminal }, { FitAddon }] = await Promise.all([library("xterm"), library("addon-fit")]);

const encoder = new TextEncoder();
/** @param {string} text One byte to a character. */
const bytesOf = (text) => Uint8Array.from(text, (character) => character.charCodeAt(0));
const hasCommandKey = /Mac|iPhone|iPad/.test(navigator.userAgent);

class SessionTerminal extends HTMLElement {
  #terminal = new Terminal({
    fontFamily: getComputedStyle(document.documentElement).getPropertyValue("--mono"),
    fontSize: innerWidth < 640 ? 12 : 14,
    scrollback: 0, // tmux has it
    macOptionClickForcesSelection: true,
    minimumContrastRatio: 3,
    theme: { background: "#131417", foreground: "#e6e7ea", selectionBackground: "#94a9ff55" },
  });
  #removed = new AbortController();
  /** @type {WebSocket | undefined} */
  #socket;
  #undrawn = 0;
  #paused = false;

  /** @param {string} selector */
  #part(selector) {
    return /** @type {HTMLElement} */ (this.querySelector(selector));
  }

  connectedCallback() {
    const [terminal, fit, { signal }] = [this.#terminal, new FitAddon(), this.#removed];
    terminal.loadAddon(fit);
    terminal.open(this.#part(".screen"));
    terminal.textarea?.setAttribute("aria-describedby", "terminal-help");
    terminal.attachCustomKeyEventHandler((event) => this.#isForSession(event));
    terminal.parser.registerOscHandler(CLIPBOARD_SEQUENCE, (text) => this.#copy(text));
    terminal.onData((text) => this.#type(encoder.encode(this.#withControl(text))));
    terminal.onBinary((text) => this.#type(bytesOf(text)));
    terminal.onResize(() => this.#tellSize());

    // A phone's keyboard covers the page without making it smaller.
    const follow = () => {
      const { height = innerHeight, scale = 1 } = visualViewport ?? {};
      document.documentElement.style.setProperty("--visible", `${height * scale}px`);
    };
    follow();
    visualViewport?.addEventListener("resize", follow, { signal });
    const resizes = new ResizeObserver(() => fit.fit());
    resizes.observe(this.#part(".screen"));
    signal.addEventListener("abort", () => resizes.disconnect());

    const keypad = this.#part(".keypad");
    keypad.onmousedown = (event) => event.preventDefault(); // the terminal keeps the focus
    keypad.onclick = ({ target }) => target instanceof HTMLButtonElement && this.#press(target);
    fit.fit();
    this.#connect();
    queueMicrotask(() => terminal.focus()); // after the page has placed the focus
  }

  disconnectedCallback() {
    this.#removed.abort();
    this.#terminal.dispose();
  }

  #connect() {
    const terminal = this.#terminal;
    const path = `/terminals/${encodeURIComponent(this.dataset.session ?? "")}`;
    const address = () => `${path}?columns=${terminal.cols}&rows=${terminal.rows}`;
    stayConnected(address, this.#removed.signal, {
      opened: (socket) => {
        [this.#socket, this.#paused] = [socket, false];
        this.#tellSize();
      },
      message: (data) => {
        if (typeof data === "string") this.#part(".problem").replaceChildren(parse(data));
        else this.#draw(new Uint8Array(data));
      },
      closed: ({ code }) => {
        const isRefused = code >= 4400 && code < 4429;
        this.#socket = undefined;
        this.#setState(isRefused ? "Disconnected" : "Reconnecting…");
        if (isRefused) refresh();
        return !isRefused;
      },
    });
  }

  /** @param {string} state */
  #setState(state) {
    this.#part("[role=status]").textContent = state;
    this.#part(".screen").dataset.state = state;
  }

  /** @param {Uint8Array} data */
  #draw(data) {
    if (this.#part(".screen").dataset.state !== "Connected") {
      this.#terminal.write("\x1bc"); // a new viewer draws all, and expects the default modes
      this.#part(".problem").replaceChildren();
      this.#setState("Connected");
    }
    this.#account(data.length);
    this.#terminal.write(data, () => this.#account(-data.length));
  }

  /** @param {number} bytes */
  #account(bytes) {
    this.#undrawn += bytes;
    const paused = this.#undrawn > (this.#paused ? 0 : MAX_UNDRAWN);
    if (paused !== this.#paused) this.#socket?.send(JSON.stringify({ paused }));
    this.#paused = paused;
  }

  #tellSize() {
    this.#socket?.send(JSON.stringify({ columns: this.#terminal.cols, rows: this.#terminal.rows }));
  }

  /**
   * Keys are not kept for a later connection, by when the screen may ask something else.
   * @param {Uint8Array<ArrayBuffer>} data
   */
  #type(data) {
    for (let start = 0; start < data.length; start += MAX_MESSAGE) {
      this.#socket?.send(data.subarray(start, start + MAX_MESSAGE));
    }
  }

  /**
   * The browser gets the keys that paste and copy.
   * @param {KeyboardEvent} event
   */
  #isForSession(event) {
    if (!event.ctrlKey || event.altKey) return true;
    const key = event.key.toLowerCase();
    if (event.shiftKey && (key === "x" || event.code === "KeyX")) {
      event.preventDefault();
      /** @type {HTMLElement | null} */ (document.querySelector(".tabs [aria-current]"))?.focus();
      return false;
    }
    return hasCommandKey || !(key === "v" || (key === "c" && this.#terminal.hasSelection()));
  }

  /**
   * What is selected in tmux, or what a program copies if the daemon's settings let it.
   * @param {string} text
   */
  #copy(text) {
    const write = async () => {
      const copied = new TextDecoder().decode(bytesOf(atob(text.slice(text.indexOf(";") + 1))));
      await navigator.clipboard.writeText(copied);
    };
    if (this.contains(document.activeElement)) write().catch(() => {}); // the browser may refuse
    return true;
  }

  /** @param {HTMLButtonElement} button */
  async #press(button) {
    const [terminal, key] = [this.#terminal, button.value];
    const lead = terminal.modes.applicationCursorKeysMode ? "\x1bO" : "\x1b[";
    terminal.focus();
    if (key === "Control") button.ariaPressed = String(button.ariaPressed !== "true");
    else if (key === "Paste") terminal.paste(await navigator.clipboard.readText().catch(() => ""));
    else terminal.input(KEYS[key] ?? lead + ARROWS[key]);
  }

  /**
   * The keypad's Ctrl holds for the next character.
   * @param {string} text
   */
  #withControl(text) {
    const control = this.#part("[value=Control]");
    if (control.ariaPressed !== "true" || text.length > 1) return text;
    control.ariaPressed = "false";
    return /[ @-~]/.test(text) ? String.fromCharCode(text.charCodeAt(0) & 0x1f) : text;
  }
}

class MissingTerminal extends HTMLElement {
  connectedCallback() {
    const cause = "xterm.js could not be loaded, so there is no terminal";
    const remedy = "Load the page again. If the console could not fetch it, its log says why";
    const properties = { className: "notice bad", role: "alert", textContent: `${cause}. ${remedy}.` };
    this.replaceChildren(Object.assign(document.createElement("p"), properties));
  }
}

customElements.define("agentd-terminal", Terminal && FitAddon ? SessionTerminal : MissingTerminal);
