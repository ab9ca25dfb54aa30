// Plots the curves of the checked classes. Inlined after uPlot and charts.js, in the same script.

const MAX_SERIES = 8;
const classes = JSON.parse(document.getElementById("classes")?.textContent ?? "[]");
const checkboxes = [...document.querySelectorAll(".classes input")];
const charts = [...document.querySelectorAll(".chart")].map((element) =>
  createCurveChart(element, element.id),
);

/** Class index to color index, in order of selection. */
const selection = new Map();

function selectClass(classIndex) {
  if (selection.size === MAX_SERIES) selection.delete(selection.keys().next().value);
  const usedColors = new Set(selection.values());
  const freeColor = [...Array(MAX_SERIES).keys()].find((index) => !usedColors.has(index));
  selection.set(classIndex, freeColor);
}

function renderSelection() {
  for (const [classIndex, checkbox] of checkboxes.entries()) {
    checkbox.checked = selection.has(classIndex);
    checkbox.style.accentColor = `var(--series-${selection.get(classIndex) ?? 0})`;
  }
  const series = [...selection].map(([index, colorIndex]) => ({ ...classes[index], colorIndex }));
  for (const chart of charts) chart.update(series);
  for (const legend of document.querySelectorAll(".legend")) {
    legend.replaceChildren(...series.map(createLegendEntry));
  }
}

function createLegendEntry({ name, colorIndex }) {
  const swatch = createSwatch(`series-${colorIndex}`);
  return createElement("li", "", swatch, createElement("span", "name", name));
}

for (const [classIndex, checkbox] of checkboxes.entries()) {
  checkbox.addEventListener("change", () => {
    if (checkbox.checked) selectClass(classIndex);
    else selection.delete(classIndex);
    renderSelection();
  });
}

[...classes.keys()]
  .filter((index) => classes[index].curves)
  .sort((a, b) => classes[b].rows - classes[a].rows)
  .slice(0, MAX_SERIES)
  .sort((a, b) => a - b)
  .forEach(selectClass);
renderSelection();
