// The state of delayed labels.

import { Card, html, PropertyList } from "../components.js";
import { formatDuration, formatInteger, formatPercent } from "../format.js";

const SUBTITLE = "Predictions with ids are scored and learned when their labels arrive.";
const COUNTS = [
  ["pending_ids", "Pending", "await a label"],
  ["deferred_ids", "Deferred", "labeled, not yet learned"],
  ["expired_ids", "Expired", "got no label in time"],
  ["default_labels", "Default labels", "given by the policy"],
  ["discarded_labels", "Discarded labels", "received, not learned"],
];

/** Hidden for a model that uses neither ids nor a label policy. */
export function LabelStatus({ stats, policy }) {
  if (stats.label_coverage === null && !policy && !COUNTS.some(([key]) => stats[key])) return null;
  const properties = [
    ["Label coverage", formatPercent(stats.label_coverage), "of predictions with ids"],
    ...COUNTS.map(([key, title, note]) => [title, formatInteger(stats[key]), note]),
  ];
  return html`
    <${Card} title="Labels" subtitle=${SUBTITLE}>
      <div class="label-status"><${PropertyList} properties=${properties} /></div>
      <${LabelPolicy} policy=${policy} />
    <//>`;
}

function LabelPolicy({ policy }) {
  if (!policy) {
    return html`
      <p class="note">No <code>label_policy</code>: a row without a label is never learned.</p>`;
  }
  return html`
    <p class="label-policy">
      Label policy: a row with no label after ${formatDuration(policy.timeout_seconds)} is learned
      as <strong><bdi>${String(policy.default_label)}</bdi></strong>.
    </p>`;
}
