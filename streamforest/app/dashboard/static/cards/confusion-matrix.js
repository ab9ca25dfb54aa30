import { Card, html, Name } from "../components.js";
import { compareLabels, formatCompact, formatCount, formatPercent } from "../format.js";

const MAX_CLASSES = 10;
const MAX_MISCLASSIFICATIONS = 5;
const LETTERS = "ABCDEFGHIJ";
const HEADER_WIDTH = 42; // in characters
const OTHER = Symbol("other classes");

/** With more than MAX_CLASSES classes, only `selectedLabels` get their own row and column. */
export function ConfusionMatrix({ recent, selectedLabels }) {
  const isTruncated = recent.per_class.length > MAX_CLASSES;
  const labels = recent.per_class
    .map((entry) => entry.label)
    .filter((label) => !isTruncated || selectedLabels.includes(label))
    .sort(compareLabels);
  const hint = isTruncated ? " Tick the classes to show under Classes." : "";
  const subtitle = `The last ${formatCount(recent.rows, "row")}: true class down, answer across.${hint}`;
  return html`
    <${Card} title="Confusion matrix" subtitle=${subtitle}>
      <${Matrix} labels=${isTruncated ? [...labels, OTHER] : labels} cells=${recent.confusion} />
      ${isTruncated && html`<${Misclassifications} cells=${recent.confusion} />`}
    <//>`;
}

function Matrix({ labels, cells }) {
  const getIndex = (label) => labels.indexOf(labels.includes(label) ? label : OTHER);
  const weights = labels.map(() => labels.map(() => 0));
  for (const { label, predicted, weight } of cells)
    weights[getIndex(label)][getIndex(predicted)] += weight;

  // Letters replace class names that are too long for the header row.
  const names = labels.map((label) => (label === OTHER ? "(others)" : String(label)));
  const usesLetters = names.some((name) => name.length > Math.min(7, HEADER_WIDTH / names.length));
  const renderHeader = (name, column) => html`
    <th scope="col" title=${name}>
      ${usesLetters ? LETTERS[column] : html`<${Name} value=${name} />`}
    </th>`;

  function renderRow(name, row) {
    const total = weights[row].reduce((sum, weight) => sum + weight);
    const renderCell = (weight, column) => html`
      <${Cell} weight=${weight} fraction=${weight / total || 0}
        description="${name} answered as ${names[column]}"
        outcome=${row !== column ? "incorrect" : labels[row] === OTHER ? "mixed" : "correct"} />`;
    return html`
      <tr>
        <th scope="row"><${Name} value=${usesLetters ? `${LETTERS[row]} · ${name}` : name} /></th>
        ${weights[row].map(renderCell)}
      </tr>`;
  }
  return html`
    <table class="matrix ${usesLetters ? "lettered" : ""}">
      <thead><tr><th />${names.map(renderHeader)}</tr></thead>
      <tbody>${names.map(renderRow)}</tbody>
    </table>`;
}

/** Shaded by its fraction of the true class. Mid-range shades are skipped, for text contrast. */
function Cell({ weight, fraction, outcome, description }) {
  const isUnshaded = outcome === "mixed" || !weight;
  const isStrong = fraction > 0.5 && !isUnshaded;
  const intensity = isUnshaded ? 0 : isStrong ? 0.8 + 0.2 * fraction : 0.08 + 0.7 * fraction;
  return html`
    <td class="${outcome} ${isStrong ? "strong" : ""}" style=${{ "--intensity": intensity }}
      title="${description}: ${formatPercent(fraction)}">${weight ? formatCompact(weight) : ""}</td>`;
}

/** With many classes, the largest errors may be hidden in the matrix's "(others)" cells. */
function Misclassifications({ cells }) {
  const largestErrors = cells
    .filter(({ label, predicted }) => label !== predicted)
    .sort((a, b) => b.weight - a.weight)
    .slice(0, MAX_MISCLASSIFICATIONS);
  const renderRow = ({ label, predicted, weight }) => html`
    <tr>
      <td><${Name} value=${label} /></td>
      <td><${Name} value=${predicted} /></td>
      <td class="number">${formatCompact(weight)}</td>
    </tr>`;
  return (
    largestErrors.length > 0 &&
    html`
    <table class="pairs">
      <thead>
        <tr><th>Most often missed</th><th>Answered as</th><th class="number">Rows</th></tr>
      </thead>
      <tbody>${largestErrors.map(renderRow)}</tbody>
    </table>`
  );
}
