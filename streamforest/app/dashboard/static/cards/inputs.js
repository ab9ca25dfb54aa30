// Recently predicted rows against recently learned ones, from /inputs.

import { Card, EmptyState, html, Name, Table, useSearch } from "../components.js";
import {
  compareLabels,
  createIntervalFormatter,
  formatCount,
  formatPercent,
  formatScore,
} from "../format.js";

const MAX_ITEMS = 10;
const MIN_ALERT_ROWS = 100;
const QUANTILE_TITLES = ["5%", "Median", "95%"];
const COLUMN_TITLES = ["Column", "Missing", "Missing in learned", "Unseen", "Shift"];

export function Inputs({ response, error }) {
  if (response?.rows && response.learned_rows) {
    const { predictions } = response;
    return html`
      <${Columns} ...${response} />
      <${predictions.quantiles ? Quantiles : ClassShares} ...${predictions} />`;
  }
  const message = response ? "No row is predicted yet." : (error?.message ?? "Loading…");
  return html`
    <${Card} title="Inputs" subtitle="Compares predicted rows with learned rows, without labels." wide>
      <${EmptyState}>${message}<//>
    <//>`;
}

function Columns({ rows, learned_rows, columns, alerts }) {
  const alertsByColumn = new Map(alerts.map((alert) => [alert.column, alert]));
  const entries = Object.entries(columns)
    .map(([name, rates]) => ({ name, alert: alertsByColumn.get(name), ...rates }))
    .sort((a, b) => Boolean(b.alert) - Boolean(a.alert) || b.shift - a.shift);
  const search = useSearch(entries, ({ name }) => name, MAX_ITEMS, "Find an input");
  const buildRow = ({ name, alert, missing_rate, learned_missing_rate, unseen_rate, shift }) => {
    const renderRate = (type, text) =>
      alert?.type === type ? html`<mark title=${alert.detail}>${text}</mark>` : text;
    return [
      html`<${Name} value=${name} />`,
      renderRate("missing", formatPercent(missing_rate)),
      formatPercent(learned_missing_rate),
      renderRate("unseen", formatPercent(unseen_rate)),
      renderRate("shift", formatScore(shift)),
    ];
  };
  const subtitle = `The last ${formatCount(rows, "predicted row")}, against ${formatCount(learned_rows, "learned row")}.`;
  const alertNote =
    rows < MIN_ALERT_ROWS
      ? `Alerts need ${MIN_ALERT_ROWS} predicted rows.`
      : `${formatCount(alerts.length, "alert")}.`;
  return html`
    <${Card} title="Inputs" subtitle="${subtitle} ${alertNote}" controls=${search.input}>
      <${Table} titles=${COLUMN_TITLES} rows=${search.items.map(buildRow)} stacked />
      ${search.note}
    <//>`;
}

function ClassShares({ classes, shift }) {
  const getMaxShare = ({ share, learned_share }) => Math.max(share, learned_share);
  const entries = classes.toSorted(
    (a, b) => getMaxShare(b) - getMaxShare(a) || compareLabels(a.label, b.label),
  );
  const search = useSearch(entries, ({ label }) => label, MAX_ITEMS, "Find a prediction");
  const rows = search.items.map(({ label, share, learned_share }) => [
    html`<${Name} value=${label} />`,
    formatPercent(share),
    formatPercent(learned_share),
  ]);
  return html`<${Distribution} header="Class" ...${{ rows, shift, search }} />`;
}

function Quantiles({ quantiles, learned_quantiles, shift }) {
  const format = createIntervalFormatter(quantiles[0], quantiles.at(-1));
  const rows = QUANTILE_TITLES.map((title, index) => [
    title,
    format(quantiles[index]),
    format(learned_quantiles[index]),
  ]);
  return html`<${Distribution} header="Quantile" ...${{ rows, shift }} />`;
}

function Distribution({ header, rows, shift, search }) {
  const subtitle = `The model's answers on both sets of rows. Shift ${formatScore(shift)}, from 0 to 1.`;
  return html`
    <${Card} title="Distribution of predictions" subtitle=${subtitle} controls=${search?.input}>
      <${Table} titles=${[header, "Predicted rows", "Learned rows"]} rows=${rows} />
      ${search?.note}
    <//>`;
}
