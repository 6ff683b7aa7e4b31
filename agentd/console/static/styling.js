// xterm.js writes <style> elements and style attributes, which our security policy forbids.
// The policy allows scripts the same rules through the CSS object model, so the elements that
// scripts create pass them on that way. Those that are parsed from a page's HTML do not.

/** In place of a <style> element. */
class Rules extends HTMLElement {
  #sheet = new CSSStyleSheet();

  /** @param {string} text */
  set textContent(text) {
    this.#sheet.replaceSync(text);
  }

  connectedCallback() {
    document.adoptedStyleSheets = [...document.adoptedStyleSheets, this.#sheet];
  }

  disconnectedCallback() {
    document.adoptedStyleSheets = document.adoptedStyleSheets.filter((s) => s !== this.#sheet);
  }
}

customElements.define("agentd-rules", Rules);

/**
 * @this {HTMLElement}
 * @param {string} name
 * @param {string} value
 */
function setAttribute(name, value) {
  if (name === "style") this.style.cssText = value;
  else Element.prototype.setAttribute.call(this, name, value);
}

const create = document.createElement.bind(document);

/** @param {string} name */
function createElement(name) {
  if (name === "span") return Object.assign(create(name), { setAttribute });
  return name === "style" ? new Rules() : create(name);
}

Object.assign(document, { createElement }); // xterm.js ignores its `documentOverride` in places
