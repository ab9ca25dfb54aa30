// A form that requests a prediction and its explanation. It sends exactly the fields it shows.

import { useId, useState } from "preact/hooks";
import { Card, EmptyState, ErrorMessage, html, Name, Ranking, useSearch } from "../components.js";
import {
  createIntervalFormatter,
  formatCount,
  formatFieldValue,
  formatPercent,
} from "../format.js";
import { useRequest } from "../hooks.js";
import { Explanation } from "./explanation.js";
import { Warnings } from "./warnings.js";

const MAX_FIELDS = 24;
const MAX_CLASSES = 5;
const SUBTITLE = "Numbers start at typical values. An empty field is missing. Nothing is learned.";
const PLACEHOLDERS = {
  boolean: "true or false",
  datetime: "2030-01-31 12:00",
  datetime_dmy: "31/01/2030",
  datetime_mdy: "01/31/2030",
  tags: '["a", "b"]',
  time: "12:00",
};
const SUGGESTIONS = { boolean: ["true", "false"] };

export function PredictionForm({ path, task, description }) {
  // Frozen on first interaction, so that model updates neither reorder nor refill the fields.
  const [frozen, setFrozen] = useState();
  const [edits, setEdits] = useState(new Map());
  const [prediction, explanation] = [useRequest(), useRequest()];
  const { typical, categories, model } = frozen ?? description;
  const columns = getFeatureColumns(description.schema, new Map(Object.entries(model.relevance)));
  const search = useSearch(columns, ([name]) => name, MAX_FIELDS, "Find a field");
  // A search adds its matches first, and hides no field. An edited field stays.
  const otherFields = columns.filter(([name], rank) => rank < MAX_FIELDS || edits.has(name));
  const fields = [...new Set([...(search.query ? search.items : []), ...otherFields])];
  const getFieldValue = (name) =>
    edits.get(name) ?? (Object.hasOwn(typical, name) ? formatFieldValue(typical[name]) : "");
  const row = Object.fromEntries(
    fields.map(([name]) => [name, getFieldValue(name).trim() || null]),
  );
  const isStale = prediction.body && !haveSameValues(row, prediction.body.rows[0]);

  function handleSubmit(event) {
    event.preventDefault();
    prediction.send(`${path}/predict`, { rows: [row] });
    explanation.clear();
  }
  function resetForm() {
    setFrozen(description);
    setEdits(new Map());
    prediction.clear();
    explanation.clear();
  }
  const renderField = ([name, type]) => html`
    <${Field} key=${name} name=${name} type=${type} value=${getFieldValue(name)}
      suggestions=${Object.hasOwn(categories, name) ? categories[name] : SUGGESTIONS[type]}
      onInput=${(event) => setEdits(new Map(edits).set(name, event.target.value))} />`;
  const hiddenCount = columns.length - fields.length;
  const hiddenNote = html`
    <p class="note">${formatCount(hiddenCount, "more field")} left missing. Search to add them.</p>`;
  const handleExplain = () =>
    explanation.send(`${path}/predict`, { ...prediction.body, explain: true });
  const explainButton = html`<button onClick=${handleExplain}>Why this answer?</button>`;
  const freeze = () => setFrozen(frozen ?? description);
  return html`
    <${Card} title="Try a prediction" subtitle=${SUBTITLE} controls=${search.input} wide>
      <div class="prediction-form">
        <form onSubmit=${handleSubmit} onFocusIn=${freeze} onPointerEnter=${freeze}>
          <div class="fields">${fields.map(renderField)}</div>
          <div class="row">
            <button class="primary">Predict</button>
            <button type="button" onClick=${resetForm}>Reset</button>
            ${hiddenCount > 0 && hiddenNote}
          </div>
        </form>
        <div class="prediction ${isStale ? "stale" : ""}" aria-live="polite">
          ${isStale && html`<p class="stale-note">Stale: the fields have changed. Predict again.</p>`}
          <${PredictionResult} ...${prediction} />
          ${prediction.response && !isStale && explainButton}
        </div>
      </div>
      ${!isStale && html`<${Explanation} ...${explanation} task=${task} columns=${Object.keys(row)} />`}
    <//>`;
}

function Field({ name, type, suggestions, ...attributes }) {
  const listId = useId();
  const options = suggestions?.map((value) => html`<option value=${value} />`);
  const control =
    type === "text"
      ? html`<textarea placeholder=${type} rows="3" dir="auto" ...${attributes} />`
      : html`<input placeholder=${PLACEHOLDERS[type] ?? type} autocomplete="off" ...${attributes}
          list=${suggestions && listId} />`;
  return html`
    <div class=${type === "text" ? "wide" : ""}>
      <label>
        <span class="note"><${Name} value=${name} /></span>
        ${control}
      </label>
      ${suggestions && html`<datalist id=${listId}>${options}</datalist>`}
    </div>`;
}

/** A null value is equivalent to an absent one. */
function haveSameValues(...rows) {
  const [first, second] = rows.map(
    (row) => new Map(Object.entries(row).filter(([, value]) => value !== null)),
  );
  return (
    first.size === second.size && [...first].every(([name, value]) => second.get(name) === value)
  );
}

/** [name, type] pairs, sorted by descending relevance. */
function getFeatureColumns(schema, relevance) {
  return Object.entries(schema)
    .filter(([, type]) => type !== "ignore" && type !== "unsettled")
    .sort(([a], [b]) => (relevance.get(b) ?? 0) - (relevance.get(a) ?? 0));
}

function PredictionResult({ response, error }) {
  if (error) return html`<${ErrorMessage} error=${error} />`;
  if (!response) return html`<${EmptyState}>The answer appears here.<//>`;
  return html`
    <${response.values ? PredictedValue : PredictedClass} ...${response} />
    <${Warnings} warnings=${response.warnings} />`;
}

function PredictedClass({ labels: [label], classes, probabilities: [probabilities] }) {
  const topClasses = classes
    .map((label, classIndex) => [label, probabilities[classIndex]])
    .sort((a, b) => b[1] - a[1])
    .slice(0, MAX_CLASSES);
  return html`
    <div><p class="note">Predicted class</p><strong><${Name} value=${label} /></strong></div>
    <${Ranking} entries=${topClasses} format=${formatPercent} max=${1} />`;
}

function PredictedValue({ values: [value], intervals: [[lower, upper]], level }) {
  const format = createIntervalFormatter(lower, upper);
  return html`
    <div><p class="note">Predicted value</p><strong>${format(value)}</strong></div>
    <div>
      <p class="note">${100 * level}% interval</p>
      <p class="interval">${format(lower)} to ${format(upper)}</p>
    </div>`;
}
