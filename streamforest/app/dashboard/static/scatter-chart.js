// A scatter plot of predicted against actual values.

import { createChart } from "./charts.js";
import { createIntervalFormatter, formatTick } from "./format.js";

export const SCATTER_SERIES = [
  { name: "Inside its interval", colorIndex: 0, width: 0 },
  { name: "Outside", colorIndex: 2, width: 0 },
  { name: "Exact", colorIndex: 7, width: 1, isDashed: true },
];

/** `update` takes parallel arrays: {actual, predicted, lower, upper}. */
export function createScatterChart(element) {
  let points, range;
  const axis = { format: formatTick, range: () => range };
  const chart = createChart(element, {
    x: { ...axis, label: "Actual" },
    y: { ...axis, label: "Predicted" },
    getTooltip(index) {
      const { actual, predicted, lower, upper, seriesIndex } = points[index];
      const format = createIntervalFormatter(lower, upper);
      const entry = {
        name: "Predicted",
        colorName: `series-${SCATTER_SERIES[seriesIndex].colorIndex}`,
        value: format(predicted),
        note: `interval ${format(lower)} to ${format(upper)}`,
      };
      return { heading: `Actual ${format(actual)}`, entries: [entry] };
    },
  });
  function update(columns) {
    points = listPoints(columns).sort((a, b) => a.actual - b.actual); // uPlot requires sorted x.
    const [min, max] = getRobustRange([...columns.actual, ...columns.predicted]);
    // The second term keeps adjacent ticks distinct in floating point.
    const margin = Math.max(0.04 * (max - min), 1e-13 * Math.abs(max)) || 1;
    range = [min - margin, max + margin];
    const clamp = (value) => Math.max(min, Math.min(value, max));
    const xs = points.map((point) => clamp(point.actual));
    const getSeriesValues = (seriesIndex) =>
      points.map((point) => (point.seriesIndex === seriesIndex ? clamp(point.predicted) : null));
    chart.draw(SCATTER_SERIES, [xs, getSeriesValues(0), getSeriesValues(1), xs]);
  }
  return { update, destroy: chart.destroy };
}

const listPoints = ({ actual, predicted, lower, upper }) =>
  actual.map((value, index) => ({
    actual: value,
    predicted: predicted[index],
    lower: lower[index],
    upper: upper[index],
    seriesIndex: lower[index] <= value && value <= upper[index] ? 0 : 1,
  }));

/** The range of `values`, without those so extreme that the others would collapse to a point. */
function getRobustRange(values) {
  const sorted = values.toSorted((a, b) => a - b);
  const tailCount = Math.floor(0.02 * sorted.length);
  const [low, high] = [sorted[tailCount], sorted.at(-1 - tailCount)];
  const reach = 2 * (high - low) || Infinity;
  return [Math.max(sorted[0], low - reach), Math.min(sorted.at(-1), high + reach)];
}
