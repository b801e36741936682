"""Values from R's `survival` 3.5.3."""

import json
from pathlib import Path

import numpy as np
import pytest

from kmstream.survival import RiskSet

LINES = Path(__file__).with_name("r_survival.jsonl").read_text().splitlines()
CASES = [json.loads(line) for line in LINES]


def in_bulk(case):
    risk = RiskSet()
    risk.add_many(case["durations"], case["events"], case.get("entries"))
    return risk


def one_by_one(case):
    risk = RiskSet()
    entries = case.get("entries", [None] * len(case["events"]))
    for run in zip(case["durations"], case["events"], entries, strict=True):
        risk.add(*run)
    return risk


@pytest.mark.parametrize("build", [in_bulk, one_by_one])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["case"])
def test_matches_r(case, build):
    risk = build(case)
    curve = risk.curve()
    for column in {"times", "at_risk", "survival", "lower", "upper"} & case.keys():
        expected = np.array(case[column], dtype=float)
        np.testing.assert_allclose(getattr(curve, column), expected, rtol=0, atol=1e-9)
    if "mean" in case:
        estimate = risk.estimate(case["horizon"])
        assert estimate.mean == pytest.approx(case["mean"], abs=1e-9)
        assert estimate.se == pytest.approx(case["se"], abs=1e-9)
        quartiles = [risk.quantile(share) for share in (0.25, 0.5, 0.75)]
        assert quartiles == pytest.approx(case["quartiles"], abs=1e-9)
