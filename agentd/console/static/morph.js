// Bringing a page up to date in place, so that focus, selection and typed text stay as they are.

/** Attributes that tell what the person has unfolded, or is sending. */
const OF_THE_BROWSER = ["open", "aria-busy"];

/** @param {string} html */
export function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content;
}

/**
 * Give `parent` the children of `wanted`. An element is matched by its id, or else by its place.
 * An <output>, and whatever has `data-keep`, keeps the children that a script has given it.
 * @param {Element} parent
 * @param {ParentNode} wanted
 */
export function morph(parent, wanted) {
  const byId = new Map([...parent.children].filter(idOf).map((child) => [child.id, child]));
  const wantedIds = new Set([...wanted.children].map(idOf));
  for (const [id, child] of byId) if (!wantedIds.has(id)) child.remove();
  let next = parent.firstChild;
  for (const node of [...wanted.childNodes]) {
    const old = idOf(node) ? byId.get(idOf(node)) : next && !idOf(next) ? next : null;
    const kept = old?.nodeName === node.nodeName ? old : null;
    if (kept && kept === next) next = kept.nextSibling;
    else parent.insertBefore(kept ?? node, next);
    if (kept) update(kept, node);
  }
  while (next) {
    const stale = next;
    next = next.nextSibling;
    stale.remove();
  }
}

/** @param {Node} node */
function idOf(node) {
  return (node instanceof Element && node.getAttribute("id")) || "";
}

/**
 * @param {Node} old
 * @param {Node} wanted
 */
function update(old, wanted) {
  if (!(old instanceof Element && wanted instanceof Element)) {
    if (old.nodeValue !== wanted.nodeValue) old.nodeValue = wanted.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    if (OF_THE_BROWSER.includes(name) || old.getAttribute(name) === value) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  if (!old.matches("output, [data-keep]")) morph(old, wanted);
}
