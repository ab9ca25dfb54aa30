# Example alert rules. Add this file to `rule_files` in prometheus.yml.
# `max by` merges the series of several front ends, which report the same values.
groups:
  - name: streamforest
    rules:
      - alert: StreamForestInputChanged
        expr: max by (model, column, type) (streamforest_input_alert) == 1
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "Column {{ $labels.column }} of model {{ $labels.model }}: {{ $labels.type }}"
          description: "GET /models/{{ $labels.model }}/inputs has the details."
      - alert: StreamForestPredictionsShifted
        expr: >-
          max by (model) (streamforest_prediction_shift) > 0.2
          and max by (model) (streamforest_input_rows) >= 500
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The distribution of predictions of model {{ $labels.model }} has shifted."
      - alert: StreamForestModelUnavailable
        expr: max by (model) (streamforest_model_up) == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "Model {{ $labels.model }} is unavailable."
