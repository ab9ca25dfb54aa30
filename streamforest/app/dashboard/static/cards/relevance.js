import { Card, html, Ranking, useSearch } from "../components.js";
import { formatPercent } from "../format.js";

const MAX_ITEMS = 15;

export function Relevance({ task, relevance }) {
  const entries = Object.entries(relevance).sort((a, b) => b[1] - a[1]);
  const search = useSearch(entries, ([name]) => name, MAX_ITEMS, "Find a column");
  return html`
    <${Card} title="Feature relevance" subtitle=${task.relevanceSubtitle} controls=${search.input}>
      <${Ranking} entries=${search.items} format=${formatPercent} max=${entries[0]?.[1]} />
      ${search.note}
    <//>`;
}
