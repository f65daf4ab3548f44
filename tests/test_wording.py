"""What is printed means what was computed."""

import csv

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pages import embedded, found, simulated, tables, words
from support import FIXTURES, cohort, one

import lmduck
from lmduck.compare.widening import widened
from lmduck.output import wording

OPEN = {"min_cell": 1}
MONITOR = {"every": "quarter", "baseline": ["2021-01-01", "2021-07-01"]}


@pytest.mark.parametrize(
    ("values", "printed"),
    [
        ((0.9962, 0.97, 0.9991), "99.6% (97.0 to 99.9)"),
        ((0.004, 0.0005, 0.12), "0.4% (0.1 to 12.0)"),
        ((1.0, 0.97, 1.0), "100% (97 to 100)"),
        ((1 - 1e-15, 0.97, 1.0), "100% (97 to 100)"),
    ],
)
def test_a_share_is_not_rounded_to_all_or_none(values, printed):
    row = dict(zip(("estimate", "lower", "upper"), values, strict=True), metric="sensitivity")
    assert words(wording.figure(row)) == printed


def in_points(data, points):
    return data | {"predictions": {"source": data["predictions"].assign(risk=points), "points": True}}


@pytest.mark.parametrize(
    ("scale", "thresholds", "printed"),
    [(None, [0.1231, 0.1234], ["12.31%", "12.34%"]), (10_000, [1231, 1234], ["1231", "1234"])],
)
def test_stated_thresholds_are_printed_in_full(scale, thresholds, printed):
    data = simulated(1, 600)
    data = in_points(data, (data["predictions"].risk * scale).round()) if scale else data
    result = lmduck.validate(**data, thresholds=thresholds, monitor=MONITOR, report=OPEN)
    figures = embedded(result.report())
    assert {f"Sensitivity at {each}" for each in printed} <= set(figures["labels"])
    assert "e+" not in str(figures["places"])
    titles = [axes.get_title() for axes in result.plot_monitor("flagged_all").axes]
    assert titles == [f"Share flagged, unweighted at {each:g}" for each in thresholds]


def test_a_threshold_of_zero_points_is_named():
    data = simulated(6, 3000)
    points = np.log(data["predictions"].risk / 0.2).round() - 3 * (data["followup"].sex == "M")
    keys = {"by": ["sex"], "thresholds": [0], "metrics": ["sensitivity"], "reference_levels": {"sex": "F"}}
    said = found(lmduck.validate(**in_points(data, points), **keys, report=OPEN).report())
    assert "sensitivity at 0 is lower for sex “M”" in said["Who fares worse"]


def test_long_names_stay_apart_in_figures():
    names = [f"a model with a very long name indeed, version {i}" for i in (1, 2)]
    data = simulated(1, 600)
    data["followup"]["the_type_of_admission_as_coded_on_arrival"] = np.resize(["urgent", "planned"], 600)
    data["predictions"] = pd.concat(data["predictions"].assign(model=name) for name in names)
    result = lmduck.validate(**data, by=["the_type_of_admission_as_coded_on_arrival"], monitor=MONITOR, report=OPEN)
    assert "urgent</text>" in result.report() and "planned</text>" in result.report()
    labels = [label.get_text() for label in result.plot_subgroups().axes[0].get_yticklabels()]
    assert [label.split()[-1] for label in labels] == ["Everyone", "planned", "urgent"]
    assert [axes.get_title()[-9:] for axes in result.plot_monitor("auc").axes] == ["version 1", "version 2"]


def test_the_data_are_not_blamed_for_what_the_protocol_left_out():
    data = simulated(1, 2000)
    data["followup"]["site"] = np.resize(list("abcd"), 2000)
    keys = {"by": ["sex"], "centres": "site"}
    for lacking in ({"uncertainty": {"method": "none"}}, {"metrics": ["brier"]}):
        page = lmduck.validate(**data, **keys, **lacking).report()
        for topic in ("Who fares worse", "At another centre"):
            assert found(page)[topic].strip().startswith("Not assessed: the protocol")
        assert ("The intervals" in words(page)) == ("metrics" in lacking)


def test_the_methods_of_a_pool():
    result = lmduck.validate(FIXTURES / "ward" / "alerts.toml", alerts={"snooze": 0})
    text = words(result.report())
    assert "estimated for each horizon and subgroup" in text and "less than 0" not in text
    assert result.plot_flow().get_supxlabel().startswith("Rows")


@pytest.mark.parametrize("metric", ["n_subjects", "n_events", "n_alerts"])
def test_a_criterion_on_any_count_is_judged(metric):
    protocol, where = FIXTURES / "ward" / "alerts.toml", {"metric": metric, "model": "news"}
    n = one(lmduck.validate(protocol).metrics, group="all", **where)["estimate"]
    result = lmduck.validate(protocol, criteria=[where | {"min": n}, where | {"min": n + 1}], report=OPEN)
    assert result.criteria["verdict"].to_pylist() == ["met", "not met"]
    assert result.alarms[0].endswith(f"at {n:,.0f}")
    rows = next(rows for header, rows in tables(result.report()) if "Criterion" in header)
    assert [row[-2] for row in rows] == [f"{n:,.0f}"] * 2


def test_the_terminal_shows_whole_lines_and_says_when_it_stops():
    data = simulated(1, 400, landmarks=range(45))
    risks = data["predictions"]
    both = pd.concat([risks.assign(model="a"), risks.assign(model="b", risk=(10 * risks.risk).round())])
    result = lmduck.validate(**data | {"predictions": {"source": both, "points": ["b"]}}, metrics=["auc", "brier"])
    lines = [line.split() for line in str(result).splitlines() if line.split()[1:2] in (["a"], ["b"])]
    assert [line[:2] for line in lines] == [[str(s), model] for s in range(40) for model in "ab"]
    assert "Only the first 80 rows" in str(result)


def test_a_combined_report_does_not_print_the_eligibility_rule(tmp_path):
    for seed in range(3):
        data = cohort(seed, n=200) | {"target": {"event": 1, "eligible": "family != 424242"}}
        lmduck.validate(**data, report=False).write(tmp_path / str(seed))
    page = lmduck.combine(sorted(tmp_path.iterdir())).report()
    assert "424242" not in page and "target.eligible" in page


@pytest.mark.parametrize("kind", ["category", "string[pyarrow]"])
def test_an_id_is_no_formula_in_the_saved_rows(kind, tmp_path):
    data = simulated(1, 50)
    for name in ("followup", "predictions"):
        data[name]["subject_id"] = ("=" + data[name].subject_id).astype(kind)
    lmduck.validate(**data, report=False).write(tmp_path, rows=True)
    assert {row["subject_id"][:2] for row in csv.DictReader((tmp_path / "rows.csv").open())} == {"'="}


@pytest.mark.parametrize(
    ("row", "limits"),
    [
        # Five looks at 95% are each at 99%, and z goes from 1.96 to 2.576.
        ({"metric": "oe_ratio", "estimate": 1, "lower": 0.5, "upper": 2}, (0.40214, 2.48668)),
        ({"metric": "auc", "estimate": 0.5, "lower": 1 / 3, "upper": 2 / 3}, (0.28681, 0.71319)),
        ({"metric": "auc", "estimate": 0, "lower": -0.1, "upper": 0.1, "reference": "b"}, (-0.131422, 0.131422)),
    ],
)
def test_an_interval_is_widened_on_its_own_scale(row, limits):
    assert widened(row, 0.95, 5) == pytest.approx(limits, rel=1e-4)


def test_a_refusal_says_what_to_state(tmp_path):
    followup = pa.table({"subject_id": [1, 2], "time": [2, 9], "event": [1, 0]})
    risks = pa.table({"subject_id": [1, 2], "landmark": [0, 0], "horizon": [5, 5], "risk": [70.0, 20.0]})
    with pytest.raises(lmduck.InputError, match="`percent = true`"):
        lmduck.validate(followup=followup, predictions=risks)
    with pytest.raises(lmduck.InputError, match=r"max_age is required: how old a score may be.*`time_unit`"):
        lmduck.validate(followup=followup, scores=risks)
    halved = risks.set_column(3, "risk", pa.array([0.5, 0.25]).cast(pa.float16()))
    halved.to_pandas().to_feather(tmp_path / "risks.feather")
    for source in (halved, halved.to_pandas(), tmp_path / "risks.feather"):
        with pytest.raises(lmduck.InputError, match=r"predictions\.risk is a float16.*float32"):
            lmduck.validate(followup=followup, predictions=source)
