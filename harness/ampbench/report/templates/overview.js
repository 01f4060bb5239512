const filter = document.getElementById("filter");
const cells = document.querySelector("#cells tbody");
const words = (text) => text.toLowerCase().split(/[\s,]+/).filter(Boolean);
const items = [...document.querySelectorAll("[data-find]")].map((item) => [item, words(item.dataset.find)]);

// A number must match whole, so that "8" does not find batch 128.
function applyFilter() {
  const wanted = words(filter.value);
  const has = (own, word) => own.some((each) => (/^\d+$/.test(word) ? each === word : each.includes(word)));
  for (const [item, own] of items) item.hidden = !wanted.every((word) => has(own, word));
  const shown = [...cells.rows].filter((row) => !row.hidden).length;
  document.getElementById("count").textContent = `${shown} of ${cells.rows.length} configurations`;
}

// Rows with no figure stay last in either direction.
function sortBy(heading) {
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of heading.parentElement.cells) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const keyed = [...cells.rows].map((row) => [row, row.cells[heading.cellIndex]]);
  const numeric = keyed.some(([, cell]) => "value" in cell.dataset);
  keyed.sort(([, a], [, b]) => {
    if (!numeric) return sign * a.textContent.localeCompare(b.textContent, "en", { numeric: true });
    return ("value" in b.dataset) - ("value" in a.dataset) || sign * (a.dataset.value - b.dataset.value) || 0;
  });
  cells.append(...keyed.map(([row]) => row));
}

filter.addEventListener("input", applyFilter);
for (const button of document.querySelectorAll("#cells th button")) {
  button.addEventListener("click", () => sortBy(button.parentElement));
}
applyFilter();
