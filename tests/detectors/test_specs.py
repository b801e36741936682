import contextlib
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from river import anomaly, drift

from kmstream.detectors import (
    CUSUM,
    NPFocus,
    Threshold,
    Window,
    fingerprint,
    parse_spec,
    parse_specs,
    spec_of,
    sweep,
)
from kmstream.detectors.banks import Banks


@pytest.mark.parametrize(
    "spec",
    [
        "CUSUM:threshold=4,5:side=upper",
        " cusum : threshold = 4.0, 5e0, : side = 'upper' :",
        "CUSUM:threshold=[4, 5]:side=upper",
        "CUSUM(threshold=4,5, side=upper)",
        "kmstream.detectors.CUSUM:threshold=4,5,4:side=upper",
    ],
)
def test_ways_to_write_one_sweep(spec):
    assert {name: (d.threshold, d.side) for name, d in parse_spec(spec).items()} == {
        "CUSUM(threshold=4, side=upper)": (4, "upper"),
        "CUSUM(threshold=5, side=upper)": (5, "upper"),
    }


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("", "no built-in detector"),
        ("CUSSUM", "did you mean CUSUM"),
        ("Unheard", "river.drift.ADWIN"),
        ("river.drift.Nope", "no attribute 'Nope'"),
        ("nowhere.Detector", "No module named 'nowhere'"),
        ("river..drift", "import path"),
        ("river.drift", "neither a detector"),
        ("math.sqrt", "neither a detector"),
        ("CUSUM:4", "NAME=VALUE"),
        ("CUSUM:threshold=", "no values"),
        ("CUSUM:treshold=4", "no parameter treshold; it has mean"),
        ("CUSUM:threshold=4,slack=1", "put ':' between"),
        ("CUSUM:threshold=4:threshold=5", "given twice"),
        ("CUSUM:threshold=-1", "at least 0"),
        ("river.drift.PageHinkley:threshold=high", "must be a number"),
        ("river.drift.PageHinkley:threshold=nan", "must be a number"),
        ("river.drift.PageHinkley:threshold=none", "must be a number"),
        ("river.anomaly.GaussianScorer", "needs a threshold"),
        (
            "CUSUM" + "".join(f":{k}=1,2,3,4,5,6" for k in ("mean", "std", "slack", "threshold")),
            "1,024",
        ),
        ("CUSUM:" + "(" * 30_000, "at most 20,000"),
    ],
    ids=lambda text: text[:40],
)
def test_a_bad_spec_names_the_cause(spec, message):
    with pytest.raises(ValueError, match=message):
        parse_spec(spec)


NAMES = [
    "CUSUM",
    "EWMA",
    "Window",
    "np-focus",
    "PageHinkley",
    "ShiryaevRoberts",
    "river.drift.ADWIN",
]
KEYS = [
    "threshold",
    "width",
    "mean",
    "std",
    "rate",
    "new_rate",
    "quantiles",
    "warmup",
    "delta",
    "llr",
]
VALUES = [
    "0",
    "-1",
    "4",
    "6.0",
    "0.5",
    "1e999",
    "nan",
    "9" * 400,
    "none",
    "true",
    "x",
    "1e-320",
    "",
]
# No dots in free text, so that no module is imported by chance.
JUNK = st.text(st.characters(exclude_characters=".") | st.sampled_from(":=,()[]' "), max_size=8)
PARTS = st.builds(":{}={}".format, st.sampled_from(KEYS), st.sampled_from(VALUES))


@settings(max_examples=1000)
@given(st.sampled_from(NAMES) | JUNK, st.lists(PARTS | PARTS | JUNK, max_size=3))
def test_any_text_gives_detectors_or_a_value_error(name, parts):
    templates = {}
    with contextlib.suppress(ValueError):
        templates = parse_spec(name + "".join(parts))
    Banks(list(templates.values()), False).check([1.0], lambda: np.array([-1]))


@pytest.mark.parametrize(
    "template",
    [
        CUSUM(),
        NPFocus([1, 2]),
        CUSUM(mean=0.1, std=1 / 3, side="upper"),
        Window(cost="ar"),
        drift.ADWIN(delta=0.01),
        drift.KSWIN(seed=1),
        Threshold(anomaly.GaussianScorer(grace_period=5), 0.99),
    ],
)
def test_spec_of_makes_the_same_detector(template):
    (made,) = parse_spec(spec_of(template)).values()
    assert type(made) is type(template)
    assert fingerprint(made) == fingerprint(template)


@pytest.mark.parametrize("template", [CUSUM(llr=abs), Threshold(abs, 1), lambda: CUSUM()])
def test_spec_of_refuses_what_text_cannot_say(template):
    with pytest.raises(ValueError, match="no spec can make"):
        spec_of(template)


def test_sweep_keeps_the_other_parameters_and_takes_arrays_and_factories():
    swept = sweep(CUSUM(slack=1), threshold=np.arange(0.1, 0.35, 0.1))
    assert list(swept) == [f"CUSUM(threshold={t})" for t in (0.1, 0.2, 0.3)]
    assert {template.slack for template in swept.values()} == {1}
    assert sweep(drift.ADWIN, delta=[0.1])["ADWIN(delta=0.1)"]().delta == 0.1
    with pytest.raises(TypeError, match="no parameter 'limit'"):
        sweep(CUSUM(), limit=[1])


@pytest.mark.slow
def test_a_chart_runs_without_numba():
    code = (
        "import sys, kmstream as km; km.detectors.CUSUM().update(1); print('numba' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_every_name_is_a_spec_of_the_same_detector(tmp_path, monkeypatch):
    code = "from river import drift\ndef make(delta): return drift.ADWIN(delta)\n"
    (tmp_path / "my_rules.py").write_text(code + "class CUSUM(drift.PageHinkley): pass")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [folder for folder in sys.path if folder])
    specs = "PageHinkley", "page-hinkley", "river.drift.PageHinkley", "river.drift.binary.DDM"
    imported = (
        "river.anomaly.GaussianScorer:threshold=0.9",
        "my_rules.make:delta=0.1",
        "my_rules.CUSUM",
    )
    named = parse_specs([*specs, *imported])
    assert list(named) == [
        "PageHinkley",
        "river.drift.PageHinkley",
        "DDM",
        "GaussianScorer(threshold=0.9)",
        "my_rules.make(delta=0.1)",
        "my_rules.CUSUM",
    ]
    for name, template in named.items():
        assert fingerprint(parse_spec(name)[name]) == fingerprint(template)
