import { html, Name, useSearch } from "./components.js";
import { formatCompact, formatInteger } from "./format.js";
import { getTask } from "./tasks.js";

const MAX_ITEMS = 50;

export function ModelList({ models, selectedName }) {
  const search = useSearch(models, (model) => model.name, MAX_ITEMS, "Find a model");
  const renderItem = (summary) => html`
    <${ModelItem} key=${summary.name} summary=${summary} isSelected=${summary.name === selectedName} />`;
  return html`
    <nav class="models" aria-label="Models">
      <h2>Models (${formatInteger(models.length)})</h2>
      ${search.input}
      <ul>${search.items.map(renderItem)}</ul>
      ${search.note}
    </nav>`;
}

function ModelItem({ summary, isSelected }) {
  const { name, status, kind, rows_seen, comparison } = summary;
  const task = getTask(summary);
  return html`
    <li>
      <a href="#${name}" aria-current=${isSelected ? "page" : undefined}>
        <${Name} value=${name} />
        <span class="number" title=${task.scoreTitle}>
          <small>${task.scorePrefix}</small>${task.formatRecentScore(summary)}
        </span>
        <span class="note name">${kind ? `${kind} · ${formatCompact(rows_seen)} rows` : status}</span>
        ${comparison && html`<span class="note name">challenger of ${comparison.champion}</span>`}
      </a>
    </li>`;
}
