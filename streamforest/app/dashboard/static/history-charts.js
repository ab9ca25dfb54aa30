// Charts of a metric against the rows learned. Each one's `update` takes the response of /stats.

import { createChart, formatPercent, getColor } from "./charts.js";
import { formatInteger, formatNumber, formatTick } from "./format.js";

export const INTERVAL_LEVEL = 0.9; // The level of the intervals that /stats scores.
const MAX_ERROR_RATIO = 10;

const MODEL = { name: "Model", colorIndex: 0, width: 2 };
const BASELINE = { width: 1, isTranslucent: true };

export const ACCURACY_SERIES = [
  MODEL,
  { ...BASELINE, name: "Majority class", colorIndex: 7 },
  { ...BASELINE, name: "Last label", colorIndex: 1 },
];
export const ERROR_SERIES = [
  MODEL,
  { ...BASELINE, name: "Running mean", colorIndex: 7 },
  { ...BASELINE, name: "Last value", colorIndex: 1 },
];
export const COVERAGE_SERIES = [
  { ...MODEL, name: "Coverage" },
  { name: "Expected", colorIndex: 7, width: 1, isDashed: true },
];

/** The {mae, rmse, r2} of each of ERROR_SERIES. */
export const getErrors = (metrics) => [
  metrics,
  metrics.baselines.mean,
  metrics.baselines.last_value,
];

const FRACTION_OPTIONS = {
  formatValue: (fraction) => formatPercent(fraction, 1),
  formatAxisValue: formatPercent,
  getRange: (columns) => [Math.min(0.8, Math.floor(Math.min(...columns.flat()) * 5) / 5), 1],
};

export const createAccuracyChart = (element) =>
  createHistoryChart(element, {
    ...FRACTION_OPTIONS,
    series: ACCURACY_SERIES,
    getValues: ({ accuracy, baselines }) => [accuracy, baselines.majority, baselines.last_label],
    drift: { name: "Drift: errors", format: formatPercent },
  });

/** `metric` is "mae" or "rmse". */
export const createErrorChart = (element, metric) =>
  createHistoryChart(element, {
    series: ERROR_SERIES,
    getValues: (point) => getErrors(point).map((errors) => errors[metric]),
    formatValue: formatNumber,
    formatAxisValue: formatTick,
    getRange: getErrorRange,
    drift: { name: "Drift: MAE", format: formatNumber },
  });

export const createCoverageChart = (element) =>
  createHistoryChart(element, {
    ...FRACTION_OPTIONS,
    series: COVERAGE_SERIES,
    getValues: (point) => [point.interval_coverage, INTERVAL_LEVEL],
  });

/** Limited by the model's usual error, so that one extreme target cannot flatten the chart. */
function getErrorRange(columns) {
  const modelErrors = columns[0].toSorted((a, b) => a - b);
  const limit = MAX_ERROR_RATIO * modelErrors[Math.floor(0.75 * (modelErrors.length - 1))];
  return [0, 1.05 * Math.min(Math.max(...columns.flat()), limit || Infinity) || 1];
}

/** `getValues(point)` returns one value for each series. With `drift`, drift events are marked. */
function createHistoryChart(element, { series, getValues, getRange, drift, ...formatters }) {
  let history, driftEvents, range;
  const chart = createChart(element, {
    x: { label: "Rows learned", format: formatTick, range: (_plot, _min, max) => [0, max] },
    y: { format: formatters.formatAxisValue, range: () => range },
    getTooltip(index) {
      const [startRow, endRow] = [history[index - 1]?.row ?? 0, history[index].row];
      const valueEntries = getValues(history[index]).map((value, seriesIndex) => ({
        name: series[seriesIndex].name,
        colorName: `series-${series[seriesIndex].colorIndex}`,
        value: formatters.formatValue(value),
      }));
      const driftEntries = driftEvents
        .filter(({ row }) => startRow < row && row <= endRow)
        .slice(-3)
        .map(({ error_before, error_after }) => ({
          name: drift.name,
          colorName: "warning",
          value: `${drift.format(error_before)} → ${drift.format(error_after)}`,
        }));
      return {
        heading: `Up to row ${formatInteger(endRow)}`,
        entries: [...valueEntries, ...driftEntries],
      };
    },
    drawUnderlay(plot) {
      for (const { row } of driftEvents) drawDriftMarker(plot, row);
    },
  });
  function update(stats) {
    history = stats.history;
    driftEvents = drift ? stats.drift_events : [];
    const columns = series.map((_, index) => history.map((point) => getValues(point)[index]));
    range = getRange(columns);
    // A canvas drops a path with huge coordinates. A clamped value is still outside the chart.
    const clamped = columns.map((values) => values.map((value) => Math.min(value, 10 * range[1])));
    chart.draw(series, [history.map((point) => point.row), ...clamped]);
  }
  return { update, destroy: chart.destroy };
}

function drawDriftMarker(plot, row) {
  const { ctx, bbox } = plot;
  const x = Math.round(plot.valToPos(row, "x", true));
  const pixelRatio = uPlot.pxRatio;
  ctx.save();
  ctx.fillStyle = getColor("warning");
  ctx.beginPath();
  ctx.moveTo(x - 4 * pixelRatio, bbox.top - 9 * pixelRatio);
  ctx.lineTo(x + 4 * pixelRatio, bbox.top - 9 * pixelRatio);
  ctx.lineTo(x, bbox.top - 2 * pixelRatio);
  ctx.fill();
  ctx.globalAlpha = 0.2;
  ctx.fillRect(x - pixelRatio / 2, bbox.top, pixelRatio, bbox.height);
  ctx.restore();
}
