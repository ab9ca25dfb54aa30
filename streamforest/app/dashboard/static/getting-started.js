// Example commands, shown until a model has learned rows.

import { useState } from "preact/hooks";
import { getModelPath, hasApiKey } from "./api.js";
import { html, Notice } from "./components.js";
import { TASKS } from "./tasks.js";

const buildExampleBody = (labels) => `{
  "rows": [{"size": 1.5, "colour": "red"}, {"size": 9, "colour": "blue"}],
  "labels": ${labels}
}`;

/** `name` is the name of an untrained model, or undefined if there are no models. */
export function GettingStarted({ name, task = TASKS.classification }) {
  const baseUrl = new URL(".", location).href.replace(/\/$/, "");
  const learnUrl = `${baseUrl}${name ? `/${getModelPath(name)}` : ""}/learn`;
  const authHeader = hasApiKey() ? ' -H "Authorization: Bearer $STREAMFOREST_API_KEY"' : "";
  const { labels, replayArguments, replayNote } = task.example;
  const replayOptions = `--url '${baseUrl}' --model ${name ?? "covertype"}`;
  return html`
    <${Notice} title=${name ? "This model has learned nothing yet" : "No models yet"}>
      <p>Send some labelled rows, and this page will follow the model as it learns.</p>
      <${Command} text=${`curl '${learnUrl}'${authHeader} --json '${buildExampleBody(labels)}'`} />
      <p>${replayNote}</p>
      <${Command} text="streamforest replay ${replayArguments} ${replayOptions}" />
    <//>`;
}

function Command({ text }) {
  const [isCopied, setCopied] = useState(false);
  const copyText = () => navigator.clipboard.writeText(text).then(() => setCopied(true));
  // The Clipboard API is unavailable over plain HTTP, except on loopback.
  const button =
    navigator.clipboard &&
    html`
    <button onClick=${copyText} onBlur=${() => setCopied(false)}>
      ${isCopied ? "Copied" : "Copy"}
    </button>`;
  return html`<div class="command"><pre>${text}</pre>${button}</div>`;
}
