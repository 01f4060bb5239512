// A link to something inside a closed section opens that section, whether it is clicked or pasted.
function reveal(hash) {
  const target = document.getElementById(decodeURIComponent(hash.slice(1)));
  for (let part = target; part; part = part.parentElement) {
    if (part.tagName === "DETAILS") Object.assign(part, { open: true, hidden: false });
  }
  target?.scrollIntoView();
}

// A page opened from a file or an e-mail may have no clipboard interface, so this copies a selection.
function copy(button) {
  getSelection().selectAllChildren(button.parentElement.querySelector("code"));
  button.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  if (link) reveal(link.hash);
  if (event.target.matches("button.copy")) copy(event.target);
});
addEventListener("hashchange", () => reveal(location.hash));
reveal(location.hash);
