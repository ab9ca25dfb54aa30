import { useEffect, useRef } from "preact/hooks";
import { hasApiKey } from "./api.js";
import { ErrorMessage, html, Notice } from "./components.js";

const AUTH_ERROR_MESSAGES = {
  401: "The service does not know that key.",
  403: "That key may only predict. The dashboard needs a full one.",
};

export function ApiKeyForm({ error, onSubmit }) {
  const input = useRef();
  useEffect(() => input.current.focus(), []);
  const handleSubmit = (event) => {
    event.preventDefault();
    onSubmit(event.target.elements.key.value.trim());
  };
  return html`
    <main class="page">
      <${Notice} title="This service needs a key">
        <p class="note">
          Find it in <code>STREAMFOREST_API_KEY</code>, or the data directory's <code>key</code> file.
          The page keeps it until you close this tab.
        </p>
        <form class="row" onSubmit=${handleSubmit}>
          <input name="key" type="password" aria-label="Key" placeholder="Key" required ref=${input}
            pattern="[ -~]+" title="A key has only ASCII characters." />
          <button class="primary">Open</button>
        </form>
        <${ErrorMessage} error=${hasApiKey() && { message: AUTH_ERROR_MESSAGES[error.status] }} />
      <//>
    </main>`;
}
