// Feature scores on recent and reference rows. Ranking can take a second, so it runs on demand.

import { Bar, Card, ErrorMessage, html, Name, Select } from "../components.js";
import { formatCount, formatInteger, formatScore } from "../format.js";
import { useRequest } from "../hooks.js";

const MAX_ITEMS = 15;
const SUBTITLE = "Rank the columns on recent rows, and see which of them a drift came from.";
const ORDERS = { shift: "Most changed first", score: "Highest score first" };
const METHODS = {
  mutual_information: "Mutual information",
  correlation: "Correlation",
  accuracy: "One-column model",
  permutation: "Permutation",
  splits: "Gain of splits",
};

export function FeatureDrift({ path }) {
  const { response, error, isLoading, send } = useRequest();
  function requestRanking(event) {
    event.preventDefault();
    const query = new URLSearchParams(new FormData(event.currentTarget));
    send(`${path}/features?limit=${MAX_ITEMS}&${query}`);
  }
  const form = html`
    <form class="row" onSubmit=${requestRanking} onChange=${requestRanking}>
      <${Select} name="method" label="Method" options=${METHODS} />
      <${Select} name="order" label="Order" options=${ORDERS} />
      <button class="primary" disabled=${isLoading}>${response ? "Rank again" : "Rank"}</button>
    </form>`;
  return html`
    <${Card} title="What changed?" subtitle=${SUBTITLE} controls=${form} wide>
      <${ErrorMessage} error=${error} />
      ${response && html`<${Comparison} ...${response} />`}
    <//>`;
}

function Comparison({ features, ...windows }) {
  const max = Math.max(...features.flatMap((entry) => [entry.score, entry.earlier_score]));
  const renderRow = (entry) => html`
    <tr>
      <th scope="row"><${Name} value=${entry.column} /></th>
      <${ScoreCell} value=${entry.earlier_score} max=${max} color="series-7" />
      <${ScoreCell} value=${entry.score} max=${max} color="series-0" />
      <${ScoreCell} value=${entry.shift} max=${1} color="warning" />
      <${ScoreCell} value=${entry.rule_shift} max=${1} color="warning" />
    </tr>`;
  return html`
    <p>${describeWindows(windows)}</p>
    <table class="feature-drift">
      <thead>
        <tr>
          <th>Column</th>
          <th>Score before</th>
          <th>Score now</th>
          <th>Shift in values</th>
          <th>Shift in rule</th>
        </tr>
      </thead>
      <tbody>${features.map(renderRow)}</tbody>
    </table>
    <p class="note">
      ${features.length} of ${formatCount(windows.columns_ranked, "column")}. Shifts run from 0 to 1.
      A column's rule is which labels go with its values.
    </p>`;
}

function describeWindows({ rows, earlier_rows, drift_row }) {
  const recentText = `The newest ${formatCount(rows, "row")}`;
  if (!earlier_rows) return `${recentText}. There are too few earlier ones to compare with.`;
  const reference = drift_row === null ? "them" : `the drift at row ${formatInteger(drift_row)}`;
  return `${recentText}, against ${formatInteger(earlier_rows)} from before ${reference}.`;
}

const ScoreCell = ({ value, max, color }) => html`
  <td>
    <div class="score">
      <span class="number">${formatScore(value)}</span>
      <${Bar} fraction=${value / max} color="var(--${color})" />
    </div>
  </td>`;
