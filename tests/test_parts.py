"""A pool or a cell that is worked on in parts, in memory or on disk, against the same held whole."""

import pickle
from datetime import date

import numpy as np
import pytest
from support import assert_same, cohort
from test_pooling import Ward

import lmduck
from lmduck.catalogue import METRICS
from lmduck.numeric.ladder import Ladder
from lmduck.numeric.parts import Handling, Parts
from lmduck.numeric.quantiles import Distribution, quantiles
from lmduck.study import coded

EVERY_METRIC = [name for name in METRICS if name != "stay_auc" and METRICS[name].family != "count"]
REACH, LAB = {"kind": "reach"}, {"eligible": "lab > 0.25"}
CASES = {
    "every metric": {"metrics": [*EVERY_METRIC, "stay_auc"], "reference": "b"},
    "subgroups": {"by": ["site", "landmark"], "bands": {"landmark": [10]}, "subgroup_curves": True},
    "two horizons": {"horizons": [6, 24], "landmarks": {"every": 3}},
    "chosen thresholds": {"models": "a", "is_late": False, "alerts": {"snooze": 12, "catch": 0.5}},
    "budget": {"alerts": {"snooze": 12, "budget": 90}, "uncertainty": {"strata": ["v"]}},
    "sampled": {"sampling_weight": "v", "censoring": {"strata": ["site"], "truncate": 1.2}, "metrics": EVERY_METRIC},
    "followed": {"target": REACH, "censoring": {"strata": ["site"], "balance": 0.5}, "by": ["site"]},
    "cox": {"target": REACH | LAB, "censoring": {"model": "cox", "covariates": ["lab", "site"], "balance": 0.5}},
    "monitored": {"monitor": {"every": "week", "baseline": [date(2021, 3, 22), date(2021, 3, 29)]}},
}
TABLES = ["metrics", "contrasts", "flow", "diagnostics", "calibration", "curves", "sensitivity", "monitor"]


def in_small_parts(monkeypatch, on_disk):
    monkeypatch.setattr(coded, "_ROWS_A_PART", 60)
    monkeypatch.setattr(coded, "_ROWS_A_BATCH", 200)
    if on_disk:
        monkeypatch.setattr(coded, "_MOST_POOLED_BYTES_HELD", 0)
        monkeypatch.setattr(coded, "_MOST_BYTES_HELD", 0)
        monkeypatch.setattr("lmduck.run.feed._UNSTATED_LIMIT", 1000)


@pytest.mark.parametrize("name", CASES)
def test_parts_change_no_result(name, monkeypatch, tmp_path):
    protocol = Ward(list(CASES).index(name), **CASES[name]).protocol
    whole = lmduck.validate(protocol)
    expected = {table: getattr(whole, table) for table in TABLES}
    assert np.isfinite(expected["metrics"]["se"].to_numpy()).sum() > 5
    for on_disk in (False, True):
        in_small_parts(monkeypatch, on_disk)
        result = lmduck.validate(protocol, temp_directory=tmp_path)
        for table in TABLES:
            assert_same(getattr(result, table), expected[table], 1e-7)
        assert result.checks["rule"] == whole.checks["rule"]
        assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "keys",
    [
        {"by": ["site"], "reference": "a", "uncertainty": {"across_landmarks": True}, "thresholds": [0.3]},
        {"censoring": {"model": "cox", "covariates": ["x", "site"]}, "metrics": ["auc", "c_index", "ici", "ipa"]},
        {"uncertainty": {"cluster": "family"}, "thresholds": [0.3], "metrics": ["flagged_all", "pseudo_slope", "ppv"]},
    ],
)
def test_parts_change_no_result_at_single_landmarks(keys, monkeypatch):
    protocol = cohort(5, 400) | keys
    whole = lmduck.validate(protocol)
    expected = {table: getattr(whole, table) for table in TABLES}
    for on_disk in (False, True):
        in_small_parts(monkeypatch, on_disk)
        result = lmduck.validate(protocol)
        for table in TABLES:
            assert_same(getattr(result, table), expected[table], 1e-7)


def test_a_result_in_parts_can_be_pickled(monkeypatch):
    in_small_parts(monkeypatch, on_disk=False)
    result = lmduck.validate(Ward(1).protocol)
    assert_same(pickle.loads(pickle.dumps(result)).curves, result.curves)


def test_a_failing_query_is_explained_when_rows_go_to_disk(monkeypatch):
    in_small_parts(monkeypatch, on_disk=True)
    with pytest.raises(lmduck.InputError, match=r"north|south"):
        lmduck.validate(Ward(1).protocol, target={"eligible": "cast(site as integer) > landmark"})


def samples(seed):
    rng = np.random.default_rng(seed)
    n = int(rng.choice([3, 50, 20_000]))
    values = [
        rng.random(n),
        rng.integers(-3, 4, n) * 1.0,
        np.exp(rng.normal(-8, 30, n)),
        1 - rng.random(n) ** 8,
        np.append(rng.normal(1e9, 1e-6, n - 2), [0, -0.0]),
    ]
    return rng, values[seed % len(values)]


def cut(values, ends):
    return Parts.of(np.split(values, ends), Handling())


@pytest.mark.parametrize("seed", range(30))
def test_a_ladder_places_values_as_a_search_does(seed):
    rng, values = samples(seed)
    rungs = np.unique(rng.choice(values, int(rng.choice([1, 2, 40, 5000]))))
    assert (Ladder(rungs).below(values) == np.searchsorted(rungs, values)).all()


@pytest.mark.parametrize("seed", range(30))
def test_quantiles_of_parts_are_those_of_all_the_values(seed):
    rng, values = samples(seed)
    ends, counts = np.sort(rng.integers(0, len(values), 4)), rng.integers(1, 4, len(values))
    shares, ranks = [0, 0.01, 0.5, 0.77, 1], rng.integers(0, len(values), 9)
    spread = Distribution(cut(values, ends))
    assert (spread.at(ranks) == np.sort(values)[ranks]).all()
    assert spread.top_sum(2) == pytest.approx(np.sort(values)[-2:].sum())
    found = quantiles(cut(values, ends), shares, cut(counts * 1.0, ends))
    assert found == pytest.approx(np.quantile(np.repeat(values, counts), shares), rel=1e-9, abs=0)
