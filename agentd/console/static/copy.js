// A button with `data-copy` copies the text of the element that has that id.

document.addEventListener("click", async (event) => {
  const button = /** @type {Element} */ (event.target).closest("[data-copy]");
  const source = document.getElementById(button?.getAttribute("data-copy") ?? "");
  if (!button || !source) return;
  getSelection()?.selectAllChildren(source);
  button.textContent = await navigator.clipboard.writeText(source.textContent ?? "").then(
    () => "Copied",
    () => "Copy it by hand",
  );
});
