// Hooks that expose API responses as state, by polling or on demand.

import { useEffect, useRef, useState } from "preact/hooks";
import { fetchJson } from "./api.js";

// The polling interval is at least this multiple of the last latency, to unload a busy service.
const BACKOFF_FACTOR = 10;
const MAX_BACKOFF_MS = 10_000;
const CACHE_TTL_MS = 30_000;

/**
 * Returns the last successful `response` of `path`, and `error` if the latest request failed.
 * With a `version`, it refetches only when that changes or after CACHE_TTL_MS, unless
 * `isVolatile(response)` says that the response can change within one version.
 * With `hangTimeoutMs`, it detects a hang quickly: it does not back off, and a request that follows
 * a successful one has that timeout. A retry has the default one, so a slow service still loads.
 * Polling pauses while the tab is hidden.
 */
export function usePolling(path, { seconds = 1, version, isVolatile, hangTimeoutMs } = {}) {
  const [state, setState] = useState({});
  const latestVersion = useRef();
  latestVersion.current = version;

  useEffect(() => {
    let isStopped = false;
    let timer, cached;
    const isFresh = () =>
      cached?.version !== undefined &&
      cached.version === latestVersion.current &&
      !isVolatile?.(cached.response) &&
      performance.now() - cached.time < CACHE_TTL_MS;

    async function refresh() {
      const request = { version: latestVersion.current, time: performance.now() };
      const result = await fetchResult(path, { timeoutMs: cached ? hangTimeoutMs : undefined });
      cached = result.error ? null : { ...request, response: result.response };
      if (!isStopped) setState((previous) => ({ ...previous, ...result }));
    }

    async function poll() {
      const startTime = performance.now();
      if (!document.hidden && !isFresh()) await refresh();
      const latency = performance.now() - startTime;
      const backoff = hangTimeoutMs ? 0 : Math.min(BACKOFF_FACTOR * latency, MAX_BACKOFF_MS);
      if (!isStopped) timer = setTimeout(poll, Math.max(1000 * seconds, backoff));
    }

    if (path) poll();
    return () => {
      isStopped = true;
      clearTimeout(timer);
    };
  }, [path, seconds]);

  return state;
}

/** Returns the result of the latest `send(path, body)`. Superseded responses are discarded. */
export function useRequest() {
  const [state, setState] = useState({});
  const latestRequestId = useRef(0);
  async function send(path, body) {
    const requestId = ++latestRequestId.current;
    setState((previous) => ({ ...previous, isLoading: true }));
    const result = await fetchResult(path, { body });
    if (requestId === latestRequestId.current) setState({ ...result, body });
  }
  function clear() {
    latestRequestId.current++;
    setState({});
  }
  return { ...state, send, clear };
}

const fetchResult = (path, options) =>
  fetchJson(path, options).then(
    (response) => ({ response, error: null }),
    (error) => ({ error }),
  );
