"""Opens the dashboard against a Prometheus as Grafana would: variables first, then the panels."""

import json
import re
import time
from pathlib import Path

DEPLOY = Path(__file__).parents[2] / "deploy"
BOARD = json.loads((DEPLOY / "grafana" / "kmstream.json").read_text())
PANELS = {panel["title"]: panel for panel in BOARD["panels"] if panel["type"] != "row"}
VARIABLES = {variable["name"]: variable for variable in BOARD["templating"]["list"]}


def escape(variable, value):
    """What the Prometheus data source pastes into a query. It is a regex only for a variable that
    allows several values or "All", and then each escape is doubled, since it is inside a string."""
    if value is None:
        return variable["allValue"]
    if not variable["multi"] and not variable["includeAll"]:
        return value.replace("\\", "\\" * 2)
    values = [
        text.replace("\\", "\\" * 4) for text in ([value] if isinstance(value, str) else value)
    ]
    values = [re.sub(r"[$^*{}\[\]+?.()|]", r"\\\\\g<0>", text) for text in values]
    return values[0] if len(values) == 1 else f"({'|'.join(values)})"


class Viewer:
    def __init__(self, server, **chosen):
        self.server, self.options = server, {}
        self.values = {"__rate_interval": "5m", "__range": "1800s"}
        for name, variable in VARIABLES.items():
            if variable["type"] == "query":
                options = self.options[name] = self._options(variable)
                default = None if variable["includeAll"] else options[0]
                self.values[name] = escape(variable, chosen.get(name, default))

    def fill(self, text):
        return re.sub(r"\$([a-z_]+)", lambda found: self.values[found[1]], text)

    def _options(self, variable):
        query = self.fill(variable["query"])
        if found := re.fullmatch(r"label_values\((.+), (\w+)\)", query):
            return self.server.get(f"label/{found[2]}/values", **{"match[]": found[1]})
        texts = []
        for labels, value in self.server.query(re.fullmatch(r"query_result\((.+)\)", query)[1]):
            name = labels.pop("__name__", "")
            pairs = ",".join(f'{key}="{value}"' for key, value in labels.items())
            texts.append(f"{name}{{{pairs}}} {value} 0")
        return [re.search(variable["regex"].strip("/"), text)[1] for text in texts]

    def series(self, title):
        """The latest value of each line or figure, by its name in the legend."""
        shown = {}
        for target in PANELS[title]["targets"]:
            query, now = self.fill(target["expr"]), time.time()
            if target["range"]:
                found = self.server.get("query_range", query=query, start=now - 1, end=now, step=1)
                latest = [
                    (series["metric"], float(series["values"][-1][1])) for series in found["result"]
                ]
            else:
                latest = self.server.query(query)
            for labels, value in latest:
                name = self.fill(target["legendFormat"])
                for key in re.findall(r"\{\{(\w+)\}\}", name):
                    name = name.replace(f"{{{{{key}}}}}", labels[key])
                assert name not in shown
                shown[name] = value
        return shown

    def table(self, title):
        """The merged queries: a row's labels, in the order of their columns, and its cells."""
        panel, rows = PANELS[title], {}
        (organize,) = (
            change["options"] for change in panel["transformations"] if change["id"] == "organize"
        )
        names, order = organize["renameByName"], organize["indexByName"]
        keys = sorted(order.keys() - names.keys(), key=order.get)
        for target in panel["targets"]:
            assert (target["format"], target["instant"]) == ("table", True)
            for labels, value in self.server.query(self.fill(target["expr"])):
                assert labels.keys() == set(keys)  # any other would be a column, or split rows
                row = rows.setdefault(tuple(labels[key] for key in keys), {})
                row[self.fill(names[f"Value #{target['refId']}"])] = value
        return rows


def unit_of(title, name):
    """The unit that the panel's overrides leave a series of this name with."""
    config = PANELS[title]["fieldConfig"]
    options = {"unit": config["defaults"]["unit"], "displayName": name}
    for override in config["overrides"]:
        if re.search(override["matcher"]["options"].strip("/"), options["displayName"]):
            options |= {entry["id"]: entry["value"] for entry in override["properties"]}
    return options["unit"]
