import numpy as np
import pytest
from scipy.special import xlogy

import kmstream as km
from kmstream.detectors import NPFocus, Window
from tests.detectors.running import alone, shifting, statistics

NEVER = 1e300


def l1_cost(values, start, stop):
    return np.abs(values[start:stop] - np.median(values[start:stop], axis=0)).sum()


def normal_cost(values, start, stop):
    covariance = np.atleast_2d(np.cov(values[start:stop].T, ddof=0))
    return (stop - start) * np.linalg.slogdet(covariance)[1]


def ar_cost(values, start, stop):
    total = 0
    for series in values.T:
        lags = [series[start - lag : stop - lag] for lag in (1, 2)]
        design, target = np.column_stack([*lags, np.ones(stop - start)]), series[start:stop]
        total += np.square(target - design @ np.linalg.lstsq(design, target)[0]).sum()
    return total


@pytest.mark.parametrize("features", [1, 3, 11])
@pytest.mark.parametrize(
    ("name", "cost", "length"),
    [("l1", l1_cost, 42), ("normal", normal_cost, 42), ("ar", ar_cost, 44)],
)
def test_a_window_has_the_gain_of_the_samples_so_far(name, cost, length, features):
    values = shifting(250, features)
    values = values.round() if name == "l1" else values  # ties
    expected = [
        cost(values, n - 42, n) - cost(values, n - 42, n - 21) - cost(values, n - 21, n)
        for n in range(length, 251)
    ]
    computed = statistics(Window(42, name, NEVER), values)
    assert computed == pytest.approx([0] * (length - 1) + expected, abs=0.01, rel=1e-4)


@pytest.mark.parametrize("cost", ["l1", "normal", "ar"])
def test_a_huge_value_leaves_no_trace_in_a_window(cost):
    values = shifting(200)
    spiked = np.where(np.arange(200) == 50, 1e100, values)
    computed, expected = (statistics(Window(40, cost, NEVER), v)[100:] for v in (spiked, values))
    assert computed == expected


def test_the_l1_window_ignores_an_outlier():
    assert alone(Window(cost="l1", threshold=1), [0] * 60 + [1e300] + [0] * 60) == []


def best_ratios(beyond):
    """For each length, the best log-likelihood ratio over every changepoint."""

    def likelihood(n, count):
        return xlogy(count, count) + xlogy(n - count, n - count) - xlogy(n, n)

    counts, lengths = np.cumsum(beyond), np.arange(1, len(beyond) + 1)
    return np.array([
        (likelihood(lengths[:n], counts[:n]) + likelihood(n - lengths[:n], c - counts[:n])).max()
        - likelihood(n, c)
        for n, c in zip(lengths, counts, strict=True)
    ])  # fmt: skip


@pytest.mark.parametrize("features", [1, 2])
def test_npfocus_finds_what_a_search_of_every_changepoint_finds(features):
    values, quantiles = shifting(600, features), [-1, 0.2, 1.5]
    ratios = [best_ratios(series > q) for series in values.T for q in quantiles]
    assert statistics(NPFocus(quantiles, NEVER), values) == pytest.approx(sum(ratios), abs=1e-8)
    computed = statistics(NPFocus(quantiles, NEVER, max_weight=100), values)
    assert computed == pytest.approx(100 * np.max(ratios, axis=0), abs=1e-6)


def test_npfocus_learns_its_quantiles_and_counts_its_warmup():
    values = shifting(400)
    shares = 1 / (1 + 99.0 ** np.array([0.75, 0.25, -0.25, -0.75]))
    quantiles = np.sort(values[:50])[(shares * 50).astype(int)]
    ratios = [best_ratios(values < q) for q in quantiles[:2]]
    ratios += [best_ratios(values > q) for q in quantiles[2:]]
    computed = statistics(NPFocus(4, NEVER, warmup=50), values)
    assert computed == pytest.approx([0] * 49 + list(sum(ratios)[49:]), abs=1e-8)


def test_npfocus_stays_close_when_its_hull_is_full():
    # A rate that rises steadily puts a corner at nearly every step.
    beyond = np.diff(np.floor(np.linspace(0, 1, 9000).cumsum()), prepend=0)
    computed = statistics(NPFocus([0.5], NEVER), beyond)
    assert computed[-1] == pytest.approx(best_ratios(beyond)[-1], rel=0.01)


@pytest.mark.parametrize("detector", [NPFocus(), Window(), Window(cost="l1"), Window(cost="ar")])
@pytest.mark.parametrize("step", [-10, 10])
def test_a_constant_signal_is_quiet_until_it_moves(detector, step):
    alarms = alone(detector.clone(), [0.1] * 300 + [np.nan] + [0.1 + step] * 40)
    assert 300 < alarms[0] < 340


def test_a_sample_of_another_length_is_refused():
    detector = Window()
    detector.update([1, 2])
    with pytest.raises(ValueError, match="had 2 numbers each, not 1"):
        detector.update(1.0)


@pytest.mark.parametrize(
    ("template", "keys"),
    [
        (Window(threshold=10), "ab"),
        (km.detectors.MaxZ(warmup=100) | km.detectors.Limit(high=3), "ab"),
        (km.detectors.CUSUM(), "a"),
        (km.detectors.Limit(high=2), "a"),
    ],
)
def test_a_dict_is_the_vector_of_its_values_in_the_order_of_its_keys(template, keys):
    values = shifting(600, len(keys))
    dicts = [
        dict(list(zip(keys, row, strict=True))[:: (-1) ** i])
        for i, row in enumerate(values.tolist())
    ]
    plain = values if len(keys) > 1 else values[:, 0]
    assert alone(template.clone(), dicts) == alone(template.clone(), plain) != []
    expected = km.Monitor({"d": template}).update_many("s", plain).index.tolist()
    monitor = km.Monitor({"d": template})
    assert monitor.update_many("a", dicts).index.tolist() == expected
    assert [i for i, x in enumerate(dicts) if monitor.update("b", x)] == expected


def test_a_stream_of_dicts_takes_no_vector_and_no_text():
    monitor, lone = km.Monitor({"d": Window()}), Window()
    monitor.update("s", {"a": 1, "b": 2}), lone.update({"a": 1, "b": 2})
    for update in (
        lambda x: monitor.update("s", x),
        lambda x: monitor.update_many("s", [x]),
        lone.update,
    ):
        with pytest.raises(ValueError, match="other keys"):
            update([1, 2])
    with pytest.raises(km.RowError, match="other keys") as refusal:
        monitor.apply(km.Batch(["t", "s", "t"], [{"x": 1}, {"a": 1, "b": 2}, 1.0]))
    assert refusal.value.sample == 2
    with pytest.raises(TypeError, match="'text'; put Column in front"):
        monitor.update("s", {"a": 1, "b": "text"})
    assert monitor.snapshot().samples == 1


def test_each_stream_has_its_own_length_of_vector():
    monitor, values = km.Monitor({"d": Window(threshold=10)}), {n: shifting(300, n) for n in (2, 3)}
    mixed = [values[n][i] for i in range(300) for n in (2, 3)]
    index = monitor.update_many(["two", "three"] * 300, mixed).index
    assert (index[index % 2 == 1] // 2).tolist() == alone(Window(threshold=10), values[3]) != []
    with pytest.raises(ValueError, match="had 2 numbers each, not 3"):
        monitor.update("two", values[3][0])
    monitor.end("two")
    again = monitor.update_many("two", values[3]).index
    assert again.tolist() == alone(Window(threshold=10), values[3])


def test_text_is_a_reading_and_none_costs_the_other_keys_nothing():
    chain = km.detectors.Column("flow") | km.Threshold(abs, 3)
    samples = [{"flow": 5, "note": None}, {"flow": None, "note": "text"}]
    monitor, wrapped = km.Monitor({"d": chain}), km.Monitored(chain.clone())
    assert monitor.update_many("a", samples).index.tolist() == alone(wrapped, samples) == [0]
    assert [monitor.update("b", x) for x in samples] == [("d",), ()]
    assert (monitor.snapshot().missing, wrapped.snapshot().missing) == (0, 0)


@pytest.mark.parametrize("template", [Window(cost="l1"), Window(), Window(cost="ar"), NPFocus()])
@pytest.mark.parametrize("silent", [slice(None), slice(20, None), slice(200, None)])
def test_a_silent_sensor_leaves_the_statistic_of_the_others(template, silent):
    template = template.clone({"threshold": NEVER})
    values = shifting(400, 3)
    expected = statistics(template.clone(), values[:, ::2])
    values[silent, 1] = np.nan
    assert statistics(template, values)[220:] == pytest.approx(expected[220:])


@pytest.mark.parametrize("template", [Window(cost="l1"), Window(), Window(cost="ar"), NPFocus()])
def test_a_sensor_that_comes_late_counts_from_then(template):
    template = template.clone({"threshold": NEVER})
    values = shifting(400, 2)
    values[:77, 1] = values[50:, 0] = np.nan
    values[50:77, 0] = 0
    expected = statistics(template.clone(), values[77:, 1])
    assert statistics(template, values)[177:] == pytest.approx(expected[100:])
