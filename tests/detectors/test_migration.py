"""What earlier releases stored of a detector still finds it, wherever its code has moved."""

import functools
import lzma
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from river import drift

import kmstream as km
from kmstream import pickles
from kmstream.detectors import (
    CUSUM,
    EWMA,
    Column,
    Lags,
    NOfM,
    PageHinkley,
    Rate,
    Restarting,
    ShiryaevRoberts,
    Smooth,
    Stuck,
    Whiten,
    Window,
    default_sweep,
    fingerprint,
    parse_spec,
    same_detector,
)
from kmstream.detectors.banks import Route
from kmstream.detectors.digests import digest
from kmstream.detectors.engine.transforms import HEAD, Transformer
from kmstream.detectors.timing import Clock
from tests.detectors.running import alone, opened, shifting, signals


def test_a_sweep_of_a_class_is_the_sweep_of_its_object():
    lists = {"threshold": [4, 8], "side": "upper"}
    of_class, of_object = km.sweep(CUSUM, **lists), km.sweep(CUSUM(), **lists)
    assert list(map(fingerprint, of_class.values())) == list(map(fingerprint, of_object.values()))
    assert all(Route.of(template).is_numeric for template in of_class.values())
    stored = "kmstream.detectors.CUSUM[[], {side: upper, threshold: 8}]"
    for old in stored, fingerprint(functools.partial(CUSUM, threshold=8, side="upper")):
        assert [same_detector(old, fingerprint(new)) for new in of_class.values()] == [False, True]


@pytest.mark.parametrize(
    ("kind", "first_only"),
    [(CUSUM, False), (CUSUM, True), (Window, False), (km.detectors.NPFocus, False)],
)
def test_the_state_of_python_objects_goes_on_in_compiled_code(kind, first_only):
    values, rows = shifting(1200), np.arange(1200) % 2
    expected = signals(opened([kind()], 3, first_only), values, rows)
    for cut in 280, 640:
        objects, compiled = opened([lambda: kind()], 3, first_only), opened([kind], 3, first_only)
        early = signals(objects, values[:cut], rows[:cut])
        assert compiled.load(0, next(objects.dump()), np.arange(3))
        later = [
            (cut + index, *rest) for index, *rest in signals(compiled, values[cut:], rows[cut:])
        ]
        assert sorted(early + later) == sorted(expected)


def test_one_count_of_restarts_for_all_streams_is_taken_behind_steps():
    template, values = Smooth() | Restarting(drift.PageHinkley(threshold=5)), shifting(900)
    before, after = opened([template]), opened([template])
    assert signals(before, values[:450])
    places, sections, *_ = pickle.loads(next(before.dump()))
    step, (objects, restarts, failures, error) = sections[1]
    format_2 = places, {1: (step, (objects, restarts[0], failures, error))}
    assert after.load(0, pickle.dumps(format_2), np.arange(1))
    assert signals(after, values[450:]) == signals(before, values[450:]) != []


@pytest.mark.newest
def test_steps_that_were_learning_on_vectors_go_on_as_format_2_did():
    """It pickled each chain after 150 or 350 samples, with the next ones and its alarms."""
    stored = lzma.decompress(Path(__file__).with_name("chains-2.pickle.xz").read_bytes())
    for chain, values, alarms in pickles.loads(stored):
        assert alone(chain, values) == alarms != [], chain


@pytest.mark.newest
@pytest.mark.parametrize(
    ("captured", "stored"),
    [
        (CUSUM(), "9213f22691e2e088"),
        (EWMA(), "e5215bd8e421389a"),
        (PageHinkley(), "b47f8cf7607022ff"),
        (ShiryaevRoberts(), "a80f2d6603809e2a"),
        (NOfM(1), "cb2008c731becc81"),
        (Stuck(), "f004bc3b79d6102e"),
        (Window(), "21151259fda9dea7"),
        (Smooth() | Whiten(), "5a619e0ee16fd15c"),
        (Smooth.__base__, "3db7ebd294891896"),
        (Column.__base__, "03e6b75a3982a9b9"),
        (Window.__base__, "2166b4aaad2846fd"),
        (parse_spec, "db89831308468854"),
        (default_sweep, "7398cf9369a0a1ab"),
    ],
)
def test_what_a_users_code_captures_has_the_digest_that_format_2_stored(captured, stored):
    assert digest(captured) == stored


# Where format 2 had each of the classes that a user can pickle.
FORMER_MODULES = {
    "builtin.cusum": "CUSUM",
    "builtin.ewma": "EWMA",
    "builtin.page_hinkley": "PageHinkley",
    "builtin.shiryaev_roberts": "ShiryaevRoberts",
    "objects.external": "External",
    "objects.restarting": "Restarting",
    "objects.threshold": "Threshold",
    "objects.warnings": "WarningLevel",
    "steps.column": "Column",
    "steps.lags": "Lags",
    "steps.rate": "Rate",
    "steps.rules": "NOfM",
    "steps.score": "Score",
    "steps.smooth": "Smooth",
    "steps.whiten": "Whiten",
}


def pickled_class(module):
    return f"ckmstream.detectors.{module}\n{FORMER_MODULES[module]}\n.".encode()


@pytest.mark.parametrize("loads", [pickles.loads, pickle.loads], ids=["ours", "plain"])
def test_a_pickle_finds_a_class_by_its_former_module(loads):
    for module, name in FORMER_MODULES.items():
        assert loads(pickled_class(module)) is getattr(km.detectors, name)


@pytest.mark.slow
def test_such_a_pickle_opens_before_anything_has_imported_kmstream():
    code = f"import pickle; print(pickle.loads({pickled_class('objects.threshold')}).__name__)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "Threshold\n"


@pytest.mark.parametrize(
    ("step", "stored", "expected"),
    [
        (Smooth(0.5), [7, 10, 20], [20, 30]),  # a count, and the averages
        (Lags(1), [7, 10, 20, 1, 2], [30, 40, 10, 20]),  # a count, and the last output
        (Rate(lag=2), [7, 6, 6, 1, 2, 5, 10, 30], [10, 5]),  # a count, the ticks, and the ring
    ],
)
def test_a_step_whose_columns_had_one_count_goes_on(step, stored, expected):
    transformer = Transformer(step.transform(2, Clock()), 2, Clock())
    transformer.open(row := np.arange(1), 1)
    transformer.restore(step, np.array([[0.0] * HEAD + stored]), row)
    assert transformer.run(row, np.array([[30.0, 40.0]]), row[:0]).tolist() == [expected]
