"""Real river models, against their own counts; and scripted clones, worked by hand."""

import math
import pickle
import random
from datetime import UTC, datetime, timedelta
from itertools import accumulate

import pytest
from river import base, drift, ensemble, evaluate, forest, metrics, naive_bayes, rules, tree

import kmstream as km
from tests.oracle import counted

CHANGES = 500, 1000


def rows(count=1500, numeric=False):
    rng = random.Random(1)
    for row in range(count):
        x = {"a": rng.random(), "b": rng.random()}
        y = (x["a"] + rng.gauss(0, 0.1) > 0.5) != (CHANGES[0] <= row < CHANGES[1])
        yield x, 5.0 * y if numeric else y


class Counting(drift.ADWIN):
    raised = 0

    def update(self, x):
        super().update(x)
        Counting.raised += self.drift_detected


MODELS = {
    "ARF": lambda pool: forest.ARFClassifier(3, drift_detector=pool, seed=1),
    "SRP": lambda pool: ensemble.SRPClassifier(n_models=3, drift_detector=pool, seed=1),
    "HAT": lambda pool: tree.HoeffdingAdaptiveTreeClassifier(50, drift_detector=pool, seed=1),
    "HAT regressor": lambda pool: tree.HoeffdingAdaptiveTreeRegressor(
        50, drift_detector=pool, seed=1
    ),
    "AMRules": lambda pool: rules.AMRules(n_min=50, drift_detector=pool),
}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=pytest.mark.newest) if name == "AMRules" else name
        for name in MODELS
    ],
)
def test_every_alarm_of_every_clone_is_counted_and_the_model_is_unchanged(name, monkeypatch):
    pooled = km.Pooled(drift.ADWIN())
    model, twin, acted = MODELS[name](pooled), MODELS[name](Counting()), []
    for row, (x, y) in enumerate(pooled.counting(rows(numeric="Classifier" not in str(model)))):
        assert model.predict_one(x) == twin.predict_one(x)
        monkeypatch.setattr(Counting, "raised", 0)
        model.learn_one(x, y)
        twin.learn_one(x, y)
        acted += [row] * Counting.raised
    assert pooled.alarms == acted != []
    assert pooled.scores.false_alarms == len(acted)  # with no label yet
    for row in CHANGES:
        pooled.mark_change(row)
    scores = pooled.scores
    assert scores.detections
    assert scores.detections + scores.false_alarms == len(acted)
    if name[:3] in ("ARF", "SRP"):  # a stream is a tree, however often it is replaced
        assert (pooled.snapshot().streams, pooled.snapshot().ended) == (3, 0)
        assert len(scores.delays) == 3 * len(CHANGES)


def test_a_forests_own_counts_of_drifts_and_warnings_in_rivers_own_loop():
    drifts, warnings = km.Pooled(drift.ADWIN(0.001)), km.Pooled(drift.ADWIN(0.01))
    model = forest.ARFClassifier(3, drift_detector=drifts, warning_detector=warnings, seed=1)
    evaluate.progressive_val_score(drifts.counting(warnings.counting(rows())), model, metrics.F1())
    assert len(drifts.alarms) == model.n_drifts_detected() > 0
    assert len(warnings.alarms) == model.n_warnings_detected() > 0


class Echo(base.DriftDetector):
    def update(self, x):
        self._drift_detected = bool(x)


def scripted(pooled, *lives, place=lambda row: row):
    """A life has a character for each row: " " for no clone, "." for calm and "!" for an alarm,
    after which the clone is replaced. Returns the clones, which must stay alive."""
    clones = [None] * len(lives)
    for row, signs in enumerate(zip(*lives, strict=True)):
        pooled.advance(place(row))
        for number, sign in enumerate(signs):
            if sign != " ":
                clones[number] = clones[number] or pooled.clone()
                clones[number].update(sign == "!")
            if sign != ".":
                clones[number] = None
    return clones


def test_a_case_worked_by_hand_in_the_programs_own_row_numbers():
    pooled = km.Pooled(Echo())
    pooled.mark_change(1005)  # before its row
    _kept = scripted(pooled, "..!....!..", "..!.....!!", place=lambda row: 1000 + row)
    scores = pooled.scores
    assert pooled.alarms == [1002, 1002, 1007, 1008, 1009]
    assert (scores.false_alarms, scores.detections, scores.add.mean) == (3, 2, 2.5)
    pooled.unmark(1005)
    assert (pooled.scores.false_alarms, pooled.scores.detections) == (5, 0)


def test_a_node_is_scored_only_on_the_changes_in_its_life():
    pooled, pad = km.Pooled(Echo()), 30
    early, late = "." * 5 + " " * (pad + 10), " " * (pad + 5) + ".....!...."
    _kept = scripted(pooled, "." * 20 + "!" + "." * (pad - 6), early, late)
    pooled.mark_change(18)
    snapshot = pooled.snapshot()
    assert (snapshot.streams, snapshot.ended) == (2, 1)
    assert (len(pooled.scores.delays), pooled.scores.add.mean) == (1, 2)
    assert pooled.scores.false_alarms == 1


def test_a_node_that_begins_in_a_fault_counts_from_the_recovery():
    pooled = km.Pooled(Echo(), changes="fault")
    _kept = scripted(pooled, "....!.....", "    .!..!.")
    pooled.mark_change(2)
    assert (pooled.scores.detections, pooled.scores.false_alarms) == (1, 0)
    pooled.mark_recovery(7)
    assert (len(pooled.scores.delays), pooled.scores.false_alarms) == (1, 1)


def test_times_with_an_outage():
    start = datetime(2026, 1, 1, tzinfo=UTC)
    pooled = km.Pooled(Echo(), clock="time", max_gap="5m")

    def place(row):
        return start + timedelta(minutes=row, days=row >= 4)

    _kept = scripted(pooled, "..!....!..", place=place)
    assert pooled.scores.clean.counts.totals.watched == pytest.approx(8 * 60)
    pooled.mark_change(place(5), kind="flip")
    assert (pooled.scores.false_alarms, pooled.scores.kinds["flip"].mean) == (1, 120)
    with pytest.raises(ValueError, match="not a sample index"):
        pooled.mark_change(5)
    with pytest.raises(ValueError, match="in order"):
        pooled.advance(start)
    pooled.mark_change(place(99))
    assert pooled.snapshot().waiting_labels == 1


def test_time_is_watched_across_empty_rows_and_a_fault_in_an_outage_is_missed():
    pooled = km.Pooled(Echo(), clock="time", max_gap=5, changes="fault")
    clone = pooled.clone()
    for second, x in [(0, 0), (1, None), (2, None), (3, 0), (50, 0), (52, 0)]:
        pooled.advance(1.7e9 + second)
        clone.update(x)
    pooled.mark_change(1.7e9 + 20)
    pooled.mark_recovery(1.7e9 + 30)
    assert counted(pooled.scores) == ({(3, False): 1, (2, False): 1}, {(0, False): 1})


def test_a_warning_level_is_scored_beside_the_drifts():
    pooled = km.Pooled(drift.binary.DDM())
    model = drift.DriftRetrainingClassifier(naive_bayes.GaussianNB(), pooled)
    warned = []
    for x, y in pooled.counting(rows(1000)):
        model.learn_one(x, y)
        warned.append(pooled.warning_detected or pooled.drift_detected)
    raises = sum(now and not before for before, now in zip([False, *warned], warned, strict=False))
    assert pooled.snapshot()["DDM warning"].false_alarms == raises
    pooled.mark_change(CHANGES[0])
    drifts, warnings = pooled.snapshot().values()
    assert warnings.add.mean < drifts.add.mean


def test_a_pickled_model_goes_on_with_its_pool():
    pooled = km.Pooled(drift.ADWIN())
    models = [MODELS["ARF"](pooled)]
    for row, (x, y) in enumerate(rows()):
        if row == 700:
            models.append(pickle.loads(pickle.dumps(models[0])))
        for model in models:
            model.drift_detector.advance(row)
            model.learn_one(x, y)
    assert models[1].drift_detector.alarms == pooled.alarms
    assert models[1].drift_detector.snapshot() == pooled.snapshot()


def test_a_clone_with_other_parameters_has_a_pool_of_its_own():
    pooled = km.Pooled(drift.ADWIN())
    pooled.advance()
    other = pooled.clone({"detector": drift.ADWIN(delta=0.1)})
    other.update(0)
    with pytest.raises(ValueError, match=r"call advance\(\)"):
        other.snapshot()
    with pytest.raises(ValueError, match=r"call advance\(\)"):
        km.Pooled(drift.ADWIN()).update(0)


ENSEMBLES = {
    "trees in SRP": lambda pooled: ensemble.SRPClassifier(MODELS["HAT"](pooled), 2, seed=1),
    "bagged trees": lambda pooled: ensemble.BaggingClassifier(MODELS["HAT"](pooled), 2, seed=1),
}


@pytest.mark.parametrize("name", ["ARF", "SRP", "HAT", *ENSEMBLES])
def test_training_a_clone_of_the_model_leaves_the_originals_scores(name):
    pooled = km.Pooled(drift.ADWIN())
    model = (MODELS | ENSEMBLES)[name](pooled)
    for x, y in pooled.counting(rows(700)):
        model.learn_one(x, y)
    before, alarms = pooled.snapshot(), pooled.alarms
    assert alarms  # so an ensemble's own clones of a tree have joined
    unscored, scored = model.clone(), model.clone()
    cloned_pool = (scored.model if name in ENSEMBLES else scored).drift_detector
    for x, y in cloned_pool.counting(rows(700)):
        unscored.learn_one(x, y)
        scored.learn_one(x, y)
    assert (pooled.snapshot(), pooled.alarms) == (before, alarms)
    assert cloned_pool.alarms == alarms


def test_a_pool_whose_model_ran_only_as_a_clone_says_so():
    pooled = km.Pooled(drift.ADWIN())
    model = MODELS["ARF"](pooled).clone()
    for x, y in pooled.counting(rows(5)):
        model.learn_one(x, y)
    with pytest.raises(ValueError, match="the clone has a pool of its own"):
        pooled.snapshot()


DETECTORS = [
    Echo,
    lambda: drift.PageHinkley(min_instances=3, threshold=1),
    lambda: km.detectors.Limit(high=0.5),
]


@pytest.mark.parametrize("seed", range(120))
def test_it_agrees_with_monitored(seed):
    rng = random.Random(seed)
    settings = {"changes": rng.choice(["fault", "shift"]), "runs": rng.choice(["all", "first"])}
    settings |= {name: rng.choice([0, 0, 3]) for name in ("lead", "settle", "skip")}
    places, is_timed = list(range(60)), seed % 2
    if is_timed:
        settings |= {"clock": "time", "max_gap": 5}
        places = list(accumulate(rng.choices([1, 2, 9], [6, 3, 1], k=59), initial=1.7e9))
    make = rng.choice(DETECTORS)
    pooled, single = km.Pooled(make(), **settings), km.Monitored(make(), **settings)
    for place in places:
        x = rng.choices([0.0, 1.0, math.nan, None, math.inf], [12, 4, 2, 1, 1])[0]
        pooled.advance(place)
        pooled.update(x)
        single.update(x, place if is_timed else None)
        assert pooled.drift_detected == single.drift_detected
    early = places[0] - 2 if is_timed else 0
    spots = [early, *rng.sample(places, 4)]  # few, so that labels often share a row
    for edit in rng.choices(["mark_change", "mark_recovery", "unmark"], [4, 4, 1], k=8):
        at = rng.choice(spots)
        getattr(pooled, edit)(at)
        getattr(single, edit)(at)
    assert figures(pooled.scores) == pytest.approx(figures(single.scores), abs=1e-4, nan_ok=True)


def figures(scores):
    counts = scores.false_alarms, scores.detections, scores.misses, len(scores.delays)
    return *counts, scores.clean.counts.totals.watched, scores.arl.mean, scores.add.mean


def test_a_row_is_watched_if_any_of_its_samples_is_there():
    pooled = km.Pooled(Echo())
    for row in pooled.counting([[0], [None, 1], [0, None], [None, None], [0]]):
        for x in row:
            pooled.update(x)
    assert (pooled.alarms, pooled.scores.clean.counts.totals.watched) == ([1], 4)


def test_the_metrics_serve_it():
    pooled = km.Pooled(Echo())
    _kept = scripted(pooled, "..!..", "....!")
    values = {family.name: family.samples[0].value for family in km.Collector(pooled).collect()}
    assert (values["kmstream_false_alarms"], values["kmstream_streams"]) == (2, 2)


@pytest.mark.parametrize("name", ["ARF", "SRP", "HAT", "trees in SRP"])
def test_a_monitored_detector_whose_clones_ran_says_what_to_do(name):
    watched = km.Monitored(drift.ADWIN())
    model = MODELS[name if name in MODELS else "HAT"](watched)
    model = model if name in MODELS else ensemble.SRPClassifier(model, n_models=2, seed=1)
    assert watched.scores.false_alarms == 0
    for x, y in rows(20):
        model.learn_one(x, y)
    for asked in watched, pickle.loads(pickle.dumps(watched)):
        with pytest.raises(ValueError, match=r"its clones have.*Use kmstream\.Pooled"):
            asked.snapshot()
    watched.update(0)
    assert watched.snapshot().samples == 1


def test_a_warning_level_outside_a_model():
    errors = [0, 0, 0, 1] * 25 + [1] * 60
    plain = drift.binary.DDM()
    flags = [plain.update(x) or (plain.warning_detected, plain.drift_detected) for x in errors]
    monitor = km.Monitor({"warning": km.detectors.WarningLevel(drift.binary.DDM())})
    monitor.mark_change("model", 100)
    monitor.update_many("model", errors)
    alarms = monitor.trace("warning").alarms
    (raised,), (cleared,) = alarms.at, alarms.cleared
    assert (raised, cleared) == (flags.index((True, False)), flags.index((False, True)) + 1)
    assert monitor.snapshot()["warning"].add.mean == raised - 100


@pytest.mark.parametrize("clock", [{}, {"clock": "time", "max_gap": 200}])
def test_twenty_members_that_do_the_same_say_what_one_does(clock):
    life = "".join("!" if row in (30, 103, 170, 208, 260, 301) else "." for row in range(400))

    def scores(members):
        pooled = km.Pooled(Echo(), **clock)
        _kept = scripted(pooled, *[life] * members, place=lambda row: 100 * row if clock else row)
        if clock:
            pooled.advance(50_000)  # after an outage
        for row in 100, 200, 300:
            pooled.mark_change(100 * row if clock else row)
        return pooled.scores

    one, twenty = scores(1), scores(20)
    assert (twenty.detections, twenty.false_alarms, twenty.pieces) == (60, 60, 3)
    # On the time clock a little of the togetherness is put down to faults that meet by chance.
    assert twenty.add.ci == pytest.approx(one.add.ci, rel=0.03 if clock else 1e-6)
    assert twenty.mtbfa.ci == pytest.approx(one.mtbfa.ci)
