import { Card, EmptyState, html, Name, Table } from "../components.js";
import { formatScore } from "../format.js";
import { usePolling } from "../hooks.js";

const SUBTITLE = "The words and tags that say most about the label, on recent rows.";
const POLL_SECONDS = 30; // Ranking can take a second.

/** Hidden for a model without a text or tags column. */
export function InformativeTokens({ path, task, schema }) {
  const types = Object.values(schema);
  const hasTokens = types.includes("text") || types.includes("tags");
  const rankingPath = hasTokens && `${path}/features?method=mutual_information&order=score`;
  const { response, error } = usePolling(rankingPath, { seconds: POLL_SECONDS });
  if (!hasTokens) return null;

  function renderColumn({ column, tokens }) {
    const titles = ["Token", task.tokenLabel.title, "Information (bits)"];
    const rows = tokens.map(({ token, label, score }) => [
      html`<${Name} value=${token} />`,
      html`<${Name} value=${task.tokenLabel.format(label)} />`,
      formatScore(score),
    ]);
    return html`
      <section><h3><${Name} value=${column} /></h3><${Table} titles=${titles} rows=${rows} /></section>`;
  }
  const columns = response?.features.filter(({ tokens }) => tokens?.length) ?? [];
  const message = response ? "No token is informative yet." : (error?.message ?? "Loading…");
  const content = columns.length
    ? html`<div class="sections">${columns.map(renderColumn)}</div>`
    : html`<${EmptyState}>${message}<//>`;
  return html`<${Card} title="Informative tokens" subtitle=${SUBTITLE} wide>${content}<//>`;
}
