// The application shell: connection status, API key and model selection.

import { render } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { clearApiKey, hasApiKey, storeApiKey } from "./api.js";
import { ApiKeyForm } from "./api-key-form.js";
import { html, Notice } from "./components.js";
import { GettingStarted } from "./getting-started.js";
import { usePolling } from "./hooks.js";
import { ModelList } from "./model-list.js";
import { ModelPage } from "./model-page.js";

const STALE_MESSAGE = "This is how things last stood.";
const HANG_TIMEOUT_MS = 3500; // With one poll per second, a hang is shown within 5 s.
const STATUS_LABELS = { 401: "Locked", 403: "Locked", 503: "Starting" };

/** Remounts whenever the API key changes, to discard data fetched with the previous key. */
function App() {
  const [sessionId, setSessionId] = useState(0);
  const changeApiKey = (key) => {
    key ? storeApiKey(key) : clearApiKey();
    setSessionId(sessionId + 1);
  };
  return html`<${Dashboard} key=${sessionId} changeApiKey=${changeApiKey} />`;
}

function Dashboard({ changeApiKey }) {
  const { response, error } = usePolling("models", { hangTimeoutMs: HANG_TIMEOUT_MS });
  const healthyStatus = response ? "Live" : "Connecting";
  const status = error ? (STATUS_LABELS[error.status] ?? "Offline") : healthyStatus;
  const needsKey = error?.status === 401 || (error?.status === 403 && hasApiKey());

  function renderContent() {
    if (needsKey) return html`<${ApiKeyForm} error=${error} onSubmit=${changeApiKey} />`;
    if (response) return html`<${Models} models=${response.models} error=${error} />`;
    return (
      error &&
      html`
      <main class="page">
        <${Notice} title="Waiting for the service"><p>${error.message}</p><//>
      </main>`
    );
  }
  return html`
    <header class="top-bar">
      <span class="brand"><img src="dashboard/icon.svg" alt="" width="24" />streamforest</span>
      <span class="status ${status.toLowerCase()}" role="status">${status}</span>
      <a href="docs">API</a>
      ${hasApiKey() && html`<button onClick=${() => changeApiKey(null)}>Forget key</button>`}
    </header>
    ${renderContent()}`;
}

function Models({ models, error }) {
  const name = useSelectedName(models);
  const summary = models.find((model) => model.name === name);
  const page = summary
    ? html`<${ModelPage} key="${name} ${summary.id} ${summary.task}" ...${{ summary, models }} />`
    : html`
      <${Notice} title="This model is gone">
        <p>There is no model named <code>${name}</code>. It may have been deleted.</p>
      <//>`;
  const layout = html`
    <div class="layout ${error ? "stale" : ""}">
      <${ModelList} models=${models} selectedName=${name} />
      <main class="page">${page}</main>
    </div>`;
  return html`
    ${error && html`<p class="banner" role="alert">${error.message} ${STALE_MESSAGE}</p>`}
    ${models.length ? layout : html`<main class="page"><${GettingStarted} /></main>`}`;
}

/**
 * The model name in the URL fragment. It stays selected if the model is deleted, unless every
 * other model is deleted too and new ones are created.
 */
function useSelectedName(models) {
  const [hashName, setHashName] = useState(location.hash.slice(1));
  const names = new Set(models.map((model) => model.name));
  const previousNames = useRef(names);
  const areAllNew = names.size > 0 && names.isDisjointFrom(previousNames.current);
  const keepsSelection = hashName && (names.has(hashName) || !areAllNew);
  const name = keepsSelection ? hashName : names.has("default") ? "default" : models[0]?.name;
  useEffect(() => {
    const handleHashChange = () => setHashName(location.hash.slice(1));
    addEventListener("hashchange", handleHashChange);
    return () => removeEventListener("hashchange", handleHashChange);
  }, []);
  useEffect(() => {
    if (name && name !== hashName) {
      location.replace(`#${name}`);
      setHashName(name);
    }
    document.title = name ? `${name} · streamforest` : "streamforest";
  }, [name, hashName]);
  useEffect(() => {
    previousNames.current = names;
  }, [models]);
  return name;
}

render(html`<${App} />`, document.querySelector("body > div"));
