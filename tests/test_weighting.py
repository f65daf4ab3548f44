"""Weights that follow the subject, and sampling weights: against the twin, and against simulations with known truth."""

import numpy as np
import pyarrow as pa
import pytest
import twin
from support import by_metric, coded, cohort, one, shuffled, table

import lmduck
from lmduck.catalogue import METRICS
from lmduck.numeric.arrays import Blocks
from lmduck.numeric.parts import whole
from lmduck.numeric.spells import Changes, Spells
from lmduck.numeric.steps import Exits, Steps

S, H = 1, 5


def illness(seed, n=70):
    """Whole-number times, so that moves, measurements, events and censorings tie."""
    rng, histories, stays, measured, people = np.random.default_rng(seed), {}, [], [], {}
    for i in range(n):
        state, t, histories[i] = "well", 0, []
        people[i] = {"v": float(rng.choice([1, 2.5, 4])), "wards": [], "marker": []}
        while state in ("well", "ill") and t < 9:
            stop, draw = t + int(rng.integers(1, 5)), rng.random()
            other = "ill" if state == "well" else "well"
            to_state = None if draw < 0.3 else "dead" if draw < 0.4 else other
            ward = str(rng.choice(["east", "west"]))
            histories[i].append((state, t, stop, to_state))
            people[i]["wards"].append((t, ward))
            stays.append((i, state, t, stop, to_state, ward, people[i]["v"], i // 3))
            state, t = (None if rng.random() < (0.3 if to_state is None else 0.12) else to_state or state), stop
        for time in [-3, *sorted(rng.choice(8, 3, replace=False).tolist())]:
            people[i]["marker"].append((time, time + int(rng.integers(0, 3)), round(float(rng.normal()), 2)))
            measured.append((i, "marker", *people[i]["marker"][-1]))
    risks = rng.integers(1, 10, n) / 10
    data = {
        "stays": shuffled(table("subject_id state start stop to_state ward v family", stays)),
        "predictions": table("subject_id landmark horizon risk", [(i, S, H, risks[i]) for i in range(n)]),
        "measurements": {"source": shuffled(table("subject_id name time available value", measured)), "max_age": 1},
    }
    return histories, people, risks, data


MODELS = {
    "state": {},
    "ward": {"strata": ["ward"]},
    "marker": {"model": "cox", "covariates": ["marker"]},
    "both": {"model": "cox", "covariates": ["marker", "ward"], "truncate": 1.6},
}


def illness_twin(seed, kind, model, is_sampled):
    histories, people, risks, data = illness(seed)
    target = {"from_state": "well", "to_state": "dead" if kind == "reach" else "ill", "kind": kind}
    outcomes = {
        i: twin.code(stays, S, H, "well", [target["to_state"]], kind, ["dead"]) for i, stays in histories.items()
    }
    ids = [i for i in outcomes if outcomes[i]]
    rows, v = [outcomes[i] for i in ids], np.array([people[i]["v"] if is_sampled else 1 for i in ids])

    def ward(j, u):
        return [name for start, name in people[ids[j]]["wards"] if start <= S + u][-1]

    def group(j, u):
        return twin.state_at(histories[ids[j]], S + u), model == "ward" and ward(j, u)

    def x(j, u):
        marker = max((time, value) for time, available, value in people[ids[j]]["marker"] if available <= S + u)[1]
        return [marker, ward(j, u) == "east"] if model == "both" else [marker]

    def weigh(m):
        weights = twin.updated_weights(rows, m * v, group, x if "covariates" in MODELS[model] else None)
        return np.minimum(weights, MODELS[model].get("truncate", np.inf))

    def estimate(m):
        return twin.metrics([row[0] for row in rows], risks[ids], weigh(np.array(m)), m * v, 0.4, fits=True)

    keys = data | {"target": target, "censoring": MODELS[model] | {"balance": 0.5}, "thresholds": [0.4]}
    return keys | ({"sampling_weight": "v"} if is_sampled else {}), ids, weigh(np.ones(len(ids))) * v, estimate


@pytest.mark.parametrize(
    ("seed", "kind", "model", "is_sampled"),
    [
        (1, "occupy", "state", False),
        (2, "reach", "state", True),
        (3, "occupy", "ward", True),
        (4, "direct", "ward", False),
        (5, "occupy", "marker", False),
        (6, "direct", "marker", True),
        (7, "reach", "both", True),
    ],
)
def test_weights_and_standard_errors_equal_the_twin(seed, kind, model, is_sampled):
    keys, ids, weights, estimate = illness_twin(seed, kind, model, is_sampled)
    result, clustered = lmduck.validate(**keys), lmduck.validate(**keys, uncertainty={"cluster": "family"})
    found = {row["subject_id"]: row["weight"] for row in result.rows().to_pylist()}
    assert [found[i] for i in ids] == pytest.approx(weights, abs=1e-9)
    influence = twin.influence(estimate, len(ids))
    for metric, value in estimate(np.ones(len(ids))).items():
        row = one(result.metrics, metric=metric)
        assert row["estimate"] == pytest.approx(value, abs=1e-9), metric
        assert row["se"] == pytest.approx(np.linalg.norm(influence[metric]), rel=1e-6), metric
        by_family = np.linalg.norm(np.bincount(np.array(ids) // 3, influence[metric]))
        assert one(clustered.metrics, metric=metric)["se"] == pytest.approx(by_family, rel=1e-6), metric


@pytest.mark.parametrize("model", ["state", "marker"])
def test_the_bootstrap_refits_weights_that_follow_the_subject(model):
    keys = illness_twin(1, "occupy", model, True)[0] | illness(1, 400)[3] | {"metrics": ["observed", "auc"]}
    analytic = lmduck.validate(**keys)
    resampled = lmduck.validate(**keys, uncertainty={"method": "bootstrap", "replicates": 400})
    for metric in keys["metrics"]:
        assert one(resampled.metrics, metric=metric)["se"] == pytest.approx(
            one(analytic.metrics, metric=metric)["se"], rel=0.12
        )


@pytest.mark.parametrize("censoring", [{}, {"strata": ["site"]}, {"model": "cox", "covariates": ["x"], "balance": 0.5}])
def test_a_whole_sampling_weight_is_the_subject_repeated(censoring):
    data = cohort(1, n=150)
    copies = {i: 1 + i % 3 for i in data["followup"]["subject_id"].to_pylist()}
    repeated = {
        name: pa.Table.from_pylist(
            [
                row | {"subject_id": 10 * row["subject_id"] + copy}
                for row in data[name].to_pylist()
                for copy in range(copies[row["subject_id"]])
            ]
        )
        for name in ("followup", "predictions")
    }
    sampled = data | {"followup": data["followup"].append_column("v", pa.array(copies.values()))}
    metrics = [name for name, metric in METRICS.items() if not metric.needs]
    keys = {"censoring": censoring, "thresholds": [0.4], "metrics": metrics, "calibration": {"groups": 4}}
    found, expected = (
        lmduck.validate(**sampled, **keys, sampling_weight="v"),
        lmduck.validate(**data | repeated, **keys),
    )
    estimates = by_metric(found.metrics, model="a")
    assert estimates["n_evaluable"] == len(coded(data)[1])
    for metric, value in by_metric(expected.metrics, model="a").items():
        assert metric.startswith("n_") or estimates[metric] == pytest.approx(value, abs=1e-8), metric
    for name, column in (("calibration", "observed"), ("calibration", "highest_risk"), ("sensitivity", "estimate")):
        assert getattr(found, name)[column].to_pylist() == pytest.approx(getattr(expected, name)[column].to_pylist())


@pytest.mark.parametrize("weight", [0.0, -1.0, None, float("inf")])
def test_a_sampling_weight_must_be_positive(weight):
    followup = table("subject_id time event v", [(1, 2, 1, 1.0), (2, 9, 0, weight)])
    predictions = table("subject_id landmark horizon risk", [(1, 0, 5, 0.6), (2, 0, 5, 0.2)])
    with pytest.raises(lmduck.InputError, match=r"followup\.v must be a positive number.*subject 2"):
        lmduck.validate(followup=followup, predictions=predictions, sampling_weight="v")


def test_two_values_of_a_marker_at_one_time_in_the_window_are_refused():
    keys = illness_twin(5, "occupy", "marker", False)[0]
    rows = keys["measurements"]["source"].to_pylist()
    rivals = [row | {"value": 9.0} for row in rows if row["time"] == 3]
    with pytest.raises(lmduck.InputError, match="marker at time 3"):
        lmduck.validate(**keys | {"measurements": pa.Table.from_pylist(rows + rivals)})


def test_large_hazards_that_join_late_do_not_drown_small_ones():
    steps = Steps(np.array([0.0, 1, 2]), np.array([0, 3]))
    exits = whole(Exits(Blocks(2, 2, 2), np.array([2, 2]), 3))
    spells = Spells(steps, exits, whole(Changes(np.array([0]), np.array([1]), np.array([1]), 2)))
    assert spells.spells_at_risk(whole(np.array([1, 1e-30, 2e-30])), spread=70)[1] == pytest.approx(
        3e-30, rel=1e-9, abs=0
    )


def falling_ill(n=40_000):
    """Half fall ill within the horizon of 1, on average; the ill are then lost four times as fast."""
    rng = np.random.default_rng(1)
    rate = rng.uniform(0.2, 1.3, n)
    ill, lost = rng.exponential(1 / rate), rng.exponential(1 / 0.4, n)
    lost = np.where(lost > ill, ill + rng.exponential(1 / 1.6, n), lost)
    return rng, rate, ill, lost


def assert_unbiased_only_if_updated(keys, censoring):
    updated, frozen = (
        one(lmduck.validate(**keys, censoring=censoring | {"updated": is_updated}).metrics, metric="oe_ratio_all")
        for is_updated in (True, False)
    )
    assert abs(updated["estimate"] - 1) < 2.5 * updated["se"] < 0.04
    assert frozen["estimate"] < 1 - 5 * frozen["se"]


def test_dropout_that_depends_on_the_current_state():
    _, rate, ill, lost = falling_ill()
    ids, falls = np.arange(len(rate)), ill < lost
    stays = {
        "subject_id": np.append(ids, ids[falls]),
        "state": ["well"] * len(ids) + ["ill"] * falls.sum(),
        "start": np.append(0 * ill, ill[falls]),
        "stop": np.append(np.minimum(ill, lost), lost[falls]),
    }
    predictions = {"subject_id": ids, "landmark": 0 * ids, "horizon": 0 * ids + 1, "risk": 1 - np.exp(-rate)}
    target = {"from_state": "well", "to_state": "ill", "kind": "occupy", "absorbing": []}
    assert_unbiased_only_if_updated(
        {"stays": pa.table(stays), "predictions": pa.table(predictions), "target": target}, {}
    )


def test_dropout_that_depends_on_a_marker_updated_in_the_window():
    rng, rate, ill, lost = falling_ill()
    ids, death = np.arange(len(rate)), ill + rng.exponential(1 / 1.5, len(rate))
    risk = 1 - (1.5 * np.exp(-rate) - rate * np.exp(-1.5)) / (1.5 - rate)
    marker = {"subject_id": np.tile(ids, 2), "time": np.append(0 * ill, ill), "value": np.repeat([0.0, 1.0], len(ids))}
    keys = {
        "followup": pa.table({"subject_id": ids, "time": np.minimum(death, lost), "event": 1 * (death < lost)}),
        "measurements": pa.table(marker | {"name": ["marker"] * 2 * len(ids)}),
        "predictions": pa.table({"subject_id": ids, "landmark": 0 * ids, "horizon": 0 * ids + 1, "risk": risk}),
    }
    assert_unbiased_only_if_updated(keys, {"model": "cox", "covariates": ["marker"]})


def test_a_case_cohort_sample():
    rng, n = np.random.default_rng(2), 200_000
    rate = 0.03 * np.exp(rng.normal(size=n))
    event, lost, risk = rng.exponential(1 / rate), rng.exponential(2, n), 1 - np.exp(-rate)
    is_case = event < np.minimum(lost, 1)
    ids = np.flatnonzero(is_case | (rng.random(n) < 0.1))
    followup = {"time": np.minimum(event, lost), "event": 1 * (event < lost), "v": np.where(is_case, 1.0, 10.0)}
    result = lmduck.validate(
        followup=pa.table({"subject_id": ids} | {name: values[ids] for name, values in followup.items()}),
        predictions=pa.table({"subject_id": ids, "landmark": 0 * ids, "horizon": 0 * ids + 1, "risk": risk[ids]}),
        sampling_weight="v",
    )
    truth = {"observed": risk.mean(), "oe_ratio": 1, "calibration_slope": 1, "brier": np.mean(risk * (1 - risk))}
    for metric, value in truth.items():
        row = one(result.metrics, metric=metric)
        assert abs(row["estimate"] - value) < 2.5 * row["se"] < 0.06 * value, metric
