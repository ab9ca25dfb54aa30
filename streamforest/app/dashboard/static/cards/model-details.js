// A model's description, rendered by JSON type so that any kind works: scalars are properties,
// and a list of objects holds components, which may be nested.

import { Bar, Card, html, Name, PropertyList } from "../components.js";
import { formatInteger, formatKey, formatNumber, formatPercent, formatTitle } from "../format.js";

const KIND_SUBTITLES = {
  auto: "Several learners vote. A weight below zero corrects the others.",
  linear: "A linear model on hashed words, categories and ranges of numbers.",
  mdf: "A cascade of Mondrian forests. Reserve layers learn, and answer once they help.",
  mondrian: "Random partitions of the features, which grow with each row.",
  pdsrf: "Trees with lower errors near the row weigh more, and the worst are replaced.",
  random_forest: "A forest that is grown afresh on recent rows, now and then.",
  gcforest: "A cascade of forests that is grown afresh on recent rows, now and then.",
};
const ENSEMBLE_SUBTITLE = "A member's weight is its share of the vote, or of the answers.";
const PERCENT_KEY_PATTERN = /(^|_)(accuracy|error|weight|share)$/;
const MAX_COMPONENTS = 50;

const isObject = (value) => value !== null && typeof value === "object";
const isObjectList = (value) => Array.isArray(value) && value.length > 0 && value.every(isObject);

export function ModelDetails({ description: { kind, params, model } }) {
  const { relevance, ...details } = model;
  const { scalars, lists, otherValues } = groupByType(details);
  const properties = scalars.map(([key, value]) => [formatTitle(key), formatValue(value, key)]);
  const parameters = [...Object.entries(params), ...otherValues].map(([key, value]) => [
    key,
    formatParameter(value),
  ]);
  const subtitle = KIND_SUBTITLES[kind] ?? (model.members && ENSEMBLE_SUBTITLE);
  return html`
    <${Card} title="Inside the model" subtitle=${subtitle}>
      ${scalars.length > 0 && html`<${PropertyList} properties=${properties} />`}
      ${lists.map(([key, items]) => html`<${TopLevelComponents} name=${key} items=${items} />`)}
      <details open=${!lists.length}>
        <summary>Parameters</summary>
        <${PropertyList} properties=${parameters} />
      </details>
    <//>`;
}

function groupByType(details) {
  const [scalars, lists, otherValues] = [[], [], []];
  for (const [key, value] of Object.entries(details)) {
    if (value === null || value.length === 0) continue;
    if (!isObject(value)) scalars.push([key, value]);
    else if (isObjectList(value)) lists.push([key, value]);
    else if (value.name) lists.push([key, [{ ...value, name: `${key}: ${value.name}` }]]);
    else otherValues.push([key, value]);
  }
  return { scalars, lists, otherValues };
}

/** Only top-level components get a bar, since nested metrics are on a different scale. */
function TopLevelComponents({ name, items }) {
  const metric = ["weight", "accuracy"].find((key) => items.some((item) => item[key] != null));
  return html`
    <div>
      <p class="captions note">
        <span>${formatTitle(name)}</span><span>${formatTitle(metric ?? "")}</span>
      </p>
      <div class="scroll tall"><${ComponentList} name=${name} items=${items} metric=${metric} /></div>
    </div>`;
}

function ComponentList({ name, items, metric }) {
  const singular = formatTitle(name.replace(/s$/, ""));
  const renderComponent = (details, index) => html`
    <${Component} details=${{ name: `${singular} ${index + 1}`, ...details }} metric=${metric} />`;
  const hiddenCount = items.length - MAX_COMPONENTS;
  return html`
    <ul class="components">
      ${items.slice(0, MAX_COMPONENTS).map(renderComponent)}
      ${hiddenCount > 0 && html`<li class="note">${formatInteger(hiddenCount)} more</li>`}
    </ul>`;
}

function Component({ details, metric }) {
  const { name, active, [metric]: metricValue, ...otherDetails } = details;
  // The null placeholders put the weight and the score first.
  const { scalars, lists } = groupByType({
    weight: null,
    accuracy: null,
    mae: null,
    ...otherDetails,
  });
  const badge = active
    ? html`<span class="badge good">active</span>`
    : html`<span class="badge">reserve</span>`;
  const color = active === false || metricValue < 0 ? "var(--series-7)" : "";
  const bar = html`
    <${Bar} fraction=${Math.abs(metricValue)} color=${color} />
    <span class="number">${formatPercent(metricValue)}</span>`;
  return html`
    <li>
      <div class="component">
        <${Name} value=${formatKey(name)} />${active !== undefined && badge}${metric && bar}
      </div>
      <p class="note">${scalars.map(formatProperty).join(" · ")}</p>
      ${lists.map(([key, items]) => html`<${ComponentList} name=${key} items=${items} />`)}
    </li>`;
}

const formatProperty = ([key, value]) =>
  `${formatKey(key)} ${formatValue(value, key)}`.replaceAll(" ", "\u00a0");

function formatValue(value, key) {
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (typeof value !== "number") return value;
  if (PERCENT_KEY_PATTERN.test(key)) return formatPercent(value);
  return formatNumber(value);
}

/** Formats a parameter in the syntax that the API accepts. */
const formatParameter = (value) =>
  isObject(value) ? JSON.stringify(value, null, 2) : String(value ?? "–");
