// The uPlot wrapper and the curve charts. No imports, so that the HTML report can inline it.

const FONT = "12px Inter, system-ui, sans-serif"; // uPlot scales only integer font sizes
const CHARACTER_WIDTH = 7.5; // in pixels, an upper bound for FONT's digits
const CURVE_STEPS = 400;
const darkModeQuery = matchMedia("(prefers-color-scheme: dark)");

export const getColor = (name) =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
export const formatPercent = (fraction, digits = 0) => `${(100 * fraction).toFixed(digits)}%`;

const findPointAtRecall = ({ recall }, x) => recall.findIndex((r) => r >= x && r > 0);

// uPlot requires shared x values, so every curve is resampled at the same steps.
const CURVE_TYPES = {
  precisionRecall: {
    labels: ["Recall", "Precision"],
    interpolate: (curves, x) => curves.precision[findPointAtRecall(curves, x)],
  },
  roc: {
    labels: ["False positive rate", "Recall"],
    interpolate({ false_positive_rate: rate, recall }, x) {
      const next = rate.findIndex((r) => r > x);
      if (next < 0) return 1;
      const [x0, y0] = next ? [rate[next - 1], recall[next - 1]] : [0, 0];
      return y0 + ((recall[next] - y0) * (x - x0)) / (rate[next] - x0);
    },
  },
};

/**
 * `curveType` is a key of CURVE_TYPES. `update` takes [{name, colorIndex, curves}].
 * `formatPoint(curves, pointIndex)` adds a line to the tooltip of a precision-recall curve.
 */
export function createCurveChart(element, curveType, formatPoint) {
  let plottedClasses = [];
  const { labels, interpolate } = CURVE_TYPES[curveType];
  const steps = Array.from({ length: CURVE_STEPS + 1 }, (_, step) => step / CURVE_STEPS);
  const chart = createChart(element, {
    x: { label: labels[0], format: formatPercent, range: [0, 1] },
    y: { label: labels[1], format: formatPercent, range: [0, 1] },
    getTooltip(index) {
      const x = steps[index];
      return {
        heading: `${labels[1]} at ${formatPercent(x, 1)} ${labels[0].toLowerCase()}`,
        entries: plottedClasses.map(({ name, colorIndex, curves }) => ({
          name,
          colorName: `series-${colorIndex}`,
          value: formatPercent(interpolate(curves, x), 1),
          note: formatPoint?.(curves, findPointAtRecall(curves, x)),
        })),
      };
    },
  });
  const update = (classes) => {
    plottedClasses = classes;
    chart.draw(
      classes.map(({ name, colorIndex }) => ({ name, colorIndex, width: 1.75 })),
      [steps, ...classes.map(({ curves }) => steps.map((x) => interpolate(curves, x)))],
    );
  };
  return { update, destroy: chart.destroy };
}

/**
 * The chart fills `element`, and tracks its size and the color scheme. `x` and `y` are
 * {label, format, range}. `getTooltip(index)` returns the {heading, entries} of one x value.
 */
export function createChart(element, { x, y, drawUnderlay, getTooltip }) {
  let plot, seriesKey;
  const getSize = () => ({ width: element.clientWidth, height: element.clientHeight });
  const redraw = () => plot?.redraw(false);
  const resizeObserver = new ResizeObserver(() => plot?.setSize(getSize()));
  resizeObserver.observe(element);
  darkModeQuery.addEventListener("change", redraw);

  function getTickSpacing(_plot, _axis, min, max) {
    const step = 10 ** Math.floor(Math.log10((max - min) / 4 || 1));
    const outerTicks = [min, max].map((value) => x.format(step * Math.round(value / step)));
    return Math.max(60, getTextWidth(outerTicks) + 16);
  }
  const getAxisWidth = (_plot, ticks) => Math.max(46, getTextWidth(ticks ?? []) + 12);
  const buildOptions = (seriesList) => ({
    ...getSize(),
    padding: [12, 18, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false }, points: { size: 7 } },
    scales: { x: { time: false, range: x.range }, y: { range: y.range } },
    axes: [buildAxis(x, 24, getTickSpacing), buildAxis(y, getAxisWidth, 32)],
    series: [{}, ...seriesList.map(buildSeries)],
    hooks: { drawAxes: drawUnderlay ? [drawUnderlay] : [] },
    plugins: [createTooltipPlugin(getTooltip)],
  });
  return {
    draw(seriesList, data) {
      if (JSON.stringify(seriesList) === seriesKey) return plot.setData(data);
      plot?.destroy();
      plot = new uPlot(buildOptions(seriesList), data, element);
      seriesKey = JSON.stringify(seriesList);
    },
    destroy() {
      resizeObserver.disconnect();
      darkModeQuery.removeEventListener("change", redraw);
      plot?.destroy();
    },
  };
}

const getTextWidth = (texts) => CHARACTER_WIDTH * Math.max(0, ...texts.map((text) => text.length));

function buildAxis({ label, format }, size, space) {
  return {
    label,
    size,
    space,
    labelSize: 18,
    font: FONT,
    labelFont: FONT,
    stroke: () => getColor("muted"),
    grid: { stroke: () => getColor("line"), width: 1 },
    ticks: { show: false },
    values: (_, ticks) => ticks.map((tick) => format(tick)),
  };
}

/** A series of `width` 0 has only points. A dashed one is a reference line, which has none. */
function buildSeries({ colorIndex, width, isTranslucent, isDashed }) {
  const stroke = () => getColor(`series-${colorIndex}`);
  const show = (plot) => !isDashed && (width === 0 || plot.data[0].length < 20);
  return {
    width,
    stroke,
    alpha: isTranslucent ? 0.6 : 1,
    dash: isDashed ? [4 * uPlot.pxRatio, 4 * uPlot.pxRatio] : [],
    points: { show, size: 5, fill: stroke },
  };
}

function createTooltipPlugin(getTooltip) {
  const tooltip = createElement("div", "tooltip");
  const setCursor = ({ cursor: { idx, left }, data: [xs], over }) => {
    tooltip.hidden = xs[idx] === undefined;
    if (tooltip.hidden) return;
    const { heading, entries } = getTooltip(idx);
    tooltip.replaceChildren(
      createElement("div", "note", heading),
      ...entries.flatMap(createTooltipEntry),
    );
    const fitsRight = left + 12 + tooltip.offsetWidth < over.clientWidth;
    tooltip.style.left = `${fitsRight ? left + 12 : Math.max(0, left - 12 - tooltip.offsetWidth)}px`;
  };
  tooltip.hidden = true;
  return { hooks: { init: (plot) => plot.over.append(tooltip), setCursor } };
}

function createTooltipEntry({ name, colorName, value, note }) {
  const cells = [createElement("span", "name", name), createElement("span", "number", value)];
  const entry = createElement("div", "", createSwatch(colorName), ...cells);
  return note ? [entry, createElement("div", "note", note)] : [entry];
}

function createSwatch(colorName) {
  const swatch = createElement("span", "swatch");
  swatch.style.color = `var(--${colorName})`;
  return swatch;
}

function createElement(name, className, ...children) {
  const element = Object.assign(document.createElement(name), { className });
  element.append(...children);
  return element;
}
