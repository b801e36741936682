"""The kinds of panel on the dashboard. Each takes its series as a mapping from name to PromQL.

Grafana cannot take a unit from a variable. So a length is named "ARL ($unit)", and an override
shows the name that ends in "(seconds)" as time.
"""

from string import ascii_uppercase

from grafana_foundation_sdk.builders import common, prometheus, stat, table, timeseries, xychart
from grafana_foundation_sdk.builders.dashboard import FieldColor
from grafana_foundation_sdk.models.common import DataSourceRef
from grafana_foundation_sdk.models.dashboard import DataTransformerConfig, DynamicConfigValue

from deploy.grafana.queries import labelled

DATASOURCE = DataSourceRef(type_val="prometheus", uid="${datasource}")
LENGTH = " ($unit)"
PERCENT = "percentunit"
DASHED = {"fill": "dash", "dash": [8, 6]}

_STANDARD_OPTIONS = {"color", "displayName", "mappings", "max", "min", "unit"}


def color(name):
    return {"mode": "fixed", "fixedColor": name}


def words(*texts):
    """Value mappings that show 0, 1, ... as these texts."""
    return [{"type": "value", "options": {str(i): {"text": text} for i, text in enumerate(texts)}}]


def style(panel, pattern, **options):
    """Sets options for the series whose shown name matches."""
    properties = [
        DynamicConfigValue(key if key in _STANDARD_OPTIONS else f"custom.{key}", value)
        for key, value in options.items()
    ]
    return panel.override_by_regexp(f"/{pattern}/", properties)


def figures(title, description, series, unit="short"):
    panel = (
        stat.Panel()
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .text_mode("value_and_name" if len(series) > 1 else "value")
        .graph_mode("none")
        .color_mode("none")
        .span(6)
        .height(4)
    )
    for query, name in zip(_queries(series), series, strict=True):
        panel.with_target(query.instant().legend_format(name))
    return _finish(panel, title, description, series, unit)


def lines(title, description, series, unit="short"):
    panel = (
        timeseries.Panel()
        .legend(_legend())
        .tooltip(common.VizTooltipOptions().mode("multi").sort("desc"))
        .color_scheme(FieldColor().mode("palette-classic"))
        .axis_soft_min(0)
        .span(8)
        .height(7)
    )
    for query, name in zip(_queries(series), series, strict=True):
        panel.with_target(query.range().legend_format(name))
    return _finish(panel, title, description, series, unit)


def columns(title, description, series, labels):
    """A row for each value of `labels`."""
    panel = _joined(table.Panel(), series, labels, labels[-1]).span(24).height(10)
    panel.build().options.footer = None  # the builder's default, which Grafana 12.3 has dropped
    return _finish(panel, title, description, series, "short")


def scatter(title, description, series, labels, split, order, nothing):
    """The second series against the first, in the order of one field, and split by a label.

    An XY chart with no data prints "Err". So it then gets an unseen point, named `nothing`.
    """
    stand_in = "vector(1)"
    for label in labels:
        stand_in = labelled(stand_in, label, nothing)
    series = {name: f"({query}) or on () {stand_in}" for name, query in series.items()}
    panel = (
        _joined(xychart.Panel(), series, labels, order)
        .with_transformation(_transformation("partitionByValues", fields=[split]))
        .mapping("auto")
        .series(
            [
                xychart.XYSeriesConfig()
                .x(xychart.XychartXYSeriesConfigX().matcher(_field("Value #A")))
                .y(xychart.XychartXYSeriesConfigY().matcher(_field("Value #B")))
            ]
        )
        .point_size(xychart.XychartFieldConfigPointSize().fixed(9))
        .point_stroke_width(2)
        .line_width(2)
        .fill_opacity(100)
        .color_scheme(FieldColor().mode("palette-classic"))
        .legend(_legend())
        .tooltip(common.VizTooltipOptions().mode("single"))
        .span(12)
        .height(11)
    )
    return _finish(panel, title, description, series, "short")


def unseen(panel, nothing):
    """Hides the point that `scatter` stands in with. Call it after the styles it overrules."""
    return style(panel, f" {nothing}$", color=color("transparent"), displayName=nothing)


def _joined(panel, series, labels, order):
    """Makes one table of the queries. Grafana calls their columns "Value #A" and so on."""
    for query in _queries(series):
        panel.with_target(query.instant().format("table"))
    names = {f"Value #{ref}": name for ref, name in zip(ascii_uppercase, series, strict=False)}
    return panel.transformations(
        [
            _transformation("merge"),
            _transformation("sortBy", sort=[{"field": order}]),
            _transformation(
                "organize",
                excludeByName={"Time": True},
                indexByName={name: index for index, name in enumerate([*labels, *names])},
                renameByName=names,
            ),
        ]
    )


def _finish(panel, title, description, series, unit):
    # Without a version, Grafana takes the options for an older panel's. The builder has no setter.
    panel.build().plugin_version = "12.3.1"
    for name in series:
        if name.endswith(LENGTH):
            name = name.removesuffix(LENGTH)
            # A split chart adds each part's label to the name, which must then stay.
            style(panel, rf"^{name} \(seconds\)", unit="s")
            style(panel, rf"^{name} \(seconds\)$", displayName=name)
    return panel.title(title).description(description).unit(unit).datasource(DATASOURCE)


def _queries(series):
    for ref, expression in zip(ascii_uppercase, series.values(), strict=False):
        yield prometheus.Dataquery().ref_id(ref).expr(expression).editor_mode("code")


def _transformation(kind, **options):
    return DataTransformerConfig(id_val=kind, options=options)


def _field(name):
    return xychart.MatcherConfig().id("byName").options(name)


def _legend():
    return common.VizLegendOptions().show_legend(True).display_mode("list").placement("bottom")
