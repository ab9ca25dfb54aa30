// Shared components. Values interpolated into an `html` template are rendered as text, not markup.

import htm from "htm";
import { h } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { formatInteger, withSign } from "./format.js";

const WIDE_PROPERTY_LENGTH = 24;

export const html = htm.bind(h);

export const getSeriesColor = (colorIndex) => `var(--series-${colorIndex})`;

export const Card = ({ title, subtitle, controls, wide, children }) => html`
  <section class="card ${wide ? "wide" : ""}" aria-label=${title}>
    <header>
      <div><h2>${title}</h2><p class="note">${subtitle}</p></div>
      ${controls}
    </header>
    ${children}
  </section>`;

export const Notice = ({ title, children }) => html`
  <section class="card notice"><h2>${title}</h2>${children}</section>`;

export const EmptyState = ({ children }) => html`<p class="empty-state">${children}</p>`;

export const ErrorMessage = ({ error }) =>
  error && html`<p class="error-message" role="alert">${error.message}</p>`;

/** User-provided text: a label, a column name or a model name. */
export const Name = ({ value }) =>
  html`<span class="name" title=${String(value)}>${String(value)}</span>`;

export const ModelLink = ({ name }) => html`<a href="#${name}">${name}</a>`;

/** `options` maps each value to its text. Other attributes go to the element. */
export const Select = ({ label, options, ...attributes }) => html`
  <select aria-label=${label} ...${attributes}>
    ${Object.entries(options).map(([value, text]) => html`<option value=${value}>${text}</option>`)}
  </select>`;

/** `properties` holds [title, text, optional note] triples. */
export function PropertyList({ properties }) {
  const renderProperty = ([title, text, note]) => html`
    <div class=${text.length > WIDE_PROPERTY_LENGTH ? "wide" : ""}>
      <dt>${title}</dt><dd>${text}</dd>${note && html`<dd class="note">${note}</dd>`}
    </div>`;
  return html`<dl class="properties">${properties.map(renderProperty)}</dl>`;
}

export const Bar = ({ fraction, color }) => html`
  <span class="bar" style=${{ color }}>
    <span style=${{ width: `${100 * Math.max(0, Math.min(fraction || 0, 1))}%` }} />
  </span>`;

/** Bars for [name, value] pairs. A bar is full at `max`, by default the largest value. */
export function Ranking({ entries, format, max = Math.max(...entries.map(([, value]) => value)) }) {
  const renderEntry = ([name, value]) => html`
    <${Name} value=${name} />
    <${Bar} fraction=${value / max} />
    <span class="number">${format(value)}</span>`;
  return html`<div class="ranking">${entries.map(renderEntry)}</div>`;
}

/** Bars for signed [name, value] pairs, which extend left or right of a common axis. */
export function SignedRanking({ entries, format, max }) {
  const renderEntry = ([name, value]) => html`
    <${Name} value=${name} />
    <span class="signed-bar">
      <${Bar} fraction=${-value / max} color="var(--danger)" />
      <${Bar} fraction=${value / max} />
    </span>
    <span class="number">${withSign(format)(value)}</span>`;
  return html`<div class="ranking">${entries.map(renderEntry)}</div>`;
}

/** `rows` holds [header, ...cells] arrays. If `stacked`, a phone shows a header above its cells. */
export function Table({ titles: [headerTitle, ...titles], rows, stacked }) {
  const renderRow = ([header, ...cells]) => html`
    <tr><th scope="row">${header}</th>${cells.map((cell) => html`<td>${cell}</td>`)}</tr>`;
  return html`
    <table class="data-table ${stacked ? "stacked" : ""}" style=${{ "--cell-count": titles.length }}>
      <thead><tr><th>${headerTitle}</th>${titles.map((title) => html`<th>${title}</th>`)}</tr></thead>
      <tbody>${rows.map(renderRow)}</tbody>
    </table>`;
}

export function Legend({ series, children }) {
  const renderEntry = ({ name, colorIndex, width, metric, note }) => html`
    <li>
      <span class="swatch ${width === 0 ? "point" : ""}" style=${{ color: getSeriesColor(colorIndex) }} />
      <${Name} value=${name} />
      ${metric && html`<span class="note number">${metric}</span>`}
      ${note && html`<span class="note detail">${note}</span>`}
    </li>`;
  return html`<ul class="legend">${series.map(renderEntry)}${children}</ul>`;
}

/** `create(element)` is called once, on mount, and returns {update(data), destroy}. */
export function Chart({ create, data, label }) {
  const element = useRef();
  const chart = useRef();
  useEffect(() => {
    chart.current = create(element.current);
    return chart.current.destroy;
  }, []);
  useEffect(() => void chart.current.update(data), [data]);
  return html`<div class="chart" ref=${element} role="img" aria-label=${label} />`;
}

/** Returns the first `limit` matches of a search box, which is shown only if `items` overflow. */
export function useSearch(items, getName, limit, placeholder) {
  const [text, setText] = useState("");
  const query = text.trim().toLowerCase();
  const matches = items.filter((item) => String(getName(item)).toLowerCase().includes(query));
  const input = html`
    <input type="search" placeholder=${placeholder} aria-label=${placeholder}
      value=${text} onInput=${(event) => setText(event.target.value)} />`;
  const message = matches.length
    ? `${formatInteger(matches.length - limit)} more. Search to find them.`
    : "No match.";
  const hasNote = matches.length > limit || (query !== "" && !matches.length);
  return {
    query,
    items: matches.slice(0, limit),
    input: (items.length > limit || text !== "") && input,
    note: hasNote && html`<p class="note">${message}</p>`,
  };
}
