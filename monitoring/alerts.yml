# Prometheus alert rules for Tidegate's workers, scraped as the job `tidegate`.
groups:
  - name: tidegate
    rules:
      - alert: TidegateNoWorkerReady
        expr: absent(tidegate_ready == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No worker is ready, so every check fails.

      - alert: TidegateWorkerNotReady
        expr: up{job="tidegate"} == 0 or tidegate_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is down or not ready. Its /readyz says why."

      - alert: TidegateStoreFull
        expr: max(tidegate_store_full) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The store is full. Delete sessions, or raise the limit.

      - alert: TidegateUnavailable
        expr: |
          sum(rate(tidegate_operations_total{outcome="unavailable"}[5m]))
            / sum(rate(tidegate_operations_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of operations are answered as unavailable.

      - alert: TidegateOverloaded
        expr: sum(rate(tidegate_refused_messages_total{code="unavailable"}[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Workers are turning messages away. Add workers, or raise tenant_rate.

      - alert: TidegateSlowReplies
        expr: histogram_quantile(0.99, sum by (le) (rate(tidegate_reply_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of replies take more than a second.

      - alert: TidegateTenantNearLimit
        expr: |
          max by (tenant) (tidegate_stored_bytes / tidegate_stored_bytes_limit) > 0.8
            or max by (tenant) (tidegate_stored_sessions / tidegate_stored_sessions_limit) > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tenant }} has used over 80% of its bytes or its sessions."

      - alert: TidegateAskWaiting
        expr: max by (tenant) (tidegate_oldest_ask_seconds) > 1800
        labels: {severity: warning}
        annotations:
          summary: "An ask of {{ $labels.tenant }} has waited for over half an hour."

      - alert: TidegateDenialsJumped
        expr: |
          sum by (tenant) (rate(tidegate_decisions_total{verdict="deny"}[10m]))
            / sum by (tenant) (rate(tidegate_decisions_total[10m]))
          > 0.2 + sum by (tenant) (rate(tidegate_decisions_total{verdict="deny"}[6h] offset 15m))
            / sum by (tenant) (rate(tidegate_decisions_total[6h] offset 15m))
          and sum by (tenant) (increase(tidegate_decisions_total{verdict="deny"}[10m])) > 20
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The share of denials for {{ $labels.tenant }} is 20 points above the usual."

      - alert: TidegateFeedBehind
        expr: max by (tenant) (tidegate_feed_lag_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The feed of {{ $labels.tenant }} is over five minutes behind its log."

      - alert: TidegateGaugesStale
        expr: min by (tenant) (tidegate_census_age_seconds) > 120
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The storage of {{ $labels.tenant }} cannot be read. The worker's log says why."
