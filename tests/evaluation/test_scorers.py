"""Users' models take part in the search, and can be deployed."""

import pickle

import numpy as np
import pandas as pd
import pytest
from pyod.models.knn import KNN
from sklearn.compose import make_column_transformer
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.svm import OneClassSVM

import kmstream as km
from kmstream.daemon.config import load
from kmstream.evaluation.choice import named
from tests.evaluation.test_deployment import alarms, served

OPTIONS = {"value": ["y", "x"], "label": "fault", "min_arl": 300}
FAULTS = 6


def ring(seed, faults=FAULTS, length=1800):
    """Normal samples lie on a ring, and a fault's a little inside it, where a line cannot tell."""
    rng = np.random.default_rng(seed)
    fault = np.zeros(length, bool)
    for start in 100 + 270 * np.arange(faults) + rng.integers(150, size=faults):
        fault[start : start + 3] = True
    angle = rng.uniform(0, 2 * np.pi, length)
    radius = np.where(fault, 0.75, 1) + rng.normal(0, 0.01, length)
    return pd.DataFrame({"x": radius * np.cos(angle), "y": radius * np.sin(angle), "fault": fault})


def own_setting(result, scorer):
    return next(name for name in result.json()["shortlist"] if name.startswith(scorer))


@pytest.mark.slow
def test_a_model_wins_and_raises_the_same_alarms_in_the_daemon(tmp_path):
    data, model = ring(0), KNN()
    data.loc[50:60, "x"] = np.nan
    before = pickle.dumps(model)
    result = km.evaluate(data, model, fit=ring(1, 0), holdout=ring(2), **OPTIONS)
    assert pickle.dumps(model) == before
    assert result.search.name.startswith("KNN | ")
    assert result.search.families > 2
    pick = result.snapshot[result.search.name]
    assert pick.detections == result.holdout.scores.detections == FAULTS

    use = result.save(tmp_path / "ring.toml")
    values = data[["x", "y"]].astype(object).where(data.notna(), None).to_dict("records")
    monitor = eval(use.python, {"km": km})
    for value in values:
        monitor.update("a", value)
    by_hand = monitor.snapshot()["ring"]
    assert [at for _, at in alarms(by_hand)] == [at for _, at in alarms(pick)]
    config = load(tmp_path / "ring.toml", {"listen": "127.0.0.1:0"})
    assert served(config, [{"stream": "a", "value": x} for x in values]).clean == by_hand.clean


def test_a_model_that_loses_is_shown_and_can_be_saved(tmp_path):
    """This one picks its column by name, and the faults are in the other."""
    data = ring(0).assign(y=lambda table: table.y + 9 * table.fault)
    model = make_pipeline(make_column_transformer(("passthrough", ["x"])), GaussianMixture())
    result = km.evaluate(data, {"mine": model}, fit=ring(1, 0), holdout=data.copy(), **OPTIONS)
    name = own_setting(result, "mine | ")
    assert result.snapshot[name].detections < result.snapshot[result.search.name].detections
    assert name in repr(result)
    monitor = eval(result.save(tmp_path / "mine.toml", name).python, {"km": km})
    raised = monitor.update_many("a", data[["x", "y"]])
    assert raised.index.tolist() == [at for _, at in alarms(result.snapshot[name])]


def test_a_model_fitted_on_a_frame_gets_its_own_columns():
    data = ring(0).assign(y=lambda table: table.y + 9 * table.fault)
    model = GaussianMixture().fit(ring(1, 0)[["y"]])
    result = km.evaluate(data, model, holdout=data.copy(), **OPTIONS)
    assert result.snapshot[own_setting(result, "GaussianMixture")].detections == FAULTS
    with pytest.raises(ValueError, match="fitted on y"):
        km.evaluate(data, model, **OPTIONS | {"value": "x"})


def test_the_command_line(cli, tmp_path):
    for name, table in {"a": ring(0), "normal": ring(1, 0), "later": ring(2)}.items():
        table.to_csv(f"{name}.csv", index=False)
    found = cli.json(
        *("evaluate", "a.csv", "--value=*", "--label=fault", "--min-arl=300", "--save=a.toml"),
        *(
            "--fit=normal.csv",
            "--holdout=later.csv",
            "--detector=pyod.models.knn.KNN:n_neighbors=3",
        ),
    )
    assert found["search"]["name"].startswith("KNN(n_neighbors=3) | ")
    assert {file.name for file in tmp_path.glob("a.*")} == {"a.csv", "a.toml", "a.steps.pickle"}


def test_names():
    models = [OneClassSVM, OneClassSVM(), OneClassSVM(nu=0.1), "sklearn.svm.OneClassSVM:nu=0.2,0.3"]
    parameters = ["", " (2)", "(nu=0.1)", "(nu=0.2)", "(nu=0.3)"]
    assert list(named(models)) == [f"OneClassSVM{each}" for each in parameters]


@pytest.mark.parametrize(
    ("detectors", "rows", "cause"),
    [
        (LocalOutlierFactor, 1800, "novelty=True"),
        ({"mine": LocalOutlierFactor}, 1800, "mine: .*novelty=True"),
        ([OneClassSVM(), "CUSUM"], 1800, "does not go with"),
        ("sklearn.svm.OneClassSVM:mu=1", 1800, "no parameter mu"),
        (OneClassSVM(nu=7), 1800, r"OneClassSVM\(nu=7\) cannot score .*'nu'"),
        (OneClassSVM(), 50, "normal samples"),
    ],
)
def test_errors(detectors, rows, cause):
    with pytest.raises(ValueError, match=cause):
        km.evaluate(ring(0)[:rows], detectors, **OPTIONS)
