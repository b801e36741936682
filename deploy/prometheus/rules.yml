# docs/deployment.md has the runbook. Scores are judged over the recent window if the monitor has
# one, and otherwise over all time.
groups:
  - name: kmstream
    rules:
      # Most settings in a sweep are too noisy or too slow on purpose. So detectors whose names
      # agree up to the "(" form a family, which alerts only when none of them is sound.
      - record: kmstream:detector
        expr: label_replace(0 * kmstream_false_alarms, "family", "$1", "detector", "([^(]*).*")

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

      - alert: KmstreamSourceDown
        expr: kmstream_daemon_source_connected == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach its {{ $labels.source }} source."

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
