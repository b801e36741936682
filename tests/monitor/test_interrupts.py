"""Ctrl-C or a lack of memory at any step of any call, and a fork, leave no unsound monitor."""

import faulthandler
import os
import pickle
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import kmstream as km
from kmstream.runs import interrupts
from tests.oracle import LOUD, QUIET, Loud

PACKAGE = str(Path(km.__file__).parent)
NEW = [f"new-{number}" for number in range(9)]  # more than there is room for
PATTERN = [QUIET, LOUD, QUIET, None, LOUD, LOUD, QUIET, QUIET, LOUD]
NINE = list(range(20, 29))
EDITS = [
    km.Edit("incident", "a", 19, "leak", 23, after=2),
    km.Edit("group", "c", name="south", after=4),
    km.Edit("end", "b", after=6),
]

CALLS = {
    "update": lambda monitor: monitor.update("a", LOUD, 20),
    "update a new stream": lambda monitor: monitor.update("new-0", None, 20),
    "update_many": lambda monitor: monitor.update_many(["a"] * 9 + NEW, PATTERN * 2, NINE * 2),
    "apply": lambda monitor: monitor.apply(km.Batch(list("abcabcabc"), PATTERN, NINE, edits=EDITS)),
    "end_many": lambda monitor: monitor.end_many(["a", "b", "d"]),
    "mark_change": lambda monitor: monitor.mark_change("a", 16, "jam"),
    "mark_many": lambda monitor: monitor.mark_many(["a", "new-0", "d"], [16, 21, 17]),
    "unmark": lambda monitor: monitor.unmark("a", 17),
    "mark_incidents": lambda monitor: monitor.mark_incidents(
        [("b", 17, 19, None, "x"), ("new-0", 21, 24)]
    ),
    "withdraw_incident": lambda monitor: monitor.withdraw_incident("b", "x"),
    "assign": lambda monitor: monitor.assign("d", "south"),
    "record": lambda monitor: monitor.record("a", {"pager": [16, (17, 18)]}),
    "snapshot": lambda monitor: monitor.snapshot(recent=True),
    "trace": lambda monitor: monitor.trace("loud"),
    "checkpoint": lambda monitor: monitor.checkpoint(),
}


@pytest.fixture(autouse=True)
def ctrl_c_raises():
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, handler)


@pytest.fixture(scope="module")
def busy_monitor():
    """Makes one with something of everything in hand: labels, ends and samples not yet counted."""
    limit = km.detectors.Limit(high=(QUIET + LOUD) / 2)
    detectors = {"loud": Loud(), "limit": limit, "pager": km.External()}
    monitor = km.Monitor(detectors, clock="time", max_gap=5, window=24, history=3)
    for stream in "a", "b", "old", "older", "oldest":
        monitor.update_many(stream, PATTERN, range(10, 19))
    monitor.update_many("d", [QUIET] * 3, [16, 17, 18])
    monitor.mark_many("a", [17, 17, 40], [False, True, True])
    monitor.mark_incidents([("b", 16, 18, "leak", "x"), ("b", 30, 32)])
    monitor.end_many(["old", "older"])
    parts = monitor.checkpoint()

    def make():
        copy = km.Monitor.restore(parts)
        copy.end("oldest")
        copy.update("b", QUIET, 19)
        return copy

    return make


def observed(monitor):
    """All that can be read now, and the counts after more of everything."""
    now = monitor.snapshot(), monitor.snapshot(recent=True), monitor.incidents()
    streams = ["a", "b", "d", *NEW]
    monitor.update_many(streams * 2, [LOUD] * 12 + [QUIET] * 12, [30] * 12 + [31] * 12)
    monitor.mark_many(streams, [31] * 12)
    return *now, monitor.snapshot().samples, monitor.snapshot()["loud"]


def run_with(visit, call, target):
    """Calls `visit` before each of the package's lines, with its file and number."""

    def step(frame, event, _):
        if event == "line":
            visit(frame.f_code.co_filename, frame.f_lineno)
        return step

    before = sys.gettrace()
    sys.settrace(lambda frame, *_: step if frame.f_code.co_filename.startswith(PACKAGE) else None)
    try:
        call(target)
    finally:
        sys.settrace(before)


def ctrl_c():
    signal.raise_signal(signal.SIGINT)


def no_memory():
    raise MemoryError


def lines_to_try(make, call, fault):
    call(make())  # so that nothing is left to compile or import
    handlers, handler = {}, signal.getsignal(signal.SIGINT)
    run_with(lambda *line: handlers.setdefault(line, signal.getsignal(signal.SIGINT)), call, make())
    if fault is no_memory:
        return [line for line in handlers if line[0] != interrupts.__file__]  # it needs none
    # Where Ctrl-C is held back, one line is as good as another.
    return [line for n, line in enumerate(handlers) if handlers[line] is handler or n % 20 == 0]


def outcomes(make, call, read, fault):
    """What is read after a fault at each line's first visit, unless the monitor has stopped."""
    for line in lines_to_try(make, call, fault):
        target, left = make(), [line]

        def visit(*reached, left=left):
            if reached in left:
                left.clear()
                fault()

        try:
            run_with(visit, call, target)
        except (KeyboardInterrupt, MemoryError):
            with pytest.raises(KeyboardInterrupt):  # it is no longer held back
                ctrl_c()
        else:  # a detector that runs out of memory has failed, and the others go on
            assert fault is no_memory, line
            assert any(scores.failures for scores in target.snapshot().values()), line
            continue
        try:
            yield "{}:{}".format(*line), read(target)
        except RuntimeError:
            assert fault is no_memory, line
            with pytest.raises(RuntimeError, match="half updated"):
                pickle.dumps(target)


def check_whole_or_nothing(make, call, read, fault):
    done = make()
    call(done)
    right = [read(make()), read(done)]
    readings = dict(outcomes(make, call, read, fault))
    assert len(readings) > 3
    assert not "\n".join(line for line, reading in readings.items() if reading not in right)


@pytest.mark.parametrize("fault", [ctrl_c, no_memory])
@pytest.mark.parametrize("name", CALLS)
@pytest.mark.slow
def test_a_call_is_whole_or_nothing_whatever_line_fails(busy_monitor, name, fault):
    check_whole_or_nothing(busy_monitor, CALLS[name], observed, fault)


@pytest.mark.parametrize("fault", [ctrl_c, no_memory])
@pytest.mark.parametrize(
    "call",
    [
        lambda wrapper: wrapper.update(LOUD, 30),
        lambda wrapper: wrapper.mark_change(3),
        lambda wrapper: wrapper.snapshot(),
    ],
    ids=["update", "mark_change", "snapshot"],
)
def test_so_is_a_call_of_the_wrapper(call, fault):
    def make():
        detector = km.Monitored(Loud(), clock="time", max_gap=50)
        for time, x in enumerate(PATTERN):
            detector.update(x, time)
        return detector

    def read(detector):
        detector.update(QUIET, 31), detector.update(LOUD, 32)
        snapshot = detector.snapshot()  # a sample on which the detector was stopped is missing
        return snapshot.samples - snapshot.missing, snapshot["Loud"].false_alarms

    check_whole_or_nothing(make, call, read, fault)


class Pressing(Loud):
    """Its user presses Ctrl-C so many times."""

    def update(self, x):
        for _ in range(int(x)):
            ctrl_c()
        super().update(x)


def test_ctrl_c_waits_for_the_detectors_and_a_second_one_does_not():
    monitor = km.Monitor({"d": Pressing()})
    with pytest.raises(KeyboardInterrupt):
        monitor.update_many("s", [0, 1, 0])
    assert monitor.snapshot().samples == 3
    with pytest.raises(KeyboardInterrupt):
        monitor.update_many("s", [0, 2, 0])
    assert monitor.snapshot().samples == 3


def in_a_process(code, **options):
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, timeout=600, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


_MANY_STREAMS = """
import resource, signal, time
import numpy as np
import kmstream as km

names = [f"s{n}" for n in range(100_000)]
values = np.full(len(names), 9.0)

def fresh():
    return km.Monitor({"d": km.detectors.CUSUM(mean=0, std=1)})

def check(monitor):
    monitor.update_many(names, values)
    snapshot = monitor.snapshot()
    assert snapshot["d"].false_alarms == snapshot.samples >= len(names) == snapshot.streams

check(fresh())
"""


@pytest.mark.slow
def test_a_real_signal_while_many_streams_open_or_end():
    code = """
signal.signal(signal.SIGALRM, signal.default_int_handler)

def cut_short(call, seconds):
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        call()
        signal.pause()
    except KeyboardInterrupt:
        pass

for seconds in 0.002 * 2 ** np.arange(0, 6, 0.75):
    monitor = fresh()
    cut_short(lambda: monitor.update_many(names, values), seconds)
    check(monitor)
    cut_short(lambda: monitor.end_many(names), seconds)
    assert monitor.snapshot().streams == len(monitor.streams()) in (0, len(names))
"""
    in_a_process(_MANY_STREAMS + code)


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS and /proc")
@pytest.mark.slow
def test_a_real_lack_of_memory_leaves_the_monitor_usable():
    code = """
_, most = resource.getrlimit(resource.RLIMIT_AS)
for megabytes in range(0, 100, 8):
    monitor = fresh()
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + megabytes * 2**20, most))
    try:
        monitor.update_many(names, values)
        monitor.snapshot()
    except MemoryError:
        print("ran out")
    resource.setrlimit(resource.RLIMIT_AS, (most, most))
    check(monitor)
"""
    assert "ran out" in in_a_process(_MANY_STREAMS + code)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.slow
def test_a_fork_while_another_thread_updates():
    monitor = km.Monitor({"d": km.detectors.CUSUM(mean=0, std=1)})
    wrapped, values, stop = km.Monitored(Loud()), np.full(1000, 9.0), threading.Event()

    def work():
        monitor.update_many(np.arange(1000), values)
        wrapped.update(LOUD)
        snapshot = monitor.snapshot()
        return snapshot["d"].false_alarms == snapshot.samples and wrapped.scores.false_alarms

    def keep_working():
        while not stop.is_set():
            work()

    assert work()
    (thread := threading.Thread(target=keep_working)).start()
    try:
        for _ in range(10):
            if not (child := os.fork()):
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(30)  # in place of a hang
                try:
                    os._exit(0 if work() else 1)
                finally:
                    os._exit(2)
            assert os.waitpid(child, 0)[1] == 0
    finally:
        stop.set()
        thread.join()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_handler_below_python_stays_during_a_call_and_after_it(tmp_path, stop):
    monitor = km.Monitor({"signals": km.Threshold(lambda x: signal.raise_signal(stop) or x, 1)})
    before = signal.signal(stop, signal.default_int_handler)
    with (tmp_path / "stacks").open("w") as file:
        faulthandler.register(stop, file, all_threads=False)
        try:
            monitor.update_many("a", [0.0])
            monitor.snapshot()
            signal.raise_signal(stop)
        except KeyboardInterrupt:
            pytest.fail("Python's handler took the place of faulthandler's")
        finally:
            faulthandler.unregister(stop)
            signal.signal(stop, before)
    assert (tmp_path / "stacks").read_text().count("most recent call first") == 2


def test_reading_one_snapshot_holds_no_lock_that_another_needs(monkeypatch):
    """A fork would leave such a lock held in the child for good."""
    first, second = (km.score([3, 9], [None, 8], [10, 10]) for _ in range(2))
    mtbfa, others = km.survival.mtbfa, []

    def read_the_second_meanwhile(*arguments, **keywords):
        monkeypatch.undo()
        (thread := threading.Thread(target=lambda: others.append(second.mtbfa))).start()
        thread.join(10)
        assert others
        return mtbfa(*arguments, **keywords)

    monkeypatch.setattr(km.survival, "mtbfa", read_the_second_meanwhile)
    assert [first.mtbfa] == others
