"""Cox weights at their edges, the diagnostics, and a simulation with known truth."""

import numpy as np
import pyarrow as pa
import pytest
import twin
from support import FIXTURES, assert_same, by_metric, coded, cohort, one, rows_of, warned

import lmduck


def cox(*covariates):
    return {"model": "cox", "covariates": list(covariates)}


def with_columns(data, **columns):
    return data | {"followup": data["followup"].to_pandas().assign(**columns)}


def test_constant_and_collinear_covariates_change_nothing_and_are_named():
    data = with_columns(cohort(1, n=200), same=0.1, word="w", twice=lambda frame: 1e6 + 2e3 * frame.x)
    result = lmduck.validate(**data, censoring=cox("x", "same", "word", "twice"))
    assert_same(result.metrics, lmduck.validate(**data, censoring=cox("x")).metrics)
    assert "(same, word)" in one(result.checks, rule="cox_constant")["message"]
    assert "(x, twice)" in one(result.checks, rule="cox_collinear")["message"]


def test_only_constant_covariates_give_the_nelson_aalen_weights():
    data = with_columns(cohort(1), same=3)
    _, rows, _ = coded(data | {"followup": pa.table(data["followup"])})
    hazards = {
        u: rows.count(("censored", u)) / len(twin._at_risk(rows, u)) for outcome, u in rows if outcome == "censored"
    }
    expected = [np.exp(sum(h for u, h in hazards.items() if u < t)) * (outcome != "censored") for outcome, t in rows]
    found = rows_of(lmduck.validate(**data, censoring=cox("same")).rows(), model="a", status="evaluable")
    assert [row["weight"] for row in found] == pytest.approx(expected)


def test_a_missing_covariate_is_refused():
    data = with_columns(cohort(1), x=lambda frame: frame.x.where(frame.time < 20))
    with pytest.raises(lmduck.InputError, match=r"followup\.x is missing for evaluable subjects"):
        lmduck.validate(**data, censoring=cox("x"))


def test_a_diverging_coefficient_is_named():
    result = lmduck.validate(FIXTURES / "pbcseq" / "separation_cox.toml")
    assert "edema" in one(result.checks, rule="cox_diverges")["message"]


def test_a_covariate_that_fixes_censoring_gives_nulls():
    data = with_columns(cohort(2, n=300), end=lambda frame: frame.time + (frame.event > 0) * 3.5)
    data["followup"]["time"] += np.linspace(0, 0.4, 300)
    data["followup"]["end"] += np.linspace(0, 0.4, 300)
    row = one(lmduck.validate(**data, censoring=cox("end")).metrics, model="a", metric="observed")
    assert row["estimate"] is None and "fixes the order of censoring (end)" in row["note"]


def test_unbalanced_weights_give_nulls_by_default():
    result = lmduck.validate(FIXTURES / "mgus2" / "death_cox.toml", censoring={"balance": 0.1})
    faulty = [row for row in rows_of(result.diagnostics, diagnostic="weight_sum_over_n") if abs(row["value"] - 1) > 0.1]
    assert min(row["value"] for row in faulty) == pytest.approx(0.78, abs=0.01)
    for cell in faulty:
        where = {"landmark": cell["landmark"], "horizon": cell["horizon"], "model": "full"}
        assert "unbalanced" in one(result.metrics, metric="auc", **where)["note"]
        estimates = by_metric(result.metrics, **where)
        assert estimates["observed"] is None and estimates["predicted_all"] and estimates["n_target"]
    assert one(result.metrics, landmark=12, horizon=60, model="full", metric="observed")["estimate"]


def test_follow_up_that_runs_out_in_a_stratum_is_named():
    data = with_columns(
        cohort(1, n=100), site=lambda frame: np.where((frame.event == 0) & frame.time.between(3, 6), "closed", "open")
    )
    note = one(lmduck.validate(**data, censoring={"strata": ["site"]}).metrics, model="a", metric="brier")["note"]
    assert "site = closed" in note and "shorter horizon" in note


def test_diagnostics_equal_the_twin():
    data = cohort(3, n=250)
    subjects, rows, risks = coded(data)
    weights = np.array(twin.km_weights(rows, [1] * len(rows)))
    known, result = np.sort(weights[weights > 0]), lmduck.validate(**data, by=["site"])
    whole = result.diagnostics.filter(pa.compute.field("group") == "all")
    found = {row["diagnostic"]: row["value"] for row in rows_of(whole, model=None, variable=None, time=None)}
    assert found["weight_max"] == pytest.approx(known[-1]) == pytest.approx(1 / found["censoring_survival_min"])
    assert found["weight_p50"] == pytest.approx(np.median(known))
    assert found["effective_sample_size"] == pytest.approx(known.sum() ** 2 / (known**2).sum())
    assert found["weight_sum_over_n"] == pytest.approx(1)
    assert found["top_1_percent_weight_share"] == pytest.approx(known[-2:].sum() / known.sum())
    assert one(whole, diagnostic="censoring_survival", time=6)["value"] == pytest.approx(1 / known[-1])
    for wanted, values in (
        ({"model": "a"}, risks["a"]),
        ({"variable": "site = north"}, [each["site"] == "north" for each in subjects]),
    ):
        lost, kept = np.array(values, float)[weights == 0], np.array(values, float)[weights > 0]
        expected = (lost.mean() - kept.mean()) / np.sqrt((lost.var() + kept.var()) / 2)
        assert one(whole, diagnostic="standardised_difference", **wanted)["value"] == pytest.approx(expected)


def simulated(dependence, n=40_000):
    rng = np.random.default_rng(11)
    x = rng.normal(size=n)
    rate = 0.4 * np.exp(x)
    event, end = rng.exponential(1 / rate), rng.exponential(1 / (0.5 * np.exp(dependence * np.clip(x, -1.5, 1.5))))
    followup = {
        "subject_id": np.arange(n),
        "time": np.minimum(event, end),
        "event": event < end,
        "x": np.clip(x, -1.5, 1.5),
    }
    predictions = {
        "subject_id": np.arange(n),
        "landmark": np.zeros(n),
        "horizon": np.ones(n),
        "risk": 1 - np.exp(-rate),
    }
    truth = {"observed": (event <= 1).mean(), "brier": (((event <= 1) - predictions["risk"]) ** 2).mean()}
    return {"followup": pa.table(followup), "predictions": pa.table(predictions)}, truth


def test_cox_weights_remove_the_bias_of_dependent_censoring():
    data, truth = simulated(0.9)
    pooled, adjusted = lmduck.validate(**data), lmduck.validate(**data, censoring=cox("x"))
    assert "dependent_censoring" in warned(pooled) and "dependent_censoring" not in warned(adjusted)
    for metric, true in truth.items():
        row = one(adjusted.metrics, metric=metric)
        assert abs(row["estimate"] - true) < 2.5 * row["se"]
        assert one(adjusted.sensitivity, method="chosen", metric=metric)["estimate"] == pytest.approx(row["estimate"])
    row = one(pooled.metrics, metric="observed")
    assert one(adjusted.sensitivity, method="kaplan_meier", metric="observed")["estimate"] == pytest.approx(
        row["estimate"]
    )
    for method in ("complete_case", "kaplan_meier"):
        assert (
            abs(one(adjusted.sensitivity, method=method, metric="observed")["estimate"] - truth["observed"])
            > 5 * row["se"]
        )


def test_independent_censoring_raises_no_warning():
    assert warned(lmduck.validate(**simulated(0)[0])) == set()


def test_warnings_about_weights_events_and_risks():
    data, _ = simulated(0, n=3000)
    frame = data["predictions"].to_pandas().assign(horizon=6, risk=lambda frame: 0.5 + frame.risk / 100)
    assert warned(lmduck.validate(**data | {"predictions": frame})) >= {"extreme_weights", "narrow_risks"}
    truncated = lmduck.validate(**data | {"predictions": frame}, censoring={"truncate": 5})
    assert warned(truncated) >= {"truncated", "unbalanced_weights"}
    assert one(truncated.diagnostics, diagnostic="weight_max")["value"] == 5
    assert "few_events" in warned(lmduck.validate(**cohort(1, n=30)))
