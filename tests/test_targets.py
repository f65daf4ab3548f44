"""Several transitions in one run, and the semi-Markov clock."""

import numpy as np
import pyarrow as pa
import pytest
from support import by_metric, cohort, one, paths, rows_of, shell, table

import lmduck


def test_each_transition_uses_its_own_predictions():
    _, data = paths(1)
    frames = [
        data["predictions"].to_pandas().assign(from_state=origin, to_state=end, risk=lambda frame, k=k: frame.risk / k)
        for k, (origin, end) in enumerate([("A", "B"), ("A", "D+E"), ("B", "A")], 1)
    ]
    mixed = pa.concat_tables(pa.table(frame) for frame in frames)
    together = lmduck.validate(stays=data["stays"], predictions=mixed)
    assert together.metrics["target"].unique().to_pylist() == ["A -> B", "A -> D+E", "B -> A"]
    target = {"from_state": "A", "to_state": ["D", "E"]}
    alone = lmduck.validate(
        stays=data["stays"], predictions=frames[1].drop(columns=["from_state", "to_state"]), target=target
    )
    chosen = lmduck.validate(stays=data["stays"], predictions=mixed, target=target)
    expected = by_metric(alone.metrics, landmark=1)
    assert by_metric(together.metrics, target="A -> D+E", landmark=1) == pytest.approx(expected)
    assert by_metric(chosen.metrics, landmark=1) == pytest.approx(expected)
    with pytest.raises(lmduck.InputError, match="No prediction is for the target's transition"):
        lmduck.validate(stays=data["stays"], predictions=mixed, target={"from_state": "A", "to_state": "C"})

    connection = shell()
    connection.register("stays", data["stays"]).register("mixed", mixed)
    query = (
        "from lm_validate('stays', 'mixed', from_state := 'A', to_state := ['E', 'D']) where landmark = 1 and "
        "metric = 'brier'"
    )
    assert connection.sql(query).fetchall()[0][4] == pytest.approx(expected["brier"])


STAYS = table(
    "subject_id state start stop to_state entered",
    [
        *[(1, "A", 0, 2, None, None), (1, "A", 2, 9, "D", None)],  # One stay in two rows.
        *[(2, "B", 0, 3, "A", None), (2, "A", 3, 20, None, None)],
        (3, "A", 1, 20, None, None),  # Delayed entry.
        (4, "A", 1, 7, "D", -4),
        *[(5, "A", 0, 1, None, None), (5, "A", 2, 20, None, None)],  # A gap.
        (6, "B", 0, 20, None, None),
    ],
)
RISKS = table("subject_id landmark horizon risk", [(i, 5, 5, i / 10) for i in range(1, 7)])
TARGET = {"from_state": "A", "to_state": "D"}


def test_sojourn_restricts_and_defines_subgroups():
    result = lmduck.validate(stays=STAYS, predictions=RISKS, target=TARGET, by=["sojourn"], bands={"sojourn": [5]})
    assert result.rows()["sojourn"].to_pylist() == [5, 2, None, 9, None, None]
    sizes = {row["level"]: row["estimate"] for row in rows_of(result.metrics, group="sojourn", metric="n_evaluable")}
    assert sizes == {"< 5": 1, ">= 5": 2, "(missing)": 2}
    limited = lmduck.validate(stays=STAYS, predictions=RISKS, target=TARGET | {"sojourn": [2, 5]})
    flow = {row["status"]: row["n"] for row in limited.flow.to_pylist()}
    assert flow == {"in another state": 1, "sojourn unknown": 2, "sojourn out of range": 1, "evaluable": 2}
    with pytest.raises(lmduck.InputError, match=r"sojourn is missing for evaluable subjects \(2 rows"):
        lmduck.validate(
            stays=STAYS, predictions=RISKS, target=TARGET, censoring={"model": "cox", "covariates": ["sojourn"]}
        )


def test_the_state_clock_counts_from_entry():
    rows = lmduck.validate(stays=STAYS, predictions=RISKS, target=TARGET | {"clock": "state"}).rows().to_pylist()
    unknown = ("no known entry into the state", None)
    assert [(row["status"], row["time"]) for row in rows] == [
        *[("evaluable", 4), ("evaluable", 5), unknown, ("evaluable", 5), ("evaluable", 5), unknown]
    ]
    assert [row["outcome"] for row in rows if row["outcome"]] == ["target", "event_free", "event_free", "event_free"]


def test_a_sojourn_from_another_clock_is_refused():
    agreeing = RISKS.append_column("sojourn", pa.array([5, 2, 4, 9, 3, 5]))
    assert by_metric(lmduck.validate(stays=STAYS, predictions=agreeing, target=TARGET).metrics)["n_evaluable"] == 5
    with pytest.raises(lmduck.InputError, match=r"another clock.*subject 2.* 5.0 in predictions, 2.0 in the history"):
        lmduck.validate(stays=STAYS, predictions=RISKS.append_column("sojourn", pa.array([5] * 6)), target=TARGET)


def test_a_semi_markov_model_is_calibrated_on_its_own_clock_only():
    rng, n, s, h = np.random.default_rng(1), 20_000, 2.0, 1.0
    entry = rng.uniform(0, 2, n)
    death, end = entry + 3 * rng.weibull(2.5, n), entry + rng.exponential(12, n)
    ids = np.arange(n)
    stays = pa.table(
        {
            "subject_id": np.r_[ids, ids],
            "state": ["well"] * n + ["ill"] * n,
            "start": np.r_[np.zeros(n), entry],
            "stop": np.r_[entry, np.minimum(death, end)],
            "to_state": ["ill"] * n + ["dead" if died else None for died in death < end],
        }
    )

    def ratio(sojourn, clock):
        risk = 1 - np.exp((sojourn / 3) ** 2.5 - ((sojourn + h) / 3) ** 2.5) + np.zeros(n)
        predictions = pa.table({"subject_id": ids, "landmark": np.full(n, s), "horizon": np.full(n, h), "risk": risk})
        target = {"from_state": "ill", "to_state": "dead", "clock": clock}
        return one(lmduck.validate(stays=stays, predictions=predictions, target=target).metrics, metric="oe_ratio")

    for own in (ratio(s - entry, "origin"), ratio(s, "state")):
        assert abs(own["estimate"] - 1) < 3 * own["se"] < 0.05
    assert ratio(s, "origin")["upper"] < 0.7


def test_models_are_compared_on_the_same_subjects():
    data = cohort(1, landmarks=(0, 2))
    frame = data["predictions"].to_pandas()
    lacking = (frame.model == "b") & ((frame.landmark == 2) | (frame.subject_id < 10))
    result = lmduck.validate(**data | {"predictions": frame[~lacking]}, reference="b")
    assert [row["estimate"] for row in rows_of(result.metrics, landmark=0, metric="n_evaluable")] == [50, 50]
    assert one(result.flow, landmark=0, status="no prediction")["n"] == 10
    later = by_metric(result.metrics, landmark=2)
    assert later["n_evaluable"] == later["n_eligible"] and not rows_of(result.metrics, landmark=2, model="b")
    assert set(result.contrasts["landmark"].to_pylist()) == {0}


def test_delayed_entry_and_a_rule():
    followup = table(
        "subject_id entry time event age",
        [
            (1, 0, 9, 1, 70),
            (2, 5, 9, 1, 70),
            (3, 6, 9, 0, 70),
            (4, 0, 5, 1, 70),
            (5, 0, 20, 0, 10),
            (6, 0, 20, 0, None),
        ],
    )
    rows = lmduck.validate(followup=followup, predictions=RISKS, target={"eligible": "Age >= 18"}).rows()
    assert rows["status"].to_pylist() == [
        "evaluable",
        "evaluable",
        "not yet entered",
        "target already met",
        "rule not met",
        "rule undecided",
    ]
    connection = shell().register("followup", followup).register("risks", RISKS)
    query = "from lm_validate_followup('followup', 'risks', eligible := 'age >= 18') where metric = 'n_eligible'"
    assert connection.sql(query).fetchall()[0][4] == 2


def test_a_landmark_without_predictions_is_shown_empty():
    result = lmduck.validate(**cohort(1), landmarks=[2, 3])
    row = one(result.metrics, landmark=3, model="a", metric="auc")
    assert row["estimate"] is None and row["note"] == "Nobody is evaluable."
    assert one(result.checks, rule="empty_cell")["landmark"] == 3
