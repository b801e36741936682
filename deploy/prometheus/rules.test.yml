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

  - name: chance, and alarms that stand
    interval: 1m
    input_series:
      - {series: 'kmstream_false_alarms{detector="timer"}', values: 9x20}
      - {series: 'kmstream_beats_chance{detector="timer"}', values: 0x20}
      - {series: 'kmstream_detections{detector="timer"}', values: 20x20}
      - {series: 'kmstream_misses{detector="timer"}', values: 0x20}
      - {series: 'kmstream_false_alarms{detector="young"}', values: 9x20}
      - {series: 'kmstream_beats_chance{detector="young"}', values: 0x20}
      - {series: 'kmstream_detections{detector="young"}', values: 19x20}
      - {series: 'kmstream_misses{detector="young"}', values: 0x20}
      - {series: 'kmstream_false_alarms{detector="sharp"}', values: 9x20}
      - {series: 'kmstream_beats_chance{detector="sharp"}', values: 1x20}
      - {series: 'kmstream_detections{detector="sharp"}', values: 20x20}
      - {series: 'kmstream_misses{detector="sharp"}', values: 0x20}
      - {series: 'kmstream_time_in_alarm_ratio{detector="sharp"}', values: 0.54x20}
      - {series: 'kmstream_time_in_alarm_ratio{detector="young"}', values: 0.54x20}
      - {series: 'kmstream_recent_time_in_alarm_ratio{detector="young"}', values: 0.1x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="KmstreamNoBetterThanChance", detector="timer"}', value: 1}
          - {labels: '{alertname="KmstreamAlarmStands", detector="sharp"}', value: 1}

  - name: a group in which the pick is too noisy; not one that may be, nor under a fleet's target
    interval: 1m
    input_series:
      - {series: 'kmstream_arl_target_samples{instance="each"}', values: 1000x20}
      - {series: 'kmstream_recommended{detector="a", instance="each"}', values: 1x20}
      - {series: 'kmstream_candidate{detector="a", instance="each"}', values: 0x20}
      - {series: 'kmstream_group_arl_ceiling_samples{detector="a", instance="each", group="loud"}', values: 600x20}
      - {series: 'kmstream_arl_target_samples{instance="fleet"}', values: 1000x20}
      - {series: 'kmstream_recommended{detector="a", instance="fleet"}', values: 1x20}
      - {series: 'kmstream_candidate{detector="a", instance="fleet"}', values: 0x20}
      - {series: 'kmstream_group_arl_ceiling_samples{detector="a", instance="fleet", group="loud"}', values: 600x20}
      - {series: 'kmstream_group_recommended{detector="a", instance="each", group="loud"}', values: 0x20}
      - {series: 'kmstream_recommended{detector="b", instance="each"}', values: 0x20}
      - {series: 'kmstream_candidate{detector="b", instance="each"}', values: 0x20}
      - {series: 'kmstream_group_arl_ceiling_samples{detector="b", instance="each", group="loud"}', values: 50x20}
      - {series: 'kmstream_group_recommended{detector="b", instance="each", group="loud"}', values: 0x20}
      - {series: 'kmstream_recommended{detector="c", instance="unsure"}', values: 1x20}
      - {series: 'kmstream_candidate{detector="c", instance="unsure"}', values: 0x20}
      - {series: 'kmstream_arl_target_samples{instance="unsure"}', values: 1000x20}
      - {series: 'kmstream_group_arl_ceiling_samples{detector="c", instance="unsure", group="loud"}', values: 1001x20}
      - {series: 'kmstream_group_recommended{detector="c", instance="unsure", group="loud"}', values: 0x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="KmstreamGroupUnderTarget", instance="each", detector="a"}', value: 1}

  - name: the load and the hints, of the detectors in use
    interval: 1m
    input_series:
      - {series: 'kmstream_false_alarms{detector="L(h=1)"}', values: 9x120}
      - {series: 'kmstream_false_alarms{detector="L(h=2)"}', values: 9x120}
      - {series: 'kmstream_false_alarms{detector="pager"}', values: 9x120}
      - {series: 'kmstream_false_alarms{detector="siren"}', values: 9x120}
      - {series: 'kmstream_false_alarms{detector="old"}', values: 9x120}
      - {series: 'kmstream_recommended{detector="L(h=2)"}', values: 1x120}
      - {series: 'kmstream_chattering_alarms{detector="L(h=1)"}', values: 0x10 5x109}
      - {series: 'kmstream_chattering_alarms{detector="L(h=2)"}', values: 0x10 1x109}
      - {series: 'kmstream_stale_alarms{detector="pager"}', values: 0x10 1x109}
      - {series: 'kmstream_alarm_floods{detector="siren"}', values: 0x10 1x109}
      - {series: 'kmstream_chattering_alarms{detector="old"}', values: 3x120}
      - {series: 'kmstream_alarm_floods{detector="old"}', values: 2x120}
      - {series: 'kmstream_suggested_seconds{detector="pager", setting="lead"}', values: 20x120}
      - {series: 'kmstream_suggested_seconds{detector="L(h=1)", setting="lead"}', values: 20x120}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="KmstreamAlarmLoad", detector="L(h=2)"}', value: 1}
          - {labels: '{alertname="KmstreamAlarmLoad", detector="pager"}', value: 1}
          - {labels: '{alertname="KmstreamAlarmLoad", detector="siren"}', value: 1}
      - expr: *firing
        eval_time: 120m
        exp_samples:
          - {labels: '{alertname="KmstreamAlarmsCrowdLabels", detector="pager"}', value: 1}

  - name: labels that wait, and incidents with no end
    interval: 4m
    input_series:
      - {series: 'kmstream_waiting_labels{instance="mistyped"}', values: 1x400}
      - {series: 'kmstream_waiting_labels{instance="early"}', values: 1x8 0x391}
      - {series: 'kmstream_unended_incidents{instance="forgotten"}', values: 1x400}
      - {series: 'kmstream_unended_incidents{instance="long"}', values: 1x300 0x99}
    promql_expr_test:
      - expr: *firing
        eval_time: 55m
      - expr: *firing
        eval_time: 23h
        exp_samples:
          - {labels: '{alertname="KmstreamLabelsWaiting", instance="mistyped"}', value: 1}
      - expr: *firing
        eval_time: 25h
        exp_samples:
          - {labels: '{alertname="KmstreamLabelsWaiting", instance="mistyped"}', value: 1}
          - {labels: '{alertname="KmstreamIncidentNotEnded", instance="forgotten"}', value: 1}

  - name: losses alert for an hour, and a stopped or hung daemon while it lasts
    interval: 1m
    input_series:
      - {series: 'kmstream_dropped_samples_total{instance="late"}', values: 0x9 1x80}
      - {series: 'kmstream_daemon_dropped_samples_total{instance="late", source="http", reason="late"}', values: 0x9 1x80}
      - {series: 'kmstream_daemon_dropped_samples_total{instance="ahead", source="mqtt", reason="future"}', values: 0x9 1x80}
      - {series: 'kmstream_dropped_samples_total{instance="restarted"}', values: 7x9 _ _ 7x78}
      - {series: 'kmstream_daemon_source_last_gap_timestamp_seconds{instance="gap", source="kafka"}', values: _x10 600x80}
      - {series: 'kmstream_daemon_ingesting{instance="stopped"}', values: 1x9 0x80}
      - {series: 'kmstream_daemon_lag_seconds{instance="hung"}', values: 0x9 60+60x80}
      - {series: 'kmstream_daemon_lag_seconds{instance="busy"}', values: 30x90}
      - {series: 'kmstream_daemon_settings_applied{instance="mistyped"}', values: 1x59 0x30}
      - {series: 'kmstream_daemon_settings_applied{instance="mended"}', values: 1x14 0x6 1x68}
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="KmstreamSamplesDropped", instance="late"}', value: 1}
          - {labels: '{alertname="KmstreamSamplesDropped", instance="ahead"}', value: 1}
          - {labels: '{alertname="KmstreamSourceGap", instance="gap"}', value: 1}
          - {labels: '{alertname="KmstreamIngestStopped", instance="stopped"}', value: 1}
          - {labels: '{alertname="KmstreamIngestStopped", instance="hung"}', value: 1}
      - expr: *firing
        eval_time: 80m
        exp_samples:
          - {labels: '{alertname="KmstreamSettingsRefused", instance="mistyped"}', value: 1}
          - {labels: '{alertname="KmstreamIngestStopped", instance="stopped"}', value: 1}
          - {labels: '{alertname="KmstreamIngestStopped", instance="hung"}', value: 1}

  - name: the detector in use answers for itself, and a better challenger is announced
    interval: 1m
    input_series:
      - {series: kmstream_arl_target_samples, values: 1000x30}
      - {series: 'kmstream_false_alarms{detector="L(h=1)"}', values: 9x30}
      - {series: 'kmstream_false_alarms{detector="L(h=2)"}', values: 9x30}
      - {series: 'kmstream_arl_ceiling_samples{detector="L(h=1)"}', values: 500x30}
      - {series: 'kmstream_arl_ceiling_samples{detector="L(h=2)"}', values: 5000x30}
      - {series: 'kmstream_in_use{detector="L(h=1)"}', values: 1x30}
      - {series: 'kmstream_in_use{detector="L(h=2)"}', values: 0x30}
      - {series: 'kmstream_recommended{detector="L(h=2)"}', values: 1x30}
      - {series: 'kmstream_better_than_in_use{detector="L(h=1)"}', values: 0x30}
      - {series: 'kmstream_better_than_in_use{detector="L(h=2)"}', values: 0x10 1x19}
      - {series: 'kmstream_chattering_alarms{detector="L(h=1)"}', values: 0x10 5x19}
      - {series: 'kmstream_chattering_alarms{detector="L(h=2)"}', values: 0x10 5x19}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="KmstreamArlUnderTarget", detector="L(h=1)"}', value: 1}
          - {labels: '{alertname="KmstreamAlarmLoad", detector="L(h=1)"}', value: 1}
          - {labels: '{alertname="KmstreamBetterChallenger", detector="L(h=2)"}', value: 1}

  - name: a sensor that stays silent, and a detector that has been blind
    interval: 1m
    input_series:
      - {series: 'kmstream_sensor_silent_streams{sensor="flow"}', values: _x10 2x30}
      - {series: 'kmstream_sensor_silent_streams{sensor="back again"}', values: _x10 1x10 0x19}
      - {series: 'kmstream_false_alarms{detector="on flow"}', values: 0x40}
      - {series: 'kmstream_false_alarms{detector="on heat"}', values: 0x40}
      - {series: 'kmstream_blind_ratio{detector="on flow"}', values: 0x10 0.21x29}
      - {series: 'kmstream_blind_ratio{detector="on heat"}', values: 0.2x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="KmstreamSensorSilent"}', value: 1}
          - {labels: '{alertname="KmstreamDetectorBlind", detector="on flow"}', value: 1}
    alert_rule_test:
      - alertname: KmstreamSensorSilent
        eval_time: 30m
        exp_alerts:
          - exp_labels: {sensor: flow, severity: warning}
            exp_annotations: {summary: The sensor flow is silent in 2 of its streams.}
