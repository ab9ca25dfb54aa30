import { Card, html, Name, Table, useSearch } from "../components.js";
import { compareLabels, formatAge, formatInteger } from "../format.js";

const MAX_ITEMS = 10;
const SUBTITLE = "The position in each topic partition or file, stored with its rows.";

/** Hidden for a model without sources. */
export function Sources({ sources }) {
  const entries = sources.toSorted((a, b) => compareLabels(a.name, b.name));
  const search = useSearch(entries, ({ name }) => name, MAX_ITEMS, "Find a source");
  const rows = search.items.map(({ name, type, offset, updated_at }) => [
    html`<${Name} value=${name} />`,
    type,
    formatInteger(offset),
    formatAge(updated_at),
  ]);
  return (
    sources.length > 0 &&
    html`
    <${Card} title="Sources" subtitle=${SUBTITLE} controls=${search.input} wide>
      <${Table} titles=${["Source", "Type", "Offset", "Updated"]} rows=${rows} stacked />
      ${search.note}
    <//>`
  );
}
