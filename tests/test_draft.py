"""`lmduck init` on the usual layouts. Each holds one cohort, whose outcomes are counted by hand below."""

import tomllib
from datetime import datetime, timedelta

import pytest
from click.testing import CliRunner
from support import by_metric

import lmduck
from lmduck.cli import commands

# Id, time, event. Within 5: two events, one censoring, and three subjects who are still event-free.
COHORT = [(1, 2, 1), (2, 3, 0), (3, 4, 1), (4, 7, 1), (5, 8, 0), (6, 9, 0)]
CENSORED = {"n_target": 2, "n_censored": 1, "n_competing": 0, "n_event_free": 3}
DISCHARGED = CENSORED | {"n_censored": 0, "n_competing": 1}
TIMED = {"# landmarks = [24, 48]": "landmarks = [0]", "# horizons = [72]": "horizons = [5]", "# max_age": "max_age"}
WARD = TIMED | {'# from_state = "ward"': 'from_state = "ward"', '# to_state = "icu"': 'to_state = "death"'}


def at(hours):
    return datetime(2024, 3, 1, 8, 30) + timedelta(hours=hours)


def csv(header, rows_for):
    """rows_for gives one subject's rows, parted by a bar."""
    return "\n".join([header, *(rows_for(*subject).replace("|", "\n") for subject in COHORT)])


RISKS = csv("id,landmark,horizon,risk", lambda i, t, e: f"{i},0,5,0.{i}")


def encounters(header):
    return csv(header, lambda i, t, e: f"{(i + 1) // 2},{i},{at(0)},{at(t)},{at(t) if e else ''}")


LAYOUTS = {
    "mimic": (
        {
            "admissions": encounters("subject_id,hadm_id,admittime,dischtime,deathtime"),
            "transfers": csv(
                "subject_id,hadm_id,careunit,intime", lambda i, t, e: f"9,{i},ward,{at(0)}|9,{i},,{at(t)}"
            ),
            "labevents": csv(
                "subject_id,hadm_id,itemid,charttime,storetime,value,valuenum",
                lambda i, t, e: f"9,{i},50912,{at(0)},{at(1)},___,1.5|9,,50912,{at(-99)},{at(-98)},2,2",
            ),
            "scores": csv("subject_id,hadm_id,score_time,risk", lambda i, t, e: f"9,{i},{at(0)},0.{i}"),
        },
        WARD,
        DISCHARGED,
    ),
    "clarity": (
        {
            "PAT_ENC_HSP": encounters("PAT_ID,PAT_ENC_CSN_ID,HOSP_ADMSN_TIME,HOSP_DISCH_TIME,DEATH_DATE"),
            "CLARITY_ADT": csv("PAT_ENC_CSN_ID,EFFECTIVE_TIME,DEPARTMENT_NAME", lambda i, t, e: f"{i},{at(0)},ward"),
            "model": csv("PAT_ENC_CSN_ID,SCORE_TIME,SCORE", lambda i, t, e: f"{i},{at(0)},0.{i}"),
        },
        WARD,
        DISCHARGED,
    ),
    "caboodle": (
        {
            "facts": encounters("PatientDurableKey,EncounterKey,AdmissionInstant,DischargeInstant,DeathInstant"),
            "model": csv("EncounterKey,ScoreInstant,Score", lambda i, t, e: f"{i},{at(0)},0.{i}"),
        },
        TIMED | {"# to_state": "to_state"},
        DISCHARGED,
    ),
    "seismometer": (
        {
            "cohort": csv("Id,origin,end", lambda i, t, e: f"{i},{at(0)},{at(t)}"),
            "events": csv("Id,Type,EventTime,Value", lambda i, t, e: f"{i},death,{at(t)},{e}"),
            "predictions": csv("Id,Time,Score", lambda i, t, e: f"{i},{at(0)},0.{i}"),
        },
        WARD | {'# from_state = "ward"': 'from_state = "start"'},
        CENSORED,
    ),
    "eicu": (
        {
            "patient": csv(
                "patientunitstayid,uniquepid,unitdischargeoffset,unitdischargestatus",
                lambda i, t, e: f"{i},002-{i // 2},{t},{'Expired' if e else 'Alive'}",
            ),
            "lab": csv("patientunitstayid,labresultoffset,labname,labresult", lambda i, t, e: f"{i},-5,BUN,20"),
            "model": csv("patientunitstayid,observationoffset,risk", lambda i, t, e: f"{i},0,0.{i}"),
        },
        TIMED,
        DISCHARGED,
    ),
    "adam": (
        {
            "adtte": csv(
                "USUBJID,PARAMCD,AVAL,CNSR", lambda i, t, e: f"{i},OS,{t},{0 if e else i // 5 + 1}|{i},DFS,1,0"
            ),
            "risks": RISKS,
        },
        {},
        CENSORED,
    ),
    "one table, a column for each model": (
        {"all": csv("id,time,status,risk_cox,risk_forest", lambda i, t, e: f"{i},{t},{e},0.{i},0.5")},
        {"# constants": "constants"},
        CENSORED,
    ),
    "one table, a column for each horizon": (
        {"all": csv("id,time,status,risk_5y,risk_8y", lambda i, t, e: f"{i},{t},{e},0.{i},0.7")},
        {},
        CENSORED,
    ),
    "the outcome on each visit": (
        {
            "all": csv(
                "id,futime,status,landmark,horizon,risk", lambda i, t, e: f"{i},{t},{e},0,5,0.2|{i},{t},{e},1,5,0.3"
            )
        },
        {},
        CENSORED,
    ),
    "start and stop": (
        {"intervals": csv("id,tstart,tstop,status", lambda i, t, e: f"{i},0,1,0|{i},1,{t},{e}"), "risks": RISKS},
        {"# to_state": "to_state", "# censored": "censored"},
        CENSORED,
    ),
    "mstate": (
        {
            "long": csv(
                "id,from,to,trans,Tstart,Tstop,time,status",
                lambda i, t, e: f"{i},1,2,1,0,{t},{t},{e}|{i},1,3,2,0,{t},{t},0",
            ),
            "risks": RISKS,
        },
        {'# from_state = "ward"': "from_state = 1", '# to_state = "icu"': "to_state = 2"},
        CENSORED,
    ),
}


def drafted(folder, files):
    for name, text in files.items():
        (folder / f"{name}.csv").write_text(text)
    assert CliRunner().invoke(commands, ["init", str(folder)], catch_exceptions=False).exit_code == 0
    return (folder / "protocol.toml").read_text()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_completed_draft_gives_the_cohort(layout, tmp_path):
    files, completions, counts = LAYOUTS[layout]
    draft, protocol = drafted(tmp_path, files), tmp_path / "protocol.toml"
    assert "Not used" not in draft
    for comment, line in completions.items():
        assert comment in draft
        draft = draft.replace(comment, line)
    protocol.write_text(draft)
    checked = CliRunner().invoke(commands, ["check", str(protocol)], catch_exceptions=False)
    assert checked.exit_code == 0, checked.output
    found = by_metric(lmduck.validate(protocol).metrics, landmark=0, horizon=5)
    assert {name: found[name] for name in counts} == counts


def test_the_patient_keeps_a_name_when_the_encounter_is_the_subject(tmp_path):
    draft = tomllib.loads(drafted(tmp_path, LAYOUTS["mimic"][0]))
    assert draft["subjects"]["columns"] == {"subject_id": "hadm_id", "origin": "admittime", "patient": "subject_id"}
    assert draft["uncertainty"] == {"cluster": "patient"}


def test_a_horizon_is_never_made_up(tmp_path):
    drafted(tmp_path, LAYOUTS["one table, a column for each model"][0])
    with pytest.raises(lmduck.InputError, match="horizon is a missing column"):
        lmduck.validate(tmp_path / "protocol.toml")


def test_an_unknown_file_gets_a_table_to_complete(tmp_path):
    (tmp_path / "suivi.csv").write_text(csv("Nº,Durée,Décès", lambda i, t, e: f"{i},{t},{e}"), encoding="cp1252")
    (tmp_path / "risks.csv").write_text(RISKS)
    draft = CliRunner().invoke(commands, ["init", str(tmp_path), "--encoding", "cp1252"]).stdout
    assert tomllib.loads(draft)["predictions"]["encoding"] == "cp1252"
    skeleton = draft[draft.index("# [?]") : draft.index("[target]")]
    completed = skeleton.replace("# ", "")
    for name in ("followup", "subject_id", "time", "event"):
        completed = completed.replace("?", name, 1)
    (tmp_path / "protocol.toml").write_text(draft.replace(skeleton, completed), encoding="utf-8")
    found = by_metric(lmduck.validate(tmp_path / "protocol.toml").metrics, landmark=0, horizon=5)
    assert {name: found[name] for name in CENSORED} == CENSORED


def test_the_unit_of_a_files_horizons_is_never_made_up(tmp_path):
    draft = drafted(tmp_path, {"stays": encounters("mrn,id,admitted,discharged,died"), "risks": RISKS})
    assert tomllib.loads(draft)["time_unit"] == ""
    with pytest.raises(lmduck.InputError, match=r"time_unit cannot be ''.*days"):
        lmduck.validate(tmp_path / "protocol.toml")
