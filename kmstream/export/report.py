"""Results as HTML: the self-contained report, the parts of the live page, and a notebook's cell.

Words and tables are HTML, so that they show without scripts, and all their text is escaped.
Figures are Plotly's JSON, which assets/view.js draws.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from importlib.metadata import distribution, version
from itertools import groupby
from pathlib import Path
from string import Template

from kmstream.advice import Standings
from kmstream.export import wording
from kmstream.export.plots.scores import baselines, survival, tradeoff
from kmstream.export.plots.signal import Signal, signal_marks, signal_plot
from kmstream.export.results import Results
from kmstream.export.tables import HELD_OUT, Table, brief_tables, full_tables, worst_streams
from kmstream.export.wording import Deployment
from kmstream.formatting import count
from kmstream.monitor import Settings
from kmstream.monitor.table import TextColumn

ASSETS = Path(__file__).with_name("assets")

_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"
)
_PARTS = "facts", "verdicts", "paste", "scores", "notes", "tables", "about"


def report(
    results: Results,
    signals: Sequence[Signal] = (),
    *,
    title: str = "Detector report",
    about: Mapping[str, str] | None = None,
    deploy: Mapping[str, str] | None = None,
) -> str:
    """One page, to be saved as UTF-8, from which a setting can be chosen.

    `signals` are the streams to draw, and `about` is more to record of how the page was made.
    `deploy` says what to deploy, where that is not a detector.
    """
    standings = results.standings
    streams = standings.snapshot.streams + standings.snapshot.ended if standings.snapshot else 0
    undrawn = ""
    if streams > len(signals):
        undrawn = f"The menu has {len(signals):,} of {count(streams, 'stream')}, the worst first."
    data = _figures(results, standings.detectors) | {
        "signals": [_signal(signal, standings) for signal in signals],
        "undrawn": undrawn,
    }
    # With no "<", nothing in the data can end its script element.
    inert = json.dumps(data, allow_nan=False, separators=(",", ":")).replace("<", "\\u003c")
    parts = _parts(results, about or {})
    if deploy:
        parts["paste"] = _deployment(Deployment(deploy))
    return document(
        title,
        head=f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        top="<noscript><p>The figures need scripts.</p></noscript>",
        scripts=f"<script>{plotly_js().read_text('utf-8')}</script>\n"
        f'<script type="module">{_asset("view.js")}show({inert});</script>',
        parts=parts,
    )


def live_view(results: Results, detector: str) -> dict[str, object]:
    """All that view.js shows on a page that is kept current, with one detector's curves."""
    return _figures(results, [detector]) | {"words": _parts(results, {})}


def notebook_html(results: Results) -> str:
    """The verdict and the brief tables, with no script and no style, for `_repr_html_`."""
    standings, tables = results.standings, brief_tables(results)
    notes, shown = wording.notes(standings, tables), len(set(tables[0].names) - {HELD_OUT})
    if shown < len(standings.detectors):
        notes.append(f"These are {shown} of {len(standings.detectors):,} settings.")
    parts = [
        _verdict(results),
        _paragraphs([wording.facts(results)]),
        _table(tables[0], _advised(results)),
        _folds(tables[1:], _advised(results)),
        _paragraphs(notes),
    ]
    if results.usage:
        parts.append(f"<pre>{escape(str(results.usage))}</pre>")
    # Without these classes, a notebook would read a name between two dollars as TeX.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def document(
    title: str, head: str, top: str, scripts: str, parts: Mapping[str, str] | None = None
) -> str:
    """The page, with nothing drawn yet. All the arguments but `title` are HTML."""
    return Template(_asset("view.html")).substitute(
        parts or dict.fromkeys(_PARTS, ""),
        title=escape(title),
        head=head,
        top=top,
        scripts=scripts,
        style=_asset("view.css"),
    )


def plotly_js() -> Path:
    """The script that Plotly's package ships."""
    return Path(str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js")))


def _asset(name: str) -> str:
    return (ASSETS / name).read_text("utf-8")


def _figures(results: Results, detailed: Iterable[str]) -> dict[str, object]:
    """`detailed` names the detectors whose curves and streams can be looked at."""
    standings = results.standings
    detectors = standings.detectors
    has_delays = any(scores.add.ci and scores.arl.ci for scores in detectors.values())
    details = [
        {
            "name": name,
            "gist": wording.gist(standings, name),
            "streams": _folds(worst_streams(results, name)),
            "clean": survival({name: detectors[name]}, "clean"),
            "delays": survival({name: detectors[name]}, "delays"),
        }
        for name in detailed
    ]
    return {
        "names": list(detectors),
        "focus": standings.focus,
        "tradeoff": has_delays and [tradeoff(standings), tradeoff(standings, extrapolated=False)],
        "baselines": baselines(detectors, 0 if has_delays else standings.target),
        "details": details,
    }


def _signal(signal: Signal, standings: Standings) -> dict[str, object]:
    """A plot with rows for the few worth a look, and every detector's marks to lay on it."""
    settings = standings.snapshot.settings if standings.snapshot else Settings()
    traces = signal.traces or {}
    few = {name: traces[name] for name in standings.worth_a_look if name in traces}
    return {
        "stream": str(signal.stream),
        "plot": signal_plot(signal._replace(traces=few or None), settings),
        "marks": [signal_marks(signal, name, settings) for name in standings.detectors],
    }


def _parts(results: Results, about: Mapping[str, str]) -> dict[str, str]:
    """The page's words and tables, by the id of the element that holds each."""
    standings, tables = results.standings, full_tables(results)
    deployment = wording.deployment(results)
    made = {**about, **wording.conditions(standings), "kmstream": version("kmstream")}
    return {
        "facts": escape(wording.facts(results)),
        "verdicts": _verdict(results),
        "paste": _deployment(deployment) if deployment else "",
        "scores": _table(tables[0], _advised(results)),
        "notes": _paragraphs(wording.notes(standings, tables)),
        "tables": _folds(tables[1:], _advised(results)),
        "about": _terms(made),
    }


def _verdict(results: Results) -> str:
    """Its reasons are folded away."""
    if not results.standings.snapshot:
        return ""
    headline, gist, step = map(escape, wording.verdict(results))
    reasons = "".join(
        f"<p><em>{escape(title)}.</em> {escape(text)}</p>"
        for title, text in wording.findings(results)
    )
    return (
        f'<div class="verdict"><strong>{headline}</strong><p class="gist">{gist}</p>'
        f'<p class="step">{step}</p>{_fold("Why", reasons) if reasons else ""}</div>'
    )


def _advised(results: Results) -> str | None:
    """The setting whose rows stand out."""
    return results.better if results.standings.in_use else results.standings.recommended


def _deployment(deployment: Deployment) -> str:
    return f"<h2>{deployment.title}</h2>{_terms(deployment.ways)}"


def _paragraphs(texts: Iterable[str]) -> str:
    return "".join(f"<p>{escape(text)}</p>" for text in texts)


def _terms(terms: Mapping[str, str]) -> str:
    pairs = "".join(
        f"<dt>{escape(term)}</dt><dd><code>{escape(text)}</code></dd>"
        for term, text in terms.items()
    )
    return f"<dl>{pairs}</dl>"


def _table(table: Table, recommended: str | None) -> str:
    """Each row has its name in `data-detector`, `data-stream` or the like, for view.js."""
    headers, *lines = zip(*map(_cells, table.columns), strict=True)
    heads = "".join(f"<th>{header}</th>" for header in [escape(table.key), *headers])
    rows = [f"<tr>{heads}</tr>"]
    for name, line in zip(table.names, lines, strict=True):
        attributes = f' data-{table.key}="{escape(name)}"' if table.key else ""
        if table.key == "detector" and name == recommended:
            attributes += ' class="recommended"'
        cells = "".join(f"<td>{cell}</td>" for cell in line)
        rows.append(f"<tr{attributes}><td><span>{escape(name)}</span></td>{cells}</tr>")
    opening = '<table class="prose">' if table.prose else "<table>"
    return f'<div class="scroll">{opening}{"".join(rows)}</table></div>'


def _cells(column: TextColumn) -> list[str]:
    """The header and the cells. An interval goes under its estimate, which saves much width."""
    cells = [escape(cell) for cell in [column.header, *column.cells]]
    if column.limits is None:
        return cells
    pairs = zip(cells, ["95%", *column.limits], strict=True)
    return [f"{cell} <small>{escape(limits)}</small>" for cell, limits in pairs]


def _folds(tables: Iterable[Table], recommended: str | None = None) -> str:
    parts = []
    for under, neighbours in groupby(tables, lambda table: table.under):
        html = "".join(
            _fold(table.title, _table(table, recommended), table.folded) for table in neighbours
        )
        parts.append(_fold(under, html) if under else html)
    return "".join(parts)


def _fold(title: str, html: str, folded: bool = True) -> str:
    opening = "<details>" if folded else "<details open>"
    return f"{opening}<summary>{escape(title)}</summary>{html}</details>"
