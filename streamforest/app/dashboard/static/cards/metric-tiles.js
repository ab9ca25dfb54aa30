// The summary metrics.

import { Bar, html } from "../components.js";
import {
  formatCompact,
  formatCount,
  formatInteger,
  formatMegabytes,
  formatMilliseconds,
  formatTenths,
} from "../format.js";
import { usePolling } from "../hooks.js";

export function MetricTiles({ path, task, summary, stats }) {
  const { response: traffic } = usePolling(`${path}/traffic`);
  const { rows: scoredRows, baselines } = stats.recent;
  const baseline = scoredRows ? task.formatBestBaseline(Object.values(baselines)) : "–";
  const overallText = stats.history.length ? task.formatOverallScore(stats) : "None scored yet";
  const rows = (summary.rows_seen < 1e8 ? formatInteger : formatCompact)(summary.rows_seen);
  const budget = `of ${formatMegabytes(summary.budget_bytes)} MB`;
  return html`
    <div class="tiles">
      <${Tile} title=${task.scoreTitle} value=${task.formatRecentScore(summary)}>
        Best baseline ${baseline}
      <//>
      <${Tile} title="Rows learned" value=${rows}>${overallText}<//>
      <${Tile} title="Learning speed" value=${formatInteger(traffic?.rows_per_second)} unit="rows/s">
        ${formatCount(summary.queue_depth, "request")} queued
      <//>
      <${Latency} title="Learn latency" requests=${traffic?.learn} />
      <${Latency} title="Predict latency" requests=${traffic?.predict} />
      <${Tile} title="Memory" value=${formatMegabytes(stats.memory_bytes)} unit=${budget}>
        <${Bar} fraction=${stats.memory_bytes / summary.budget_bytes} />
      <//>
    </div>`;
}

function Latency({ title, requests }) {
  if (!requests) return html`<${Tile} title=${title} value="–">No requests yet<//>`;
  return html`
    <${Tile} title=${title} value=${formatMilliseconds(requests.p50_seconds)} unit="ms">
      p99 ${formatMilliseconds(requests.p99_seconds)} ms · ${formatTenths(requests.per_second)}/s
    <//>`;
}

const Tile = ({ title, value, unit, children }) => html`
  <div class="tile" role="group" aria-label=${title}>
    <span>${title}</span>
    <strong>${value} <small>${unit}</small></strong>
    <span class="note">${children}</span>
  </div>`;
