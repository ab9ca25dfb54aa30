import { useState } from "preact/hooks";
import { Card, getSeriesColor, html, Name, Select, useSearch } from "../components.js";
import { compareLabels, formatCompact, formatCount, formatPercent } from "../format.js";

const MAX_ITEMS = 30;
const SUBTITLE = "Predicted is the share of answers that name the class. Tick to plot curves.";
const COLUMN_TITLES = ["Rows", "Precision", "Recall", "F1", "Predicted"];

export function ClassMetrics({ stats, plotted }) {
  const [scope, setScope] = useState("recent");
  const entries = (scope === "recent" ? stats.recent : stats).per_class;
  const compareClasses =
    entries.length > MAX_ITEMS
      ? (a, b) => b.support - a.support
      : (a, b) => compareLabels(a.label, b.label);
  const search = useSearch(
    entries.toSorted(compareClasses),
    (entry) => entry.label,
    MAX_ITEMS,
    "Find a class",
  );

  function renderRow({ label, support, precision, recall, f1, predicted_share }) {
    const rates = [precision, recall, f1, predicted_share];
    const colorIndex = plotted.labels.indexOf(label);
    return html`
      <tr key=${String(label)}>
        <th scope="row">
          <label>
            <input type="checkbox" checked=${colorIndex >= 0}
              disabled=${colorIndex < 0 && plotted.isFull}
              onChange=${() => plotted.toggleLabel(label)}
              style=${{ accentColor: colorIndex >= 0 ? getSeriesColor(colorIndex) : "" }} />
            <${Name} value=${label} />
          </label>
        </th>
        <td class="number">${formatCompact(support)}</td>
        ${rates.map((x) => html`<td class="number">${formatPercent(x)}</td>`)}
      </tr>`;
  }
  const scopes = { recent: `Last ${formatCount(stats.recent.rows, "row")}`, all: "All rows" };
  const controls = html`
    <div class="row">
      <${Select} label="Rows of the class metrics" options=${scopes} value=${scope}
        onChange=${(event) => setScope(event.target.value)} />
      ${search.input}
    </div>`;
  const limitNote = html`
    <div class="row">
      <button onClick=${plotted.clear}>Untick all</button>
      <p class="note">At most ${plotted.labels.length} can be ticked. Untick one to tick another.</p>
    </div>`;
  return html`
    <${Card} title="Classes" subtitle=${SUBTITLE} controls=${controls}>
      <div class="scroll">
        <table class="classes">
          <thead>
            <tr>
              <th>Class</th>
              ${COLUMN_TITLES.map((title) => html`<th class="number">${title}</th>`)}
            </tr>
          </thead>
          <tbody>${search.items.map(renderRow)}</tbody>
        </table>
      </div>
      ${search.note}
      ${plotted.isFull && entries.length > plotted.labels.length && limitNote}
    <//>`;
}
