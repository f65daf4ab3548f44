"""Pooled landmarks and alerts against their brute-force twin, on random histories."""

from collections import Counter
from datetime import UTC, datetime, time, timedelta
from functools import cache
from zoneinfo import ZoneInfo

import numpy as np
import pool_twin
import pyarrow as pa
import pytest
import twin
from support import assert_same, by_metric, one, paths, rows_of, shuffled, table

import lmduck

pytestmark = pytest.mark.filterwarnings("ignore::lmduck.DataWarning")

HORIZON, MAX_AGE, SNOOZE, THRESHOLDS = 24, 9, 12, {"a": [0.5], "b": [0.7]}
BERLIN = ZoneInfo("Europe/Berlin")  # Clocks went forward on 28 March 2021.
METRICS = ["observed", "brier", "auc", "alert_ppv", "events_caught", "lead_time", "alerts_per_100_days"]


class Ward:
    """Times are multiples of three hours, so that scores, moves, horizons, ages and snoozes tie often."""

    def __init__(
        self,
        seed,
        landmarks="scores",
        *,
        models="ab",
        is_late=True,
        is_hourly=False,
        in_step=False,
        target=None,
        **keys,
    ):
        rng, self.target = np.random.default_rng(seed), {"kind": "direct", "clock": "origin"} | (target or {})
        self.histories = {
            i: [(state, 6 * int(start), 6 * int(stop), to_state) for state, start, stop, to_state in own]
            for i, own in paths(seed, 70)[0].items()
        }
        if self.target["clock"] == "state":
            # Most then reach A from elsewhere.
            for i, own in self.histories.items():
                wait = 6 * (i % 3) * (own[0][1] == 0)
                later = [(state, start + wait, stop + wait, to_state) for state, start, stop, to_state in own]
                self.histories[i] = [("C", 0, wait, "A")] * bool(wait) + later
        ids, self.question = list(self.histories), ("A", ["B", "D"], self.target["kind"], ["D", "E"])
        self.origin = [datetime(2021, 3, 26, tzinfo=UTC) + timedelta(hours=int(rng.integers(48))) for _ in ids]
        self.site, self.v = rng.choice(["north", "south"], len(ids)).tolist(), rng.integers(1, 4, len(ids)).tolist()
        self.patient = [i % 35 for i in ids]

        def log(i):
            times = [t for t in range(-3, self.histories[i][-1][2] + 6, 3) if rng.random() < 0.45]
            return [(t, t + int(rng.choice([-3, 0, 0, 3, 9])) * is_late, int(rng.integers(1, 10)) / 10) for t in times]

        self.logs, self.labs = [{model: log(i) for model in models} for i in ids], [log(i) for i in ids]
        # Model b then scores when a does, but for a few subjects whose first score of b is early.
        for i in ids * in_step:
            self.logs[i]["b"] = [
                (time - (i % 9 == k == 0), available - (i % 9 == k == 0), int(rng.integers(1, 10)) / 10)
                for k, (time, available, _) in enumerate(self.logs[i]["a"])
            ]
        scores = [(i, model, *entry) for i in ids for model in models for entry in self.logs[i][model]]
        scores = shuffled(table("subject_id model time available risk", scores))
        stays = [(i, *part) for i in ids for stay in self.histories[i] for part in self._parts(stay, is_hourly)]
        subjects = list(zip(ids, self.origin, self.site, self.v, self.patient, strict=True))
        self.protocol = {
            "stays": shuffled(table("subject_id state start stop to_state", stays)),
            "subjects": table("subject_id origin site v patient", subjects),
            "scores": {"source": scores if is_late else scores.drop_columns("available"), "max_age": MAX_AGE},
            "target": {"from_state": "A", "to_state": ["B", "D"], "absorbing": ["D", "E"]} | self.target,
            "landmarks": landmarks,
            "pooled": True,
            "horizons": [HORIZON],
            "time_unit": "hours",
            "timezone": "Europe/Berlin",
            "thresholds": {model: THRESHOLDS[model] for model in models},
            "alerts": {"snooze": SNOOZE},
            "metrics": METRICS + ["stay_auc"] * (self.target["kind"] == "direct"),
            "uncertainty": {"cluster": "patient"},
        } | keys
        self.eligible = [row for i in ids for row in self._rows(i)]
        if "eligible" in self.target:
            labs = [(i, "lab", *entry) for i in ids for entry in self.labs[i]]
            self.protocol["measurements"] = table("subject_id name time available value", labs)
            values = (pool_twin.latest(self.labs[row.subject], row.time, np.inf) for row in self.eligible)
            self.eligible = [
                row for row, lab in zip(self.eligible, values, strict=True) if lab != "no prediction" and lab > 0.25
            ]
        self.rows = [row for row in self.eligible if row.status == "evaluable"]
        self.sampling = self.v if "sampling_weight" in keys else [1] * len(ids)
        self.stratum = self.site if "censoring" in keys else [0] * len(ids)

    @staticmethod
    def _parts(stay, is_hourly):
        state, start, stop, to_state = stay
        cuts = range(start, stop) if is_hourly and stop > start else [start]
        return [(state, t, t + 1, None) for t in cuts[:-1]] + [(state, cuts[-1], stop, to_state)]

    def _rows(self, i):
        stays, stated, zero = self.histories[i], self.protocol["landmarks"], 0
        if self.target["clock"] == "state":
            zero = next((start for state, start, *_ in stays if state == "A"), None)
            if zero is None or twin.sojourn(stays, zero) is None:
                return []
        if stated == "scores":
            landmarks = sorted({max(entry[:2]) - zero for log in self.logs[i].values() for entry in log})
        elif isinstance(stated, list):
            landmarks = stated
        elif "every" in stated:
            landmarks = range(stated.get("from", 0), stated.get("to", stays[-1][2]) + 1, stated["every"])
        else:
            moments = (self.origin[i] + timedelta(hours=t) for t in range(stays[-1][2]))
            landmarks = [t - zero for t, moment in enumerate(moments) if moment.astimezone(BERLIN).time() == time(8)]
        return pool_twin.eligible_rows(i, stays, landmarks, zero, self.logs[i], HORIZON, MAX_AGE, self.question)

    def estimator(self, rows):
        """From each patient's multiplicity to every estimate, by model and metric."""
        band, self.has_joined_bands = pool_twin.bands(rows, self.sampling, self.stratum)
        strata = [(own, self.stratum[row.subject]) for own, row in zip(band, rows, strict=True)]

        def estimate(multiplicity):
            count = [v * multiplicity[patient] for v, patient in zip(self.sampling, self.patient, strict=True)]
            counts = np.array([count[row.subject] for row in rows])
            self.weights, found = counts * pool_twin.weights(rows, counts, strata, self.histories), {}
            for model, (threshold,) in self.protocol["thresholds"].items():
                own = pool_twin.of_rows(rows, self.weights, model)
                own |= pool_twin.of_alerts(self.rows, rows, self.weights, count, model, threshold, SNOOZE)
                found |= {(model, name): value for name, value in own.items()}
            return found

        return estimate

    def assert_estimates(self, result, rows, **where):
        expected = self.estimator(rows)([1] * 35)
        for (model, name), value in expected.items():
            if name != "stay_auc" or self.target["kind"] == "direct":
                found = one(result.metrics, model=model, metric=name, **where)
                assert found["estimate"] == pytest.approx(value, abs=1e-9), (model, name, found["note"])
        assert by_metric(result.metrics, **where)["n_subjects"] == len({row.subject for row in rows})


CASES = {
    "own times": {},
    "list": {"landmarks": [0, 3, 6, 12, 13, 24, 48]},
    "grid": {"landmarks": {"every": 3}},
    "bounded grid": {"landmarks": {"every": 4, "from": 2, "to": 42}},
    "time of day": {"landmarks": {"at": "08:00"}},
    "hourly stay rows": {"is_hourly": True},
    "lone scores": {"models": "a", "is_late": False},
    "lone scores, reach": {"models": "a", "is_late": False, "target": {"kind": "reach"}},
    "rule": {"target": {"eligible": "lab > 0.25"}},
    "reach": {"target": {"kind": "reach"}},
    "reach, strata": {"target": {"kind": "reach"}, "censoring": {"strata": ["site"]}},
    "state clock": {"target": {"clock": "state"}, "landmarks": {"every": 3}},
    "state clock, own times": {"target": {"clock": "state"}},
    "state clock, time of day": {"target": {"clock": "state"}, "landmarks": {"at": "08:00"}},
    "sampled": {"sampling_weight": "v", "censoring": {"strata": ["site"]}},
    "lone scores, some late": {"models": "a"},
    "in step": {"in_step": True, "is_late": False},
    "in step, some late": {"in_step": True},
}


@cache
def validated(name):
    ward = Ward(list(CASES).index(name), **CASES[name])
    return ward, lmduck.validate(ward.protocol)


@pytest.mark.parametrize("name", CASES)
def test_estimates_and_flow(name):
    ward, result = validated(name)
    ward.assert_estimates(result, ward.rows)
    flow = {row["status"]: row for row in result.flow.to_pylist()}
    counted = {
        (status, outcome): line[f"n_{outcome}"]
        for status, line in flow.items()
        for outcome in ("target", "competing", "event_free", "censored")
        if line[f"n_{outcome}"]
    }
    assert counted == Counter((row.status, row.outcome) for row in ward.eligible)
    assert flow["subject with no evaluable row"]["n"] == 70 - len({row.subject for row in ward.rows})
    if ward.target["clock"] == "origin":
        n_unseen = pool_twin.n_events(ward.histories, ward.question) - len(pool_twin.events(ward.rows))
        assert flow["event with no evaluable row before it"]["n"] == n_unseen


@pytest.mark.parametrize("name", ["own times", "time of day", "lone scores", "in step", "reach, strata", "sampled"])
def test_rows_weights_and_alerts(name):
    ward, result = validated(name)
    ward.estimator(ward.rows)([1] * 35)
    rows, fired = rows_of(result.rows(), model="a"), pool_twin.alerts(ward.rows, "a", 0.5, SNOOZE)
    assert [(row["subject_id"], row["landmark"], row["status"], row["outcome"], row["time"]) for row in rows] == [
        (row.subject, row.landmark, row.status, row.outcome, row.elapsed) for row in ward.eligible
    ]
    evaluable = [row for row in rows if row["status"] == "evaluable"]
    assert [row["weight"] for row in evaluable] == pytest.approx(ward.weights)
    assert [row["risk"] for row in evaluable] == [row.risks["a"] for row in ward.rows]
    assert {(row["subject_id"], row["landmark"]) for row in rows if row["alerts_at"] == "0.5"} == fired
    for row in evaluable:
        hours = np.array([0, -row["score_age"], row["time"]]) + row["landmark"]
        moments = [(ward.origin[row["subject_id"]] + timedelta(hours=t)).astimezone(BERLIN) for t in hours]
        assert [row["calendar"], row["scored_at"], row["known_at"]] == [each.replace(tzinfo=None) for each in moments]


def test_some_cases_join_bands():
    wards = [validated(name)[0] for name in CASES]
    assert sum(pool_twin.bands(ward.rows, ward.sampling, ward.stratum)[1] for ward in wards) >= 2


@pytest.mark.parametrize("keys", [{}, {"target": {"kind": "reach"}, "sampling_weight": "v"}], ids=["direct", "reach"])
def test_standard_errors_and_contrasts_at_own_thresholds(keys):
    ward = Ward(20, {"every": 6}, reference="b", **keys)
    result, estimate = lmduck.validate(ward.protocol), ward.estimator(ward.rows)
    values, influence = estimate([1] * 35), twin.influence(estimate, 35)
    for name in set(ward.protocol["metrics"]) - {"lead_time", "observed"}:
        found = one(result.metrics, model="a", metric=name)
        assert found["se"] == pytest.approx(np.linalg.norm(influence["a", name]), rel=1e-5), name
        found = one(result.contrasts, metric=name)
        assert found["estimate"] == pytest.approx(values["a", name] - values["b", name])
        assert found["se"] == pytest.approx(np.linalg.norm(influence["a", name] - influence["b", name]), rel=1e-5), name


def test_alerts_are_found_before_rows_are_split():
    ward = Ward(21, by=["site", "landmark"], bands={"landmark": [10]})
    result = lmduck.validate(ward.protocol)
    ward.assert_estimates(result, [row for row in ward.rows if ward.site[row.subject] == "north"], level="north")
    ward.assert_estimates(result, [row for row in ward.rows if row.landmark < 10], level="< 10")
    ward.assert_estimates(result, [row for row in ward.rows if row.landmark >= 10], level=">= 10")


@pytest.mark.parametrize("name", ["lone scores", "lone scores, some late", "in step", "in step, some late"])
def test_lone_scores_equal_the_general_path(name, monkeypatch):
    protocol = validated(name)[0].protocol | {"horizons": [12, HORIZON]}
    scores = protocol["scores"]["source"]
    repeated = protocol | {"scores": {"source": pa.concat_tables([scores, scores[:2]]), "max_age": MAX_AGE}}
    results = [lmduck.validate(each) for each in (protocol, repeated)]
    rows = [result.rows() for result in results]
    monkeypatch.setattr("lmduck.study.cohort._has_lone_scores", lambda *_: False)
    for each, result, own_rows in zip((protocol, repeated), results, rows, strict=True):
        general = lmduck.validate(each)
        for name in ("metrics", "flow", "checks"):
            assert_same(getattr(result, name), getattr(general, name))
        assert_same(own_rows, general.rows())


@pytest.mark.parametrize("aim", [{"budget": 90}, {"catch": 0.6}, {"catch": 0.8}])
def test_a_threshold_is_chosen_for_each_model(aim):
    ward = validated("own times")[0]
    result, ones = lmduck.validate(ward.protocol, thresholds=[], alerts=aim), np.ones(len(ward.rows))
    for model in "ab":
        found = {
            c / 10: pool_twin.of_alerts(ward.rows, ward.rows, ones, ones, model, c / 10, SNOOZE) for c in range(1, 10)
        }
        if "budget" in aim:
            expected = min(c for c, own in found.items() if own["alerts_per_100_days"] <= aim["budget"])
        else:
            expected = max(c for c, own in found.items() if own["events_caught"] >= aim["catch"])
        assert one(result.metrics, model=model, metric="n_alerts")["threshold"] == expected
    assert sum(bool(row["alerts_at"]) for row in rows_of(result.rows(), model="b")) == found[expected]["n_alerts"]
    assert "chosen on these data" in repr(result)


@pytest.mark.parametrize("snooze", [24, 60])
def test_the_highest_threshold_is_found_where_a_lower_one_catches_fewer(snooze):
    ward = Ward(0, models="a", is_late=False, horizons=[HORIZON], sampling_weight="v")
    caught = {
        c / 10: pool_twin.of_alerts(ward.rows, ward.rows, np.ones(len(ward.rows)), ward.v, "a", c / 10, snooze)
        for c in range(1, 10)
    }
    caught = {threshold: found["events_caught"] for threshold, found in caught.items()}
    assert snooze < 60 or any(caught[low] < caught[high] for low in caught for high in caught if low < high)
    for share in [*caught.values(), 1]:
        result = lmduck.validate(ward.protocol, thresholds=[], alerts={"snooze": snooze, "catch": share})
        expected = [threshold for threshold, own in caught.items() if own >= share - 1e-12][-1:]
        assert [row["threshold"] for row in rows_of(result.metrics, metric="n_alerts")] == expected


def test_the_bootstrap_agrees_with_the_influence_function():
    ward = Ward(23, [0, 3, 6], horizons=[12])  # Early and short, so that follow-up runs out in no replicate.
    result = lmduck.validate(ward.protocol)
    drawn = lmduck.validate(ward.protocol, uncertainty={"method": "bootstrap", "replicates": 400})
    for name in ("auc", "events_caught", "alert_ppv", "alerts_per_100_days", "stay_auc"):
        expected = one(result.metrics, model="a", metric=name)["se"]
        assert one(drawn.metrics, model="a", metric=name)["se"] == pytest.approx(expected, rel=0.15), name
    lead = one(drawn.metrics, model="a", metric="lead_time")
    assert 0 < lead["lower"] <= lead["estimate"] <= lead["upper"] <= 12


def test_the_risk_of_all_the_eligible():
    ward, result = validated("grid")
    expected = twin.aalen_johansen([(row.outcome, row.elapsed) for row in ward.eligible])
    assert one(result.sensitivity, method="all_eligible")["estimate"] == pytest.approx(expected)


def test_the_landmark_table_on_a_grid():
    ward = Ward(22, {"every": 4, "from": 2}, target={"eligible": "lab > 0.25"})
    rows = lmduck.landmark_table(ward.protocol).to_pylist()
    assert sorted((row["subject_id"], row["landmark"], row["outcome"], row["time"], row["lab"]) for row in rows) == [
        (row.subject, row.landmark, row.outcome, row.elapsed, pool_twin.latest(ward.labs[row.subject], row.time, 1e9))
        for row in ward.eligible
    ]
    with pytest.raises(lmduck.InputError, match="reads no scores"):
        lmduck.landmark_table(ward.protocol, landmarks="scores")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"landmarks": "score"}, "landmarks"),
        ({"landmarks": {"every": 0}}, "every"),
        ({"landmarks": {"every": 1e-9}}, "landmarks"),
        ({"landmarks": {"every": 2, "from": 5, "to": 1}}, "`to` must not come before"),
        ({"landmarks": {"every": 2, "at": "08:00"}}, "unknown key `every`"),
        ({"landmarks": {"at": "25:00"}}, "time of day"),
        ({"landmarks": {"at": "08:00"}, "subjects": None, "uncertainty": None}, "needs an `origin`"),
        ({"landmarks": {"at": "08:00"}, "timezone": None}, "`timezone`"),
        ({"horizons": None}, "horizons"),
        ({"pooled": False}, "a list of `landmarks`"),
        ({"pooled": False, "landmarks": [6]}, "needs a pooled run"),
        ({"uncertainty": {"across_landmarks": True}}, "no `across_landmarks`"),
        ({"alerts": {"snooze": -1}}, "snooze"),
        ({"alerts": {"budget": 5, "catch": 0.5}}, "either"),
        ({"alerts": {"catch": 80}}, "catch"),
        ({"thresholds": {"c": [0.5]}}, r"\bc\b"),
        ({"thresholds": {"a": [15]}}, "percentages"),
        ({"time_unit": None}, "time_unit"),
        ({"target": {"kind": "reach"}}, "stay_auc"),
    ],
)
def test_a_wrong_protocol_is_refused(keys, message):
    with pytest.raises(lmduck.InputError, match=message):
        lmduck.validate(validated("own times")[0].protocol, **keys)
