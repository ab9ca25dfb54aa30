// The text and formats that depend on a model's task, for the cards that both tasks share.

import { formatCount, formatNumber, formatPercent } from "./format.js";

export const TASKS = {
  classification: {
    scoreTitle: "Recent accuracy",
    formatRecentScore: (summary) => formatPercent(summary.recent_accuracy),
    formatOverallScore: (stats) => `${formatPercent(stats.accuracy)} right overall`,
    formatBestBaseline: (accuracies) => formatPercent(Math.max(...accuracies)),
    describeTarget: ({ classes }) => formatCount(classes.length, "class", "classes"),
    relevanceSubtitle: "Each column's share in telling the classes apart.",
    labelTitle: "Class",
    tokenLabel: { title: "Class", format: String },
    contributionNote: "The effect on the predicted class's probability, in percentage points.",
    formatContribution: (probability) => (100 * probability).toFixed(1),
    example: {
      labels: '["yes", "no"]',
      replayArguments: "covertype",
      replayNote: "Or stream a file of your own, or the bundled CoverType data:",
    },
  },
  regression: {
    scoreTitle: "Recent RMSE",
    scorePrefix: "RMSE ",
    formatRecentScore: (summary) => formatNumber(summary.recent_rmse),
    formatOverallScore: (stats) => `RMSE ${formatNumber(stats.rmse)} overall`,
    formatBestBaseline: (errors) => formatNumber(Math.min(...errors.map(({ rmse }) => rmse))),
    describeTarget: () => "regression",
    relevanceSubtitle: "Each column's share in predicting the target.",
    labelTitle: "Target",
    tokenLabel: { title: "Typical target", format: (value) => formatNumber(value, 6) },
    contributionNote: "The effect on the predicted value, in the target's units.",
    formatContribution: formatNumber,
    example: {
      labels: "[12.5, 80]",
      replayArguments: "FILE --target COLUMN",
      replayNote: "Or stream a file of your own:",
    },
  },
};

/** `task` is null in the summary of an unavailable model. */
export const getTask = ({ task }) => TASKS[task ?? "classification"];
