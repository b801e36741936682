"""Alarms that ignore the changes are not recommended, however many of them they happen to catch."""

import numpy as np
import pandas as pd
import pytest

import kmstream as km
from benchmarks import advice as study
from benchmarks import luck
from kmstream.advice import assess
from kmstream.detectors import EWMA, Limit


@pytest.mark.parametrize("signal", [study.white, study.autocorrelated, study.bursty])
def test_labels_unrelated_to_the_signal(signal):
    assert study.picks(study.cusums(16), signal, 20)["any beats chance"] <= 0.05


@pytest.mark.parametrize("starts", [(200, 2400), (950, 1050), (1000, 1000)])
def test_timers(starts):
    timers = study.timers(40, longest=700)
    assert study.picks(timers, study.white, 5, starts=starts)["any beats chance"] == 0


def test_limits_that_stand_or_chatter():
    assert study.picks(study.limits(8), study.autocorrelated, 5)["any beats chance"] == 0


def test_changes_that_fall_on_the_noisiest_streams():
    assert study.on_noisy_streams(5)["any beats chance"] == 0


def test_small_shifts_are_enough():
    assert study.picks(study.cusums(16), study.white, 10, shift=0.5)["recommends"] == 1


def test_catching_long_faults_in_noise_makes_only_a_candidate():
    values = study.white(np.random.default_rng(0), (20, 4000))
    choice = km.recommend(study.watch(study.cusums(16), values, [2000] * 20, 1500).snapshot(), 300)
    assert (choice.name, choice.status[choice.candidate]) == (None, "chance")
    assert "could do as well by chance" in choice.reason
    assert "of 20 changes" in choice.reason


def test_on_skab_only_the_flow_shows_the_valve(valve):
    sensors = list(valve["0"].columns[1:9])
    specs = {
        sensor: km.detectors.default_sweep(valve["0"][sensor].to_numpy()) for sensor in sensors
    }
    snapshots = [
        km.evaluate(valve, specs[sensor], value=sensor, label="anomaly").snapshot
        for sensor in sensors
    ]
    chosen = [
        sensor
        for sensor, scores in zip(sensors, snapshots, strict=True)
        if km.recommend(scores, 300).name
    ]
    assert chosen == ["Volume Flow RateRMS"]


def test_on_skab_no_timer_passes_though_the_faults_keep_to_a_schedule(valve):
    # Each begins at about sample 570, so some of these fire a few samples into every one.
    timers = km.sweep(EWMA(threshold=0.001), warmup=list(range(100, 1000, 10)))
    snapshot = km.evaluate(valve, timers, value="Voltage", label="anomaly").snapshot
    assert snapshot["EWMA(warmup=400)"].detections == snapshot["EWMA(warmup=580)"].detections == 16
    assert not any(setting.beats_chance for setting in assess(snapshot).values())
    assert not any(assess({name: scores})[name].beats_chance for name, scores in snapshot.items())


@pytest.mark.parametrize("sensor", ["Accelerometer1RMS", "Current", "Temperature"])
def test_on_skab_a_warm_up_that_lasts_until_the_fault_proves_nothing(valve, sensor):
    # These drift, so a chart alarms soon after its warm-up, fault or no fault.
    late = km.sweep(EWMA(threshold=3), warmup=[450, 500, 550, 575, 600])
    snapshot = km.evaluate(valve, late, value=sensor, label="anomaly").snapshot
    assert snapshot["EWMA(warmup=600)"].detections >= 10
    assert not any(setting.beats_chance for setting in assess(snapshot).values())


def test_a_step_at_one_index_on_every_stream_is_no_timer():
    values = study.white(np.random.default_rng(0), (10, 200))
    limits = km.sweep(km.Threshold(abs, 5), threshold=[5, 6, 7])
    assert km.recommend(study.watch(limits, values, [100] * 10, 100, 20).snapshot(), 50).name


def test_shifts_that_keep_to_a_schedule_are_no_timer():
    # Each run starts at a detection, so the ages that the changes find mirror the delays.
    changes = 1500 * np.arange(1, 10)
    monitor = km.Monitor({"it": km.External()}, changes="shift")
    monitor.mark_many("a", changes)
    delays = [21, 18, 25, 21, 19, 23, 20, 22, 17]
    monitor.record("a", {"it": changes + delays}, watched=(0, 15_000))
    assert assess(monitor.snapshot())["it"].beats_chance


def test_the_more_that_is_tried_the_more_it_takes():
    def beats_chance(rivals):
        monitor = km.Monitor({str(number): km.External() for number in range(1 + rivals)})
        monitor.record("a", {"0": [3150, 7120]}, watched=(0, 10_000))
        for at in 3000, 7000:
            monitor.mark_change("a", at)
            monitor.mark_recovery("a", at + 200)
        return assess(monitor.snapshot())["0"].beats_chance

    assert beats_chance(0)
    assert not beats_chance(100)


def test_a_long_lead_gives_chance_a_long_window():
    shares = study.picks(study.timers(8, longest=600), study.white, 5, fault=50, lead=150)
    assert shares["any beats chance"] == 0


def test_on_the_time_clock_a_delay_of_zero_is_a_whole_sample():
    # One sample in ten alarms, so one change in ten is detected at once.
    rng = np.random.default_rng(0)
    monitor = km.Monitor({"it": km.Threshold(abs, 0.9)}, clock="time", max_gap="1h")
    monitor.update_many("a", rng.random(20_000), 60 * np.arange(20_000))
    for at in range(600, 1_200_000, 3000):
        monitor.mark_change("a", at)
        monitor.mark_recovery("a", at + 120)
    assert not assess(monitor.snapshot())["it"].beats_chance


HOUR, START = 3600, 1.7e9


def paged(alarms, incidents, hours=1000, **rules):
    """`alarms` are hours by stream. An incident is its stream or streams, a start and an end."""
    monitor = km.Monitor({"pager": km.External()}, clock="time", max_gap="1h", **rules)
    for stream, times in alarms.items():
        raised = [START + HOUR * hour for hour in sorted(times)]
        monitor.record(stream, {"pager": raised}, watched=(START, START + HOUR * hours))
    for stream, start, end in incidents:
        monitor.mark_incident(stream, START + HOUR * start, START + HOUR * end)
    return monitor.snapshot()


def test_faults_that_begin_together_are_one_piece_in_any_number_of_processes():
    def snapshot(pods, apart):
        starts = {pod: 100 + apart * pod for pod in pods}
        incidents = [(pod, start, start + 1) for pod, start in starts.items()]
        return paged({pod: [start + 0.1] for pod, start in starts.items()}, incidents)

    for apart, is_shown in (0, False), (10, True):
        whole = snapshot(range(44), apart)
        parts = [
            km.Snapshot.loads(snapshot(range(part, 44, 4), apart).dumps()) for part in range(4)
        ]
        assert whole["pager"].detections == 44
        assert assess(whole)["pager"].beats_chance == is_shown
        assert assess(sum(parts))["pager"].beats_chance == is_shown
        assert km.Snapshot.loads(whole.dumps())["pager"].luck == whole["pager"].luck


def test_a_shared_incident_has_the_chance_of_all_its_streams():
    rng, tickets = np.random.default_rng(0), [100, 310, 470, 720, 900]
    incidents = [(["*"], start, start + 2) for start in tickets]
    apart = {pod: rng.uniform(0, 1000, 20) for pod in range(50)}
    scores = paged({str(pod): hours for pod, hours in apart.items()}, incidents)["pager"]
    assert (scores.detections >= 3, scores.luck > 0.05) == (True, True)
    # Pods that twitch together are no likelier to raise than one of them is.
    together = [*apart[0], *(start + 1 for start in tickets)]
    assert paged({str(pod): together for pod in apart}, incidents)["pager"].luck < 1e-4


def test_one_noisy_day_does_not_catch_its_many_brief_faults_by_skill():
    days = [24 * day for day in (3, 11, 17, 25, 33, 38)]
    alarms = np.concatenate([np.arange(day, day + 24, 0.5) for day in days])
    incidents = [("a", days[2] + hour, days[2] + hour + 1) for hour in range(1, 23, 2)]
    scores = paged({"a": alarms}, incidents)["pager"]
    assert (scores.detections, scores.luck > 0.01) == (11, True)


def test_a_recent_window_goes_by_its_own_faults_too():
    starts = np.sort(np.random.default_rng(0).uniform(0, 990, 40))
    monitor = km.Monitor({"pager": km.External()}, clock="time", max_gap="1h", window="300h")
    caught = [*starts[starts < 600], starts[-1]]
    alarms = [START + HOUR * hour + 60 for hour in caught]
    monitor.record("a", {"pager": alarms}, watched=(START, START + 1000 * HOUR))
    for start in starts:
        monitor.mark_incident("a", START + HOUR * start, START + HOUR * start + 600)
    assert monitor.snapshot()["pager"].luck < 1e-9
    assert monitor.snapshot(recent=True)["pager"].luck > 0.01


def test_the_number_of_jobs_changes_nothing():
    fleet = luck.simulated(np.random.default_rng(0), 2.5, churn=True, streams=4)
    columns = {"stream": "stream", "time": "time", "value": "x", "incidents": fleet.incidents}
    lucks = [
        km.evaluate(fleet.samples, "Limit:high=3", **columns, **how).snapshot["Limit(high=3)"].luck
        for how in ({"jobs": 1}, {"jobs": 2}, {"worst": True})
    ]
    assert lucks[0] < 1e-4
    assert lucks == pytest.approx([lucks[0]] * 3, rel=1e-6, abs=0)


def test_evaluate_does_not_forget_the_labelled_streams_among_very_many():
    # Six noisy streams have the faults, and 12,000 quiet ones end after them.
    noisy = pd.DataFrame({"pod": np.arange(6000) // 1000, "x": np.arange(6000) % 7 == 0})
    noisy["bad"] = (noisy.index % 1000 - 130 * noisy.pod).isin(range(100, 110))
    quiet = pd.DataFrame({"pod": 6 + np.arange(600_000) // 50, "x": False, "bad": False})
    frame = pd.concat([noisy, quiet]).astype({"x": float})
    result = km.evaluate(frame, {"a": Limit(high=0.5)}, stream="pod", value="x", label="bad")
    assert (result.snapshot["a"].detections, result.snapshot["a"].luck) == (6, 1)


def test_a_shared_incident_is_moved_at_its_own_length():
    fleet = luck.simulated(np.random.default_rng(0), 5, labels="shared", streams=6)
    (scores,) = fleet.evaluate({"limit": km.detectors.Limit(high=4)}).snapshot.values()
    changes = scores.trace().changes
    assert (changes.recovery - changes.at).tolist() == [6 * luck.STEP] * 12
    assert scores.evidence[0].mean < 1 < 10 < scores.evidence[0].found


@pytest.mark.parametrize("kind", list(luck.FLEETS)[2::5])
def test_fleets_that_twitch_together(kind):
    rng, make = np.random.default_rng(0), luck.FLEETS[kind]
    assert luck.advice([make(rng, 0) for _ in range(4)], luck.LIMITS)["any beats chance"] == 0
    found = luck.agreement([make(rng, 2.5)], luck.LIMITS)
    # The reference moves each pod round its own life, so it cannot see that pods twitch together.
    assert found["of those, beat chance"] >= found["reference p < 0.001"] - ("Churn" in kind) > 5


@pytest.mark.slow
def test_brief_faults_in_the_cloud(shared):
    fleet, rng = luck.cloud(), np.random.default_rng(0)
    found = luck.agreement([fleet], luck.UNITLESS)
    assert found["of those, beat chance"] == found["reference p < 0.001"] > 30
    assert luck.advice([fleet.moved(rng) for _ in range(3)], luck.UNITLESS)["any beats chance"] == 0


def test_a_lone_miss_can_be_dumped():
    snapshot = paged({"a": [50]}, [("a", 100, 101)])
    assert km.Snapshot.loads(snapshot.dumps())["pager"].luck == 1


def test_separate_faults_that_meet_in_a_busy_fleet_are_not_together():
    starts = np.random.default_rng(0).uniform(0, 9.9, 1000)
    incidents = [(pod, start, start + 0.1) for pod, start in enumerate(starts)]
    assert paged({pod: [] for pod in range(1000)}, incidents, hours=10)["pager"].together < 1.2
