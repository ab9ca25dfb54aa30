// Precision-recall and ROC curves, for at most one class per series color.

import { useMemo, useState } from "preact/hooks";
import { createCurveChart } from "../charts.js";
import { Card, Chart, EmptyState, html, Legend, Select } from "../components.js";
import { compareLabels, formatCount, formatInteger, formatScore } from "../format.js";
import { usePolling } from "../hooks.js";

const MAX_SERIES = 8;
const WINDOW_OPTIONS = Object.fromEntries([
  ["auto", "Enough rows for each class"],
  ...[1000, 10_000, 100_000].map((rows) => [`rows=${rows}`, `Last ${formatCount(rows, "row")}`]),
]);

const CARDS = [
  {
    curveType: "precisionRecall",
    title: "Precision and recall",
    subtitle: "Each class against the rest, with its average precision (AP). Top right is best.",
    formatMetric: (curves) => `AP ${formatScore(curves.average_precision)}`,
    formatPoint: ({ threshold, true_positives, positives }, point) =>
      `threshold ${Number(threshold[point].toPrecision(4))} finds ` +
      `${formatInteger(true_positives[point])} of ${formatInteger(positives)}`,
  },
  {
    curveType: "roc",
    title: "ROC",
    subtitle: "Each class against the rest, with its area under the curve (AUC). Top left is best.",
    formatMetric: (curves) => `AUC ${formatScore(curves.roc_auc)}`,
  },
];

/**
 * The plotted classes, by default the most frequent. A label's index in `labels` is its color
 * index, so a deselected label leaves a null and the others keep their colors.
 */
export function usePlottedClasses(stats) {
  const [selection, setSelection] = useState();
  const knownLabels = new Set(stats.per_class.map((entry) => entry.label));
  const labels =
    selection?.map((label) => (knownLabels.has(label) ? label : null)) ??
    getMostFrequentLabels(stats);
  const freeIndex = [...labels, null].indexOf(null);
  function toggleLabel(label) {
    const next = [...labels];
    if (labels.includes(label)) next[labels.indexOf(label)] = null;
    else next[freeIndex] = label;
    setSelection(next);
  }
  return { labels, toggleLabel, isFull: freeIndex === MAX_SERIES, clear: () => setSelection([]) };
}

/** Among classes with recent rows, ranked by overall support, which is more stable. */
function getMostFrequentLabels({ per_class, recent }) {
  const isRecent = (_, classIndex) =>
    per_class.length <= MAX_SERIES || recent.per_class[classIndex].support > 0;
  return per_class
    .filter(isRecent)
    .sort((a, b) => b.support - a.support)
    .slice(0, MAX_SERIES)
    .map((entry) => entry.label)
    .sort(compareLabels);
}

export function Curves({ path, version, labels }) {
  const [windowOption, setWindowOption] = useState("auto");
  const query = new URLSearchParams(windowOption === "auto" ? "" : windowOption);
  for (const label of labels) if (label !== null) query.append("label", label);
  const curvesPath = query.has("label") && `${path}/curves?${query}`;
  const { response, error } = usePolling(curvesPath, { version, seconds: 2 });
  const classes = useMemo(
    () =>
      (response?.curves ?? [])
        .map((curves) => ({
          name: String(curves.label),
          colorIndex: labels.indexOf(curves.label),
          curves,
        }))
        .filter(({ colorIndex }) => colorIndex >= 0)
        .sort((a, b) => a.colorIndex - b.colorIndex),
    [response, JSON.stringify(labels)],
  );
  const emptyMessage =
    response || !curvesPath
      ? "A curve needs rows of a ticked class, and of another."
      : error?.message;
  const renderCard = (card) => html`
    <${CurveCard} ...${card} classes=${classes} emptyMessage=${emptyMessage}>
      <${Select} label="Rows of the curves" options=${WINDOW_OPTIONS} value=${windowOption}
        onChange=${(event) => setWindowOption(event.target.value)} />
    <//>`;
  return CARDS.map(renderCard);
}

function CurveCard({ curveType, title, subtitle, formatMetric, formatPoint, ...props }) {
  const { classes, emptyMessage, children } = props;
  const series = classes.map((entry) => ({
    ...entry,
    metric: formatMetric(entry.curves),
    note: `${formatInteger(entry.curves.positives)} of the last ${formatCount(entry.curves.rows, "row")}`,
  }));
  const chart = html`
    <${Chart} create=${(element) => createCurveChart(element, curveType, formatPoint)}
      data=${classes} label=${title} />
    <${Legend} series=${series} />`;
  return html`
    <${Card} title=${title} subtitle=${subtitle} controls=${children}>
      ${classes.length ? chart : html`<${EmptyState}>${emptyMessage}<//>`}
    <//>`;
}
