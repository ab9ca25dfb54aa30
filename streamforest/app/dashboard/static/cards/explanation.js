// The explanation of one prediction: contributions of columns and tokens, and similar rows.

import { ErrorMessage, html, Name, SignedRanking, useSearch } from "../components.js";
import { formatPercent } from "../format.js";

const MAX_COLUMNS = 10;

export function Explanation({ response, error, task, columns }) {
  if (!response) return html`<${ErrorMessage} error=${error} />`;
  const [explanation] = response.explanations;
  const { contributions, tokens } = explanation;
  const tokenEffects = Object.values(tokens).flatMap((list) => list.map((t) => t.contribution));
  const max = Math.max(...[...Object.values(contributions), ...tokenEffects].map(Math.abs));
  const renderTokens = ([column, tokens]) =>
    tokens.length > 0 && html`<${TokenContributions} ...${{ task, column, tokens, max }} />`;
  return html`
    <div class="sections contributions">
      <${ColumnContributions} ...${{ task, contributions, max }} />
      ${Object.entries(tokens).map(renderTokens)}
    </div>
    <${SimilarRows} ...${explanation} task=${task} columns=${columns} />`;
}

function ColumnContributions({ task, contributions, max }) {
  // JavaScript moves integer-like keys first, so the response's order is lost.
  const entries = Object.entries(contributions).sort((a, b) => Math.abs(b[1]) - Math.abs(a[1]));
  const search = useSearch(entries, ([name]) => name, MAX_COLUMNS, "Find a contribution");
  return html`
    <section aria-label="Contributions">
      <div><h3>Contributions</h3><p class="note">${task.contributionNote}</p></div>
      ${search.input}
      <${SignedRanking} entries=${search.items} format=${task.formatContribution} max=${max} />
      ${search.note}
    </section>`;
}

function TokenContributions({ task, column, tokens, max }) {
  const entries = tokens.map(({ token, contribution }) => [token, contribution]);
  return html`
    <section aria-label="Tokens in ${column}">
      <div>
        <h3>Tokens in <bdi>${column}</bdi></h3>
        <p class="note">The words or tags with the largest effect, in the same units.</p>
      </div>
      <${SignedRanking} entries=${entries} format=${task.formatContribution} max=${max} />
    </section>`;
}

function SimilarRows({ similar_rows, outlier_score, task, columns }) {
  const renderRow = ({ row, label, proximity }) => {
    const values = new Map(Object.entries(row));
    return html`
      <tr>
        <th scope="row"><${Name} value=${label} /></th>
        <td>${formatPercent(proximity)}</td>
        ${columns.map((name) => html`<td><${Name} value=${values.get(name) ?? "–"} /></td>`)}
      </tr>`;
  };
  return html`
    <div>
      <h3>The most similar rows that the model remembers</h3>
      <p class="note">
        Proximity is the share of trees that put both in one leaf.
        Your row is more unusual than ${formatPercent(outlier_score)} of those remembered.
      </p>
    </div>
    <div class="scroll">
      <table class="similar">
        <thead>
          <tr>
            <th>${task.labelTitle}</th>
            <th>Proximity</th>
            ${columns.map((name) => html`<th><${Name} value=${name} /></th>`)}
          </tr>
        </thead>
        <tbody>${similar_rows.map(renderRow)}</tbody>
      </table>
    </div>`;
}
