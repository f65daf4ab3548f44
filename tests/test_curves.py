import numpy as np
import pyarrow as pa
import pytest
import twin
from support import assert_same, coded, cohort, one, rows_of, shell, warned

import lmduck


def curve(result, name, **where):
    rows = rows_of(result.curves, curve=name, **where)
    return {key: np.array([row[key] for row in rows], float) for key in ("threshold", "x", "y", "lower", "upper")}


@pytest.fixture(scope="module")
def small():
    data = cohort(1, n=200)
    _, rows, risks = coded(data)
    outcomes = [row[0] for row in rows]
    return data, outcomes, np.array(risks["a"]), np.array(twin.km_weights(rows, [1] * len(rows)))


@pytest.mark.parametrize("grouping", [{"groups": 4}, {"cuts": [0.3, 0.5]}])
def test_risk_groups_equal_the_twin_in_python_and_sql(small, grouping):
    data, outcomes, p, w = small
    z = np.array(outcomes) == "target"
    labels = np.array(
        [
            sum(risk >= cut for cut in grouping["cuts"]) if "cuts" in grouping else 4 * (p < risk).sum() // len(p)
            for risk in p
        ]
    )
    groups = rows_of(lmduck.validate(**data, calibration=grouping).calibration, model="a")
    assert [row["risk_group"] for row in groups] == [label + 1 for label in sorted(set(labels))]
    for row in groups:
        own = labels == row["risk_group"] - 1
        observed = np.average(z[own], weights=w[own])
        margin = 1.959964 * np.linalg.norm(w[own] * (z[own] - observed)) / w[own].sum() / (observed * (1 - observed))
        expected = [
            own.sum(),
            z[own].sum(),
            observed,
            np.average(p[own], weights=w[own]),
            1 / (1 + (1 / observed - 1) * np.exp(margin)),
        ]
        assert [row[key] for key in ("n", "n_target", "observed", "predicted", "lower")] == pytest.approx(expected)

    weighted = pa.table(
        {"series": [1] * len(p), "unit": range(len(p)), "outcome": np.where(z, 1, 3 * (w > 0)), "risk": p, "weight": w}
    )
    step = (
        f"lm_cut_groups('weighted', {grouping['cuts']})" if "cuts" in grouping else "lm_quantile_groups('weighted', 4)"
    )
    in_sql = (
        shell()
        .register("weighted", weighted)
        .sql(
            f"with g as (from {step}), s as (from lm_group_sums('g', false)) "
            "select upper from lm_calibration('s', false, 1.959964) order by risk_group"
        )
    )
    assert [upper for (upper,) in in_sql.fetchall()] == pytest.approx([row["upper"] for row in groups])


def test_curves_equal_the_twin(small):
    data, outcomes, p, w = small
    result = lmduck.validate(**data, metrics=["auc", "average_precision", "ici"])

    def at(threshold):
        return twin.metrics(outcomes, p, w, [1] * len(p), threshold)

    roc, recall, decision = (curve(result, name, model="a") for name in ("roc", "precision_recall", "net_benefit"))
    assert np.trapezoid(roc["y"], roc["x"]) == pytest.approx(
        one(result.metrics, model="a", metric="auc")["estimate"], abs=1e-12
    )
    points = [at(threshold) for threshold in sorted(set(p), reverse=True)]
    assert roc["x"][1:] == pytest.approx([1 - point["specificity"] for point in points])
    assert recall["y"] == pytest.approx([point["ppv"] for point in points])
    area = np.diff([0, *(point["sensitivity"] for point in points)]) @ recall["y"]
    assert one(result.metrics, model="a", metric="average_precision")["estimate"] == pytest.approx(area)
    assert decision["y"][20::15] == pytest.approx([at(threshold)["net_benefit"] for threshold in decision["x"][20::15]])
    everyone = curve(result, "treat_all", model="a")
    assert everyone["y"] == pytest.approx(1 - (1 - at(0)["observed"]) / (1 - everyone["x"]))

    # A natural cubic spline in its textbook basis, on three knots since events are few.
    knots = np.quantile(np.log(p / (1 - p)), [0.1, 0.5, 0.9])

    def basis(risk):
        x = np.log(risk / (1 - risk))
        d = [(max(x - knot, 0) ** 3 - max(x - knots[2], 0) ** 3) / (knots[2] - knot) for knot in knots[:2]]
        return [1, x, d[0] - d[1]]

    beta = twin.logistic([basis(risk) for risk in p], np.array(outcomes) == "target", w)
    smooth = curve(result, "calibration", model="a")
    assert smooth["y"] == pytest.approx([1 / (1 + np.exp(-beta @ basis(risk))) for risk in smooth["x"]])
    ici = one(result.metrics, model="a", metric="ici")
    assert ici["estimate"] == pytest.approx(np.mean([abs(1 / (1 + np.exp(-beta @ basis(risk))) - risk) for risk in p]))
    assert ici["lower"] is None and "bootstrap" in ici["note"]


def miscalibrated(n):
    rng = np.random.default_rng(2)
    score = rng.normal(-1, 1, n)
    risk, truth = 1 / (1 + np.exp(-score)), 1 / (1 + np.exp(-0.3 - 0.6 * score))
    event, end = rng.exponential(-1 / np.log(1 - truth)), rng.exponential(2.1, n)
    followup = pa.table({"subject_id": range(n), "time": np.minimum(event, end), "event": event < end})
    predictions = pa.table({"subject_id": range(n), "landmark": np.zeros(n), "horizon": np.ones(n), "risk": risk})
    return {"followup": followup, "predictions": predictions}, np.abs(risk - truth)


def test_a_known_miscalibration_is_recovered_under_censoring():
    data, distance = miscalibrated(60_000)
    result = lmduck.validate(**data, metrics=["auc", "ici", "e50", "e90"])
    found = {row["metric"]: row["estimate"] for row in result.metrics.to_pylist()}
    assert found["n_censored"] / found["n_evaluable"] == pytest.approx(0.3, abs=0.01)
    assert [found[name] for name in ("ici", "e50", "e90")] == pytest.approx(
        [distance.mean(), *np.quantile(distance, [0.5, 0.9])], abs=0.007
    )
    smooth, roc = curve(result, "calibration"), curve(result, "roc")
    truth = 1 / (1 + np.exp(-0.3) * (1 / smooth["x"] - 1) ** 0.6)
    assert (
        np.abs(smooth["y"] - truth).max() < 0.015
        and ((smooth["lower"] < truth) & (truth < smooth["upper"])).mean() > 0.9
    )
    assert len(roc["x"]) <= 601 and np.trapezoid(roc["y"], roc["x"]) == pytest.approx(found["auc"], abs=1e-4)
    assert len(result.report()) < 1.2 * len(lmduck.validate(**miscalibrated(3000)[0], metrics=["auc", "ici"]).report())


def test_a_large_run_reads_its_inputs_again_and_notices_a_change(monkeypatch):
    data = cohort(1, n=200)
    data["predictions"] = data["predictions"].to_pandas()
    retained = lmduck.validate(**data)
    monkeypatch.setattr("lmduck.run.validation._MOST_ROWS_RETAINED", 0)
    assert_same(lmduck.validate(**data).curves, retained.curves)
    stale = lmduck.validate(**data)
    data["predictions"]["risk"] = 1 - data["predictions"]["risk"]
    with pytest.raises(lmduck.InputError, match="have changed"):
        stale.curves  # noqa: B018


@pytest.mark.parametrize("knots", [4, 5, [0.25, 0.4, 0.55]])
def test_stated_knots_and_the_largest_distance_equal_the_twin(small, knots):
    data, outcomes, p, w = small
    x, z = np.log(p / (1 - p)), np.array(outcomes) == "target"
    if isinstance(knots, list):
        placed = [np.log(knot / (1 - knot)) for knot in knots]
    else:
        placed = np.unique(np.quantile(x, {4: [0.05, 0.35, 0.65, 0.95], 5: [0.05, 0.275, 0.5, 0.725, 0.95]}[knots]))
    fitted = twin.spline_curve(p, z, w, placed)
    result = lmduck.validate(**data, metrics=["ici", "emax"], calibration={"knots": knots})
    for metric, summary in (("ici", np.mean), ("emax", np.max)):
        assert one(result.metrics, model="a", metric=metric)["estimate"] == pytest.approx(summary(np.abs(fitted - p)))
    assert curve(result, "calibration", model="a")["y"][0] == pytest.approx(fitted[p.argmin()])


@pytest.mark.parametrize("knots", [2, 8, 0.3, True, [0.1, 0.2, 0.2], [10, 20, 30]])
def test_impossible_knots_are_refused(small, knots):
    with pytest.raises(lmduck.InputError, match="knots"):
        lmduck.validate(**small[0], calibration={"knots": knots})


def uncensored(risk, is_target, **keys):
    ids = np.arange(len(risk))
    followup = pa.table({"subject_id": ids, "time": np.where(is_target, 1, 9), "event": 1 * is_target})
    predictions = pa.table({"subject_id": ids, "landmark": 0 * ids, "horizon": 0 * ids + 5, "risk": risk})
    return lmduck.validate(followup=followup, predictions=predictions, **keys)


@pytest.mark.parametrize("targets", [range(90, 100), range(45, 55)])
def test_a_curve_that_separates_the_outcomes_is_not_drawn(targets):
    result = uncensored(np.linspace(0.05, 0.6, 100), np.isin(np.arange(100), targets), metrics=["ici"])
    ici = one(result.metrics, metric="ici")
    assert ici["estimate"] is None and "do not determine" in ici["note"]
    assert not rows_of(result.curves, curve="calibration")


@pytest.mark.parametrize(("zeros", "is_warned"), [([1, 2], False), (range(1, 1000, 4), True), ([0, 4, 8], True)])
def test_more_than_a_few_risks_of_zero_give_a_warning(zeros, is_warned):
    risk = np.linspace(0.1, 0.4, 1000)
    risk[list(zeros)] = 0
    assert ("certain_risks" in warned(uncensored(risk, np.arange(1000) % 4 == 0))) == is_warned
