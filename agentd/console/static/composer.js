// <agentd-composer>: writing a message, with files, in the form around it.

import { submit } from "./forms.js";

/** Of a message's files together. In base64 they must fit into one request. */
const MAX_BYTES = 5 * 2 ** 20;
const NONCE = "message nonce";

/** It is kept until a message has been accepted, so that one sent twice is taken once. */
function nonce() {
  const kept = sessionStorage.getItem(NONCE) ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
  sessionStorage.setItem(NONCE, kept);
  return kept;
}

/**
 * @param {File} file
 * @returns {Promise<string>}
 */
function base64(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result).split(";base64,").slice(1).pop() ?? "");
    reader.onerror = reject;
    reader.readAsDataURL(file);
  });
}

class Composer extends HTMLElement {
  /** @type {Map<HTMLElement, {name: string, size: number, data: string}>} */
  #files = new Map();
  /** Files are read, and messages sent, one after another. */
  #work = Promise.resolve();

  get #text() {
    return /** @type {HTMLTextAreaElement} */ (this.querySelector("textarea"));
  }

  get #form() {
    return /** @type {HTMLFormElement} */ (this.#text.form);
  }

  connectedCallback() {
    const picker = /** @type {HTMLInputElement} */ (this.querySelector("[type=file]"));
    /** @type {HTMLElement} */ (this.querySelector(".attach")).onclick = () => picker.click();
    picker.onchange = () => {
      this.#attach(picker.files);
      picker.value = "";
    };
    this.onpaste = (/** @type {ClipboardEvent} */ event) => {
      if (!event.clipboardData?.types.includes("text/plain")) this.#attach(event.clipboardData?.files);
    };
    this.ondragover = (/** @type {DragEvent} */ event) => {
      if (event.dataTransfer?.types.includes("Files")) event.preventDefault();
    };
    this.ondrop = (/** @type {DragEvent} */ event) => {
      if (event.dataTransfer?.files.length) event.preventDefault();
      this.#attach(event.dataTransfer?.files);
    };
    this.#text.onkeydown = (event) => {
      const hasShiftKey = !matchMedia("(pointer: coarse)").matches;
      if (event.key !== "Enter" || event.shiftKey || event.isComposing || !hasShiftKey) return;
      event.preventDefault();
      if (this.#text.value.trim()) this.#form.requestSubmit();
    };
    this.#form.onsubmit = (event) => {
      event.preventDefault();
      event.stopPropagation();
      this.#text.focus({ preventScroll: true });
      this.#work = this.#work.then(() => this.#send());
    };
  }

  async #send() {
    const [text, files] = [this.#text.value, [...this.#files]];
    if (!text.trim() || !this.isConnected) return;
    this.#form.onformdata = ({ formData }) => {
      formData.set("nonce", nonce());
      for (const [, { name, data }] of files) {
        formData.append("file_name", name);
        formData.append("file", data);
      }
    };
    const sent = () => {
      sessionStorage.removeItem(NONCE);
      for (const [item] of files) this.#detach(item);
      // The form is about to be reset, and the person may have typed on meanwhile.
      const typed = this.#text.value;
      queueMicrotask(() => {
        this.#text.value = typed.startsWith(text) ? typed.slice(text.length) : typed;
        this.#text.dispatchEvent(new Event("input", { bubbles: true }));
        scrollTo(0, document.documentElement.scrollHeight);
      });
    };
    this.#form.addEventListener("sent", sent);
    await submit(this.#form, null);
    this.#form.removeEventListener("sent", sent);
  }

  /** @param {FileList | null | undefined} files */
  #attach(files) {
    for (const file of files ?? []) {
      const unread = () => this.#refuse(`${file.name} cannot be read.`);
      this.#work = this.#work.then(() => this.#add(file)).catch(unread);
    }
  }

  /** @param {File} file */
  async #add(file) {
    const { name, size } = file;
    if ([...this.#files.values()].reduce((sum, each) => sum + each.size, size) > MAX_BYTES) {
      const limit = `A message's files may have ${MAX_BYTES >> 20} MiB together.`;
      return this.#refuse(`${name} was not attached. ${limit} Put it in the project, and name it.`);
    }
    const item = document.createElement("li");
    this.#files.set(item, { name, size, data: await base64(file) });
    const properties = { type: "button", textContent: name, ariaLabel: `Remove ${name}` };
    item.append(Object.assign(document.createElement("button"), properties));
    item.onclick = () => this.#detach(item);
    this.querySelector(".files")?.append(item);
    this.#text.focus();
  }

  /** @param {HTMLElement} item */
  #detach(item) {
    this.#files.delete(item);
    item.remove();
    this.#text.focus({ preventScroll: true });
  }

  /** @param {string} textContent */
  #refuse(textContent) {
    const properties = { className: "notice bad", role: "alert", textContent };
    const notice = Object.assign(document.createElement("div"), properties);
    this.#form.querySelector("output")?.replaceChildren(notice);
  }
}

customElements.define("agentd-composer", Composer);
