"""`Outlier` gives any library's scores one sign and one scale."""

import pickle

import numpy as np
import pytest
from pyod.models.ecod import ECOD
from pyod.models.knn import KNN
from sklearn.cluster import KMeans
from sklearn.ensemble import IsolationForest
from sklearn.linear_model import LogisticRegression, SGDOneClassSVM
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import OneClassSVM

import kmstream as km
from kmstream.detectors import Limit, Outlier, parse_spec

RNG = np.random.default_rng(0)
NORMAL = RNG.multivariate_normal([5, 5], [[1, 0.95], [0.95, 1]], 200)
LATER = np.vstack([NORMAL[:20] + 0.01, [[0, 10]]])


class Margin:
    """It has only `decision_function`, which scikit-learn makes negative for an outlier."""

    def __init__(self, sign=1):
        self.sign = sign

    def fit(self, rows):
        self.mean_ = rows.mean(axis=0)

    def decision_function(self, rows):
        return self.sign * (3 - np.linalg.norm(rows - self.mean_, axis=1))


def scores(estimator, rows=LATER):
    return Outlier(estimator).fit(NORMAL).apply(rows).ravel()


@pytest.mark.parametrize(
    ("estimator", "method", "sign"),
    [
        (IsolationForest(n_estimators=30, random_state=1), "score_samples", -1),
        (OneClassSVM(), "score_samples", -1),
        (LocalOutlierFactor(novelty=True), "score_samples", -1),
        (make_pipeline(StandardScaler(), GaussianMixture()), "score_samples", -1),
        (Margin(), "decision_function", -1),
        (KNN(), "decision_function", 1),
    ],
)
def test_it_is_the_library_s_score_with_outliers_high(estimator, method, sign, caplog):
    before = pickle.dumps(estimator)
    found = scores(estimator)
    assert pickle.dumps(estimator) == before
    assert found.argmax() == len(LATER) - 1
    assert not caplog.records

    estimator.fit(NORMAL)
    own = getattr(estimator, method)
    median, high = np.quantile(sign * own(NORMAL), [0.5, 0.85])
    assert found == pytest.approx((sign * own(LATER) - median) / (high - median))


@pytest.mark.newest
def test_a_pipeline_has_the_sign_of_its_last_part():
    scaler = StandardScaler().fit(NORMAL)
    by_hand = Outlier(KNN()).fit(scaler.transform(NORMAL)).apply(scaler.transform(LATER))
    assert scores(make_pipeline(StandardScaler(), KNN())) == pytest.approx(by_hand.ravel())


@pytest.mark.parametrize("estimator", [GaussianMixture(), KNN()])
def test_a_fitted_model_is_not_fitted_again(estimator):
    estimator.fit(NORMAL - [5, -5])
    assert scores(estimator).argmin() == len(LATER) - 1


def test_an_open_seed_is_set():
    forest = make_pipeline(StandardScaler(), IsolationForest(n_estimators=5))
    assert np.array_equal(scores(forest), scores(forest))


@pytest.mark.parametrize("estimator", [Margin(sign=-1), SGDOneClassSVM()])
def test_a_model_that_likes_far_out_samples_is_pointed_out(estimator, caplog):
    scores(estimator)
    assert "sign" in caplog.text


def test_a_score_never_depends_on_the_batch():
    """ECOD ranks each sample among the others of its batch."""
    fitted = Outlier(ECOD()).fit(NORMAL)
    assert fitted.apply(LATER).tolist() == [fitted.apply([row])[0].tolist() for row in LATER]


def test_a_blank_is_no_outlier_and_hides_none():
    rows = [[7, np.nan], [7, 5], [np.nan, 15], [np.nan, np.nan]]
    blank, at_odds, far, nothing = scores(GaussianMixture(), rows)
    assert blank < 3 < min(at_odds, far)
    assert np.isnan(nothing)


def test_a_huge_reading_alarms_one_by_one_as_in_a_batch():
    template = Outlier(IsolationForest(n_estimators=10)).fit(NORMAL) | Limit(high=2)
    rows = np.array([[5, 5], [1e300, 1e300], [5, 5]])
    single = km.Monitor({"forest": template})
    assert [bool(single.update("a", row)) for row in rows] == [False, True, False]
    assert km.Monitor({"forest": template}).update_many("a", rows).index.tolist() == [1]


@pytest.mark.parametrize(
    ("estimator", "cause"),
    [
        (LocalOutlierFactor(), "novelty=True"),
        (make_pipeline(StandardScaler(), LocalOutlierFactor()), "novelty=True"),
        (KMeans(), "score_samples"),
        (LogisticRegression(), "classifier"),
        (IsolationForest, "instance"),
    ],
)
def test_what_cannot_score_new_samples_is_refused(estimator, cause):
    with pytest.raises(ValueError, match=cause):
        Outlier(estimator)


def test_it_must_be_fitted_before_it_runs():
    with pytest.raises(ValueError, match="fit"):
        km.Monitor({"forest": Outlier(IsolationForest()) | Limit(high=2)})
    for spec in "sklearn.svm.OneClassSVM", "sklearn.svm.OneClassSVM | Limit:high=2":
        with pytest.raises(ValueError, match="kmstream evaluate"):
            parse_spec(spec)


def test_a_json_file_cannot_hold_a_pickle(tmp_path):
    (file := tmp_path / "a.json").write_text('[{"step": "Outlier", "estimator": 0, "model": [1]}]')
    with pytest.raises(ValueError, match="only `fit`"):
        parse_spec(f"{file} | Limit:high=1")
