# promtool test rules rules.test.yml. A value is a minute. Each case lists all alerts that fire.
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: a young, healthy daemon, whose ARL is a lower bound far under its target
    interval: 1m
    input_series:
      - {series: 'up{job="kmstream"}', values: 0 0 1x60}
      - {series: kmstream_streams, values: _ _ 0x5 1x55}
      - {series: kmstream_samples_total, values: _ _ 0x5 1+1x55}
      - {series: kmstream_missing_samples_total, values: _ _ 0x60}
      - {series: kmstream_arl_target_seconds, values: _ _ 2592000x60}
      - {series: kmstream_add_target_seconds, values: _ _ 60x60}
      - {series: 'kmstream_false_alarms{detector="d"}', values: _ _ 0x60}
      - {series: 'kmstream_arl_seconds{detector="d"}', values: _x8 60+60x54}
      - {series: 'kmstream_arl_high_seconds{detector="d"}', values: _x8 60+60x54}
      - {series: 'kmstream_add_seconds{detector="d"}', values: _x30 90x32}
      - {series: 'kmstream_add_low_seconds{detector="d"}', values: _x30 10x32}
      - {series: 'kmstream_misses{detector="d"}', values: _ _ 0x30 1x29}
      - {series: 'kmstream_detections{detector="d"}', values: _ _ 0x60}
      - {series: kmstream_daemon_checkpoint_age_seconds, values: _ _ 59x60}
      - {series: kmstream_daemon_writable, values: _ _ 1x60}
      - {series: 'kmstream_daemon_source_connected{source="mqtt"}', values: _ _ 0 0 1x58}
    promql_expr_test:
      - expr: max_over_time(ALERTS{alertstate="firing"}[2h])
        eval_time: 60m

  - name: the ARL, on both clocks; the recent window overrules all time
    interval: 1m
    input_series:
      - {series: 'kmstream_arl_target_samples{instance="a"}', values: 1000x20}
      - {series: 'kmstream_false_alarms{instance="a", detector="noisy"}', values: 9x20}
      - {series: 'kmstream_arl_ceiling_samples{instance="a", detector="noisy"}', values: 999x20}
      - {series: 'kmstream_false_alarms{instance="a", detector="unsure"}', values: 9x20}
      - {series: 'kmstream_arl_ceiling_samples{instance="a", detector="unsure"}', values: 1001x20}
      - {series: 'kmstream_arl_target_seconds{instance="b"}', values: 60x20}
      - {series: 'kmstream_false_alarms{instance="b", detector="mended"}', values: 9x20}
      - {series: 'kmstream_arl_ceiling_seconds{instance="b", detector="mended"}', values: 30x20}
      - {series: 'kmstream_recent_false_alarms{instance="b", detector="mended"}', values: 0x20}
      - {series: 'kmstream_false_alarms{instance="b", detector="worn"}', values: 9x20}
      - {series: 'kmstream_arl_ceiling_seconds{instance="b", detector="worn"}', values: 90x20}
      - {series: 'kmstream_recent_false_alarms{instance="b", detector="worn"}', values: 8x20}
      - {series: 'kmstream_recent_arl_ceiling_seconds{instance="b", detector="worn"}', values: 30x20}
    promql_expr_test:
      - expr: &firing count by (alertname, instance, detector) (ALERTS{alertstate="firing"})
        eval_time: 14m
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="KmstreamArlUnderTarget", instance="a", detector="noisy"}', value: 1}
          - {labels: '{alertname="KmstreamArlUnderTarget", instance="b", detector="worn"}', value: 1}
    alert_rule_test:
      - alertname: KmstreamArlUnderTarget
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: a, detector: noisy, family: noisy, fault: noisy, severity: warning}
            exp_annotations: {summary: noisy raises false alarms more often than min_arl allows.}
          - exp_labels: {instance: b, detector: worn, family: worn, fault: noisy, severity: warning}
            exp_annotations: {summary: worn raises false alarms more often than min_arl allows.}

  - name: the ADD, on both clocks
    interval: 1m
    input_series:
      - {series: 'kmstream_add_target_samples{instance="a"}', values: 10x20}
      - {series: 'kmstream_false_alarms{instance="a", detector="slow"}', values: 0x20}
      - {series: 'kmstream_add_low_samples{instance="a", detector="slow"}', values: 11x20}
      - {series: 'kmstream_false_alarms{instance="a", detector="unsure"}', values: 0x20}
      - {series: 'kmstream_add_low_samples{instance="a", detector="unsure"}', values: 9x20}
      - {series: 'kmstream_add_target_seconds{instance="b"}', values: 60x20}
      - {series: 'kmstream_false_alarms{instance="b", detector="mended"}', values: 0x20}
      - {series: 'kmstream_add_low_seconds{instance="b", detector="mended"}', values: 90x20}
      - {series: 'kmstream_recent_false_alarms{instance="b", detector="mended"}', values: 0x20}
      - {series: 'kmstream_false_alarms{instance="b", detector="worn"}', values: 0x20}
      - {series: 'kmstream_recent_add_low_seconds{instance="b", detector="worn"}', values: 90x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="KmstreamAddOverTarget", instance="a", detector="slow"}', value: 1}
          - {labels: '{alertname="KmstreamAddOverTarget", instance="b", detector="worn"}', value: 1}

  - name: a sweep alerts once its last sound setting has a fault
    interval: 1m
    input_series:
      - {series: kmstream_arl_target_samples, values: 1000x60}
      - {series: kmstream_add_target_samples, values: 10x60}
      - {series: 'kmstream_false_alarms{detector="C(h=2)"}', values: 9x60}
      - {series: 'kmstream_false_alarms{detector="C(h=8)"}', values: 0x60}
      - {series: 'kmstream_false_alarms{detector="other"}', values: 0x60}
      - {series: 'kmstream_arl_ceiling_samples{detector="C(h=2)"}', values: 50x60}
      - {series: 'kmstream_add_low_samples{detector="C(h=8)"}', values: 9x30 11x29}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="KmstreamArlUnderTarget", detector="C(h=2)"}', value: 1}
          - {labels: '{alertname="KmstreamAddOverTarget", detector="C(h=8)"}', value: 1}

  - name: misses
    interval: 1m
    input_series:
      - {series: 'kmstream_false_alarms{detector="poor"}', values: 0x30}
      - {series: 'kmstream_misses{detector="poor"}', values: 3x30}
      - {series: 'kmstream_detections{detector="poor"}', values: 11x30}
      - {series: 'kmstream_false_alarms{detector="a fifth"}', values: 0x30}
      - {series: 'kmstream_misses{detector="a fifth"}', values: 3x30}
      - {series: 'kmstream_detections{detector="a fifth"}', values: 12x30}
      - {series: 'kmstream_false_alarms{detector="gone blind"}', values: 0x30}
      - {series: 'kmstream_misses{detector="gone blind"}', values: 5+1x30}
      - {series: 'kmstream_detections{detector="gone blind"}', values: 9000x30}
      # A withdrawn label lowers the gauge, which increase() would take for 99 new misses.
      - {series: 'kmstream_false_alarms{detector="relabelled"}', values: 0x30}
      - {series: 'kmstream_misses{detector="relabelled"}', values: 100x5 99x24}
      - {series: 'kmstream_detections{detector="relabelled"}', values: 9000x30}
      - {series: 'kmstream_false_alarms{detector="mended"}', values: 0x30}
      - {series: 'kmstream_misses{detector="mended"}', values: 50x30}
      - {series: 'kmstream_detections{detector="mended"}', values: 50x30}
      - {series: 'kmstream_recent_misses{detector="mended"}', values: 0x30}
      - {series: 'kmstream_recent_detections{detector="mended"}', values: 9x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="KmstreamChangesMissed", detector="poor"}', value: 1}
          - {labels: '{alertname="KmstreamChangesMissed", detector="gone blind"}', value: 1}

  - name: feeds
    interval: 1m
    input_series:
      - {series: 'kmstream_streams{instance="stopped"}', values: 1x30}
      - {series: 'kmstream_samples_total{instance="stopped"}', values: 0+9x10 90x19}
      - {series: 'kmstream_missing_samples_total{instance="stopped"}', values: 0x30}
      - {series: 'kmstream_streams{instance="all NaN"}', values: 1x30}
      - {series: 'kmstream_samples_total{instance="all NaN"}', values: 50+9x30}
      - {series: 'kmstream_missing_samples_total{instance="all NaN"}', values: 0+9x30}
      - {series: 'kmstream_daemon_last_event_timestamp_seconds{instance="all NaN"}', values: 0+60x30}
      - {series: 'kmstream_streams{instance="never fed"}', values: 0x30}
      - {series: 'kmstream_samples_total{instance="never fed"}', values: 0x30}
      - {series: 'kmstream_missing_samples_total{instance="never fed"}', values: 0x30}
      - {series: 'kmstream_streams{instance="outside"}', values: 1x30}
      - {series: 'kmstream_samples_total{instance="outside"}', values: 0x30}
      - {series: 'kmstream_missing_samples_total{instance="outside"}', values: 0x30}
      - {series: 'kmstream_daemon_last_event_timestamp_seconds{instance="outside"}', values: 0+60x30}
      - {series: 'kmstream_streams{instance="slow"}', values: 1x30}
      - {series: 'kmstream_samples_total{instance="slow"}', values: 1x9 2x9 3x9 4}
      - {series: 'kmstream_missing_samples_total{instance="slow"}', values: 0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 29m
        exp_samples:
          - {labels: '{alertname="KmstreamFeedDead", instance="stopped"}', value: 1}
          - {labels: '{alertname="KmstreamFeedDead", instance="all NaN"}', value: 1}
          - {labels: '{alertname="KmstreamFeedDead", instance="never fed"}', value: 1}

  - name: the daemon's health
    interval: 1m
    input_series:
      - {series: 'kmstream_daemon_checkpoint_age_seconds{instance="a"}', values: 0+60x30}
      - {series: 'kmstream_daemon_writable{instance="a"}', values: 1x14 0x15}
      - {series: 'kmstream_daemon_source_connected{instance="a", source="mqtt"}', values: 1x9 0x20}
      - {series: 'up{job="kmstream", instance="never up"}', values: 0x30}
      - {series: 'up{job="app", instance="embeds a collector"}', values: 1x9 0x20}
      - {series: 'kmstream_streams{job="app", instance="embeds a collector"}', values: 1x9 stale}
      - {series: 'up{job="app", instance="unrelated"}', values: 0x30}
      - {series: 'kmstream_merge_complete{instance="merge"}', values: 1x9 0x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="KmstreamCheckpointStale", instance="a"}', value: 1}
          - {labels: '{alertname="KmstreamCannotWrite", instance="a"}', value: 1}
          - {labels: '{alertname="KmstreamSourceDown", instance="a"}', value: 1}
          - {labels: '{alertname="KmstreamDown", instance="never up"}', value: 1}
          - {labels: '{alertname="KmstreamDown", instance="embeds a collector"}', value: 1}
          - {labels: '{alertname="KmstreamDown", instance="merge"}', value: 1}
