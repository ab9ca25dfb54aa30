// HTTP requests to the service. Paths are relative, so the page works under a proxy's path prefix.

const API_KEY_STORAGE_KEY = "streamforest key";
const DEFAULT_TIMEOUT_MS = 30_000;
const UNREACHABLE_MESSAGE = "The service is not answering.";

/** A failed request. `status` is 0 if the service did not respond. */
export class ApiError extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

// The API key lives as long as the tab, and never appears in a URL or a cookie.
const getApiKey = () => sessionStorage.getItem(API_KEY_STORAGE_KEY);
export const hasApiKey = () => getApiKey() !== null;
export const storeApiKey = (key) => sessionStorage.setItem(API_KEY_STORAGE_KEY, key);
export const clearApiKey = () => sessionStorage.removeItem(API_KEY_STORAGE_KEY);

export const getModelPath = (name) => `models/${encodeURIComponent(name)}`;

/** Sends a GET request, or a POST request if `body` is given. */
export async function fetchJson(path, { body, timeoutMs = DEFAULT_TIMEOUT_MS } = {}) {
  let response, data;
  try {
    response = await fetch(path, {
      method: body ? "POST" : "GET",
      body: body && JSON.stringify(body),
      headers: hasApiKey() ? { Authorization: `Bearer ${getApiKey()}` } : {},
      signal: AbortSignal.timeout(timeoutMs),
      cache: "no-store",
    });
    data = JSON.parse(await response.text(), preserveLargeIntegers);
  } catch {
    throw new ApiError(0, UNREACHABLE_MESSAGE);
  }
  if (!response.ok) throw new ApiError(response.status, data.detail ?? UNREACHABLE_MESSAGE);
  return data;
}

// Parsed as numbers, two 19-digit labels could round to the same value.
function preserveLargeIntegers(_, value, context) {
  const isUnsafe = typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER;
  return isUnsafe && /^-?\d+$/.test(context?.source) ? context.source : value;
}
