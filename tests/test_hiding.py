"""No adding or subtracting of a report's counts gives a small one, and what rests on few people is hidden."""

import re
from math import gcd

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from pages import embedded, simulated, tables, words

import lmduck
from lmduck.cli import commands

COUNTED = {"Subjects", "Events", "Rows", "Rows before an event", "Number", "Value", "Effective sample size"}


def every_count(page):
    """Found by where they stand, and not by how the report marks them."""
    for header, rows in tables(page):
        for row in rows:
            yield from (cell for name, cell in zip(header, row, strict=True) if name in COUNTED or name.isdigit())
    for place in embedded(page)["places"].values():
        yield from place["counts"]


def with_rare_subgroups(seed):
    rng = np.random.default_rng(seed)
    data = simulated(seed, n := int(rng.integers(400, 1200)), landmarks=(0, 5, 30))
    kinds = rng.choice(["common", "usual", "scarce", "rare", "unique"], n, p=[0.5, 0.42, 0.06, 0.015, 0.005])
    data["followup"] = data["followup"].assign(kind=kinds, patient=rng.integers(0, n, n))
    data["predictions"] = data["predictions"].sample(frac=0.99, random_state=seed)
    return data


@pytest.mark.parametrize("seed", range(6))
def test_no_sum_or_difference_is_small(seed):
    min_cell, is_pooled = (11, 5, 10)[seed % 3], seed % 2 == 1
    data, person = with_rare_subgroups(seed), "patient" if seed > 3 else "subject_id"
    result = lmduck.validate(
        **data,
        pooled=is_pooled,
        by=["sex", "kind", ["sex", "kind"], "calendar"],
        bands={"calendar": "quarter"},
        thresholds=[0.2],
        uncertainty={"cluster": "patient"} if seed > 3 else {},
        report={"min_cell": min_cell},
        subgroup_curves=False,
    )
    page = result.report()
    counts = [int(count.replace(",", "")) for count in every_count(page) if re.fullmatch(r"[\d,]+", count)]
    # Every sum or difference, along any total, is a multiple of the greatest common divisor.
    assert len(counts) > 40 and gcd(*counts) >= min_cell and "MRN" not in page

    # An observed risk times a size is a count of events. So neither a subgroup that shows its estimates, nor all that
    # is left of a total after those that do, may have few people with the event.
    rows = data["predictions"].merge(data["followup"], on="subject_id")
    rows["had_event"] = (rows.event == 1) & (rows.time <= rows.landmark + 10)
    held, n_shown, n_left_over = embedded(page), 0, 0
    for i, landmark in enumerate(held["choices"]["landmark"]):
        own = rows if is_pooled else rows[rows.landmark == int(landmark)]
        places = {name: held["places"].get(f"0,{i},{k}") for k, name in enumerate(held["choices"]["subgroup"])}
        crossed = "sex & kind: " + own.sex + " & " + own.kind
        for names, within in [
            ("kind: " + own.kind, 0),
            ("sex: " + own.sex, 0),
            (crossed, own.sex),
            (crossed, own.kind),
        ]:
            is_shown = names.map(lambda name: "figures" in (places.get(name) or {}))  # noqa: B023
            parts = own.assign(part=names.where(is_shown, "left over"), within=within)
            has_shown_part = is_shown.groupby(parts.within).transform("any")
            n_people = parts[parts.had_event & has_shown_part].groupby(["within", "part"])[person].nunique()
            assert (n_people >= min_cell).all()
            n_shown += is_shown.sum()
            n_left_over += (~is_shown).sum()
            assert all(
                places.get(name) is None for name, n in own.groupby(names)[person].nunique().items() if n < min_cell
            )
    assert n_shown and n_left_over


def test_a_subgroup_cannot_be_had_from_the_total_and_the_other():
    data = simulated(1, 1000)
    followup = data["followup"].assign(sex="F", site=np.resize(["north", "south"], 1000))
    had_event = (followup.event == 1) & (followup.time <= 10)
    followup.loc[[*followup.index[had_event][:3], *followup.index[~had_event][:40]], "sex"] = "M"
    page = lmduck.validate(**data | {"followup": followup}, by=["sex", "site"]).report()
    rows = {row[0]: row for header, own in tables(page) if header[:2] == ["Subgroup", "Subjects"] for row in own}
    assert rows["sex: M"][1:] == ["40", "few", *["hidden"] * 3] and rows["sex: F"][3:] == ["hidden"] * 3
    assert rows["sex: F"][1] == "960" and "hidden" not in rows["site: north"]


@pytest.mark.parametrize("is_pooled", [False, True])
def test_one_patient_with_many_rows_is_no_subgroup(is_pooled):
    data = simulated(1, 400, landmarks=np.arange(45) / 100 if is_pooled else (0,))
    followup = data["followup"].assign(patient=range(400), home="Earth")
    own = [followup.time.idxmax()] if is_pooled else list(range(45))
    followup.loc[own, ["patient", "home"]] = [0, "Vulcan"]
    keys = {"pooled": True} if is_pooled else {"uncertainty": {"cluster": "patient"}}
    result = lmduck.validate(**data | {"followup": followup}, by=["home"], **keys)
    assert "Vulcan" not in result.report() and "home: Earth" in result.report()
    assert "home: Vulcan" not in [label.get_text() for label in result.plot_subgroups().axes[0].get_yticklabels()]


def test_a_rule_is_not_printed():
    data = simulated(1, 300)
    data["followup"]["chart"] = np.arange(7_770_000, 7_770_300)
    page = lmduck.validate(**data | {"target": {"event": 1, "eligible": "chart not in (7770001, 7770002)"}}).report()
    assert "777000" not in page and "had to meet the protocol's rule" in words(page)


def test_the_slider_never_moves_by_a_few_events():
    data = simulated(1, 1000)
    followup = data["followup"][data["followup"].event > 0]
    predictions = data["predictions"].loc[followup.index]
    data |= {"followup": followup, "predictions": predictions, "target": {"event": 1, "censored": 0}}
    result = lmduck.validate(**data, thresholds=[0.02, 0.3])
    place = embedded(result.report())["places"]["0,0,0"]
    risks = predictions.risk[(followup.event == 1) & (followup.time <= 10)]
    thresholds = [float(stop[0].rstrip("%")) / 100 for stop in place["curves"][0]["stops"]]
    steps = -np.diff([len(risks), *(sum(risks >= each) for each in thresholds), 0])
    assert len(steps) > 8 and 0.3 in thresholds and not [step for step in steps if 0 < step < 11]
    assert 0 < sum(risks < 0.02) < 11 and "Sensitivity at 2%" not in result.report()


def test_without_its_inputs_a_pooled_report_hides_everything(tmp_path):
    data = simulated(1, 600, landmarks=(0, 5))
    data["followup"].to_csv(path := tmp_path / "followup.csv", index=False)
    result = lmduck.validate(**data | {"followup": path}, pooled=True)
    path.unlink()
    page = result.report()
    assert "could not be read again" in page and "figures" not in embedded(page)["places"]["0,0,0"]


@pytest.mark.parametrize(
    ("n_caught", "n_false", "stays_each", "shown"),
    [
        (20, 300, 1, {"sensitivity", "events_caught"}),
        (20, 30, 1, {"events_caught"}),  # By their share of the rows, the false alarms may be few people's.
        (20, 4, 1, set()),
        (10, 300, 1, set()),
        (55, 300, 1, set()),  # Five are missed.
        (20, 300, 4, set()),  # The 20 stays are those of five people.
    ],
)
def test_a_tight_threshold_is_shown_if_enough_people_were_caught(n_caught, n_false, stays_each, shown, tmp_path):
    # 60 of 400 stays end in the event. Each has ten scores, of which at most one is high.
    ids = np.arange(400)
    patients = np.where(ids < n_caught, ids // stays_each, ids)
    followup = pd.DataFrame({"subject_id": ids, "time": 10, "event": np.where(ids < 60, 1, 2), "patient": patients})
    scores = pd.DataFrame({"subject_id": ids.repeat(10), "time": np.tile(np.arange(10), 400)})
    is_high = (scores.time == 5) & ((scores.subject_id < n_caught) | (scores.subject_id >= 400 - n_false))
    followup.to_csv(tmp_path / "f.csv", index=False)
    scores.assign(risk=np.where(is_high, 0.8, 0.1)).to_csv(tmp_path / "s.csv", index=False)
    (protocol := tmp_path / "protocol.toml").write_text(
        'followup = "f.csv"\nscores = {source = "s.csv", max_age = 1}\ntarget = {event = 1, censored = 0}\n'
        'landmarks = "scores"\nhorizons = [12]\ntime_unit = "hours"\nthresholds = [0.5]\nalerts = {}\n'
        'uncertainty = {cluster = "patient"}'
    )
    output = CliRunner().invoke(commands, ["validate", str(protocol), "--out", str(tmp_path / "out")]).stderr
    page = words((tmp_path / "out" / "report.html").read_text(encoding="utf-8"))
    assert (f"catches {n_caught / 60:.0%}" in page) == ("events_caught" in shown)
    assert ("Of its alerts" in page) == ("sensitivity" in shown)
    assert ("results, at 1 threshold" in output) == ("sensitivity" not in shown)
