// Warnings about a model or a request, and alerts about its inputs.

import { html } from "../components.js";
import { formatCount, formatTitle } from "../format.js";

const MAX_ALERTS = 3;
const ALERT_TITLES = {
  missing: "Missing values",
  unseen: "Unseen values",
  shift: "Shifted values",
};

export function Warnings({ warnings }) {
  const messages = warnings.map(({ code, detail }) => [formatTitle(code), detail]);
  return html`<${Messages} label="Warnings" messages=${messages} />`;
}

export function InputAlerts({ alerts }) {
  const messages = alerts
    .slice(0, MAX_ALERTS)
    .map(({ type, detail }) => [ALERT_TITLES[type], detail]);
  const hiddenCount = alerts.length - MAX_ALERTS;
  return html`
    <${Messages} label="Input alerts" messages=${messages}>
      ${hiddenCount > 0 && html`<p>${formatCount(hiddenCount, "more alert")} under Inputs.</p>`}
    <//>`;
}

/** `messages` holds [title, detail] pairs. */
function Messages({ label, messages, children }) {
  const renderMessage = ([title, detail]) => html`<li><h2>${title}</h2><p>${detail}</p></li>`;
  return (
    messages.length > 0 &&
    html`
    <section class="card warnings" aria-label=${label}>
      <ul>${messages.map(renderMessage)}</ul>
      ${children}
    </section>`
  );
}
