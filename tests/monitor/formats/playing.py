"""The stories' events, which are the daemon's, for a monitor and for a Spark shard."""

import pyarrow as pa

from kmstream.monitor import Batch, Edit

ALARMS = {None: "alarm", "raised": "raise", "cleared": "clear"}


def play(monitor, story):
    for event in story:
        stream = event["stream"]
        if "group" in event:
            monitor.assign(stream, event["group"])
        match event:
            case {"value": value, "time": time}:
                monitor.update(stream, value, time)
            case {"label": "change", "at": at}:
                monitor.mark_change(stream, at, event.get("kind"))
            case {"label": "recovery", "at": at}:
                monitor.mark_recovery(stream, at)
            case {"label": "withdraw", "at": at}:
                monitor.unmark(stream, at)
            case {"label": "withdraw", "id": id}:
                monitor.withdraw_incident(stream, id)
            case {"incident": incident}:
                monitor.mark_incident(stream, **incident)
            case {"reviewed": (start, stop)}:
                monitor.apply(Batch(edits=[Edit("reviewed", stream, start, until=stop)]))
            case {"alarm": name, "at": at}:
                monitor.apply(Batch(edits=[Edit(ALARMS[event.get("state")], stream, at, name)]))
            case _:
                raise ValueError(event)


def table_of(story):
    rows = [row | {"at": row["at"] * 10**6} for event in story for row in rows_of(event)]
    value = pa.array(row.get("value") for row in rows).type
    columns = {"stream": pa.string(), "at": pa.int64(), "value": value}
    columns |= dict.fromkeys(["label", "kind", "group", "detector"], pa.string())
    return pa.Table.from_pylist(rows, pa.schema(columns))


def rows_of(event):
    """Spark takes an incident as its labels, and has no verdicts."""
    match event:
        case {"time": time}:
            yield event | {"at": time}
        case {"incident": incident}:
            yield event | {"label": "change", "at": incident["start"], "kind": incident.get("kind")}
            if "end" in incident:
                yield event | {"label": "recovery", "at": incident["end"]}
        case {"alarm": name}:
            yield event | {"label": ALARMS[event.get("state")], "detector": name}
        case {"label": _}:
            yield event
