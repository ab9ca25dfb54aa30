// The paired comparison of a challenger with its champion, on the pages of both.

import { getModelPath } from "../api.js";
import { Card, html, ModelLink, Table } from "../components.js";
import {
  formatCount,
  formatNumber,
  formatPercent,
  formatScore,
  formatTitle,
  withSign,
} from "../format.js";

const SUBTITLE = "Mean losses on the same rows. A negative difference favors the challenger.";
const COLUMN_TITLES = ["Loss", "Champion", "Challenger", "Difference", "p-value"];
const VERDICTS = {
  challenger: ["good", "The challenger is better"],
  champion: ["warning", "The champion is better"],
};
const COUNTS = [
  ["lag_writes", "write", "behind the champion"],
  ["skipped_writes", "write", "skipped"],
  ["skipped_rows", "row", "refused"],
  ["undone_rows", "row", "learned that the champion rolled back"],
];

/** Hidden unless the model `name` is a challenger or has one. */
export function Comparisons({ name, models }) {
  const challengers = models.filter(
    (model) => model.comparison && [model.name, model.comparison.champion].includes(name),
  );
  const renderChallenger = ({ name, comparison }) =>
    html`<${Comparison} key=${name} challenger=${name} ...${comparison} />`;
  return (
    challengers.length > 0 &&
    html`<${Card} title="Comparison" subtitle=${SUBTITLE}>${challengers.map(renderChallenger)}<//>`
  );
}

function Comparison(comparison) {
  const { challenger, champion, rows, metric, losses, winner, demoted, last_error } = comparison;
  const isTested = losses[metric]?.p_value != null;
  const [style, verdict] = VERDICTS[winner] ?? [
    "",
    isTested ? "No significant difference" : "Too few rows to test",
  ];
  const counts = COUNTS.filter(([key]) => comparison[key]).map(
    ([key, unit, text]) => `${formatCount(comparison[key], unit)} ${text}`,
  );
  const promotion = html`
    <p class="note">
      ${demoted ? "To restore it: " : "To promote it: "}
      <code>POST /${getModelPath(challenger)}/promote${demoted ? "/undo" : ""}</code>
    </p>`;
  return html`
    <div class="comparison">
      <div class="row">
        <h3>
          ${demoted ? "Former champion " : "Challenger "}<${ModelLink} name=${challenger} />
          ${" against "}<${ModelLink} name=${champion} />
        </h3>
        <span class="badge ${style}">${verdict}</span>
      </div>
      ${rows > 0 && html`<${Table} titles=${COLUMN_TITLES} rows=${Object.entries(losses).map(buildRow)} stacked />`}
      <p class="note">
        ${[`${formatCount(rows, "row")} compared`, `${formatTitle(metric)} decides`, ...counts].join(" · ")}
      </p>
      ${last_error && html`<p class="error-message">Last refusal: ${last_error}</p>`}
      ${(demoted || winner === "challenger") && promotion}
    </div>`;
}

function buildRow([name, { champion, challenger, difference, interval, p_value }]) {
  const format = name === "error_rate" ? formatPercent : formatNumber;
  const intervalText = interval && `99% interval ${interval.map(withSign(format)).join(" to ")}`;
  return [
    html`${formatTitle(name)}<p class="note">${intervalText}</p>`,
    format(champion),
    format(challenger),
    withSign(format)(difference),
    p_value !== null && p_value < 0.001 ? "< 0.001" : formatScore(p_value),
  ];
}
