import csv
import math

import numpy as np
import pytest
from river import drift
from scipy import stats

import kmstream as km
from kmstream.detectors import CUSUM, EWMA, PageHinkley, ShiryaevRoberts
from tests.detectors.running import alone, in_bank, shifting, statistics

NOISE = np.random.default_rng(1).normal(size=3000)
NEVER = 1e300


@pytest.mark.parametrize("mode", ["both", "up", "down"])
@pytest.mark.parametrize(
    "setting",
    [
        {},
        {"threshold": 3, "min_instances": 1},
        {"threshold": 0, "delta": 0, "min_instances": 0},
        {"threshold": 8, "delta": 0.5, "alpha": 0.9},
    ],
)
def test_page_hinkley_has_rivers_alarms(mode, setting):
    # Whole numbers make ties with the threshold, where the order of the arithmetic shows.
    values = np.concatenate([shifting(3000), shifting(3000).round(), shifting(1000) + 1e9])
    expected = alone(drift.PageHinkley(mode=mode, **setting), values.tolist())
    assert len(expected) > 5
    assert alone(PageHinkley(mode=mode, **setting), values) == expected
    assert in_bank(PageHinkley(mode=mode, **setting), values) == expected


def tails(ratios):
    """For each sample, the sums of the ratios from every earlier start up to it."""
    return [np.cumsum(ratios[n::-1]) for n in range(len(ratios))]


COUNTS = np.random.default_rng(2).poisson(2, 200)
MODELS = [
    (
        {"mean": 5, "std": 2, "side": "upper"},
        5 + 2 * NOISE[:200],
        stats.norm(7, 2),
        stats.norm(5, 2),
    ),
    (
        {"mean": 5, "std": 2, "side": "lower"},
        5 + 2 * NOISE[:200],
        stats.norm(3, 2),
        stats.norm(5, 2),
    ),
    ({"rate": 2, "new_rate": 3}, COUNTS, stats.poisson(3), stats.poisson(2)),
    ({"rate": 2, "new_rate": 1}, COUNTS, stats.poisson(1), stats.poisson(2)),
    ({"llr": lambda x: x / 2 - math.log(2)}, COUNTS, stats.expon(0, 2), stats.expon(0, 1)),
]


@pytest.mark.parametrize(("model", "values", "after", "before"), MODELS)
def test_statistics_follow_their_definitions(model, values, after, before):
    density = "logpmf" if "rate" in model else "logpdf"
    sums = tails(getattr(after, density)(values) - getattr(before, density)(values))
    assert statistics(CUSUM(**model, threshold=NEVER), values) == pytest.approx(
        [max(0, s.max()) for s in sums]
    )
    assert statistics(ShiryaevRoberts(**model, threshold=NEVER, head_start=7), values) == (
        pytest.approx([np.log(np.exp(s).sum() + 7 * np.exp(s[-1])) for s in sums])
    )


def test_shiryaev_roberts_goes_past_what_a_float_holds():
    detector = ShiryaevRoberts(mean=0, std=1, threshold=5005)
    assert alone(detector, [10.5] * 600) == in_bank(detector, [10.5] * 600) == [500]


def test_compiled_shiryaev_roberts_agrees_to_rounding():
    peak = max(statistics(ShiryaevRoberts(0, 1, threshold=NEVER), NOISE))
    assert in_bank(ShiryaevRoberts(0, 1, threshold=peak - 1e-11), NOISE)
    assert not in_bank(ShiryaevRoberts(0, 1, threshold=peak + 1e-11), NOISE)


def test_an_impossible_sample_is_an_alarm_and_samples_may_be_dicts():
    detector = CUSUM(llr=lambda x: math.inf if x["bad"] else -math.inf)
    assert in_bank(detector, [{"bad": False}, {"bad": True}, {"bad": False}]) == [1]


@pytest.mark.parametrize("given", [{}, {"mean": 1e9}, {"std": 3}])
def test_a_learned_baseline_approaches_the_samples_moments(given):
    values = 1e9 + 3 * NOISE
    shewhart = statistics(EWMA(weight=1, threshold=NEVER, **given), [*values, 1e9 + 30])
    assert not any(shewhart[:30])
    assert shewhart[-1] == pytest.approx(10, rel=0.03)


def test_the_first_baseline_is_the_warmups_mean_and_deviation():
    z = statistics(EWMA(weight=1, threshold=NEVER, warmup=10), NOISE[:20])
    assert z[10:] == pytest.approx(abs(NOISE[10:20] - NOISE[:10].mean()) / NOISE[:10].std(ddof=1))


@pytest.mark.parametrize("kind", [CUSUM, EWMA, ShiryaevRoberts])
def test_a_baseline_learned_during_a_fault_does_not_hide_the_next(kind):
    values = NOISE[:800] + np.repeat([0, 6, 0, 6], 200)
    assert {index // 10 for index in alone(kind(side="upper"), values)} >= {20, 60}


@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_learned_charts_have_no_scale(scale):
    values = shifting(2000)
    assert alone(CUSUM(), values * scale) == alone(CUSUM(), values) != []


@pytest.mark.parametrize("kind", [CUSUM, EWMA, ShiryaevRoberts, PageHinkley])
@pytest.mark.parametrize("missing", [math.nan, math.inf, -math.inf])
def test_a_missing_sample_is_skipped(kind, missing):
    assert 100 <= alone(kind(), [0] * 50 + [missing] + [0] * 49 + [10] * 20)[0] <= 106


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: CUSUM(std=0), "std must be above 0"),
        (lambda: CUSUM(threshold=math.nan), "threshold must be finite"),
        (lambda: CUSUM(threshold="4"), "threshold must be a number"),
        (lambda: CUSUM(side="up"), "one of both, upper, lower"),
        (lambda: CUSUM(rate=1), "new_rate"),
        (lambda: CUSUM(mean=0, rate=1, new_rate=2), "one model"),
        (lambda: CUSUM(warmup=30.5), "whole number"),
        (lambda: EWMA(weight=2), "weight must be at most 1"),
        (lambda: ShiryaevRoberts(llr=3), "function"),
    ],
)
def test_bad_parameters_are_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def spc_template(row):
    parameter, threshold = float(row["parameter"]), float(row["threshold"])
    return {
        "cusum_upper": lambda: CUSUM(0, 1, parameter, threshold, "upper"),
        "cusum_both": lambda: CUSUM(0, 1, parameter, threshold),
        "ewma_both": lambda: EWMA(0, 1, parameter, threshold),
        "shiryaev_roberts": lambda: ShiryaevRoberts(0, 1, 2 * parameter, threshold, "upper"),
    }[row["chart"]]()


@pytest.mark.parametrize(("shift", "streams", "length"), [(0, 100, 100_000), (1, 50_000, 100)])
def test_a_live_monitor_finds_the_exact_run_lengths(shared, shift, streams, length):
    with (shared / "expected/spc_run_lengths.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if float(row["shift"]) == shift]
    assert len(rows) == 13
    monitor = km.Monitor({str(n): spc_template(row) for n, row in enumerate(rows)})
    random, names = np.random.default_rng(3), np.arange(streams)
    if shift:
        monitor.mark_many(names, np.zeros_like(names))
    for _ in range(10):
        batch = np.tile(names, length // 10)
        monitor.update_many(batch, random.normal(shift, 1, len(batch)))
    for row, scores in zip(rows, monitor.snapshot().values(), strict=True):
        estimate = scores.add if shift else scores.arl
        assert estimate.se < 0.03 * estimate.mean
        assert abs(estimate.mean + shift - float(row["run_length"])) < 3.5 * estimate.se, row


def test_setting_a_parameter_takes_effect():
    detector = CUSUM(mean=0, std=1)
    detector.mean = 100
    assert (detector.mean, alone(detector, [100.0, 0.0])) == (100, [1])
    with pytest.raises(ValueError, match="std must be above 0"):
        detector.std = 0
    assert detector.std == 1
