"""When alerts fired: from Prometheus' series `ALERTS`, or from Alertmanager's webhook.

Times are whole milliseconds.
"""

import math
from collections.abc import Collection
from datetime import datetime
from typing import Annotated, Literal, NamedTuple

import msgspec

from kmstream.remote.prometheus import PrometheusApi
from kmstream.remote.promql import label_text

_MAX_POINTS = 10_000  # a query may have 11,000


class Alert(NamedTuple):
    labels: dict[str, str]
    raised: int | None
    cleared: int | None

    @property
    def rule(self) -> str:
        return self.labels.get("alertname", "")


class Firings(NamedTuple):
    before: list[Alert]  # all that fired as the span began
    changes: list[Alert]  # each a raise or a clear, in order


def firings(api: PrometheusApi, by: Collection[str], after: int, stop: int) -> Firings:
    """Alerts that agree on their rule and on the labels `by` are one, which fires while any does.

    It looks at every second, whatever the rules' interval, and the server sends only the changes.
    """
    step = math.gcd(1000, stop - after)
    keys = ",".join(map(label_text, sorted({"alertname", *by})))
    now, then = (
        f'group by ({keys}) (ALERTS{{alertstate="firing"}}{offset})'
        for offset in ("", f" offset {step}ms")
    )
    before = [Alert(it.metric, after, None) for it in api.query_range(now, after, after, step)]
    query = f"({now} unless {then}) or 0 * ({then} unless {now})"
    changes = [
        Alert(it.metric, round(1000 * at), None) if up else Alert(it.metric, None, round(1000 * at))
        for start in range(after + step, stop + 1, _MAX_POINTS * step)
        for it in api.query_range(query, start, min(stop, start + (_MAX_POINTS - 1) * step), step)
        for at, up in it.values
    ]
    return Firings(before, sorted(changes, key=lambda it: it.raised or it.cleared or 0))


_Moment = Annotated[datetime, msgspec.Meta(tz=True)]


class _Notice(msgspec.Struct, rename="camel"):
    status: Literal["firing", "resolved"]
    labels: dict[str, str]
    starts_at: _Moment
    ends_at: _Moment | None = None  # while it fires, the year 1 or a time to come


class _Webhook(msgspec.Struct, rename="camel"):
    alerts: list[_Notice]
    truncated_alerts: int = 0


def from_webhook(body: bytes) -> tuple[list[Alert], int]:
    """The alerts in a notification, and how many it leaves out. Raises ValueError."""
    try:
        webhook = msgspec.json.decode(body, type=_Webhook)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"this is no notification from Alertmanager: {error}") from None
    alerts = []
    for notice in webhook.alerts:
        raised, cleared = _milliseconds(notice.starts_at), None
        if notice.status == "resolved" and notice.ends_at:
            cleared = max(raised, _milliseconds(notice.ends_at))
        alerts.append(Alert(notice.labels, raised, cleared))
    return alerts, webhook.truncated_alerts


def _milliseconds(moment: datetime) -> int:
    return round(1000 * moment.timestamp())
