# For `promtool test rules`. Each case lists every alert that fires.
rule_files: [../../monitoring/alerts.yml]
tests:
  - name: a healthy pool
    interval: 1m
    input_series:
      - {series: 'up{job="tidegate", instance="a"}', values: 1+0x40}
      - {series: 'tidegate_ready{instance="a"}', values: 1+0x40}
      - {series: tidegate_store_full, values: 0+0x40}
      - {series: 'tidegate_operations_total{outcome="allow"}', values: 0+1000x40}
      - {series: 'tidegate_operations_total{outcome="unavailable"}', values: 0+1x40}
      - {series: 'tidegate_refused_messages_total{code="unavailable"}', values: 0+1x40}
      - {series: 'tidegate_reply_seconds_bucket{le="0.1"}', values: 0+1000x40}
      - {series: 'tidegate_reply_seconds_bucket{le="+Inf"}', values: 0+1001x40}
      # Two workers that both report a tenant must not add up.
      - {series: 'tidegate_stored_bytes{tenant="t", instance="a"}', values: 60+0x40}
      - {series: 'tidegate_stored_bytes{tenant="t", instance="b"}', values: 60+0x40}
      - {series: 'tidegate_stored_bytes_limit{tenant="t", instance="a"}', values: 100+0x40}
      - {series: 'tidegate_stored_bytes_limit{tenant="t", instance="b"}', values: 100+0x40}
      - {series: 'tidegate_oldest_ask_seconds{tenant="t"}', values: 600+0x40}
      - {series: 'tidegate_decisions_total{tenant="t", verdict="deny"}', values: 0+60x40}
      - {series: 'tidegate_decisions_total{tenant="t", verdict="allow"}', values: 0+100x40}
      - {series: 'tidegate_feed_lag_seconds{tenant="t"}', values: 50+0x40}
      - {series: 'tidegate_census_age_seconds{tenant="t"}', values: 14+0x40}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 40m, exp_samples: []}

  - name: a pool in trouble
    interval: 1m
    input_series:
      - {series: 'up{job="tidegate", instance="a"}', values: 0+0x40}
      - {series: 'tidegate_ready{instance="b"}', values: 0+0x40}
      - {series: tidegate_store_full, values: 1+0x40}
      - {series: 'tidegate_operations_total{outcome="allow"}', values: 0+1000x40}
      - {series: 'tidegate_operations_total{outcome="unavailable"}', values: 0+50x40}
      - {series: 'tidegate_refused_messages_total{code="unavailable"}', values: 0+100x40}
      - {series: 'tidegate_reply_seconds_bucket{le="1.0"}', values: 0+900x40}
      - {series: 'tidegate_reply_seconds_bucket{le="10.0"}', values: 0+1000x40}
      - {series: 'tidegate_reply_seconds_bucket{le="+Inf"}', values: 0+1000x40}
      - {series: 'tidegate_stored_bytes{tenant="t"}', values: 90+0x40}
      - {series: 'tidegate_stored_bytes_limit{tenant="t"}', values: 100+0x40}
      - {series: 'tidegate_stored_sessions{tenant="u"}', values: 9+0x40}
      - {series: 'tidegate_stored_sessions_limit{tenant="u"}', values: 10+0x40}
      - {series: 'tidegate_oldest_ask_seconds{tenant="t"}', values: 0+60x40}
      - {series: 'tidegate_decisions_total{tenant="t", verdict="deny"}', values: 0+1x30 30+600x10}
      - {series: 'tidegate_decisions_total{tenant="t", verdict="allow"}', values: 0+100x40}
      - {series: 'tidegate_feed_lag_seconds{tenant="t"}', values: 0+100x40}
      - {series: 'tidegate_census_age_seconds{tenant="t"}', values: 0+60x40}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="TidegateNoWorkerReady"}', value: 1}
          - {labels: '{alertname="TidegateWorkerNotReady"}', value: 2}
          - {labels: '{alertname="TidegateStoreFull"}', value: 1}
          - {labels: '{alertname="TidegateUnavailable"}', value: 1}
          - {labels: '{alertname="TidegateOverloaded"}', value: 1}
          - {labels: '{alertname="TidegateSlowReplies"}', value: 1}
          - {labels: '{alertname="TidegateTenantNearLimit"}', value: 2}
          - {labels: '{alertname="TidegateAskWaiting"}', value: 1}
          - {labels: '{alertname="TidegateDenialsJumped"}', value: 1}
          - {labels: '{alertname="TidegateFeedBehind"}', value: 1}
          - {labels: '{alertname="TidegateGaugesStale"}', value: 1}
