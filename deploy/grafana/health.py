"""The rows about the data and the daemon."""

from deploy.grafana.panels import PERCENT, figures, lines, style, words
from deploy.grafana.queries import CHOSEN, INSTANCE, metric, rate


def quality():
    samples = rate("samples_total")
    yield lines(
        "Samples",
        "Samples taken each second, and those dropped for coming too late or with a wrong time.",
        {"taken": samples, "dropped": rate("dropped_samples_total")},
        "cps",
    ).span(6)
    yield lines(
        "Missing samples",
        "The share of samples that had no reading. They count toward no score.",
        {"missing": f"{rate('missing_samples_total')} / ({samples} > 0)"},
        PERCENT,
    ).span(6)
    yield lines(
        "Streams",
        "Streams that are open, and all that have ended.",
        {"open": metric("streams"), "ended": metric("ended_streams_total")},
    ).span(6)
    yield (
        lines(
            "Detector failures",
            "How often each detector has raised an exception and been replaced by a fresh one.",
            {"{{detector}}": f"{metric('detector_failures_total', CHOSEN)} > 0"},
        )
        .span(6)
        .no_value("None")
    )
    yield (
        lines(
            "Labels in doubt",
            "Labels whose samples have not come, as for a mistyped stream; incidents with no end.",
            {
                "waiting labels": metric("waiting_labels"),
                "unended incidents": metric("unended_incidents"),
            },
        )
        .span(8)
        .decimals(0)
    )
    yield lines(
        "In incidents with no end",
        "What was watched since such incidents began. No alarm in it counts as false.",
        {"hidden ($unit)": metric("unended_$unit")},
    ).span(8)
    yield (
        lines(
            "Silent sensors",
            "The streams in which each sensor has stopped giving readings.",
            {"{{sensor}}": f"{metric('sensor_silent_streams')} > 0"},
        )
        .span(8)
        .decimals(0)
        .no_value("None")
    )


def daemon():
    for panel in _daemon():
        yield panel.no_value("None, or not a daemon")


def _daemon():
    yield figures(
        "Since the last event",
        "Time since the daemon last applied an event from any source.",
        {"silence": f"time() - {metric('daemon_last_event_timestamp_seconds')}"},
        "s",
    )
    journal = figures(
        "Ingest",
        "Whether events are being applied, and whether the last write to disk worked. /healthz "
        "gives the cause of a fault.",
        {"events": metric("daemon_ingesting"), "journal": metric("daemon_writable")},
        "none",
    )
    style(journal, "^events$", mappings=words("Stopped", "Applied"))
    yield style(journal, "^journal$", mappings=words("Cannot write", "Writable"))
    sources = figures(
        "Sources",
        "Whether each configured MQTT, Kafka or Prometheus source can be read.",
        {"{{source}}": metric("daemon_source_connected")},
        "none",
    )
    yield sources.text_mode("value_and_name").mappings(words("Down", "Connected"))
    yield figures(
        "Stream limit used",
        "Open streams as a share of limits.streams. At 100%, new streams are refused.",
        {"used": f"{metric('streams')} / {metric('daemon_stream_limit')}"},
        PERCENT,
    )
    yield lines(
        "Events",
        "Events applied each second, by source.",
        {"{{source}}": rate("daemon_events_total")},
        "cps",
    )
    yield lines(
        "Refused and repeated",
        "Requests and messages each second that were refused, or skipped as already applied.",
        {
            "{{source}}: {{reason}}": f"{rate('daemon_refused_total')} > 0",
            "{{source}}: repeated": f"{rate('daemon_repeated_total')} > 0",
        },
        "cps",
    )
    yield lines(
        "Lag",
        "How long the oldest batch has waited in the daemon, and how far it is behind a source.",
        {"queue": metric("daemon_lag_seconds"), "{{source}}": metric("daemon_source_lag_seconds")},
        "s",
    )
    yield lines(
        "Dropped samples",
        "Samples each second that came in accepted requests or messages, but were not taken.",
        {"{{source}}: {{reason}}": f"{rate('daemon_dropped_samples_total')} > 0"},
        "cps",
    )
    yield lines(
        "Gaps in sources",
        "Holes found in what each source read, and what was lost in them where that is known.",
        {
            "{{source}}: gaps": metric("daemon_source_gaps_total"),
            "{{source}}: lost": metric("daemon_source_lost_total"),
        },
    ).decimals(0)
    yield lines(
        "Checkpoint age",
        "Time since the checkpoint was up to date. It normally stays under checkpoint_every.",
        {"age": metric("daemon_checkpoint_age_seconds")},
        "s",
    )
    yield lines(
        "Memory and disk",
        "The process's memory, request bodies that wait in it, and the state's size on disk.",
        {
            "memory": f"process_resident_memory_bytes{{{INSTANCE}}}",
            "queue": metric("daemon_queued_bytes"),
            "checkpoint": metric("daemon_checkpoint_bytes"),
            "journal": metric("daemon_journal_bytes"),
            "kept samples": metric("daemon_kept_bytes"),
        },
        "bytes",
    )
    yield lines(
        "Settings and backfill",
        "100% while the settings file is taken up, and 0 while it is refused; and how far new "
        "detectors are through the kept samples.",
        {
            "settings applied": metric("daemon_settings_applied"),
            "backfill": metric("daemon_backfill_ratio"),
        },
        PERCENT,
    )
    yield lines(
        "Processor",
        "The share of one core that the process uses. One thread applies all events.",
        {"used": f"rate(process_cpu_seconds_total{{{INSTANCE}}}[$__rate_interval])"},
        PERCENT,
    )
