// Number and text formatting. A null or undefined value is shown as a dash.

const MAX_SIGNIFICANT_DIGITS = 15;

const withDash = (format) => (value) => (value == null ? "–" : format(value));
const createFormatter = (options) => withDash(new Intl.NumberFormat("en", options).format);

export const formatInteger = createFormatter({ maximumFractionDigits: 0 });
const formatRounded = createFormatter({ maximumSignificantDigits: 3 });
export const formatCompact = createFormatter({ notation: "compact", maximumSignificantDigits: 3 });
const formatCompactTick = createFormatter({
  notation: "compact",
  maximumSignificantDigits: MAX_SIGNIFICANT_DIGITS,
});
export const formatScore = withDash((value) => value.toFixed(3));
export const formatPercent = withDash((fraction) => `${(100 * fraction).toFixed(1)}%`);
export const formatTenths = (value) => formatRounded(Number(value.toFixed(1)));
export const formatMegabytes = (bytes) => formatTenths(bytes / 1e6);
export const formatMilliseconds = (seconds) => formatTenths(1000 * seconds);

/** Formats a number of any scale, such as a regression target. */
export const formatNumber = (value, significantDigits = 3) => {
  const magnitude = Math.abs(value);
  const isExtreme =
    magnitude > 0 && (magnitude < 1e-4 || magnitude >= 10 ** Math.max(9, significantDigits));
  return createFormatter({
    notation: isExtreme ? "scientific" : "standard",
    maximumSignificantDigits: significantDigits,
    ...(!isExtreme && { maximumFractionDigits: 0, roundingPriority: "morePrecision" }),
  })(value).replace("E", "e");
};

/** Ticks are round numbers, so they keep enough digits to differ. */
export const formatTick = (value) =>
  Math.abs(value) >= 1e4 && Math.abs(value) < 1e15
    ? formatCompactTick(value)
    : formatNumber(value, MAX_SIGNIFICANT_DIGITS);

/** Returns a formatter whose precision resolves the interval, even if it is far from 0. */
export function createIntervalFormatter(lower, upper) {
  const ratio = Math.max(Math.abs(lower), Math.abs(upper)) / (upper - lower);
  const digits = Number.isFinite(ratio) ? 3 + Math.max(0, Math.floor(Math.log10(ratio))) : 6;
  return (value) => formatNumber(value, Math.min(digits, MAX_SIGNIFICANT_DIGITS));
}

export const withSign = (format) => (value) => `${value > 0 ? "+" : ""}${format(value)}`;

export const formatCount = (count, singular, plural = `${singular}s`) =>
  `${formatInteger(count)} ${count === 1 ? singular : plural}`;

const SECONDS_BY_UNIT = { day: 86_400, hour: 3600, minute: 60 };

/** Uses the largest unit that divides `seconds`, so nothing is rounded away. */
export function formatDuration(seconds) {
  const unit = Object.keys(SECONDS_BY_UNIT).find((unit) => seconds % SECONDS_BY_UNIT[unit] === 0);
  if (unit) return formatCount(seconds / SECONDS_BY_UNIT[unit], unit);
  return Number.isInteger(seconds) ? formatCount(seconds, "second") : `${seconds} seconds`;
}

/** The time since `unixSeconds`, rounded down to its largest unit. */
export const formatAge = withDash((unixSeconds) => {
  const age = Math.max(0, Date.now() / 1000 - unixSeconds);
  const unit = Object.keys(SECONDS_BY_UNIT).find((unit) => age >= SECONDS_BY_UNIT[unit]);
  return `${formatCount(Math.floor(age / (SECONDS_BY_UNIT[unit] ?? 1)), unit ?? "second")} ago`;
});

export const formatKey = (key) => key.replaceAll("_", " ").replace(/\bmae\b/, "MAE");
export const formatTitle = (key) => formatKey(key).replace(/^./, (first) => first.toUpperCase());

/** Natural sort order: 2 precedes 10. */
export const compareLabels = new Intl.Collator("en", { numeric: true }).compare;

/** Formats a number with limited precision, in a form that the service can parse. */
export const formatFieldValue = (value) =>
  String(Math.abs(value) < 1e5 ? Number(value.toPrecision(6)) : Math.round(value));
