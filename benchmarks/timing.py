"""Times rivals side by side, and prints each ratio beside its target."""

import time


def race(*rivals, rounds=5):
    """The best time of each rival, in seconds. They take turns, so that noise hits all alike.

    A rival does its set-up and returns the function to time.
    """
    best = [float("inf")] * len(rivals)
    for _ in range(rounds):
        for index, prepare in enumerate(rivals):
            run = prepare()
            start = time.perf_counter()
            run()
            best[index] = min(best[index], time.perf_counter() - start)
    return best


def show(seconds):
    for unit, size in [("s", 1), ("ms", 1e-3), ("µs", 1e-6)]:
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e9:.3g} ns"


def report(what, ours, peer, *, at_least=None, at_most=None):
    """`at_least` is a target for peer / ours, and `at_most` for ours / peer."""
    if at_most is not None:
        ratio, met = f"{ours / peer:.2f}x the time", ours / peer <= at_most
    else:
        ratio, met = f"{peer / ours:.3g}x as fast", peer / ours >= (at_least or 0)
    target = at_least or at_most
    verdict = f" (target {target}x: {'met' if met else 'MISSED'})" if target else ""
    print(f"{what}: {show(ours)} against {show(peer)}, {ratio}{verdict}", flush=True)
