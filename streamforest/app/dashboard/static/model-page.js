// The page of one model.

import { getModelPath } from "./api.js";
import { ClassMetrics } from "./cards/class-metrics.js";
import { Comparisons } from "./cards/comparison.js";
import { ConfusionMatrix } from "./cards/confusion-matrix.js";
import { Curves, usePlottedClasses } from "./cards/curves.js";
import { FeatureDrift } from "./cards/feature-drift.js";
import { AccuracyHistory, ErrorHistory } from "./cards/history.js";
import { InformativeTokens } from "./cards/informative-tokens.js";
import { Inputs } from "./cards/inputs.js";
import { LabelStatus } from "./cards/label-status.js";
import { MetricTiles } from "./cards/metric-tiles.js";
import { ModelDetails } from "./cards/model-details.js";
import { PredictionForm } from "./cards/prediction-form.js";
import { IntervalCoverage, PredictedAgainstActual } from "./cards/regression.js";
import { Relevance } from "./cards/relevance.js";
import { Sources } from "./cards/sources.js";
import { InputAlerts, Warnings } from "./cards/warnings.js";
import { EmptyState, ErrorMessage, html, ModelLink, Notice } from "./components.js";
import { formatCount } from "./format.js";
import { GettingStarted } from "./getting-started.js";
import { usePolling } from "./hooks.js";
import { getTask, TASKS } from "./tasks.js";

export function ModelPage({ summary, models }) {
  const path = getModelPath(summary.name);
  const { name, status, revision, rows_seen, recent_accuracy, recent_rmse, memory_bytes } = summary;
  const version = `${status} ${revision} ${rows_seen} ${recent_accuracy ?? recent_rmse}`;
  // New pending ids change only the memory. Deferring or expiring them changes nothing in `summary`.
  const { response: stats, error } = usePolling(`${path}/stats`, {
    version: `${version} ${memory_bytes}`,
    isVolatile: ({ pending_ids, deferred_ids }) => pending_ids + deferred_ids > 0,
  });
  const { response: description } = usePolling(path, { version, seconds: 2 });

  function renderContent() {
    if (status !== "ready") {
      return html`
        <${Notice} title="This model is unavailable"><${ErrorMessage} error=${error} /><//>`;
    }
    if (!stats || !description) return html`<${EmptyState}>${error?.message ?? "Loading…"}<//>`;
    return html`
      <${Warnings} warnings=${stats.warnings} />
      <${rows_seen ? TrainedModel : UntrainedModel} task=${getTask(stats)}
        ...${{ path, version, summary, stats, description }}>
        <${Comparisons} name=${name} models=${models} />
        <${LabelStatus} stats=${stats} policy=${description.label_policy} />
      <//>`;
  }
  return html`<${Heading} summary=${summary} description=${description} />${renderContent()}`;
}

function Heading({ summary, description }) {
  const dimensions = description && [
    formatCount(Object.keys(description.schema).length, "column"),
    getTask(description).describeTarget(description),
  ];
  return html`
    <header class="heading">
      <h1>${summary.name}</h1>
      ${summary.kind && html`<span class="badge">${summary.kind}</span>`}
      ${description?.paused && html`<span class="badge warning">learning paused</span>`}
      <p class="note">${dimensions?.join(" · ")}</p>
    </header>`;
}

/** `children` are the cards that a model can have before it learns. */
function UntrainedModel({ task, summary: { name, sources, comparison }, children }) {
  const nextStep = comparison
    ? html`
      <${Notice} title="This challenger has learned nothing yet">
        <p>It learns from the next rows of <${ModelLink} name=${comparison.champion} />.</p>
      <//>`
    : html`<${GettingStarted} name=${name} task=${task} />`;
  return html`${children}<${Sources} sources=${sources} />${nextStep}`;
}

function TrainedModel({ path, version, task, summary, stats, description, children }) {
  const inputs = usePolling(`${path}/inputs`, { seconds: 5 }); // Predictions change no `version`.
  const isRegression = task === TASKS.regression;
  const hasScores = stats.recent.rows > 0;
  const regressionCards = html`
    <${PredictedAgainstActual} points=${stats.recent.points} />
    <${IntervalCoverage} stats=${stats} />`;
  return html`
    <${InputAlerts} alerts=${inputs.response?.alerts ?? []} />
    <${MetricTiles} ...${{ path, task, summary, stats }} />
    ${children}
    <div class="grid">
      <${isRegression ? ErrorHistory : AccuracyHistory} stats=${stats} />
      ${isRegression && hasScores && regressionCards}
      <${ModelDetails} description=${description} />
      <${Relevance} task=${task} relevance=${description.model.relevance} />
      <${InformativeTokens} path=${path} task=${task} schema=${description.schema} />
      <${Inputs} ...${inputs} />
      <${Sources} sources=${summary.sources} />
      <${FeatureDrift} path=${path} />
      ${!isRegression && html`<${ClassCards} ...${{ path, version, stats }} />`}
      <${PredictionForm} path=${path} task=${task} description=${description} />
    </div>`;
}

function ClassCards({ path, version, stats }) {
  const plotted = usePlottedClasses(stats);
  return (
    stats.recent.rows > 0 &&
    html`
    <${ConfusionMatrix} recent=${stats.recent} selectedLabels=${plotted.labels} />
    <${ClassMetrics} stats=${stats} plotted=${plotted} />
    <${Curves} path=${path} version=${version} labels=${plotted.labels} />`
  );
}
