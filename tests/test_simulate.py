import numpy as np
import pytest
from scipy import stats

from kmstream.simulate import Fleet, Gaussian, Poisson, sequences


@pytest.mark.parametrize(
    ("model", "variances"), [(Gaussian(2, 5, std=0.5), (0.25, 0.25)), (Poisson(2, 5), (2, 5))]
)
def test_samples_change_at_the_changepoint(model, variances):
    data = sequences(4000, (10, 50), model=model, changed=1)
    pairs = list(zip(data.split(), data.changes, strict=True))
    last_clean = [values[at - 1] for values, at in pairs if at]
    first_changed = [values[at] for values, at in pairs]
    assert (np.mean(last_clean), np.mean(first_changed)) == pytest.approx((2, 5), rel=0.04)
    assert (np.var(last_clean), np.var(first_changed)) == pytest.approx(variances, rel=0.1)


def test_lengths_and_uniform_changepoints():
    data = sequences(20_000, (3, 6), changed=0.3)
    assert set(data.lengths) == {3, 4, 5, 6}
    assert np.bincount(data.streams).tolist() == data.lengths.tolist()
    assert np.mean(data.changes >= 0) == pytest.approx(0.3, abs=0.015)
    at = data.changes[(data.lengths == 5) & (data.changes >= 0)]
    assert stats.chisquare(np.bincount(at, minlength=5)).pvalue > 0.01


def test_a_geometric_changepoint_beyond_the_end_is_no_change():
    changes = sequences(20_000, 10, changed=1, hazard=0.1).changes
    assert np.mean(changes == 0) == pytest.approx(0.1, abs=0.01)
    assert np.mean(changes == -1) == pytest.approx(0.9**10, abs=0.01)


def test_seeds():
    first, again, other = (sequences(5, 20, seed=seed).values.tolist() for seed in (1, 1, 2))
    assert first == again != other
    first, again, other = (Fleet(5, seed=seed).take(9).values.tolist() for seed in (1, 1, 2))
    assert first == again != other


def test_first_alarms():
    assert sequences(3, 10).first_alarms(np.array([27, 4, 6, 20])).tolist() == [4, -1, 0]


def test_a_fleets_labels_describe_its_samples_across_calls():
    fleet = Fleet(50, model=Gaussian(0, 100), hazard=0.02, fault=10)
    parts = [fleet.take(ticks) for ticks in (1, 0, 7, 992)]
    labelled = np.zeros((1000, 50), bool)
    for stream, label, at in (label for part in parts for label in part.labels):
        labelled[at:, stream] = label == "change"
    assert (np.concatenate([part.values > 50 for part in parts]) == labelled.ravel()).all()
    assert (np.concatenate([part.changed for part in parts]) == labelled.ravel()).all()
    assert labelled.mean() == pytest.approx(10 / 60, abs=0.015)


def test_noise_by_stream():
    ticks = Fleet(2, noise=[1, 3]).take(5000)
    assert [ticks.values[ticks.streams == s].std() for s in (0, 1)] == pytest.approx([1, 3], 0.04)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: sequences(5, (9, 3)), "lengths"),
        (lambda: sequences(5, 0), "lengths"),
        (lambda: sequences(5, changed=90), "chances"),
        (lambda: Fleet(0), "size"),
        (lambda: Fleet(3, hazard=2), "hazard"),
    ],
)
def test_refuses_bad_settings(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()
