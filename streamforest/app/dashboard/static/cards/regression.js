// A regression model's recent predictions, and the coverage of their intervals.

import { formatPercent as formatLevel } from "../charts.js";
import { Card, Chart, html, Legend, PropertyList } from "../components.js";
import { formatCount, formatNumber, formatPercent } from "../format.js";
import { COVERAGE_SERIES, createCoverageChart, INTERVAL_LEVEL } from "../history-charts.js";
import { createScatterChart, SCATTER_SERIES } from "../scatter-chart.js";

export function PredictedAgainstActual({ points }) {
  const title = "Predicted against actual";
  const subtitle = `The last ${formatCount(points.actual.length, "row")}. Extreme values are drawn at the edge.`;
  return html`
    <${Card} title=${title} subtitle=${subtitle}>
      <div class="scatter"><${Chart} create=${createScatterChart} data=${points} label=${title} /></div>
      <${Legend} series=${SCATTER_SERIES} />
    <//>`;
}

export function IntervalCoverage({ stats }) {
  const subtitle = `The share of targets inside their ${formatLevel(INTERVAL_LEVEL)} interval.`;
  const describeCoverage = (title, { interval_coverage, interval_width }) => [
    title,
    formatPercent(interval_coverage),
    `mean width ${formatNumber(interval_width)}`,
  ];
  const properties = [
    describeCoverage(`Last ${formatCount(stats.recent.rows, "row")}`, stats.recent),
    describeCoverage("All rows", stats),
  ];
  return html`
    <${Card} title="Interval coverage" subtitle=${subtitle}>
      <${PropertyList} properties=${properties} />
      <${Chart} create=${createCoverageChart} data=${stats} label="Coverage against rows learned" />
      <${Legend} series=${COVERAGE_SERIES} />
    <//>`;
}
