# docs/deployment.md has the runbook. Scores are judged over the recent window if the monitor has
# one, and otherwise over all time.
groups:
  - name: kmstream
    rules:
      # Most settings in a sweep are too noisy or too slow on purpose. So detectors whose names
      # agree up to the "(" form a family, which alerts only when none of them is sound. The
      # one that is named as `in_use` answers for itself.
      - record: kmstream:detector
        expr: |
          label_replace(0 * (kmstream_in_use == 1), "family", "(in use)", "", "")
          or ignoring (family)
          label_replace(0 * kmstream_false_alarms, "family", "$1", "detector", "([^(]*).*")

      # The ceiling is absent until the first false alarm, so a mere lower bound never matches.
      - record: kmstream:fault
        labels: {fault: noisy}
        expr: |
          kmstream:detector and ignoring (family) (
            (
              {__name__=~"kmstream_recent_arl_ceiling_(samples|seconds)"}
              or {__name__=~"kmstream_arl_ceiling_(samples|seconds)"}
                unless kmstream_recent_false_alarms
            )
            < ignoring (detector) group_left ()
            {__name__=~"kmstream_arl_target_(samples|seconds)"}
          )

      - record: kmstream:fault
        labels: {fault: slow}
        expr: |
          kmstream:detector and ignoring (family) (
            (
              {__name__=~"kmstream_recent_add_low_(samples|seconds)"}
              or {__name__=~"kmstream_add_low_(samples|seconds)"}
                unless kmstream_recent_false_alarms
            )
            > ignoring (detector) group_left ()
            {__name__=~"kmstream_add_target_(samples|seconds)"}
          )

      # Three or more misses that are over a fifth of the changes. The last day is judged as well,
      # so that a long good record cannot hide a detector that has gone blind.
      - record: kmstream:fault
        labels: {fault: missing}
        expr: |
          kmstream:detector and ignoring (family) (
            (
              4 * ((kmstream_recent_misses or kmstream_misses) >= 3)
              > (kmstream_recent_detections or kmstream_detections)
            ) or (
              4 * (kmstream_misses - min_over_time(kmstream_misses[1d]) >= 3)
              > kmstream_detections - min_over_time(kmstream_detections[1d])
            )
          )

      # Twenty changes are enough for a detector that sees them to show it.
      - record: kmstream:fault
        labels: {fault: chance}
        expr: |
          kmstream:detector and ignoring (family)
          (kmstream_beats_chance == 0 and kmstream_detections + kmstream_misses >= 20)

      - record: kmstream:fault
        labels: {fault: standing}
        expr: |
          kmstream:detector and ignoring (family)
          ((kmstream_recent_time_in_alarm_ratio or kmstream_time_in_alarm_ratio) > 0.2)

      - record: kmstream:fault
        labels: {fault: blind}
        expr: kmstream:detector and ignoring (family) (kmstream_blind_ratio > 0.2)

      # The one that is named, or else the recommended detector and those with no relatives.
      - record: kmstream:in_use
        expr: |
          (
            kmstream:detector and ignoring (family) (kmstream_recommended == 1)
            or kmstream:detector and ignoring (detector)
              (count without (detector) (kmstream:detector) == 1)
          )
          unless ignoring (family) (kmstream_in_use == 0)

      - record: kmstream:unrelieved_fault
        expr: |
          kmstream:fault unless ignoring (detector, fault)
          (kmstream:detector unless ignoring (fault) kmstream:fault)

      - record: kmstream:real_samples
        expr: kmstream_samples_total - kmstream_missing_samples_total

      - alert: KmstreamArlUnderTarget
        expr: kmstream:unrelieved_fault{fault="noisy"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.detector }} raises false alarms more often than min_arl allows."

      - alert: KmstreamAddOverTarget
        expr: kmstream:unrelieved_fault{fault="slow"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.detector }} takes longer than max_add to detect a change."

      - alert: KmstreamChangesMissed
        expr: kmstream:unrelieved_fault{fault="missing"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.detector }} misses more than a fifth of the changes."

      - alert: KmstreamNoBetterThanChance
        expr: kmstream:unrelieved_fault{fault="chance"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.detector }} is not shown to detect more than blind alarms would."

      - alert: KmstreamAlarmStands
        expr: kmstream:unrelieved_fault{fault="standing"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.detector }} is in alarm for over a fifth of normal time."

      - alert: KmstreamDetectorBlind
        expr: kmstream:unrelieved_fault{fault="blind"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.detector }} has had no readings for over a fifth of the time."

      - alert: KmstreamSensorSilent
        expr: kmstream_sensor_silent_streams > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The sensor {{ $labels.sensor }} is silent in {{ $value }} of its streams."

      # kmstream has already allowed for the number of challengers, and for every look so far.
      - alert: KmstreamBetterChallenger
        expr: kmstream_better_than_in_use == 1
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.detector }} is shown to be better than the detector in use."

      # A group has picks of its own only while the pick for all streams seems too noisy in it.
      - alert: KmstreamGroupUnderTarget
        expr: |
          (
            {__name__=~"kmstream_group_arl_ceiling_(samples|seconds)"}
            < ignoring (detector, group) group_left ()
            {__name__=~"kmstream_arl_target_(samples|seconds)"}
          )
          and kmstream_group_recommended
          and ignoring (group) (kmstream_recommended + kmstream_candidate == 1)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.detector }} is noisier than min_arl allows in {{ $labels.group }}."

      # The load is of all the history, so it is its growth that alerts.
      - alert: KmstreamAlarmLoad
        expr: |
          kmstream:in_use and ignoring (family) (
            kmstream_chattering_alarms > min_over_time(kmstream_chattering_alarms[1h])
            or kmstream_stale_alarms > min_over_time(kmstream_stale_alarms[1h])
            or kmstream_alarm_floods > min_over_time(kmstream_alarm_floods[1h])
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.detector }} has chattered, flooded or stood for over a day."

      - alert: KmstreamAlarmsCrowdLabels
        expr: |
          {__name__=~"kmstream_suggested_(samples|seconds)"}
          and ignoring (setting, family) kmstream:in_use
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Many false alarms of {{ $labels.detector }} would go with a longer {{ $labels.setting }}."

      - alert: KmstreamLabelsWaiting
        expr: kmstream_waiting_labels > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has labels whose samples have not come."

      - alert: KmstreamIncidentNotEnded
        expr: kmstream_unended_incidents > 0
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has incidents with no end, which hide false alarms."

      - alert: KmstreamSamplesDropped
        expr: |
          sum without (source, reason) (increase(kmstream_daemon_dropped_samples_total[1h])) > 0
          or increase(kmstream_dropped_samples_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has dropped samples for their times in the last hour."

      # Most gaps are found just after a restart, where increase() is blind.
      - alert: KmstreamSourceGap
        expr: time() - kmstream_daemon_source_last_gap_timestamp_seconds < 3600
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has found a gap in its {{ $labels.source }} source."

      - alert: KmstreamIngestStopped
        expr: kmstream_daemon_ingesting == 0 or kmstream_daemon_lag_seconds > 120
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is running, but has stopped applying events."

      # A daemon that only scores outside alarms takes no samples, so its events count instead.
      - alert: KmstreamFeedDead
        expr: |
          kmstream_streams >= 0 and changes(kmstream:real_samples[5m]) == 0
          unless (
            kmstream_samples_total == 0
            and time() - kmstream_daemon_last_event_timestamp_seconds < 300
          )
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} gets no samples, or only missing ones."

      - alert: KmstreamCheckpointStale
        expr: kmstream_daemon_checkpoint_age_seconds > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has not saved a checkpoint for over 15 minutes."

      - alert: KmstreamCannotWrite
        expr: kmstream_daemon_writable == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write its journal, and refuses events."

      - alert: KmstreamSettingsRefused
        expr: kmstream_daemon_settings_applied == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has a mistake in its settings file, and would not restart."

      - alert: KmstreamSourceDown
        expr: kmstream_daemon_source_connected == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot read its {{ $labels.source }} source."

      # Without scores, the alerts above are silent.
      - alert: KmstreamDown
        expr: |
          up{job=~".*kmstream.*"} == 0
          or (up == 0 and last_over_time(kmstream_streams[1d]))
          or kmstream_merge_complete == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus gets no scores from {{ $labels.instance }}."
