// A model's score over time, beside its baselines.

import { useState } from "preact/hooks";
import { Card, Chart, EmptyState, html, Legend, Select, Table } from "../components.js";
import { formatCount, formatNumber } from "../format.js";
import {
  ACCURACY_SERIES,
  createAccuracyChart,
  createErrorChart,
  ERROR_SERIES,
  getErrors,
} from "../history-charts.js";

const SUBTITLE =
  "Each row is predicted before it is learned. Baselines guess without the features.";
const ERROR_METRICS = { rmse: "RMSE", mae: "MAE" };

export const AccuracyHistory = ({ stats }) => html`
  <${HistoryCard} title="Accuracy over time" stats=${stats} series=${ACCURACY_SERIES}>
    <${Chart} create=${createAccuracyChart} data=${stats} label="Accuracy against rows learned" />
  <//>`;

export function ErrorHistory({ stats }) {
  const [metric, setMetric] = useState("rmse");
  const select = html`
    <${Select} label="Error metric" options=${ERROR_METRICS} value=${metric}
      onChange=${(event) => setMetric(event.target.value)} />`;
  return html`
    <${HistoryCard} title="Error over time" stats=${stats} series=${ERROR_SERIES} select=${select}>
      <${Chart} key=${metric} create=${(element) => createErrorChart(element, metric)}
        data=${stats} label="${ERROR_METRICS[metric]} against rows learned" />
      <div class="sections">
        <${ErrorTable} title="Last ${formatCount(stats.recent.rows, "row")}" metrics=${stats.recent} />
        <${ErrorTable} title="All rows" metrics=${stats} />
      </div>
    <//>`;
}

function HistoryCard({ title, stats, series, select, children }) {
  const { history, drift_count, drift_events } = stats;
  const markerNote =
    drift_count > drift_events.length ? `, last ${drift_events.length} marked` : "";
  const controls = html`
    <div class="row chart-controls">
      <${Legend} series=${series}>
        <li title="The errors rose, and the model reacted.">
          <span class="swatch drift" style=${{ color: "var(--warning)" }} />
          ${formatCount(drift_count, "drift event")}${markerNote}
        </li>
      <//>
      ${select}
    </div>`;
  const emptyState = html`<${EmptyState}>No row is scored yet. The next labeled rows will be.<//>`;
  return html`
    <${Card} title=${title} subtitle=${SUBTITLE} controls=${history.length > 0 && controls} wide>
      ${history.length ? children : emptyState}
    <//>`;
}

function ErrorTable({ title, metrics }) {
  const rows = getErrors(metrics).map(({ rmse, mae, r2 }, index) => [
    ERROR_SERIES[index].name,
    ...[rmse, mae, r2].map((value) => formatNumber(value)),
  ]);
  return html`<${Table} titles=${[title, "RMSE", "MAE", "R²"]} rows=${rows} />`;
}
