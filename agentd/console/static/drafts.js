// Text in a field that has `data-draft` outlasts a reload, until its form is sent.

/** @typedef {HTMLInputElement | HTMLTextAreaElement} Field */

/** @param {Field} field */
const keyOf = (field) => `draft ${field.form?.getAttribute("action")} ${field.name}`;
/** @param {ParentNode} root */
const fieldsIn = (root) => /** @type {Field[]} */ ([...root.querySelectorAll("[data-draft]")]);

/** @param {ParentNode} root */
export function restoreDrafts(root) {
  for (const field of fieldsIn(root)) {
    const draft = sessionStorage.getItem(keyOf(field));
    if (draft !== null && field.value !== draft) field.value = draft;
  }
}

/** @param {HTMLFormElement} form */
export function forgetDrafts(form) {
  for (const field of fieldsIn(form)) sessionStorage.removeItem(keyOf(field));
}

document.addEventListener("input", (event) => {
  const field = /** @type {Field} */ (event.target);
  if (field.matches("[data-draft]")) sessionStorage.setItem(keyOf(field), field.value);
});
